"""Reported figures, from the official scorers: psds_eval, sed_eval and sed_scores_eval.

Each function takes merged events of the reference's own classes, in its own clips.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcase_lgc.data.annotations import EVENT_COLUMNS
from dcase_lgc.evaluation.criteria import (
    COLLAR_SECONDS,
    COLLAR_SHARE_OF_LENGTH,
    INTERSECTION,
    MOST_FALSE_POSITIVES_PER_HOUR,
    SEGMENT_SECONDS,
    Scenario,
)
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores

with warnings.catch_warnings(action="ignore"):  # they import pkg_resources, which warns
    import psds_eval
    import sed_eval
    import sed_scores_eval
    from sed_scores_eval.base_modules.statistics import intermediate_statistics_deltas
    from sed_scores_eval.intersection_based.intermediate_statistics import statistics_fn


class Figure(NamedTuple):
    overall: float
    per_class: dict[str, float]

    @classmethod
    def macro(cls, per_class: dict[str, float]) -> "Figure":
        # The scorers give NaN for a class without a true positive, which would drop it from the mean.
        values = {name: float(np.nan_to_num(value)) for name, value in per_class.items()}
        return cls(float(np.mean(list(values.values()))), values)


class _Evaluator(psds_eval.PSDSEval):
    """psds_eval, less work that can't change its result."""

    def __init__(self, reference: Reference, scenario: Scenario) -> None:
        # It joins tables on the file name over and over, which is quicker on numbers.
        self.clip_numbers = {clip: number for number, clip in enumerate(sorted(reference.durations))}
        durations = pd.DataFrame(
            [(n, reference.durations[c]) for c, n in self.clip_numbers.items()], columns=["filename", "duration"]
        )
        super().__init__(
            scenario.dtc, scenario.gtc, scenario.cttc, ground_truth=self.table(reference.events), metadata=durations
        )

    def table(self, events: pd.DataFrame) -> pd.DataFrame:
        table = events[EVENT_COLUMNS[1:]].astype({"onset": float, "offset": float})
        return table.assign(filename=events["clip"].map(self.clip_numbers).astype(int))

    def _validate_input_table_with_events(self, df: pd.DataFrame, name: str) -> None:
        """Merged events can't overlap, and its check of every pair takes longer than the scoring."""

    def psd_roc_curves(self, alpha_ct: float, linear_interp: bool = False) -> tuple[None, None, Any]:
        """Only the curve that PSDS is the area of. The cross-trigger curves grow with the classes' fourth power."""
        rates = self._effective_fp_rate(alpha_ct)
        # With a single class there are no cross-triggers to average.
        effective = np.where(np.isnan(rates.effective_fp_rate), rates.fp_rate, rates.effective_fp_rate)
        axis = np.unique(effective)
        self.class_curves = np.stack(
            [self.step_curve(axis, x, y) for x, y in zip(effective, rates.tp_ratio, strict=True)]
        )
        curves = self.class_curves
        return None, None, psds_eval.psds.PSDROC(yp=curves, xp=axis, mean=curves.mean(0), std=curves.std(0))


def psds(operating_points: Sequence[pd.DataFrame], reference: Reference, scenario: Scenario) -> Figure:
    limit = MOST_FALSE_POSITIVES_PER_HOUR
    with warnings.catch_warnings(action="ignore"):
        evaluator = _Evaluator(reference, scenario)
        for events in operating_points:
            evaluator.add_operating_point(evaluator.table(events))
        result = evaluator.psds(scenario.alpha_ct, scenario.alpha_st, limit)
    widths = np.diff(np.minimum(result.plt.xp, limit), append=limit)
    return Figure(
        float(result.value),
        dict(zip(reference.classes, (evaluator.class_curves @ widths / limit).tolist(), strict=True)),
    )


