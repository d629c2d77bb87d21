"""Per-clip counts behind each metric, so that any weighting of the clips can be scored at once.

Every figure at fixed thresholds comes from these. Tests hold them equal to the official scorers'.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from dcase_lgc.data.annotations import merge_overlaps
from dcase_lgc.evaluation import criteria
from dcase_lgc.evaluation.criteria import COLLAR_SECONDS, MOST_FALSE_POSITIVES_PER_HOUR, SCENARIOS, Scenario
from dcase_lgc.evaluation.intervals import Floats, Indices, Intervals, overlapping_pairs
from dcase_lgc.evaluation.reference import Reference


class Events(NamedTuple):
    clip: Indices
    label: Indices
    onset: Floats
    offset: Floats

    @property
    def length(self) -> Floats:
        return self.offset - self.onset

    def intervals(self, margin: float = 0) -> Intervals:
        return Intervals(self.clip, self.onset - margin, self.offset + margin)


class _Overlaps(NamedTuple):
    """One entry of the last three for each detection and true event that share time."""

    found: Events
    found_index: Indices
    true_index: Indices
    seconds: Floats


class Counter:
    """Counts detections against one reference. Rows of every count are its clips, sorted by name."""

    def __init__(self, reference: Reference) -> None:
        self.clips, self.classes = pd.Index(sorted(reference.durations)), pd.Index(reference.classes)
        self.seconds = np.array([reference.durations[clip] for clip in self.clips])
        self.reference = reference
        self.true = self._arrays(reference.events.sort_values(["clip", "onset"]))
        self.true_counts = self._tally(self.true.clip, self.true.label)
        self.true_seconds = self._tally(self.true.clip, self.true.label, self.true.length)

    def _arrays(self, events: pd.DataFrame) -> Events:
        clip = self.clips.get_indexer(pd.Index(events["clip"]))
        label = self.classes.get_indexer(pd.Index(events["event_label"]))
        onset, offset = events["onset"].to_numpy(float), events["offset"].to_numpy(float)
        known = (clip >= 0) & (label >= 0)
        return Events(clip[known], label[known], onset[known], offset[known])

    def _tally(
        self, clips: Indices, columns: Indices, amounts: Floats | None = None, width: int = 0
    ) -> sparse.csr_array:
        amounts = np.ones(len(clips)) if amounts is None else amounts
        return sparse.csr_array((amounts, (clips, columns)), shape=(len(self.clips), width or len(self.classes)))

    def _overlaps(self, events: pd.DataFrame, true: Events) -> _Overlaps:
        found = self._arrays(events)
        f, t = overlapping_pairs(found.intervals(), true.intervals())
        shared = np.minimum(found.offset[f], true.offset[t]) - np.maximum(found.onset[f], true.onset[t])
        return _Overlaps(found, f, t, shared)

    def _judge(self, overlaps: _Overlaps, scenario: Scenario) -> tuple[sparse.csr_array, ...]:
        """True positives and false positives by class, and cross-triggers by pair of classes where they cost."""
        (found, f, t, shared), true, classes = overlaps, self.true, len(self.classes)
        precision, same = shared / found.length[f], found.label[f] == true.label[t]
        relevant = np.zeros(len(found.clip), dtype=bool)
        relevant[_reaching(f[same], precision[same], scenario.dtc)] = True
        covering = same & relevant[f]
        hit = _reaching(t[covering], shared[covering] / true.length[t[covering]], scenario.gtc)
        false = ~relevant & (found.onset < self.seconds[found.clip])
        crossing = ~same & ~relevant[f] & (scenario.alpha_ct > 0)
        pairs = f[crossing] * classes + true.label[t[crossing]]
        culprit, other = np.divmod(_reaching(pairs, precision[crossing], scenario.cttc), classes)
        return (
            self._tally(true.clip[hit], true.label[hit]),
            self._tally(found.clip[false], found.label[false]),
            self._tally(found.clip[culprit], found.label[culprit] * classes + other, width=classes**2),
        )

    def intersection_f1(self, events: pd.DataFrame) -> F1Counts:
        hits, false, _ = self._judge(self._overlaps(events, self.true), criteria.INTERSECTION)
        return F1Counts(hits, false, self.true_counts)

    def match(self, events: pd.DataFrame) -> tuple[Events, Indices]:
        """The detections, and for each the true event that it is paired with by event F1's collars, or -1."""
        found, true = self._arrays(events), self.true
        f, t = overlapping_pairs(found.intervals(), true.intervals(COLLAR_SECONDS))
        offset_collar = np.maximum(COLLAR_SECONDS, criteria.COLLAR_SHARE_OF_LENGTH * true.length[t])
        onset_gap, offset_gap = abs(found.onset[f] - true.onset[t]), abs(found.offset[f] - true.offset[t])
        close = (found.label[f] == true.label[t]) & (onset_gap <= COLLAR_SECONDS) & (offset_gap <= offset_collar)
        graph = sparse.csr_array((np.ones(close.sum()), (f[close], t[close])), shape=(len(found.clip), len(true.clip)))
        return found, sparse.csgraph.maximum_bipartite_matching(graph, perm_type="column")

    def event_f1(self, events: pd.DataFrame) -> F1Counts:
        found, partners = self.match(events)
        hit = partners >= 0
        hits, false = (self._tally(found.clip[chosen], found.label[chosen]) for chosen in (hit, ~hit))
        return F1Counts(hits, false, self.true_counts)

    def segment_f1(self, events: pd.DataFrame) -> F1Counts:
        true = self._arrays(_in_segments(self.reference.events))
        found, f, t, shared = self._overlaps(_in_segments(events), true)
        hits = self._tally(found.clip[f], found.label[f], shared * (found.label[f] == true.label[t]))
        detected, active = (self._tally(side.clip, side.label, side.length) for side in (found, true))
        return F1Counts(hits, detected - hits, active)

    def psds(self, operating_points: Sequence[pd.DataFrame]) -> dict[str, PsdsCounts]:
        judged: dict[str, list[tuple[sparse.csr_array, ...]]] = {name: [] for name in SCENARIOS}
        for overlaps in (self._overlaps(events, self.true) for events in operating_points):
            for name, scenario in SCENARIOS.items():
                judged[name].append(self._judge(overlaps, scenario))
        counts = {}
        for name, each in judged.items():
            hits, false, crossed = (sparse.hstack(kind, format="csr") for kind in zip(*each, strict=True))
            counts[name] = PsdsCounts(self, SCENARIOS[name], hits, false, crossed.tocoo())
        return counts


