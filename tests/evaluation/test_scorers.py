"""Our figures are those of the official scorers, run as their authors wrote them."""

import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from harness import as_one_recording, made_up_system
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEMO_CHECKPOINT, PROJECT, STORED, cli, events

from dcase_lgc import UserError, outdated
from dcase_lgc.data.annotations import merge_overlaps
from dcase_lgc.evaluation import outputs, scorers
from dcase_lgc.evaluation.criteria import METRIC_TITLES, SCENARIOS
from dcase_lgc.evaluation.intervals import Intervals, overlapping_pairs
from dcase_lgc.evaluation.outputs import Outputs, measure
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, on_frame_grid

pytestmark = pytest.mark.filterwarnings("ignore")


def confused_system(clips, classes, seed=0, decimals=9):
    """Each class also answers to its neighbour's events, which makes cross-triggers."""
    scores, reference = made_up_system(clips, classes, seed)
    mixed = (np.maximum(v, 0.7 * np.roll(v, 1, 1)).round(decimals) for _, v in scores.clips.values())
    return scores.with_values(mixed), reference


def flat(metrics):
    rows = {None: metrics} | metrics["per_class"]
    return {(label, name): row[name] for label, row in rows.items() for name in METRIC_TITLES if name in row}


def agreed(found, reference, rule="keep"):
    ours = measure(found, reference, rule)
    assert flat(ours) == pytest.approx(flat(measure(found, reference, rule, official=True)), abs=1e-11)
    return ours


@pytest.mark.parametrize("form", [lambda *clips: clips, as_one_recording], ids=["clips", "recording"])
def test_every_metric_and_every_class(form):
    scores, reference = form(*confused_system(30, 5, decimals=2))
    found = Outputs.from_scores(scores, 10)
    found = replace(
        found, operating_points=found.operating_points | {1: events()}, tuned_decisions=found.operating_points[0.75]
    )
    metrics = agreed(found, reference)
    assert all(metrics[name] > 0 for name in METRIC_TITLES)


def test_the_confused_system_has_cross_triggers_that_cost():
    scores, reference = confused_system(30, 5, decimals=2)
    found = Outputs.from_scores(scores, 10)
    metrics = measure(found, reference)
    with patch.dict(SCENARIOS, psds2=SCENARIOS["psds2"]._replace(alpha_ct=0)):
        free = measure(found, reference)
    assert all(metrics[name] < free[name] - 1e-4 for name in ("psds2", "psds2_exact"))


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([2, 3, 6]), st.sampled_from([0, 1, 9]), st.sampled_from(["keep", "drop"]))
def test_exact_psds_also_where_scores_tie(seed, classes, decimals, rule):
    scores, reference = confused_system(30, classes, seed, decimals)
    agreed(Outputs(scores=scores), reference, rule)


@given(st.integers(0, 10**6))
def test_exact_psds_of_rough_scores_with_many_ties(seed):
    rng = np.random.default_rng(seed)
    scores = Scores(["A", "B"], {clip: on_frame_grid(rng.integers(5, size=(24, 2)) / 4, 0.5, 12) for clip in "ab"})
    spans = (np.sort(rng.choice(27, 6, replace=False)).reshape(3, 2) / 2 for _ in range(4))
    true = events(*((clip, *span, label) for clip in "ab" for label in "AB" for span in next(spans)))
    agreed(Outputs(scores=scores), Reference(true, {"a": 300, "b": 300}))


def test_exact_psds_where_one_true_event_fills_the_recording():
    scores, reference = as_one_recording(*made_up_system(6, 2))
    endless = events(("long", 0, 70, "class_000"), ("long", 3, 40, "class_001"))
    agreed(Outputs(scores=scores), Reference(endless, reference.durations))


tenths = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 32), st.integers(1, 12), st.sampled_from(["None", "onset"])),
    max_size=8,
).map(lambda rows: merge_overlaps(events(*((c, on / 10, (on + length) / 10, label) for c, on, length, label in rows))))


@settings(max_examples=20)
@given(tenths.filter(len), tenths)
def test_the_f1_scores_where_events_fall_on_every_limit(true, found):
    agreed(Outputs(decisions=found), Reference(true, {"a": 3.0, "b": 3.0}))


def test_a_single_class_scores_as_each_of_two_twins():
    scores, reference = made_up_system(12, 1)
    twins = Scores(["class_000", "twin"], scores.with_values(v.repeat(2, 1) for _, v in scores.clips.values()).clips)
    true = pd.concat([reference.events, reference.events.assign(event_label="twin")])
    with patch.dict(SCENARIOS, psds2=SCENARIOS["psds2"]._replace(alpha_ct=0)):
        expected = agreed(Outputs.from_scores(twins, 3), replace(reference, events=true))["per_class"]["twin"]
    assert measure(Outputs.from_scores(scores, 3), reference)["per_class"]["class_000"] == pytest.approx(expected)
    with pytest.raises(UserError, match="single class"):
        measure(Outputs.from_scores(scores, 3), reference, official=True)


def test_one_endless_event_costs_memory_in_proportion_to_its_length():
    def peak_bytes(clips):
        scores, reference = as_one_recording(*made_up_system(clips, 1))
        endless = Reference(events(("long", 0, reference.durations["long"], "class_000")), reference.durations)
        tracemalloc.start()
        assert scorers.exact_psds(scores, endless)["psds1"].overall == 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    outdated.load("sed_scores_eval")
    assert peak_bytes(240) < min(5 * peak_bytes(60), 30e6)


@pytest.mark.parametrize("kind", ["scores", "detections", "model"])
def test_official_uses_none_of_our_counting(kind, demo_data, capsys, monkeypatch):
    table = PROJECT / "tests/inputs/long-events.tsv"
    given_as = {
        "scores": ["--scores", STORED / "run/scores/student/raw", "--reference", STORED / "run/reference.tsv"],
        "detections": ["--detections", table, "--reference", table],
        "model": [DEMO_CHECKPOINT, "--data", demo_data],
    }
    command = ["evaluate", *given_as[kind], "--json", "--set", "training.n_test_thresholds=2"]
    ours = json.loads(cli(capsys, *command).out)
    monkeypatch.delattr(outputs, "Counter")
    monkeypatch.delattr(scorers, "count_changes")
    assert flat(json.loads(cli(capsys, *command, "--official").out)) == pytest.approx(flat(ours), abs=1e-11)


@given(st.lists(st.tuples(st.integers(0, 6), st.floats(0, 1)), min_size=1), st.sampled_from([2, 3.5, 9]))
def test_the_bridges_give_the_best_ratio_up_to_each_rate_and_its_area(points, limit):
    def best(rate):
        return max((ratio for at, ratio in points if at <= rate), default=0)

    bridged, axis = scorers.psds_evaluator(), np.arange(8.0)
    curve = bridged.step_curve(axis, *np.array(points, float).T)
    assert curve.tolist() == [best(rate) for rate in axis]
    assert bridged._auc(axis, curve, limit) == pytest.approx(sum(map(best, np.arange(0, limit, 0.5))) / 2, abs=1e-12)


def test_the_scorers_load_without_pkg_resources_and_leave_no_stand_in():
    script = """
import sys
sys.modules["pkg_resources"] = None
from dcase_lgc import outdated
outdated.load("sed_scores_eval")
assert sys.modules.get("pkg_resources") is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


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
