import json
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from recordings import recording
from support import DEMO_CHECKPOINT, STORED, TINY, audio_of, cli, train_tiny

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.config.loading import load_config
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import read_scores
from dcase_lgc.inference.windows import cut_windows, join_windows, window_starts
from dcase_lgc.networks.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def predictor():
    return dcase_lgc.Predictor(DEMO_CHECKPOINT)


def raw_of(predictor, path):
    (scores,) = predictor.predict(path).raw_scores.clips.values()
    return scores.values


def test_what_format_1_stored_still_opens(baseline):
    found = dcase_lgc.Predictor(DEMO_CHECKPOINT, baseline=baseline).predict(STORED / "clip.flac", padded=True).scores
    np.testing.assert_allclose(
        found.clips["clip"].values, read_scores(STORED / "expected").clips["clip"].values, atol=1e-4
    )
    run = STORED / "run"
    rescored = dcase_lgc.evaluate_scores(
        run / "scores/student/raw", run / "reference.tsv", run / "durations.tsv", confs=[run / "config.yaml"]
    )
    assert rescored["psds2_exact"] == pytest.approx(Result.open(run).metrics["psds2_exact"])
    assert dcase_lgc.compare(run).tables[0].rows[0][:2] == ["run", "student"]
    assert dcase_lgc.Predictor(run, baseline=baseline).system.config == Result.open(run).config()
    assert Checkpoint.read(run / "last.ckpt").training["progress"]["step"] == 8


def test_what_format_2_stored_still_opens(baseline):
    """A run with statistics of the training set, on a tiny random Whisper."""
    stored = STORED.with_name("format-2")
    found = dcase_lgc.Predictor(stored / "run", baseline=baseline).predict(STORED / "clip.flac").scores
    expected = read_scores(stored / "expected")
    np.testing.assert_allclose(found.clips["clip"].values, expected.clips["clip"].values, atol=1e-3)
    assert dcase_lgc.compare(stored / "run").tables[0].rows[0][:2] == ["run (outside data)", "student"]
    assert [Checkpoint.read(stored / "run/last.ckpt").identity] == Result.open(stored / "run").metrics["trainings"]


def test_a_lone_checkpoint_predicts_as_the_test_stage_did(run, data, baseline, tmp_path):
    lone = shutil.copy(run / "best.ckpt", tmp_path / "model.ckpt")
    first, second, by_one = (
        dcase_lgc.Predictor(lone, baseline=baseline, settings={"training.batch_size_val": size})
        .predict(audio_of(data, "test")[0].parent)
        .scores
        for size in (24, 24, 1)
    )
    for clip, (times, values) in read_scores(run / "scores/student/postprocessed").clips.items():
        assert (
            first.clips[clip].times.tolist() == times.tolist()
            and (first.clips[clip].values == second.clips[clip].values).all()
        )
        np.testing.assert_allclose([first.clips[clip].values, by_one.clips[clip].values], [values, values], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 22050, 1, "PCM_24"),
        ("a.WAV", 44100, 2, "FLOAT"),
        ("a.flac", 48000, 2, None),
        ("a.ogg", 44100, 1, None),
        ("a.mp3", 44100, 2, None),
        ("a.wav", 8000, 1, None),
    ],
)
def test_any_format_scores_much_the_same(predictor, tmp_path, name, rate, channels, subtype):
    audio = recording(5, (1, 3))
    if rate < 16000:
        audio = soxr.resample(soxr.resample(audio, 16000, rate), rate, 16000)  # its band limit is no fault of ours
    soundfile.write(tmp_path / "clean.wav", audio, 16000)
    soundfile.write(tmp_path / name, soxr.resample(audio, 16000, rate)[:, None].repeat(channels, 1), rate, subtype)
    difference = np.abs(raw_of(predictor, tmp_path / name) - raw_of(predictor, tmp_path / "clean.wav")).mean()
    assert difference < (0.01 if rate > 16000 else 0.02)  # the empty bands lack even the clean file's rounding noise


@pytest.mark.parametrize("seconds", [0.05, 3, 5.01, 10.01, 17.8])
@pytest.mark.parametrize("loudness", [0, 1])
def test_any_length_gives_finite_scores_within_the_file(predictor, tmp_path, seconds, loudness):
    soundfile.write(tmp_path / "a.wav", loudness * recording(seconds, (0, 99)), 16000)
    prediction = predictor.predict(tmp_path / "a.wav", threshold=0)
    times, values = prediction.scores.clips["a"]
    assert np.isfinite(values).all() and seconds - 0.1 < times[-1] <= seconds
    assert prediction.events["offset"].max() == times[-1] if loudness else prediction.events.empty


def test_a_long_file_gives_each_event_once_in_absolute_time(predictor, tmp_path):
    whistles = [(3.5, 5.5), (9, 11), (64, 65)]
    soundfile.write(tmp_path / "a.wav", soxr.resample(recording(65, *whistles), 16000, 44100), 44100)
    found = predictor.predict(tmp_path / "a.wav").events
    assert set(found["event_label"]) == {"Whistle"}
    np.testing.assert_allclose(found[["onset", "offset"]], whistles, atol=0.2)


def test_a_recording_is_never_held_whole(predictor, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(1200 * 16000, np.int16), 16000)
    tracemalloc.start()
    predictor.predict(tmp_path / "a.wav")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1200 * 16000 * 4 / 2


