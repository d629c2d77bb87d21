"""PSDS over all thresholds, from sed_scores_eval.

Its own loop visits every pair of classes in every clip, and keeps an array for each. This one hands its functions only
the classes that sound, and the thresholds that can count.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sed_scores_eval import intersection_based
from sed_scores_eval.base_modules.cy_detection import onset_offset_curves
from sed_scores_eval.intersection_based.intermediate_statistics import statistics_fn

from dcase_lgc.evaluation.criteria import MOST_FALSE_POSITIVES_PER_HOUR, Scenario
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure
from dcase_lgc.evaluation.scores import Scores

Floats = NDArray[np.float64]
Spans = Sequence[Floats]
"""Onsets and offsets."""
Changes = tuple[Floats, dict[str, Floats]]
"""Thresholds, and how each count changes on coming down to each."""

_NO_SPANS = (np.empty(0), np.empty(0))
_NO_CHANGES = (np.ones(1), {"tps": np.zeros(1), "fps": np.zeros(1)})


def exact_psds(scores: Scores, reference: Reference, scenarios: Mapping[str, Scenario]) -> dict[str, Figure]:
    scores = scores.with_classes(reference.classes)
    events, costs = reference.by_clip(reference.events), _cross_trigger_costs(reference)
    floors = _floors(scores, reference)
    changes = {name: {clip: dict.fromkeys(scores.classes, _NO_CHANGES) for clip in events} for name in scenarios}
    for clip, (times, values) in scores.clips.items():
        true = _spans(events[clip])
        for column in np.flatnonzero(values.max(0) > floors):
            label, row = scores.classes[column], values[:, column].astype(float)
            thresholds, *found = onset_offset_curves(row, times, np.unique(row[row > floors[column]]))
            for name, scenario in scenarios.items():
                changes[name][clip][label] = _changes(thresholds, _count(found, label, true, scenario, costs))
    figures = {}
    for name, scenario in scenarios.items():
        overall, per_class, *_ = intersection_based.psds(
            None,
            events,
            reference.durations,
            deltas=changes[name],
            dtc_threshold=scenario.dtc,
            gtc_threshold=scenario.gtc,
            alpha_st=scenario.alpha_st,
            max_efpr=MOST_FALSE_POSITIVES_PER_HOUR,
        )
        figures[name] = Figure(float(overall), {label: float(value) for label, value in per_class.items()})
    return figures


def _floors(scores: Scores, reference: Reference) -> Floats:
    """For each class, the threshold from which on the clips that lack it give more false positives than PSDS counts."""
    allowed = int(MOST_FALSE_POSITIVES_PER_HOUR * sum(reference.durations.values()) / 3600) + 1
    peaks = np.stack([values.max(0) for _, values in scores.clips.values()])
    rows = pd.Index(scores.clips).get_indexer(pd.Index(reference.events["clip"]))
    peaks[rows, pd.Index(scores.classes).get_indexer(pd.Index(reference.events["event_label"]))] = -np.inf
    return np.sort(peaks, axis=0)[-1 - allowed] if allowed < len(peaks) else np.full(len(scores.classes), -np.inf)


def _spans(events: list[tuple[float, float, str]]) -> dict[str, Spans]:
    spans: dict[str, list[tuple[float, float]]] = {}
    for onset, offset, label in events:
        spans.setdefault(label, []).append((onset, offset))
    return {label: tuple(np.array(pairs).T) for label, pairs in spans.items()}


def _cross_trigger_costs(reference: Reference) -> dict[str, float]:
    """How many false positives a cross-trigger on each class is worth, at an `alpha_ct` of 1."""
    events, others = reference.events, max(len(reference.classes) - 1, 1)
    class_seconds = (events["offset"] - events["onset"]).groupby(events["event_label"]).sum().clip(lower=1e-12)
    return dict(sum(reference.durations.values()) / class_seconds / others)


def _count(
    found: Spans, label: str, true: Mapping[str, Spans], scenario: Scenario, costs: Mapping[str, float]
) -> dict[str, Floats]:
    """True and false positives at each threshold. Cross-triggers are among the false ones, at their cost."""
    others = [name for name in true if name != label] if scenario.alpha_ct else []
    counts = statistics_fn(
        *found,
        *true.get(label, _NO_SPANS),
        {name: true[name][0] for name in others},
        {name: true[name][1] for name in others},
        scenario.dtc,
        scenario.gtc,
        scenario.cttc,
    )
    crossed = sum(costs[name] * counts["cts"][name] for name in others)
    return {"tps": counts["tps"], "fps": counts["fps"] + scenario.alpha_ct * crossed}


def _changes(thresholds: Floats, counts: Mapping[str, Floats]) -> Changes:
    steps = np.array(list(counts.values()), float)
    steps[:, :-1] -= steps[:, 1:]
    changing = steps.any(0)
    return thresholds[changing], dict(zip(counts, steps[:, changing], strict=True))
