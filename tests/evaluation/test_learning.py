import numpy as np
import pytest
from support import events

from dcase_lgc.evaluation.learning import learning_notes, progress_by_class
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import ClipScores, Scores

REFERENCE = Reference(events(("x", 0, 1, "a"), ("x", 2, 3, "a"), ("x", 1, 2, "b")), {"x": 4})


def scores(a, b):
    return Scores(["a", "b"], {"x": ClipScores(np.arange(5.0), np.array([a, b]).T)})


def test_progress_is_average_precision_above_a_guess():
    # a: precisions 1 and 2/3 against a guess's 1/2. b: ranked perfectly, though far below any threshold.
    found = progress_by_class(scores([0.9, 0.8, 0.7, 0.1], [0, 0.01, 0, 0]), REFERENCE)
    assert found == pytest.approx({"a": (5 / 6 - 1 / 2) / (1 / 2), "b": 1})


def test_a_run_that_only_guesses_says_so():
    guess, right = [0.5] * 4, [1, 0, 1, 0]
    assert "LEARNED NOTHING" in learning_notes(scores(guess, guess), REFERENCE)[0]
    assert "validation: b." in learning_notes(scores(right, guess), REFERENCE)[0]
    assert not learning_notes(scores(right, [0, 1, 0, 0]), REFERENCE)
