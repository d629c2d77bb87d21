"""Sets of times, as lists of (start, end) in seconds."""

from bisect import bisect_right
from collections.abc import Iterable

Span = tuple[float, float]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Sorted, and joined where they overlap or touch.

    >>> merged([(3, 4), (0, 1), (1, 2)])
    [(0, 2), (3, 4)]
    """
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined


def without(spans: Iterable[Span], gaps: Iterable[Span]) -> list[Span]:
    """The merged `spans`, less the `gaps`.

    >>> without([(0, 10)], [(2, 3), (9, 12)])
    [(0, 2), (3, 9)]
    """
    cuts, left = merged(gaps), []
    for start, end in merged(spans):
        index = bisect_right(cuts, start, key=lambda cut: cut[1])
        while index < len(cuts) and cuts[index][0] < end:
            left.append((start, cuts[index][0]))
            start, index = cuts[index][1], index + 1
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]
