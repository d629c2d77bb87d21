"""Thresholds that are fitted on few events, judged on many."""

import numpy as np
import pytest
from scipy.special import expit
from support import events

from dcase_lgc.config.schema import Rule
from dcase_lgc.evaluation import fitting
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import decide
from dcase_lgc.evaluation.fitting import LOG_ODDS, expected_best_thresholds, fit_rules
from dcase_lgc.evaluation.postprocess import thresholds_of
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, on_frame_grid

CLASSES = ["A", "B", "C"]


def recording(count, shift, seed):
    """`count` events a class, and twice as many other sounds. Without a `shift` in log-odds, 0.5 is about the best."""
    log_odds = np.random.default_rng(seed).normal(
        np.tile([1.2, -1.7, -1.7], count)[:, None] + shift, 1.5, (3 * count, 3)
    )
    values = np.zeros((6 * count, 3))
    values[::2] = expit(log_odds)
    true = events(*(("a", 6 * index, 6 * index + 1, name) for index in range(count) for name in CLASSES))
    return Scores(CLASSES, {"a": on_frame_grid(values, 1, 6 * count)}), Reference(true, {"a": 6 * count})


@pytest.mark.parametrize(("shift", "least_gain"), [(0, -0.012), (-3, 0.5)], ids=["0.5 is best", "scores are low"])
def test_six_events_a_class_cost_next_to_nothing_and_mend_a_bad_calibration(monkeypatch, shift, least_gain):
    monkeypatch.setattr(fitting, "candidates", lambda _: [Rule()])
    monkeypatch.setattr(fitting, "psds_thresholds", lambda: [0.5])
    scores, reference = recording(1000, shift, 0)
    counter = Counter(reference)
    fitted = [thresholds_of(fit_rules(*recording(6, shift, seed))) for seed in range(1, 7)]
    plain, *tuned = (counter.event_f1(decide(scores, each)).value() for each in (dict.fromkeys(CLASSES, 0.5), *fitted))
    assert np.mean(tuned) - plain > least_gain


def test_a_narrow_peak_counts_only_with_many_events():
    f1 = np.where(LOG_ODDS == -2, 0.6, 0.5)[:, None].repeat(2, 1)
    few, many = expected_best_thresholds(f1, np.array([5, 5000]))
    assert few == pytest.approx(0.5, abs=0.02) and many == pytest.approx(expit(-2), abs=1e-3)


def test_a_model_that_finds_nothing_keeps_the_usual_threshold():
    assert expected_best_thresholds(np.zeros((len(LOG_ODDS), 1)), np.array([50])) == pytest.approx([0.5])
