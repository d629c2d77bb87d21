"""Event boxes (after Ebbers et al.): an event's edges are fixed once, and a threshold only accepts or rejects it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Boxes
from dcase_lgc.evaluation.scores import Scores

Row = NDArray[np.floating]
Mask = NDArray[np.bool_]


def boxed(scores: Scores, settings: Sequence[Boxes | None]) -> Scores:
    """For each class that has settings: a box's confidence on all its frames, and 0 between boxes."""
    if not any(settings):
        return scores
    frame_seconds = scores.frame_seconds
    reaches = [reach_of(boxes, frame_seconds) if boxes else 0 for boxes in settings]
    # All clips in one long row for each class, with NaN where there is no clip.
    margin = np.full((max(reaches) + 1, len(settings)), np.nan, np.float32)
    pieces = [margin, *(piece for _, values in scores.clips.values() for piece in (values, margin))]
    rows = np.concatenate(pieces).T.copy()
    for row, reach, boxes in zip(rows, reaches, settings, strict=True):
        if boxes:
            row[:] = _mean_inside(row, _joined(row, _between_edges(row, reach), boxes))
    pieces = np.split(rows.T, np.cumsum([len(piece) for piece in pieces[:-1]]))
    return scores.with_values(pieces[1::2])


def reach_of(boxes: Boxes, frame_seconds: float) -> int:
    """The frames that the edge filter sees on each side."""
    return max(1, round(boxes.seconds / 2 / frame_seconds))


def slopes(row: Row, reach: int) -> Row:
    """Of the edge filter's answer, with scores of 0 beyond the row's ends."""
    level = np.pad(row.astype(np.float64), reach)
    return level[: -2 * reach] + level[2 * reach :] - 2 * level[reach:-reach]


def joins(higher_peak: Any, dip: Any, boxes: Boxes) -> Any:
    """Whether two neighbours become one box."""
    return (higher_peak - dip < boxes.difference) | (higher_peak < boxes.ratio * dip)


def _between_edges(row: Row, reach: int) -> Mask:
    """The frames from each onset to the next offset.

    The mean of the next `reach` frames less that of the last peaks at onsets and has its troughs at offsets. So it
    falls across just these frames, and its slope is a second difference. A level stretch counts between two falls.
    """
    slope = slopes(np.nan_to_num(row), reach)
    is_sloped = (slope != 0) | np.isnan(row)
    falls, upcoming = slope[is_sloped] < 0, np.cumsum(is_sloped) - is_sloped
    return falls[upcoming] & falls[upcoming + is_sloped - 1]


def _stretches(inside: Mask) -> NDArray[np.int64]:
    """The lengths of the gaps and the boxes in turn. A row starts and ends in a gap."""
    return np.diff(np.flatnonzero(np.diff(inside, prepend=True, append=True)))


def _joined(row: Row, inside: Mask, boxes: Boxes) -> Mask:
    lengths = _stretches(inside)
    starts = np.cumsum(lengths) - lengths
    peaks, dips = np.maximum.reduceat(row, starts)[1::2], np.minimum.reduceat(row, starts)[2:-1:2]
    is_box = np.arange(len(lengths)) % 2 == 1
    # A gap that spans two clips has a dip of NaN, and so stays.
    is_box[2:-1:2] = joins(np.maximum(peaks[:-1], peaks[1:]), dips, boxes)
    return np.repeat(is_box, lengths)


def _mean_inside(row: Row, inside: Mask) -> Row:
    lengths = _stretches(inside)
    means = np.add.reduceat(row, np.cumsum(lengths) - lengths, dtype=np.float64) / lengths
    means[::2] = 0
    return np.repeat(means, lengths)
