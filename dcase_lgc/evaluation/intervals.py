"""Finding the events that overlap, in time that grows with their number and not with its square."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Intervals(NamedTuple):
    """Each of positive length."""

    clip: Indices
    onset: Floats
    offset: Floats


def expand_ranges(starts: NDArray[np.integer], stops: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """Every pair `(i, j)` with `starts[i] <= j < stops[i]`."""
    counts = (stops - starts).astype(np.int64)
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (starts - np.cumsum(counts) + counts)[rows]


def overlapping_pairs(first: Intervals, second: Intervals) -> tuple[Indices, Indices]:
    """The positions of every two intervals that share time in one clip, sorted."""
    earlier_first, later_second = _starting_within(first, second, or_together=True)
    earlier_second, later_first = _starting_within(second, first, or_together=False)
    width = len(second.clip) or 1
    return np.divmod(np.sort(np.r_[earlier_first * width + later_second, later_first * width + earlier_second]), width)


def _starting_within(outer: Intervals, inner: Intervals, *, or_together: bool) -> tuple[Indices, Indices]:
    # Complex numbers sort by their real part and then by their imaginary one: here by clip, and then by time.
    starts = inner.clip + 1j * inner.onset
    order = np.argsort(starts, kind="stable")
    rows, ranks = expand_ranges(
        np.searchsorted(starts[order], outer.clip + 1j * outer.onset, "left" if or_together else "right"),
        np.searchsorted(starts[order], outer.clip + 1j * outer.offset),
    )
    return rows, order[ranks]