def _in_segments(events: pd.DataFrame) -> pd.DataFrame:
    onset, offset = (events[edge].astype(float) / criteria.SEGMENT_SECONDS for edge in ("onset", "offset"))
    return merge_overlaps(events.assign(onset=np.floor(onset), offset=np.ceil(offset)))


def _reaching(keys: Indices, amounts: Floats, least: float) -> Indices:
    """The keys whose amounts add up to `least`."""
    distinct, groups = np.unique(keys, return_inverse=True)
    totals = np.bincount(groups, amounts)
    if (abs(totals - least) < 1e-9).any():  # pandas is slower, but rounds as it does in psds_eval, so ties fall alike
        totals = pd.Series(amounts).groupby(groups).sum().to_numpy()
    return distinct[totals >= least].astype(np.int64)


@dataclass(frozen=True)
class F1Counts:
    hits: sparse.csr_array
    false: sparse.csr_array
    true: sparse.csr_array

    def value(self, weights: Floats | None = None) -> float:
        """The macro F1 with each clip counted `weights` times."""
        values = self.by_class(weights)
        return float(values.mean()) if len(values) else 0.0

    def by_class(self, weights: Floats | None = None) -> Floats:
        """For the classes that have a true event."""
        weights = np.ones(self.true.shape[0]) if weights is None else weights
        hits, false, true = (weights @ counts for counts in (self.hits, self.false, self.true))
        return 2 * hits[true > 0] / (hits + false + true)[true > 0]


@dataclass(frozen=True)
class PsdsCounts:
    counter: Counter
    scenario: Scenario
    hits: sparse.csr_array
    false: sparse.csr_array
    crossed: sparse.coo_array

    def class_curves(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """Effective false positives an hour, and from there on the true positive ratio of each class that occurs."""
        counter, classes = self.counter, len(self.counter.classes)
        weights = np.ones(len(counter.clips)) if weights is None else weights
        true = weights @ counter.true_counts
        present = true > 0
        if not present.any():
            return np.zeros(1), np.zeros((1, 1))
        ratios = (weights @ self.hits).reshape(-1, classes)[:, present] / true[present]
        rates = (weights @ self.false) * 3600 / (weights @ counter.seconds)
        if self.scenario.alpha_ct and present.sum() > 1:
            cell, other = np.divmod(self.crossed.col, classes)
            true_seconds = np.maximum(weights @ counter.true_seconds, 1e-9)
            per_hour = self.crossed.data * weights[self.crossed.row] * 3600 / true_seconds[other]
            rates += self.scenario.alpha_ct * np.bincount(cell, per_hour, len(rates)) / (present.sum() - 1)
        rates = rates.reshape(-1, classes)[:, present]
        within = rates <= MOST_FALSE_POSITIVES_PER_HOUR
        axis = np.unique(np.append(rates[within], 0))
        best = np.zeros((len(axis), ratios.shape[1]))
        np.maximum.at(best, (np.searchsorted(axis, rates[within]), np.nonzero(within)[1]), ratios[within])
        return axis, np.maximum.accumulate(best)

    def curve(self, weights: Floats | None = None) -> tuple[Floats, Floats]:
        """The PSD-ROC."""
        axis, ratios = self.class_curves(weights)
        return axis, np.maximum(ratios.mean(1) - self.scenario.alpha_st * ratios.std(1), 0)

    def value(self, weights: Floats | None = None) -> float:
        return float(_area(*self.curve(weights)))

    def by_class(self) -> Floats:
        return _area(*self.class_curves())


Counts = dict[str, F1Counts | PsdsCounts]


def _area(axis: Floats, ratios: Floats) -> Floats:
    return np.diff(axis, append=MOST_FALSE_POSITIVES_PER_HOUR) @ ratios / MOST_FALSE_POSITIVES_PER_HOUR
