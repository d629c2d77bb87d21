"""Inputs that contradict each other are refused, and those that only look odd are not."""

import shutil
from dataclasses import replace

import pytest
from harness import made_up_system
from support import PROJECT, STORED, audio_of, plan_tiny, table_of

import dcase_lgc
from dcase_lgc import UserError
from dcase_lgc.data.annotations import format_events, read_events
from dcase_lgc.evaluation.decoding import decode
from dcase_lgc.evaluation.scores import ClipScores, Scores, write_scores

SCORES, REFERENCE = made_up_system(24, 3)
LONG_EVENTS = PROJECT / "tests/inputs/long-events.tsv"
FIRST = "clip_00000"


def retimed(factor=1, frames=156, only=SCORES.clips):
    changed = {c: ClipScores(t[: frames + 1] * factor, v[:frames]) for c, (t, v) in SCORES.clips.items() if c in only}
    return Scores(SCORES.classes, SCORES.clips | changed)


def lasting(seconds):
    return replace(REFERENCE, durations=dict.fromkeys(REFERENCE.durations, seconds))


@pytest.fixture
def files(tmp_path):
    def write(scores=SCORES, reference=REFERENCE):
        write_scores(scores, tmp_path / "scores")
        reference.write(tmp_path)
        return tmp_path / "scores", tmp_path / "reference.tsv", tmp_path / "durations.tsv"

    return write


@pytest.mark.parametrize(
    ("scores", "reference", "lengths"),
    [
        (SCORES, lasting(600), "9.984 s, but it lasts 600 s"),
        (SCORES, lasting(12), "9.984 s, but it lasts 12 s"),
        (SCORES, lasting(1), "9.984 s, but it lasts 1 s"),
        (SCORES, lasting(5), "9.984 s, but it lasts 5 s"),
        (retimed(frames=145), REFERENCE, "9.28 s, but it lasts 10 s"),
        (retimed(frames=100, only=[FIRST]), REFERENCE, "6.4 s, but it lasts 10 s"),
        (retimed(1 / 0.064), REFERENCE, "156 s, but it lasts 10 s"),
        (retimed(2), REFERENCE, "19.968 s, but it lasts 10 s"),
    ],
)
def test_scores_and_durations_must_agree(files, scores, reference, lengths):
    folder, table, durations = files(scores, reference)
    with pytest.raises(UserError, match=rf"clip_\d+ end at {lengths}"):
        dcase_lgc.evaluate_scores(folder, table, durations)
    with pytest.raises(UserError, match=lengths):
        dcase_lgc.compare(folder, reference=table, durations=durations)


@pytest.mark.parametrize("scores", [retimed(frames=78), retimed(1 / 0.064)], ids=["cut", "frames"])
def test_without_durations_scores_must_fit_the_true_events(files, scores):
    with pytest.raises(UserError, match="but its true events at"):
        dcase_lgc.evaluate_scores(*files(scores)[:2])


@pytest.mark.parametrize("seconds", [2.4, 11])
def test_scores_of_one_window_suit_an_odd_clip(files, seconds):
    events = REFERENCE.events[(REFERENCE.events["clip"] != FIRST) | (REFERENCE.events["offset"] < seconds)]
    reference = replace(REFERENCE, events=events, durations=REFERENCE.durations | {FIRST: seconds})
    assert dcase_lgc.evaluate_scores(*files(SCORES, reference))["psds1"] > 0.1


@pytest.mark.parametrize("seconds", [1, 600])
def test_detections_and_durations_must_agree(files, tmp_path, seconds):
    (tmp_path / "found").mkdir()
    (tmp_path / "found/predictions_th_0.5.tsv").write_text(format_events(decode(SCORES, [0.5])[0]))
    with pytest.raises(UserError, match=f"is given {seconds} s, but its true and detected events end at"):
        dcase_lgc.evaluate_detections(tmp_path / "found", *files(SCORES, lasting(seconds))[1:])


@pytest.mark.parametrize("seconds", [0.2, 4, 120])
def test_a_durations_table_must_agree_with_the_audio(own_data, seconds):
    table = table_of(own_data, "test").with_name("validation_durations.tsv")
    table.write_text(f"filename\tduration\ntest_00003.wav\t{seconds}\n")
    with pytest.raises(UserError, match=f"test_00003 is given {seconds} s but lasts 2 s"):
        plan_tiny(data=own_data)


def test_saved_scores_that_were_cut_short_stop_tune_and_compare(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    for path in run.glob("scores/*/*/*.tsv"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:9]))
    for command in (dcase_lgc.tune, dcase_lgc.compare):
        with pytest.raises(UserError, match=r"end at 0\.512 s, but it lasts"):
            command(run)


def test_no_class_may_leave_the_average_with_its_clips(files, own_data):
    hardest = set(REFERENCE.events.loc[REFERENCE.events["event_label"] == "class_001", "clip"])
    with pytest.raises(UserError, match="class_001 has scores"):
        dcase_lgc.evaluate_scores(*files(SCORES.only(SCORES.clips.keys() - hardest)))
    events = read_events(table_of(own_data, "test")).labels
    for path in audio_of(own_data, "test"):
        if path.stem in set(events.loc[events["event_label"] == "Hiss", "clip"]):
            path.unlink()
    with pytest.raises(UserError, match=r"Hiss.* has audio"):
        plan_tiny(data=own_data)


def test_the_f1_scores_need_no_durations_and_invent_none(tmp_path):
    metrics = dcase_lgc.evaluate_detections(LONG_EVENTS, LONG_EVENTS, out=tmp_path / "result")
    assert metrics["event_f1"] == metrics["intersection_f1"] == metrics["segment_f1"] == 1
    (later := tmp_path / "predictions_th_0.5.tsv").write_text(LONG_EVENTS.read_text() + "night.wav\t5000\t5003\tOwl\n")
    comparison = dcase_lgc.compare(tmp_path / "result", later, reference=LONG_EVENTS)
    assert [found.value for found in comparison.differences] == pytest.approx([-0.2, -0.2])
    with pytest.raises(UserError, match="needs --durations"):
        dcase_lgc.compare(tmp_path / "result", tmp_path, reference=LONG_EVENTS)


def test_milliseconds_on_one_side_show_without_durations(tmp_path):
    (table := tmp_path / "ms.tsv").write_text("filename,onset,offset,event_label\nnight.wav,900000,903000,Owl\n")
    for sides in ((table, LONG_EVENTS), (LONG_EVENTS, table)):
        with pytest.raises(UserError, match="not milliseconds"):
            dcase_lgc.evaluate_detections(*sides)
