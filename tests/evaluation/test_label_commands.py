"""Label files through the commands."""

import numpy as np
import pytest
import soundfile
from support import DEMO_CHECKPOINT, PROJECT, cli

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.data.annotations import read_events
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.saved import load_detections
from dcase_lgc.evaluation.scores import Scores, on_frame_grid, write_scores
from dcase_lgc.files import write_text

RAVEN = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tAnnotation\n"


@pytest.fixture
def later(tmp_path):
    (tmp_path / "later").mkdir()
    (tmp_path / "later/clip.flac").write_bytes((PROJECT / "tests/inputs/no-length.flac").read_bytes())
    return tmp_path / "later"


def test_predict_writes_a_raven_table_for_each_recording(later, tmp_path, capsys):
    command = ["predict", DEMO_CHECKPOINT, "--audio", later]
    assert cli(capsys, *command, "--format", "raven", "--out", f"{tmp_path}/found.1/").status == 0
    assert cli(capsys, *command, "--out", tmp_path / "found.tsv").status == 0
    table = tmp_path / "found.1/clip.Table.1.selections.txt"
    assert table.read_text().startswith("Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh")
    raven, plain = (read_events(path).labels.round(6) for path in (table, tmp_path / "found.tsv"))
    assert len(plain) and raven.equals(plain)


def test_predict_lists_the_recordings_with_nothing_in_them(later, capsys):
    status, out, err = cli(capsys, "predict", DEMO_CHECKPOINT, "--audio", later, "--threshold", "1", "--list-empty")
    assert (status, out.splitlines()[1:]) == (0, ["clip.flac\t\t\t"]) and "1 of 1 recordings:\n  clip.flac" in err


@pytest.fixture
def survey(tmp_path):
    """Of 20 s each: a is labelled from 10 s on, b throughout, and c not at all. Owl at 16 s in b is missed."""
    texts = {
        "survey/a.txt": "10\t25\tlabelled\n9\t12\tOwl\n",
        "survey/b.Table.1.selections.txt": f"{RAVEN}1\tWaveform 1\t2\t4\tOwl\n2\tWaveform 1\t16\t18\tOwl\n",
        "found/a.Table.1.selections.txt": f"{RAVEN}1\tWaveform 1\t1\t3\tOwl\n2\tWaveform 1\t7\t12\tOwl\n",
        "found/b.txt": "2\t4\tOwl (0.20)\n",
        "found/c.txt": "2\t4\tOwl\n",
    }
    for name, text in texts.items():
        write_text(tmp_path / name, text)
    values = {clip: np.zeros((50, 1)) for clip in "abc"}
    values["a"][2:7] = values["a"][17:30] = values["b"][5:10] = values["c"][5:10] = 0.9
    write_scores(Scores(["Owl"], {c: on_frame_grid(v, 0.4, 20) for c, v in values.items()}), tmp_path / "scores")
    for clip in "abc":
        soundfile.write(tmp_path / f"survey/{clip}.wav", np.zeros(20_000), 1000)
    return tmp_path / "survey"


def test_a_folder_is_a_reference_with_the_durations_of_its_audio(survey, tmp_path):
    reference = load_detections(tmp_path / "found", survey, None).reference
    assert reference.durations == {"a@10-20": 10, "b": 20}
    assert reference.by_clip(reference.events)["a@10-20"] == [(0, 2, "Owl")]
    one = load_detections(tmp_path / "found", survey / "b.Table.1.selections.txt", None).reference
    assert one.durations == {"b": 20}


@pytest.mark.parametrize("has_audio", [True, False])
@pytest.mark.parametrize("kind", ["found", "scores"])
def test_nothing_outside_the_labelled_parts_is_judged(survey, tmp_path, kind, has_audio):
    for path in [] if has_audio else survey.glob("*.wav"):
        path.unlink()
    evaluate = dcase_lgc.evaluate_detections if kind == "found" else dcase_lgc.evaluate_scores
    metrics = evaluate(tmp_path / kind, survey, out=tmp_path / "result")
    assert metrics["event_f1"] == pytest.approx(0.8) and "not scored (1): c." in " ".join(metrics["notes"])
    result = Result.open(tmp_path / "result")
    assert result.outputs().count(result.reference())["event_f1"].value() == pytest.approx(0.8)


def test_one_recording_needs_no_name_and_folders_in_names_may_differ(survey, tmp_path):
    truth = survey / "b.Table.1.selections.txt"
    write_text(tmp_path / "events.txt", "2\t4\tOwl\n")
    write_text(tmp_path / "events.tsv", "audio/b.wav\t2\t4\tOwl\naudio/c.wav\t16\t18\tOwl\n")
    for name in ("events.txt", "events.tsv"):
        assert dcase_lgc.evaluate_detections(tmp_path / name, truth)["event_f1"] == pytest.approx(2 / 3)


def test_a_recording_without_a_file_of_detections_is_named(survey, tmp_path):
    (tmp_path / "found/b.txt").unlink()
    metrics = dcase_lgc.evaluate_detections(tmp_path / "found", survey)
    assert metrics["event_f1"] == 0.5 and "has no file for b" in " ".join(metrics["notes"])


def test_scores_must_reach_the_labelled_parts(survey, tmp_path):
    write_text(tmp_path / "scores/a.tsv", "onset\toffset\tOwl\n0\t0.4\t0.1\n")
    with pytest.raises(UserError, match="the scores of a@10-20 end at"):
        dcase_lgc.evaluate_scores(tmp_path / "scores", survey)


def test_a_model_and_its_saved_scores_are_judged_on_the_same_parts_and_can_be_inspected(later, tmp_path):
    write_text(later / "clip.txt", "0.5\t4.5\tlabelled\n1.28\t3.2\tBeeps\n")
    dcase_lgc.Predictor(DEMO_CHECKPOINT).predict(later).write_scores(tmp_path / "scores")
    saved, anew = dcase_lgc.evaluate_scores(tmp_path / "scores", later), dcase_lgc.evaluate(DEMO_CHECKPOINT, data=later)
    assert saved["reference"] == anew["reference"] and saved["event_f1"] == 1
    dcase_lgc.inspect(DEMO_CHECKPOINT, data=later, out=tmp_path / "pictures")
    assert (tmp_path / "pictures/clips/clip@0.5-4.5.png").exists()
