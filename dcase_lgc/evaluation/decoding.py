"""From frame scores to events, at all thresholds at once."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dcase_lgc.data.annotations import EVENT_COLUMNS
from dcase_lgc.evaluation.intervals import expand_ranges
from dcase_lgc.evaluation.scores import Scores

DECISION_THRESHOLD = 0.5


def psds_thresholds(count: int = 50) -> list[float]:
    return [(2 * index + 1) / (2 * count) for index in range(count)]


def decode(scores: Scores, thresholds: Sequence[float]) -> list[pd.DataFrame]:
    """For each threshold, the stretches that score above it, by clip, class and onset."""
    if not scores.clips:
        return [pd.DataFrame(columns=EVENT_COLUMNS) for _ in thresholds]
    ascending = np.unique(thresholds)
    # One long row for each class. A silent frame after each clip ends its events, and takes its last edge's time.
    silence = np.full((1, len(scores.classes)), -1, np.float32)
    values = np.concatenate([piece for _, values in scores.clips.values() for piece in (values, silence)])
    times = np.concatenate([times for times, _ in scores.clips.values()])
    clip_of_frame = np.repeat(np.arange(len(scores.clips)), [len(times) for times, _ in scores.clips.values()])
    exceeded = np.concatenate([np.searchsorted(ascending, column).astype(np.int16) for column in values.T])
    before = np.roll(exceeded, 1)
    onsets, levels = _crossings(before, exceeded)
    offsets, _ = _crossings(exceeded, before)
    labels, onsets = np.divmod(onsets, len(values))
    clips = clip_of_frame[onsets]
    order = np.lexsort((clips, levels))
    events = pd.DataFrame({
        "clip": np.array(list(scores.clips), dtype=object)[clips[order]],
        "onset": times[onsets[order]],
        "offset": times[offsets[order] % len(values)],
        "event_label": np.array(scores.classes, dtype=object)[labels[order]],
    })  # fmt: skip
    bounds = np.searchsorted(levels, np.arange(len(ascending) + 1))
    return [events[bounds[i] : bounds[i + 1]].reset_index(drop=True) for i in np.searchsorted(ascending, thresholds)]


def decide(scores: Scores, thresholds: Mapping[str, float]) -> pd.DataFrame:
    """The events at each class's own threshold."""
    bars = np.array([thresholds[name] for name in scores.classes])
    above = scores.with_values((values > bars).astype(np.float32) for _, values in scores.clips.values())
    return decode(above, [0.5])[0]


def _crossings(low: NDArray[np.int16], high: NDArray[np.int16]) -> tuple[NDArray[np.int64], NDArray[np.int16]]:
    """Each position and level with low <= level < high, sorted by level and then by position."""
    positions = np.flatnonzero(high > low)
    rows, levels = expand_ranges(low[positions], high[positions])
    narrow = levels.astype(np.int16)
    order = np.argsort(narrow, kind="stable")
    return positions[rows[order]], narrow[order]