@given(st.integers(1, 200_000), st.integers(1000, 100_000))
def test_windows_join_back_into_the_recording(samples, block):
    config, audio = load_config(TINY), np.arange(samples, dtype=np.float32)
    windows = list(cut_windows(np.split(audio, range(block, samples, block)), config))
    joined = join_windows([(first, window[: 31 * 1024 : 1024, None]) for first, window in windows])[:, 0]
    assert [first for first, _ in windows] == window_starts(samples, config)
    assert len(joined) >= samples // 1024 - 1
    assert joined[: -(-samples // 1024)] == pytest.approx(audio[::1024][: len(joined)])


def test_the_command_and_its_formats(tmp_path, capsys):
    folder = tmp_path / "audio"
    (folder / "sub").mkdir(parents=True)
    soundfile.write(folder / "sub/a.wav", recording(5, (1, 3)), 16000)
    soundfile.write(folder / "sub/a.flac", recording(5), 16000)
    (folder / "bad.wav").write_text("no audio")
    command = ["predict", DEMO_CHECKPOINT, "--audio", folder]
    status, out, err = cli(capsys, *command, "--scores", tmp_path / "scores", "--pictures", tmp_path / "pictures")
    header, row = (line.split("\t") for line in out.splitlines())
    assert status == 2 and "bad.wav" in err
    assert (header, row[::3]) == (["filename", "onset", "offset", "event_label"], ["sub/a.wav", "Whistle"])
    assert len(list(tmp_path.glob("scores/sub/*.tsv"))) == len(list(tmp_path.glob("pictures/sub/*.png"))) == 2
    cli(capsys, *command, "--out", tmp_path / "events.json")
    by_file = json.loads((tmp_path / "events.json").read_text())
    assert by_file["sub/a.flac"] == [] and 0.5 < by_file["sub/a.wav"][0]["confidence"] <= 1
    status, out, _ = cli(capsys, "predict", DEMO_CHECKPOINT, "--audio", folder / "sub/a.wav", "--format", "audacity")
    assert (status, out) == (
        0,
        f"{float(row[1]):.6f}\t{float(row[2]):.6f}\tWhistle\n",
    )
    assert cli(capsys, *command, "--out", folder / "sub/a.wav").status == 2


def test_an_ensemble_averages_raw_scores_and_becomes_a_result_folder(run, predictor, demo_data, tmp_path):
    clip = audio_of(demo_data, "test")[0]
    members = [raw_of(predictor, clip), raw_of(dcase_lgc.Predictor(run), clip)]
    np.testing.assert_allclose(
        raw_of(dcase_lgc.Predictor(DEMO_CHECKPOINT, run), clip)[:77], (members[0][:77] + members[1][:77]) / 2, atol=1e-6
    )
    metrics = dcase_lgc.evaluate(DEMO_CHECKPOINT, run, data=demo_data, out=tmp_path / "both", confs=["no_median"])
    again = dcase_lgc.evaluate(tmp_path / "both")
    assert (again["model"], again["postprocess"], again["psds1"]) == ("ensemble", "no filter", metrics["psds1"])
    with pytest.raises(UserError, match="already exists"):
        dcase_lgc.evaluate(run, out=tmp_path / "both")


def test_members_with_other_classes_are_refused(run, data, tmp_path):
    classes = [*Result.open(run).config().classes, "Extra"]
    other = train_tiny(data=data, out=tmp_path / "other", settings={"classes": classes})
    assert "Extra" in other.metrics["notes"][0]
    with pytest.raises(UserError, match="only one has Extra"):
        dcase_lgc.Predictor(run, other.folder)


def test_a_run_is_rescored_under_other_post_processing_but_not_other_features(demo_data):
    found = [
        dcase_lgc.evaluate(DEMO_CHECKPOINT, data=demo_data, confs=[conf], settings={"training.n_test_thresholds": 1})
        for conf in ("baseline", "no_median", "boxes")
    ]
    assert len({metrics["psds1_exact"] for metrics in found}) == len({metrics["postprocess"] for metrics in found}) == 3
    with pytest.raises(UserError, match=r"feats.n_mels differs"):
        dcase_lgc.Predictor(DEMO_CHECKPOINT, confs=["small"])


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format": 1, "config": Trap()}, tmp_path / "a.ckpt")
    with pytest.raises(UserError, match="could run code"):
        dcase_lgc.Predictor(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


def test_newer_cut_and_foreign_checkpoints_are_named(tmp_path):
    torch.save({"format": 3}, tmp_path / "newer")
    torch.save([1], tmp_path / "foreign")
    (tmp_path / "cut").write_bytes(DEMO_CHECKPOINT.read_bytes()[:5000])
    for name, message in {"newer": "Upgrade", "foreign": "neither", "cut": "cut short", "absent": "no such"}.items():
        with pytest.raises(UserError, match=f"{name}.*{message}"):
            dcase_lgc.Predictor(tmp_path / name)


@pytest.fixture(scope="module")
def esc10_test_split(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("esc10")
    subprocess.run(
        [sys.executable, shared / "tools/make_scapes.py", shared / "esc10", root, "--only", "test"], check=True
    )
    return root


def test_the_official_checkpoint_gives_its_listed_scores(shared, esc10_test_split, baseline):
    with pytest.raises(UserError, match=r"(?s)10 classes.*scaling range"):
        dcase_lgc.Predictor(shared / "official_small.ckpt")
    facts = {
        "classes": sorted(path.name for path in (shared / "esc10").iterdir() if path.is_dir()),
        "scaler.range": [0, 1],
    }
    listed = [
        ({}, 0.2448, 0.3212),
        ({"training.report": "teacher"}, 0.2730, 0.3501),
        ({"data.eventless_clips": "drop"}, 0.2492, 0.3233),
    ]
    for settings, *expected in listed:
        metrics = dcase_lgc.evaluate(
            shared / "official_small.ckpt", data=esc10_test_split, baseline=baseline, settings=facts | settings
        )
        assert [metrics["psds1"], metrics["psds2"]] == pytest.approx(expected, abs=0.002)
