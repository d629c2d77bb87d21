"""What a command may replace."""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import DEMO_CHECKPOINT, STORED, cli

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.data.bank import Recipe
from dcase_lgc.destinations import OutputFile, OutputFolder
from dcase_lgc.files import files_under, write_text
from dcase_lgc.inference.system import System

PREDICT = ["predict", DEMO_CHECKPOINT, "--audio", "audio"]
TRUTH = STORED / "run/reference.tsv"
EVALUATE = ["evaluate", "--detections", TRUTH, "--reference", TRUTH]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def audio():
    Path("audio").mkdir()
    for name in "ab":
        shutil.copy(STORED / "clip.flac", f"audio/{name}.flac")


def contents():
    return {path: path.read_bytes() for path in files_under(Path())}


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ([*PREDICT, "--format", "audacity", "--out", "audio"], "audio/b.txt"),
        ([*PREDICT, "--out", "new.tsv", "--scores", "audio"], "audio/b.tsv"),
        ([*PREDICT[:-1], "audio/b.flac", "--pictures", "."], "b.png"),
        ([*PREDICT, "--out", "labels.tsv"], "labels.tsv"),
        ([*EVALUATE, "--out", "."], "reference.tsv"),
        (["compare", STORED / "run", "--out", "."], "comparison.tex"),
        (["submit", "--template", "meta.yaml"], "meta.yaml"),
    ],
)
def test_a_users_file_is_replaced_only_on_request(audio, capsys, monkeypatch, command, mine):
    Path(mine).write_text("mine")
    before = contents()
    with monkeypatch.context() as patched:
        patched.delattr(System, "scorers")  # the refusal comes before any work
        status, _, err = cli(capsys, *command)
    assert status == 2 and "--overwrite" in err and contents() == before
    assert cli(capsys, *command, "--overwrite").status == 0
    after = contents()
    assert [str(path) for path in before if after[path] != before[path]] == [mine]


def test_python_follows_the_same_rule(audio):
    prediction = dcase_lgc.Predictor(DEMO_CHECKPOINT).predict("audio")
    for name in ("audio/b.tsv", "entry.zip", "features.png"):
        Path(name).write_text("mine")
    before = contents()
    for call in (
        lambda: prediction.write_scores("audio"),
        lambda: dcase_lgc.inspect(DEMO_CHECKPOINT, out="."),
        lambda: dcase_lgc.mix_data("audio", "."),
        lambda: dcase_lgc.submit(STORED / "run", meta="m", audio="audio", report="r", out="entry.zip"),
    ):
        with pytest.raises(UserError, match="already exists"):
            call()
    assert contents() == before
    prediction.write_scores("audio", overwrite=True)
    assert Path("audio/b.tsv").read_text().startswith("onset")


def test_inputs_and_other_outputs_are_never_replaced(audio, capsys):
    shutil.copy(TRUTH, "reference.tsv")
    Path("mine.yaml").write_text("postprocess: {filter: none}")
    Path("link.tsv").symlink_to("audio/a.flac")
    before = contents()
    for command, cause in [
        ([*EVALUATE[:-1], "reference.tsv", "--out", "."], "an input"),
        ([*PREDICT, "--out", "link.tsv"], "an input"),
        ([*PREDICT, "--conf", "mine.yaml", "--out", "mine.yaml"], "an input"),
        ([*PREDICT, "--out", "s/a.tsv", "--scores", "s"], "two outputs"),
        ([*PREDICT, "--out", "s", "--scores", "s"], "two outputs"),
        ([*PREDICT, "--out", "audio"], "a folder"),
        ([*PREDICT, "--scores", "mine.yaml/s"], "not a folder"),
    ]:
        status, _, err = cli(capsys, *command, "--overwrite")
        assert status == 2 and cause in err and contents() == before


def test_an_empty_working_folder_is_filled_and_kept(tmp_path, capsys):
    assert cli(capsys, *EVALUATE, "--out", ".").status == 0
    assert Path().samefile(tmp_path)
    assert sorted(map(str, Path().iterdir())) == ["decisions.tsv", "metrics.json", "reference.tsv"]


def test_a_result_is_never_mixed_with_an_earlier_one_or_with_a_run(data):
    options = {"data": data, "overwrite": True, "settings": {"training.n_test_thresholds": 1}}
    shutil.copytree(STORED / "run", "run")
    dcase_lgc.evaluate(DEMO_CHECKPOINT, out="result", **options)
    dcase_lgc.evaluate(DEMO_CHECKPOINT, DEMO_CHECKPOINT, out="result", **options)
    before = contents()
    for model, out, cause in [
        (DEMO_CHECKPOINT, "result", "002.ckpt"),
        ("result", "result", "input"),
        ("run", "run", "best"),
    ]:
        with pytest.raises(UserError, match=cause):
            dcase_lgc.evaluate(model, out=out, **options)
    assert contents() == before


def test_a_report_is_renewed_until_it_is_edited():
    def report(text):
        with OutputFolder(Path("out"), renews=True).check(["a.md"]).writing() as folder:
            write_text(folder / "a.md", text)

    report("first")
    report("second")
    assert Path("out/a.md").read_text() == "second"
    Path("out/a.md").write_text("second, with remarks")
    with pytest.raises(UserError, match=r"a\.md"):
        report("third")


def test_pipes_descriptors_and_links_are_written_through():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        OutputFile(Path("pipe")).check().write_text("events")
        assert reader.read() == "events" and Path("pipe").is_fifo()
    Path("log").write_text("earlier ")
    with Path("log").open("a") as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        OutputFile(Path("stdout")).check().write_text("events")
    assert Path("log").read_text() == "earlier events"
    Path("link").symlink_to("real")
    OutputFile(Path("link")).check().write_text("first")
    with pytest.raises(UserError, match="already exists"):
        OutputFile(Path("link")).check()
    with OutputFolder(Path(), overwrite=True).writing() as folder:
        write_text(folder / "link", "second")
    assert Path("link").is_symlink() and Path("real").read_text() == "second"


def test_a_failed_prediction_writes_nothing(audio, capsys, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("dcase_lgc.reports.timeline.draw_timeline", full_disk)
    assert cli(capsys, *PREDICT, "--out", "a.tsv", "--scores", "s/t", "--pictures", "p").status == 1
    assert list(Path().iterdir()) == [Path("audio")]


def test_a_data_set_fills_the_working_folder_and_is_never_mixed_with_an_older_one(data, tmp_path, monkeypatch):
    shutil.copytree(data / "audio/validation/validation", "bank/Sound")
    Path("set").mkdir()
    monkeypatch.chdir("set")
    mix = partial(dcase_lgc.mix_data, "../bank", ".", clips=48, recipe=Recipe(seconds=1))
    mix()
    assert Path().samefile(tmp_path / "set") and Path("metadata/sources.tsv").is_file()
    Path("notes.txt").write_text("mine")
    mix(overwrite=True)
    Path("audio/mine.wav").write_text("mine")
    before = contents()
    with pytest.raises(UserError, match=r"mine\.wav"):
        mix(overwrite=True, seed=1)
    assert contents() == before and Path("notes.txt") in before
