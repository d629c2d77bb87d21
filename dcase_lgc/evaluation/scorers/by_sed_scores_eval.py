"""PSDS over all thresholds, from sed_scores_eval.

Its own loop holds every threshold, detection and true event of a clip against each other, for every pair of classes.
This one hands its functions only the classes that sound and the thresholds that can count, in short pieces.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sed_scores_eval import intersection_based
from sed_scores_eval.base_modules.cy_detection import onset_offset_curves
from sed_scores_eval.intersection_based.intermediate_statistics import statistics_fn

from dcase_lgc.evaluation.criteria import MOST_FALSE_POSITIVES_PER_HOUR, Scenario
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure
from dcase_lgc.evaluation.scores import Scores

Spans = Sequence[Floats]
"""Onsets and offsets."""

_PIECE_FRAMES = 256
_THRESHOLDS_AT_ONCE = 256
_NO_SPANS = (np.empty(0), np.empty(0))
_NO_CHANGES = (np.ones(1), {"tps": np.zeros(1), "fps": np.zeros(1)})


class _Piece(NamedTuple):
    """A stretch of one class's scores. It answers for the thresholds above `floor`, up to `ceiling`."""

    label: str
    row: Floats
    times: Floats
    true: Mapping[str, Spans]
    floor: float
    ceiling: float = np.inf


def exact_psds(scores: Scores, reference: Reference, scenarios: Mapping[str, Scenario]) -> dict[str, Figure]:
    scores = scores.with_classes(reference.classes)
    events, costs = reference.by_clip(reference.events), _cross_trigger_costs(reference)
    floors = _floors(scores, reference)
    changes = {name: {clip: dict.fromkeys(scores.classes, _NO_CHANGES) for clip in events} for name in scenarios}
    for clip, (times, values) in scores.clips.items():
        true = _spans(events[clip])
        for column in np.flatnonzero(values.max(0) > floors):
            whole = _Piece(scores.classes[column], values[:, column].astype(float), times, true, floors[column])
            table = np.hstack([_changes(piece, scenarios.values(), costs) for piece in _in_pieces(whole)])
            thresholds, *steps = table[:, table[1:].any(0) & (table[0] > whole.floor)]
            for name, hits, false in zip(scenarios, steps[::2], steps[1::2], strict=True):
                changes[name][clip][whole.label] = thresholds, {"tps": hits, "fps": false}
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


def _in_pieces(piece: _Piece) -> Iterator[_Piece]:
    """Above its own score, a frame outside the class's true events parts two stretches whose counts just add up."""
    label, row, times, true, floor, _ = piece
    if len(row) <= _PIECE_FRAMES:
        yield piece
        return
    onsets, offsets = true.get(label, _NO_SPANS)
    (outside,) = np.nonzero(np.searchsorted(onsets, times[1:]) == np.searchsorted(offsets, times[:-1], "right"))
    if not len(outside):
        yield piece
        return
    central = outside[len(outside) // 4 : len(outside) - len(outside) // 4]
    cut = central[row[central].argmin()]
    yield piece._replace(ceiling=row[cut])
    for start, stop in ((0, cut), (cut + 1, len(row))):
        within = {
            name: [edges[(offs > times[start]) & (ons < times[stop])] for edges in (ons, offs)]
            for name, (ons, offs) in true.items()
        }
        yield from _in_pieces(_Piece(label, row[start:stop], times[start : stop + 1], within, max(floor, row[cut])))


def _changes(piece: _Piece, scenarios: Collection[Scenario], costs: Mapping[str, float]) -> Floats:
    """A row of thresholds, and for each scenario how the true and the false positives change on coming down to them."""
    levels = np.unique(piece.row[(piece.row > piece.floor) & (piece.row <= piece.ceiling)])
    counts = [np.zeros((2 * len(scenarios), 1))]
    for start in range(0, len(levels), _THRESHOLDS_AT_ONCE):
        _, *found = onset_offset_curves(piece.row, piece.times, levels[start : start + _THRESHOLDS_AT_ONCE])
        counts.append(np.array([row for scenario in scenarios for row in _count(found, piece, scenario, costs)]))
    # At its floor a piece withdraws its counts, since a wider one answers from there down.
    return np.vstack([np.append(piece.floor, levels), -np.diff(np.hstack([*counts, counts[0]]))])


def _count(found: Spans, piece: _Piece, scenario: Scenario, costs: Mapping[str, float]) -> tuple[Floats, Floats]:
    """True and false positives at each threshold. Cross-triggers are among the false ones, at their cost."""
    true = piece.true
    others = [name for name in true if name != piece.label] if scenario.alpha_ct else []
    counts = statistics_fn(
        *found,
        *true.get(piece.label, _NO_SPANS),
        {name: true[name][0] for name in others},
        {name: true[name][1] for name in others},
        scenario.dtc,
        scenario.gtc,
        scenario.cttc,
    )
    return counts["tps"], counts["fps"] + scenario.alpha_ct * sum(costs[name] * counts["cts"][name] for name in others)
