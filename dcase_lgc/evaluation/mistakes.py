"""The kind of each mistake that event F1 counts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from dcase_lgc.evaluation.counts import Counter, Events
from dcase_lgc.evaluation.criteria import COLLAR_SECONDS
from dcase_lgc.evaluation.intervals import Floats, Indices, Intervals, overlapping_pairs
from dcase_lgc.evaluation.reference import Reference

HIT = "hit"
KINDS = {
    "missed": "A true event with no detection of its class",
    "invented": "A detection with no true event of its class",
    "confused": "A true event that was taken for another class",
    "split": "More detections than true events in one stretch",
    "merged": "Fewer detections than true events in one stretch",
    "early": "A detection that starts, or else ends, too early",
    "late": "A detection that starts, or else ends, too late",
}
_CONFUSED_SHARE = 0.5


def judge_events(reference: Reference, detections: pd.DataFrame) -> pd.DataFrame:
    """A row for each true event, in the same order for any detections, and then one for each detection.

    Besides an event's own columns and `is_true`, there are:
    `kind`, one of `KINDS` or `HIT`; `mistake`, a number that the events of one mistake share;
    `other_label`, the other class of a confusion; `onset_error` and `offset_error`, how late an early or late one is;
    and `wrong_seconds`, how much of the event has no counterpart of its class.

    >>> judge_events(reference, detections)["kind"].value_counts()
    """
    counter = Counter(reference)
    (found, partners), true = counter.match(detections), counter.true
    both, first = Events._make(np.r_[pair] for pair in zip(true, found, strict=True)), len(true.clip)
    is_true, matched = np.arange(len(both.clip)) < first, np.flatnonzero(partners >= 0)
    t, f = overlapping_pairs(true.intervals(), found.intervals())
    f = f + first
    shared = np.minimum(both.offset[t], both.offset[f]) - np.maximum(both.onset[t], both.onset[f])
    same = both.label[t] == both.label[f]
    # A stretch is a chain of one class's true events and detections that overlap or match.
    stretch = _chains(np.r_[t[same], partners[matched]], np.r_[f[same], matched + first], len(is_true))
    trues, founds = (np.bincount(stretch, side)[stretch] for side in (is_true, ~is_true))
    cases = {"missed": founds == 0, "invented": trues == 0, "split": founds > trues, "merged": founds < trues}
    kind = np.select(list(cases.values()), list(cases), "mistimed").astype(object)
    kind[np.r_[partners[matched], matched + first]] = HIT
    mistake, other, errors = stretch.copy(), np.full(len(kind), "", object), np.full((len(kind), 2), np.nan)

    order = np.lexsort((both.onset, stretch))
    meant, given = (order[((kind == "mistimed") & side)[order]] for side in (is_true, ~is_true))
    late = np.column_stack([both.onset[given] - both.onset[meant], both.offset[given] - both.offset[meant]])
    deciding = np.where(abs(late[:, 0]) > COLLAR_SECONDS, late[:, 0], late[:, 1])
    for side in (meant, given):
        kind[side], errors[side], mistake[side] = np.where(deciding < 0, "early", "late"), late, len(kind) + meant

    names = counter.classes.to_numpy(object)[both.label]
    stray = kind[f] == "invented"
    for event, culprits in _confusions(both, t[stray], f[stray], shared[stray]):
        kind[culprits], other[culprits], mistake[culprits] = "confused", names[event], stretch[culprits[0]]
        if kind[event] == "missed":
            kind[event], other[event], mistake[event] = "confused", names[culprits[0]], stretch[culprits[0]]
    covered = np.bincount(np.r_[t[same], f[same]], np.tile(shared[same], 2), len(kind))
    return pd.DataFrame({
        "clip": counter.clips[both.clip], "onset": both.onset, "offset": both.offset, "event_label": names,
        "is_true": is_true, "kind": kind, "mistake": mistake, "other_label": other,
        "onset_error": errors[:, 0], "offset_error": errors[:, 1], "wrong_seconds": both.length - covered,
    })  # fmt: skip


def _chains(first: Indices, second: Indices, size: int) -> Indices:
    links = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(size, size))
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)


def _confusions(events: Events, true: Indices, stray: Indices, shared: Floats) -> Iterator[tuple[int, Indices]]:
    """True events, each with stray detections of one class that lie half within it and together cover half of it.

    The closest fit comes first, and takes its detections.
    """
    pairs = pd.DataFrame(
        {"true": true, "stray": stray, "label": events.label[stray], "cover": shared / events.length[true]}
    )
    pairs, is_free = pairs[shared >= _CONFUSED_SHARE * events.length[stray]], np.ones(len(events.clip), bool)
    groups, strays, covers = pairs.groupby(["true", "label"]), pairs["stray"].to_numpy(), pairs["cover"].to_numpy()
    for (event, _), rows in sorted(groups.indices.items(), key=lambda group: -covers[group[1]].sum()):
        if covers[free := rows[is_free[strays[rows]]]].sum() >= _CONFUSED_SHARE:
            is_free[strays[free]] = False
            yield event, strays[free]


def tally(judged: pd.DataFrame, mended: str = "") -> pd.DataFrame:
    """For each class: `true`, `hits`, `misses`, `false_alarms` and `f1`, were the mistakes of one kind `mended`."""
    is_true, is_wrong = judged["is_true"], ~judged["kind"].isin([HIT, mended])
    sides = {"true": is_true, "hits": is_true & ~is_wrong, "misses": is_true & is_wrong}
    counts = pd.DataFrame(sides | {"false_alarms": ~is_true & is_wrong}).groupby(judged["event_label"]).sum()
    return counts.assign(f1=2 * counts["hits"] / (counts["true"] + counts["hits"] + counts["false_alarms"]))


def is_avoided(judged: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """For each of one system's misses and false alarms, whether another finds that event or raises no such alarm."""
    avoided, trues = (judged["kind"] != HIT).to_numpy(copy=True), judged["is_true"].sum()
    avoided[:trues] &= other["kind"].to_numpy()[:trues] == HIT
    ours, theirs = (rows[~rows["is_true"] & (rows["kind"] != HIT)] for rows in (judged, other))
    alarms = pd.concat([ours, theirs])
    lanes = alarms.groupby(["clip", "event_label"]).ngroup().to_numpy()
    times = lanes, alarms["onset"].to_numpy(), alarms["offset"].to_numpy()
    both, _ = overlapping_pairs(
        Intervals(*(column[: len(ours)] for column in times)), Intervals(*(column[len(ours) :] for column in times))
    )
    avoided[ours.index[both]] = False
    return pd.Series(avoided)
