"""How the counts behind PSDS change as the threshold comes down, in time that grows with the frames.

Whatever the threshold, a detection is the widest stretch around its lowest frame that scores no less.
So there are only as many as frames, and each is judged once, by sed_scores_eval's rules.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dcase_lgc.evaluation.criteria import MOST_FALSE_POSITIVES_PER_HOUR, SCENARIOS
from dcase_lgc.evaluation.intervals import Floats, Indices, expand_ranges
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores

Flags = NDArray[np.bool_]
Changes = tuple[Floats, dict[str, Floats]]
"""Thresholds, and what `tps` and `fps` gain on coming down to each."""


class _Truth(NamedTuple):
    """One class's true events, in order."""

    onset: Floats
    offset: Floats

    def shared(self, onset: Floats, offset: Floats) -> tuple[Indices, Indices, Floats]:
        """Each given stretch and true event that overlap, and for how long."""
        rows, events = expand_ranges(np.searchsorted(self.offset, onset, "right"), np.searchsorted(self.onset, offset))
        return rows, events, np.minimum(offset[rows], self.offset[events]) - np.maximum(onset[rows], self.onset[events])

    def covers(self, onset: Floats, offset: Floats, share: float) -> Flags:
        """Whether they cover that share of each stretch."""
        edges = np.column_stack(self).ravel()
        so_far = np.r_[0, np.cumsum(self.offset - self.onset)].repeat(2)[1:-1]
        return _reaches(np.interp(offset, edges, so_far) - np.interp(onset, edges, so_far), share * (offset - onset))


def _reaches(seconds: Floats, least: Floats) -> Flags:
    return seconds.round(6) >= least.round(6)


def count_changes(scores: Scores, reference: Reference) -> dict[str, dict[str, Changes]]:
    """By scenario and class. Cross-triggers are among the false positives, at their cost."""
    scores, events = scores.with_classes(reference.classes), reference.events.reset_index(drop=True)
    # The clips lie end to end in time, with room between them, and a frame that never counts parts them.
    reach = events.groupby("clip")["offset"].max().reindex(list(scores.clips), fill_value=0)
    starts = np.ceil(np.maximum(reach, pd.Series(scores.ends)) + 1).cumsum().shift(fill_value=0)
    times = np.concatenate([start + clip.times for start, clip in zip(starts, scores.clips.values(), strict=True)])
    gap = np.full((1, len(scores.classes)), -np.inf, np.float32)
    values = np.concatenate([piece for clip in scores.clips.values() for piece in (clip.values, gap)])
    moved = events[["onset", "offset"]].add(events["clip"].map(starts), axis=0).sort_values("onset")
    truths = {label: _Truth(*rows.to_numpy().T) for label, rows in moved.groupby(events["event_label"])}
    seconds, others = sum(reference.durations.values()), max(len(truths) - 1, 1)
    costs = {label: seconds / (true.offset - true.onset).sum() / others for label, true in truths.items()}

    changes: dict[str, dict[str, Changes]] = {name: {} for name in SCENARIOS}
    for label, row, floor in zip(scores.classes, values.T, _floors(scores, reference), strict=True):
        found = _Detections.of(np.where(row > floor, row, -np.inf), times)
        for name, scenario in SCENARIOS.items():
            relevant = truths[label].covers(found.onset, found.offset, scenario.dtc)
            false = np.where(relevant, 0.0, 1.0)
            onset, offset = found.onset[~relevant], found.offset[~relevant]
            for other in truths:
                if scenario.alpha_ct and other != label:
                    crosses = truths[other].covers(onset, offset, scenario.cttc)
                    false[~relevant] += scenario.alpha_ct * costs[other] * crosses
            levels, hits = _hits(found, relevant, truths[label], scenario.gtc)
            false -= np.bincount(found.parent + 1, false, len(false) + 1)[1:]
            changed = false != 0
            tps, fps = np.r_[0, hits, np.zeros(changed.sum())], np.r_[0, np.zeros(len(hits)), false[changed]]
            changes[name][label] = np.r_[1, levels, found.level[changed]], {"tps": tps, "fps": fps}
    return changes


def _floors(scores: Scores, reference: Reference) -> Floats:
    """For each class, the threshold from which on the clips that lack it give more false positives than PSDS counts."""
    allowed = int(MOST_FALSE_POSITIVES_PER_HOUR * sum(reference.durations.values()) / 3600) + 1
    peaks = np.stack([values.max(0) for _, values in scores.clips.values()])
    rows = pd.Index(scores.clips).get_indexer(pd.Index(reference.events["clip"]))
    peaks[rows, pd.Index(scores.classes).get_indexer(pd.Index(reference.events["event_label"]))] = -np.inf
    return np.sort(peaks, axis=0)[-1 - allowed] if allowed < len(peaks) else np.full(len(scores.classes), -np.inf)


class _Detections(NamedTuple):
    """Each appears at its `level`, with its core of frames at that score, and lasts until its `parent` (or -1) does."""

    level: Floats
    parent: Indices
    onset: Floats
    offset: Floats
    core_onset: Floats
    core_offset: Floats

    @classmethod
    def of(cls, row: Floats, times: Floats) -> _Detections:
        firsts = np.flatnonzero(np.r_[True, row[1:] != row[:-1]])
        levels, edges = np.r_[-np.inf, row[firsts]], np.r_[0, times[firsts]]
        # The nearest lower run on each side. Of equal runs, the later counts as the lower.
        before, after, waiting, listed = [0] * len(levels), [0] * len(levels), [0], levels.tolist()
        for run, level in enumerate(listed[1:], start=1):
            while waiting[-1] and listed[waiting[-1]] >= level:
                after[waiting.pop()] = run
            before[run] = waiting[-1]
            waiting.append(run)
        counted = np.isfinite(levels)
        left, right, runs = np.array(before)[counted], np.array(after)[counted], np.flatnonzero(counted)
        parent = np.where(counted, counted.cumsum() - 1, -1)[np.where(levels[left] >= levels[right], left, right)]
        return cls(levels[runs], parent, edges[left + 1], edges[right], edges[runs], edges[runs + 1])


def _hits(found: _Detections, relevant: Flags, true: _Truth, share: float) -> tuple[Floats, Floats]:
    """The levels at which a true event is gained (1) or lost (-1)."""
    # A relevant detection adds its core to what is covered. The rest changes only where a part is judged otherwise.
    turn = np.where(found.parent >= 0, relevant[found.parent].astype(int) - relevant, 0)
    turned = turn != 0
    onsets = np.r_[found.core_onset[relevant], found.onset[turned]]
    offsets = np.r_[found.core_offset[relevant], found.offset[turned]]
    rows, events, seconds = true.shared(onsets, offsets)
    levels = np.r_[found.level[relevant], found.level[found.parent[turned]]][rows]
    seconds *= np.r_[np.ones(relevant.sum()), turn[turned]][rows]
    order = np.lexsort((-levels, events))
    events = events[order]
    covered = pd.Series(seconds[order]).groupby(events).cumsum().to_numpy()
    is_hit = _reaches(covered, share * (true.offset - true.onset)[events]).astype(float)
    gains = is_hit - np.where(np.diff(events, prepend=-1) == 0, np.roll(is_hit, 1), 0)
    return levels[order][gains != 0], gains[gains != 0]