def intersection_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    with warnings.catch_warnings(action="ignore"):
        evaluator = _Evaluator(reference, INTERSECTION)
        return Figure.macro(evaluator.compute_macro_f_score(evaluator.table(events))[1])


def event_and_segment_f1(events: pd.DataFrame, reference: Reference) -> tuple[Figure, Figure]:
    scorers = (
        sed_eval.sound_event.EventBasedMetrics(
            reference.classes,
            t_collar=COLLAR_SECONDS,
            percentage_of_length=COLLAR_SHARE_OF_LENGTH,
            empty_system_output_handling="zero_score",
        ),
        sed_eval.sound_event.SegmentBasedMetrics(reference.classes, SEGMENT_SECONDS),
    )
    true, found = _by_clip(reference.events, reference), _by_clip(events, reference)
    for clip in reference.durations:
        lists = [[dict(zip(EVENT_COLUMNS[1:], event, strict=True)) for event in side[clip]] for side in (true, found)]
        for scorer in scorers:
            scorer.evaluate(*lists)
    by_event, by_segment = (
        Figure.macro({name: scorer.class_wise_f_measure(name)["f_measure"] for name in reference.classes})
        for scorer in scorers
    )
    return by_event, by_segment


def exact_psds(scores: Scores, reference: Reference, scenario: Scenario) -> Figure:
    """Threshold-independent PSDS."""
    columns = pd.Index(["onset", "offset", *reference.classes])
    tables = {
        clip: pd.DataFrame(np.column_stack([times[:-1], times[1:], values]), columns=columns)
        for clip, (times, values) in scores.with_classes(reference.classes).clips.items()
    }
    events, crossed = _by_clip(reference.events, reference), scenario.alpha_ct and len(reference.classes) > 1
    criteria = {"dtc_threshold": scenario.dtc, "gtc_threshold": scenario.gtc}
    deltas = (
        intermediate_statistics_deltas(tables, events, _with_cross_triggers(reference, scenario), **criteria)
        if crossed
        else None
    )
    overall, per_class, *_ = sed_scores_eval.intersection_based.psds(
        tables,
        events,
        reference.durations,
        deltas=deltas,
        alpha_st=scenario.alpha_st,
        max_efpr=MOST_FALSE_POSITIVES_PER_HOUR,
        **criteria,
    )
    return Figure(float(overall), {name: float(value) for name, value in per_class.items()})


def _with_cross_triggers(reference: Reference, scenario: Scenario) -> Callable[..., dict[str, Any]]:
    """The scorer's count of one class in one clip, with each cross-trigger added to the false positives at its cost.

    Left to itself, it keeps an array for every clip and pair of classes: gigabytes at a hundred classes.
    """
    events = reference.events
    class_seconds = (events["offset"] - events["onset"]).groupby(events["event_label"]).sum().clip(lower=1e-12)
    share = scenario.alpha_ct / (len(reference.classes) - 1)
    costs = (share * sum(reference.durations.values()) / class_seconds).to_dict()

    def count(other_onset_times: dict[str, Any], other_offset_times: dict[str, Any], **given: Any) -> dict[str, Any]:
        sounding = [name for name, onsets in other_onset_times.items() if len(onsets)]
        found = statistics_fn(
            other_onset_times={name: other_onset_times[name] for name in sounding},
            other_offset_times={name: other_offset_times[name] for name in sounding},
            cttc_threshold=scenario.cttc,
            **given,
        )
        return {"tps": found["tps"], "fps": found["fps"] + sum(costs[name] * found["cts"][name] for name in sounding)}

    return count


def _by_clip(events: pd.DataFrame, reference: Reference) -> dict[str, list[tuple[float, float, str]]]:
    rows: dict[str, list[tuple[float, float, str]]] = {clip: [] for clip in reference.durations}
    for clip, onset, offset, label in events[EVENT_COLUMNS].sort_values("onset", kind="stable").itertuples(index=False):
        rows[clip].append((onset, offset, label))
    return rows
