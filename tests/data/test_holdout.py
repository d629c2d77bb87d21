from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import events

from dcase_lgc.data.audio import AudioFile
from dcase_lgc.data.excerpts import Labelled, excerpts
from dcase_lgc.data.holdout import hold_out


def labelled(seconds, *rows):
    files = {name: AudioFile(Path(name), 1000, round(1000 * length), 1, 0, 0) for name, length in seconds.items()}
    return Labelled(files, events(*rows).assign(confidence=1.0))


def in_recording_time(part):
    """Each event as `(recording, onset, offset, label)`."""
    rows = part.rows[["clip", "onset", "offset", "event_label"]].to_numpy()
    return [
        (str((file := part.files[clip]).path), file.start + on, file.start + off, name) for clip, on, off, name in rows
    ]


@st.composite
def surveys(draw):
    lengths = draw(st.lists(st.integers(1, 3000), min_size=1, max_size=6))
    seconds, rng = {f"r{number}": length for number, length in enumerate(lengths)}, np.random.default_rng(lengths)
    rows = [
        (name, onset, min(length, onset + rng.uniform(0.2, 8)), rng.choice(["a", "b", "c"], p=[0.8, 0.15, 0.05]))
        for name, length in seconds.items()
        for onset in rng.uniform(0, length - 0.5, draw(st.integers(0, 30)))
    ]
    marks = {name: [(0, n / 3), (n / 2, n)] if draw(st.booleans()) else [(0, n)] for name, n in seconds.items()}
    return excerpts(labelled(seconds, *rows), marks)


@settings(max_examples=60)
@given(surveys(), st.sampled_from([0.1, 0.2, 0.5]))
def test_all_labelled_audio_is_in_training_or_validation_and_none_in_both(whole, share):
    training, validation = hold_out(whole, share, 10)
    for kept in training.files.values():
        for held in (file for file in validation.files.values() if file.path == kept.path):
            assert min(kept.start + kept.seconds, held.start + held.seconds) - max(kept.start, held.start) < 1.1e-3
    trained, held, total = (sum(file.seconds for file in part.files.values()) for part in (training, validation, whole))
    assert trained + held == pytest.approx(total, abs=0.05) and held <= trained + 0.05
    lengths = [sum(off - on for _, on, off, _ in in_recording_time(part)) for part in (training, validation, whole)]
    assert lengths[0] + lengths[1] == pytest.approx(lengths[2], abs=0.01)
    assert set(training.rows["event_label"]) == set(whole.rows["event_label"])


def test_validation_takes_whole_recordings_and_finds_the_rare_class():
    names = [f"r{number}" for number in range(20)]
    whole = labelled(
        dict.fromkeys(names, 60), *((n, 1, 2, "common") for n in names), ("r3", 5, 6, "rare"), ("r9", 5, 6, "rare")
    )
    training, validation = hold_out(whole, 0.2, 10)
    assert len(validation.files) == 4 and validation.files.keys() | training.files.keys() == set(names)
    assert set(validation.rows["event_label"]) == set(training.rows["event_label"]) == {"common", "rare"}


def test_a_class_in_one_recording_stays_in_training():
    whole = labelled(dict.fromkeys("abc", 60), *((name, 1, 2, "common") for name in "abc"), *[("a", 5, 6, "rare")] * 9)
    assert "a" in hold_out(whole, 0.5, 10)[0].files


def test_a_single_recording_is_split_by_time_between_its_events():
    whole = labelled(
        {"day": 2000}, *(("day", onset, onset + 9, "ab"[onset % 100 // 50]) for onset in range(46, 1990, 25))
    )
    training, validation = hold_out(whole, 0.2, 10)
    assert sum(file.seconds for file in validation.files.values()) == pytest.approx(400, abs=50)
    assert sorted(in_recording_time(training) + in_recording_time(validation)) == in_recording_time(whole)
    assert set(validation.rows["event_label"]) == {"a", "b"}


def test_an_excerpt_has_its_own_times():
    whole = labelled({"dawn": 100}, ("dawn", 5, 12, "a"), ("dawn", 28, 40, "b"), ("dawn", 50, 51, "a"))
    files, rows = excerpts(whole, {"dawn": [(10, 30.5)]})
    assert [(name, file.start, file.seconds) for name, file in files.items()] == [("dawn@10-30.5", 10, 20.5)]
    assert rows[["onset", "offset", "event_label"]].to_numpy().tolist() == [[0, 2, "a"], [18, 20.5, "b"]]
