"""The official scorers give the same figures through our shortcuts as when left to themselves."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from harness import as_one_recording, made_up_system
from hypothesis import given, settings
from hypothesis import strategies as st
from support import events

from dcase_lgc.evaluation import scorers
from dcase_lgc.evaluation.criteria import SCENARIOS
from dcase_lgc.evaluation.decoding import decode, psds_thresholds
from dcase_lgc.evaluation.intervals import Intervals, overlapping_pairs
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.by_psds_eval import PSDSEval
from dcase_lgc.evaluation.scorers.by_sed_eval import EventBasedMetrics, SegmentBasedMetrics
from dcase_lgc.evaluation.scorers.by_sed_scores_eval import intersection_based
from dcase_lgc.evaluation.scores import Scores, on_frame_grid

pytestmark = pytest.mark.filterwarnings("ignore")
either_form = pytest.mark.parametrize("form", [lambda *clips: clips, as_one_recording], ids=["clips", "recording"])


def confused_system(clips, classes, seed=0, decimals=9):
    """Each class also answers to its neighbour's events, which makes cross-triggers."""
    scores, reference = made_up_system(clips, classes, seed)
    mixed = (np.maximum(v, 0.7 * np.roll(v, 1, 1)).round(decimals) for _, v in scores.clips.values())
    return scores.with_values(mixed), reference


def plain_exact_psds(scores, reference, rule):
    tables = {
        clip: pd.DataFrame(np.c_[times[:-1], times[1:], values], columns=["onset", "offset", *scores.classes])
        for clip, (times, values) in scores.clips.items()
    }
    truth = {clip: [] for clip in tables}
    for row in reference.events.sort_values("onset").itertuples():
        truth[row.clip].append((row.onset, row.offset, row.event_label))
    crossing = {"cttc_threshold": rule.cttc, "alpha_ct": rule.alpha_ct} if rule.alpha_ct else {}
    return intersection_based.psds(
        tables, truth, reference.durations, dtc_threshold=rule.dtc, gtc_threshold=rule.gtc, alpha_st=1, **crossing
    )[:2]


@either_form
def test_psds_at_given_thresholds(form):
    scores, reference = form(*confused_system(30, 5))
    points = decode(scores, [*psds_thresholds(10), 1, 1])
    metadata = pd.DataFrame(reference.durations.items(), columns=["filename", "duration"])
    for name, found in scorers.psds(points, reference, SCENARIOS).items():
        rule = SCENARIOS[name]
        plain = PSDSEval(
            *rule[:3], ground_truth=reference.events.rename(columns={"clip": "filename"}), metadata=metadata
        )
        for point in points:
            plain.add_operating_point(point.rename(columns={"clip": "filename"}))
        assert found.overall == pytest.approx(plain.psds(rule.alpha_ct, 1, 100).value, abs=1e-12)
    assert found.overall < plain.psds(0, 1, 100).value - 1e-4


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([2, 3, 6]), st.sampled_from([0, 1, 9]))
def test_exact_psds_also_where_scores_tie(seed, classes, decimals):
    scores, reference = confused_system(30, classes, seed, decimals)
    for name, found in scorers.exact_psds(scores, reference, SCENARIOS).items():
        overall, per_class = plain_exact_psds(scores, reference, SCENARIOS[name])
        assert found.overall == pytest.approx(overall, abs=1e-9)
        assert found.per_class == pytest.approx(per_class, abs=1e-9)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([1, 2, 3]), st.sampled_from([0, 1, 2]))
def test_exact_psds_of_a_recording(seed, classes, decimals):
    scores, reference = as_one_recording(*confused_system(30, classes, seed, decimals))
    rules = SCENARIOS if classes > 1 else {"psds1": SCENARIOS["psds1"]}
    for name, found in scorers.exact_psds(scores, reference, rules).items():
        assert found.per_class == pytest.approx(plain_exact_psds(scores, reference, rules[name])[1], abs=1e-9)


def test_exact_psds_where_one_true_event_fills_the_recording():
    scores, reference = as_one_recording(*made_up_system(6, 2))
    endless = Reference(events(("long", 0, 70, "class_000"), ("long", 3, 40, "class_001")), reference.durations)
    for name, found in scorers.exact_psds(scores, endless, SCENARIOS).items():
        assert found.per_class == pytest.approx(plain_exact_psds(scores, endless, SCENARIOS[name])[1], abs=1e-9)


def test_the_confused_system_has_cross_triggers_that_cost_exact_psds():
    scores, reference = confused_system(30, 3)
    figures = scorers.exact_psds(
        scores, reference, {alpha: SCENARIOS["psds2"]._replace(alpha_ct=alpha) for alpha in (0, 0.5)}
    )
    assert 0 < figures[0.5].overall < figures[0].overall - 1e-4


@either_form
def test_event_and_segment_f1(form):
    scores, reference = form(*confused_system(20, 8))
    (found,) = decode(scores, [0.5])
    for ours, plain in (
        (scorers.event_f1, EventBasedMetrics(reference.classes, t_collar=0.2, percentage_of_length=0.2)),
        (scorers.segment_f1, SegmentBasedMetrics(reference.classes, 1.0)),
    ):
        for clip in reference.durations:
            plain.evaluate(*(side[side["clip"] == clip].to_dict("records") for side in (reference.events, found)))
        expected = plain.results_class_wise_average_metrics()["f_measure"]["f_measure"]
        assert 0.1 < ours(found, reference).overall == pytest.approx(expected, abs=1e-12)


intervals = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(1, 4)), max_size=8)


@given(intervals, intervals)
def test_overlapping_pairs_are_those_of_a_plain_loop(first, second):
    sides = [
        np.array([(clip, on, on + length) for clip, on, length in side]).reshape(-1, 3) for side in (first, second)
    ]
    expected = [
        (i, j)
        for i, a in enumerate(sides[0])
        for j, b in enumerate(sides[1])
        if a[0] == b[0] and max(a[1], b[1]) < min(a[2], b[2])
    ]
    assert list(zip(*overlapping_pairs(*(Intervals(*side.T) for side in sides)), strict=True)) == expected


def test_one_endless_event_costs_memory_in_proportion_to_its_length():
    def peak_bytes(clips):
        scores, reference = as_one_recording(*made_up_system(clips, 1))
        endless = Reference(events(("long", 0, reference.durations["long"], "class_000")), reference.durations)
        tracemalloc.start()
        assert scorers.exact_psds(scores, endless, SCENARIOS)["psds1"].overall == 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(240) < min(5 * peak_bytes(60), 30e6)


@given(st.integers(0, 10**6))
def test_exact_psds_of_rough_scores_with_many_ties(seed):
    rng = np.random.default_rng(seed)
    scores = Scores(["A", "B"], {clip: on_frame_grid(rng.integers(5, size=(24, 2)) / 4, 0.5, 12) for clip in "ab"})
    spans = (np.sort(rng.choice(27, 6, replace=False)).reshape(3, 2) / 2 for _ in range(4))
    true = events(*((clip, *span, label) for clip in "ab" for label in "AB" for span in next(spans)))
    reference = Reference(true, {"a": 300, "b": 300})
    for name, found in scorers.exact_psds(scores, reference, SCENARIOS).items():
        assert found.per_class == pytest.approx(plain_exact_psds(scores, reference, SCENARIOS[name])[1], abs=1e-9)
