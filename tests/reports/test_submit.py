import shutil
import warnings
import zipfile

import pandas as pd
import pytest
import yaml
from support import DEMO_CHECKPOINT, TINY, audio_of, cli, replace_in, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.evaluation.criteria import SCENARIOS
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scorers import psds_evaluator

META = """
submission:
  name: Prototypes
  abbreviation: LGC
  authors:
    - lastname: Last Náme
      firstname: First
      email: first@example.org
      corresponding: true
      affiliation: {abbreviation: INST, institute: Institute, department: , location: Place}
"""
LABEL = "LastName_INST_task4_1"


@pytest.fixture(scope="module")
def scored(demo_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "demo"
    dcase_lgc.evaluate(DEMO_CHECKPOINT, data=demo_data, out=folder)
    return folder


@pytest.fixture
def given(demo_data, tmp_path):
    (tmp_path / "meta.yaml").write_text(META, encoding="utf-8")
    (tmp_path / "report.pdf").write_bytes(b"%PDF-1.4\n")
    audio = shutil.copytree(audio_of(demo_data, "test")[0].parent, tmp_path / "eval")
    return {
        "meta": tmp_path / "meta.yaml",
        "audio": audio,
        "report": tmp_path / "report.pdf",
        "out": tmp_path / "entry.zip",
    }


def unpacked(archive):
    shutil.unpack_archive(archive, archive.with_name("unpacked"))
    return archive.with_name("unpacked") / "task4"


def test_plain_psds_eval_gives_the_package_our_figures(scored, given, demo_data):
    dcase_lgc.submit(scored, **given)
    top, metrics = unpacked(given["out"]), Result.open(scored).metrics
    truth = pd.read_csv(table_of(demo_data, "test"), sep="\t")
    durations = pd.DataFrame({"filename": truth["filename"].unique(), "duration": 5.0})
    for name, rule in SCENARIOS.items():
        with warnings.catch_warnings(action="ignore"):
            plain = psds_evaluator(*rule[:3], ground_truth=truth, metadata=durations)
            for path in (top / LABEL / f"{LABEL}.output_PSDS").iterdir():
                plain.add_operating_point(pd.read_csv(path, sep="\t"))
            assert plain.psds(rule.alpha_ct, rule.alpha_st, 100).value == pytest.approx(metrics[name], abs=1e-9)
        assert metrics[name] > 0.3
    assert (
        dcase_lgc.evaluate_detections(top / LABEL / f"{LABEL}.output.tsv", table_of(demo_data, "test"))["event_f1"]
        == metrics["event_f1"]
    )
    meta = yaml.safe_load((top / LABEL / f"{LABEL}.meta.yaml").read_text(encoding="utf-8"))
    assert meta["results"]["development_dataset"]["overall"]["F-score"] == round(100 * metrics["event_f1"], 2)
    # Three blocks, the GRU and the two heads, counted by hand.
    assert meta["system"]["complexity"]["total_parameters"] == 464 + 5760 + 16320 + 28224 + 1940
    assert min(meta["system"]["energy_kwh"][stage] for stage in ("training", "development_test", "evaluation")) > 0
    assert (top / "LastName_INST_task4.technical_report.pdf").is_file()


def test_the_later_form_needs_three_seeds_and_holds_their_scores(scored, given, tmp_path):
    with pytest.raises(UserError, match="1 of the 3"):
        dcase_lgc.submit(scored, form=2023, **given)
    for seed in range(3):
        shutil.copytree(scored, tmp_path / f"seeds/seed-{seed}")
    dcase_lgc.submit(tmp_path / "seeds", tmp_path / "seeds", form=2023, **given)
    top = unpacked(given["out"])
    assert len(list(top.glob("*/*_run[123]*.output/*.tsv"))) == 2 * 6 * 20
    (top / LABEL / f"{LABEL}_run2.output/test_00004.tsv").unlink()
    (problem,) = dcase_lgc.check_submission(shutil.make_archive(tmp_path / "cut", "zip", top.parent))
    assert problem == f"task4/{LABEL}/{LABEL}_run2.output: 1 clips are missing: test_00004."


def test_every_missing_field_of_the_template_is_listed(scored, given, tmp_path, capsys):
    assert cli(capsys, "submit", "--template", tmp_path / "empty.yaml").status == 0
    assert cli(capsys, "submit", "--template", given["meta"]).status == 2
    with pytest.raises(UserError) as error:
        dcase_lgc.submit(scored, **given | {"meta": tmp_path / "empty.yaml"})
    assert len(error.value.problems) == 8
    assert "submission.authors.1.affiliation.location: a value is missing" in str(error.value)


def test_an_unreadable_clip_leaves_no_zip(scored, given, tmp_path):
    (given["audio"] / "test_00003.wav").write_bytes(b"")
    with pytest.raises(UserError, match=r"test_00003.wav"):
        dcase_lgc.submit(scored, **given)
    assert not list(tmp_path.glob("*.zip*"))


def test_the_checker_lists_every_broken_rule(scored, given, tmp_path, capsys):
    dcase_lgc.submit(scored, **given)
    assert cli(capsys, "submit", "--check", given["out"], "--audio", given["audio"]).status == 0
    top = unpacked(given["out"])
    for old, new in [
        ("name: Prototypes", "name: 'My BaseLine #2'"),
        ("LGC", "ElevenChars"),
        ("corresponding: true", "corresponding: false"),
        ("log-mel amplitude", "mel"),
        ("52708", "many"),
        (LABEL, "A_B_task4_2"),
    ]:
        replace_in(top / LABEL / f"{LABEL}.meta.yaml", old, new)
    next(top.glob("*.pdf")).unlink()
    next(top.glob("*/*/predictions_th_0.99.tsv")).unlink()
    shutil.copy(given["audio"] / "test_00000.wav", given["audio"] / "new.wav")
    status, _, err = cli(
        capsys, "submit", "--check", shutil.make_archive(tmp_path / "bad", "zip", top.parent), "--audio", given["audio"]
    )
    assert status == 2
    for expected in (
        "'baseline'",
        "'#'",
        "at most 10",
        "corresponding",
        "acoustic_features",
        "total_parameters",
        "the folder is",
        "PDF",
        "th_0.99",
        "missing: new",
    ):
        assert expected in err


def test_a_zip_that_is_no_package(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("readme.txt", "")
    assert "0 system folders" in dcase_lgc.check_submission(tmp_path / "a.zip")[0]
    with pytest.raises(UserError, match="not a readable zip"):
        dcase_lgc.check_submission(TINY)


def test_no_command_tries_the_network(data, baseline, given, connection_attempts, tmp_path, monkeypatch, capsys):
    """Not even when the user's codecarbon settings ask for it."""
    monkeypatch.chdir(tmp_path)
    eager_tracker = "save_to_api = true\nemissions_endpoint = http://localhost:9\n"
    eager_tracker += "electricitymaps_api_token = x\nco2_signal_api_token = x"
    (tmp_path / ".codecarbon.config").write_text(f"[codecarbon]\n{eager_tracker}\n")
    if baseline:
        monkeypatch.setenv("DESED_TASK_DIR", str(baseline))
    commands = [
        ["train", TINY, "--data", data],
        ["evaluate", "runs/tiny", "--data", data, "--out", "result"],
        ["predict", "runs/tiny", "--audio", given["audio"]],
        ["compare", "runs/tiny", "result"],
        ["submit", "runs/tiny", *(f"--{name}={path}" for name, path in given.items())],
    ]
    assert [cli(capsys, *command).status for command in commands] == [0] * 5
    assert connection_attempts == []
    assert Result.open(tmp_path / "runs/tiny").metrics["energy"]["train"]["kwh"] > 0
