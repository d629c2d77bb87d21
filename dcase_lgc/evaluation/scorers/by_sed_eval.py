"""Event and segment F1, from sed_eval."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd
from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

from dcase_lgc.evaluation.criteria import COLLAR_SECONDS, COLLAR_SHARE_OF_LENGTH, SEGMENT_SECONDS
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure

_GROUP_SIZE = 16


class _Event(NamedTuple):
    onset: float
    offset: float
    event_label: str
    is_true: bool


def event_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    scorer = EventBasedMetrics(
        list(map(repr, reference.classes)),
        t_collar=COLLAR_SECONDS,
        percentage_of_length=COLLAR_SHARE_OF_LENGTH,
        empty_system_output_handling="zero_score",
    )
    groups = (group for clip in _clips(events, reference) for group in _in_groups(clip))
    return _macro_f1(scorer, groups, reference.classes)


def segment_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    scorer = SegmentBasedMetrics(list(map(repr, reference.classes)), SEGMENT_SECONDS)
    return _macro_f1(scorer, _clips(events, reference), reference.classes)


def _clips(events: pd.DataFrame, reference: Reference) -> Iterable[list[_Event]]:
    true, found = reference.by_clip(reference.events), reference.by_clip(events)
    for clip in reference.durations:
        sides = ((True, true[clip]), (False, found[clip]))
        yield sorted(_Event(on, off, repr(label), is_true) for is_true, side in sides for on, off, label in side)


def _in_groups(events: list[_Event]) -> Iterable[list[_Event]]:
    """It tries every pair of events. So a long list is cut where onsets lie too far apart for a match."""
    start = 0
    for index in range(_GROUP_SIZE, len(events)):
        if index - start >= _GROUP_SIZE and events[index].onset - events[index - 1].onset > COLLAR_SECONDS:
            yield events[start:index]
            start = index
    yield events[start:]


def _macro_f1(
    scorer: EventBasedMetrics | SegmentBasedMetrics, groups: Iterable[list[_Event]], classes: Sequence[str]
) -> Figure:
    for events in groups:
        # It visits every class each time, but an absent one adds only true negatives, which F1 ignores.
        scorer.event_label_list = sorted({event.event_label for event in events})
        scorer.evaluate(*([event._asdict() for event in events if event.is_true == side] for side in (True, False)))
    return Figure.macro({name: scorer.class_wise_f_measure(repr(name))["f_measure"] for name in classes})
