"""Event and segment F1, from sed_eval."""

import pandas as pd
from sed_eval.sound_event import EventBasedMetrics, SegmentBasedMetrics

from dcase_lgc.data.annotations import EVENT_COLUMNS
from dcase_lgc.evaluation.criteria import COLLAR_SECONDS, COLLAR_SHARE_OF_LENGTH, SEGMENT_SECONDS
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure


def event_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    scorer = EventBasedMetrics(
        reference.classes,
        t_collar=COLLAR_SECONDS,
        percentage_of_length=COLLAR_SHARE_OF_LENGTH,
        empty_system_output_handling="zero_score",
    )
    return _macro_f1(scorer, events, reference)


def segment_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    return _macro_f1(SegmentBasedMetrics(reference.classes, SEGMENT_SECONDS), events, reference)


def _macro_f1(scorer: EventBasedMetrics | SegmentBasedMetrics, events: pd.DataFrame, reference: Reference) -> Figure:
    true, found = reference.by_clip(reference.events), reference.by_clip(events)
    for clip in reference.durations:
        # It visits every class in every clip, but an absent one adds only true negatives, which F1 ignores.
        scorer.event_label_list = sorted({label for _, _, label in true[clip] + found[clip]})
        scorer.evaluate(
            *([dict(zip(EVENT_COLUMNS[1:], event, strict=True)) for event in side[clip]] for side in (true, found))
        )
    return Figure.macro({name: scorer.class_wise_f_measure(name)["f_measure"] for name in reference.classes})
