"""Events from scores as they come, in flat memory. They are those of `postprocess` and `decide` on the whole."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dcase_lgc.config.schema import Boxes, Rule
from dcase_lgc.evaluation.boxes import Row, joins, reach_of, slopes
from dcase_lgc.evaluation.postprocess import Rules, running_median
from dcase_lgc.evaluation.scores import ClipScores


class Event(NamedTuple):
    onset: float
    offset: float
    event_label: str
    confidence: float
    """Its mean score."""


class Decider:
    """`rules` are in the order of the scores' classes.

    >>> decider = Decider({"Dog": Rule(median=7)}, 0.064)
    >>> decider.feed(first_frames) + decider.feed(other_frames, last=True)
    """

    def __init__(self, rules: Rules, frame_seconds: float) -> None:
        self.classes = {name: _OneClass(rule, frame_seconds) for name, rule in rules.items()}

    @property
    def lag(self) -> int:
        """The frames past an event's end that decide it. A box also waits until no neighbour can join it."""
        return 1 + max(own.medians.margin + (own.edges.margin if own.boxes else 0) for own in self.classes.values())

    def feed(self, scores: ClipScores, *, last: bool = False) -> list[Event]:
        """The events that these further frames make final, by onset."""
        rows = np.column_stack([scores.times[:-1], scores.times[1:], np.zeros(len(scores.values))])
        events = []
        for (name, own), values in zip(self.classes.items(), scores.values.T, strict=True):
            rows[:, _SCORE] = values
            events += [
                Event(each.onset, each.offset, name, round(float(each.mean), 4)) for each in own.feed(rows, last)
            ]
        return sorted(events, key=lambda event: (event.onset, event.event_label))


# A frame is a row of these.
_ONSET, _OFFSET, _SCORE, _SLOPE = range(4)


class _Stretch(NamedTuple):
    """All that matters of some consecutive frames."""

    onset: float
    offset: float
    frames: int
    total: float
    low: np.float32
    high: np.float32

    @property
    def mean(self) -> np.float32:
        return np.float32(self.total / self.frames)


def _merged(first: _Stretch | None, second: _Stretch) -> _Stretch:
    if first is None:
        return second
    sums = first.frames + second.frames, first.total + second.total
    return _Stretch(first.onset, second.offset, *sums, min(first.low, second.low), max(first.high, second.high))


def _runs(rows: Row, kinds: np.ndarray) -> Iterator[tuple[float, _Stretch]]:
    """Each stretch of frames of one kind."""
    if not len(rows):
        return
    starts = np.append(0, np.flatnonzero(kinds[1:] != kinds[:-1]) + 1)
    stops, scores = np.append(starts[1:], len(rows)), rows[:, _SCORE]
    sizes = (rows[starts, _ONSET], rows[stops - 1, _OFFSET], stops - starts, np.add.reduceat(scores, starts))
    extremes = (extreme.reduceat(scores, starts).astype(np.float32) for extreme in (np.minimum, np.maximum))
    stretches = map(_Stretch, *(each.tolist() for each in sizes), *extremes, strict=True)
    yield from zip(kinds[starts].tolist(), stretches, strict=True)


class _Lagged:
    """A filter for whole recordings that sees `margin` frames on each side, applied as they come."""

    def __init__(self, margin: int, whole: Callable[[Row], Row]) -> None:
        self.margin, self.whole, self.given = margin, whole, 0
        self.held: Row = np.zeros((0, _SCORE + 1))

    def feed(self, rows: Row, last: bool) -> Row:
        held, start = np.concatenate([self.held, rows]), self.given
        stop = len(held) if last else max(start, len(held) - self.margin)
        dropped = max(0, stop - self.margin)
        self.held, self.given = held[dropped:], stop - dropped
        return self.whole(held)[start:stop]


class _OneClass:
    def __init__(self, rule: Rule, frame_seconds: float) -> None:
        self.threshold, self.boxes = rule.threshold, _Boxing(rule.boxes) if rule.boxes else None
        reach = reach_of(rule.boxes or Boxes(), round(frame_seconds, 6))
        self.medians = _Lagged(
            rule.median // 2,
            lambda rows: np.column_stack([rows[:, :_SCORE], running_median(rows[:, _SCORE], rule.median)]),
        )
        self.edges = _Lagged(reach, lambda rows: np.column_stack([rows, slopes(rows[:, _SCORE], reach)]))
        self.open: _Stretch | None = None

    def feed(self, rows: Row, last: bool) -> list[_Stretch]:
        rows = self.medians.feed(rows, last)
        if self.boxes:
            return [
                box for box in self.boxes.feed(self.edges.feed(rows, last), last) if float(box.mean) > self.threshold
            ]
        ended, above = [], rows[:, _SCORE] > self.threshold
        for is_above, stretch in _runs(rows, above) if self.open or above.any() else ():
            ended += [self.open] if self.open and not is_above else []
            self.open = _merged(self.open, stretch) if is_above else None
        return [*ended, self.open] if last and self.open else ended


class _Boxing:
    """In time's order, what is open is: the `box` joined so far, a `gap`, the `part` that may join, and a `level`."""

    def __init__(self, settings: Boxes) -> None:
        self.settings, self.has_fallen, self.last_peak = settings, False, np.float32(0)
        self.box: _Stretch | None = None
        self.gap: _Stretch | None = None
        self.part: _Stretch | None = None
        self.level: _Stretch | None = None

    def feed(self, rows: Row, last: bool) -> Iterator[_Stretch]:
        for sign, stretch in _runs(rows, np.sign(rows[:, _SLOPE])):
            if sign == 0 and self.has_fallen:  # it is inside only if another fall follows
                self.level = _merged(self.level, stretch)
                continue
            stretch, self.level, self.has_fallen = _merged(self.level, stretch), None, sign < 0
            if self.has_fallen:
                self.part = _merged(self.part, stretch)
            else:
                self._close_part()
                self.gap = _merged(self.gap, stretch)
            # Peaks only rise and dips only fall, so a gap that stays now stays for good.
            peak = max(self.last_peak, self.part.high) if self.part else self.last_peak
            if self.box and self.gap and not joins(peak, self.gap.low, self.settings):
                yield self.box
                self.box = None
        if last:
            self._close_part()
            yield from [self.box] if self.box else []

    def _close_part(self) -> None:
        if self.part:
            self.box = _merged(_merged(self.box, self.gap), self.part) if self.box and self.gap else self.part
            self.last_peak, self.gap, self.part = self.part.high, None, None
