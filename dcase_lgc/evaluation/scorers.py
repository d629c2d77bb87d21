"""All that touches psds_eval, sed_eval and sed_scores_eval: one override, three bridges, and plain calls of each.

They are imported on first use: that is slow, and training steps and `predict` need none of them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import criteria
from dcase_lgc.evaluation.criteria import MOST_FALSE_POSITIVES_PER_HOUR, SCENARIOS, Scenario
from dcase_lgc.evaluation.exact_counts import count_changes
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores
from dcase_lgc.outdated import load


class Figure(NamedTuple):
    overall: float
    by_class: Floats
    """In the order of the reference's classes."""


def psds_evaluator(*thresholds: float, **options: Any) -> Any:
    """psds_eval's `PSDSEval` for these arguments, on any numpy and pandas."""
    original: Any = load("psds_eval").PSDSEval

    class Bridged(original):
        @staticmethod
        def step_curve(x: Floats, xp: Floats, yp: Floats) -> Floats:
            """A bridge: it calls `fillna(method=...)`, which pandas 3 dropped."""
            order = np.argsort(xp)
            return np.maximum.accumulate(np.r_[0, yp[order]])[np.searchsorted(xp[order], x, "right")]

        @staticmethod
        def _auc(x: Floats, y: Floats, max_x: float, decreasing_y: bool = False) -> float:
            """A bridge: to add the point at `max_x` it calls `int` on an array, which numpy 2.4 refuses."""
            at = np.searchsorted(x, max_x, "right")
            return original._auc(np.insert(x, at, max_x), np.insert(y, at, y[at - 1]), max_x, decreasing_y)

    return Bridged(*thresholds, **options)


def exact_psds(scores: Scores, reference: Reference) -> dict[str, Figure]:
    """PSDS over all thresholds, for each scenario, from sed_scores_eval.

    The override: it is handed how the counts change. Its own way holds every threshold, detection and true event of a
    clip against each other for every pair of classes, and so takes gigabytes for one long event.
    """
    # It then only counts the true events, but wants them apart.
    events = {"all": [(2 * index, 2 * index + 1, label) for index, label in enumerate(reference.events["event_label"])]}
    durations = {"all": sum(reference.durations.values())}
    return {
        name: _exact(None, events, durations, SCENARIOS[name]._replace(alpha_ct=0), deltas={"all": changes})
        for name, changes in count_changes(scores, reference).items()
    }


def _exact(tables: Any, events: Any, durations: Any, rule: Scenario, deltas: Any = None) -> Figure:
    overall, by_class, *_ = load("sed_scores_eval").intersection_based.psds(
        tables,
        events,
        durations,
        deltas=deltas,
        dtc_threshold=rule.dtc,
        gtc_threshold=rule.gtc,
        cttc_threshold=rule.cttc if rule.alpha_ct else None,
        alpha_ct=rule.alpha_ct,
        alpha_st=rule.alpha_st,
        max_efpr=MOST_FALSE_POSITIVES_PER_HOUR,
    )
    return Figure(overall, np.array(list(by_class.values())))


class Official:
    """Each figure from its library, as its authors wrote it. Events must be merged, and all the reference's own."""

    def __init__(self, reference: Reference) -> None:
        # Classes go by numbers, since the libraries have their own uses for names such as None and onset.
        self.names = {label: f"class {index:04}" for index, label in enumerate(reference.classes)}
        self.reference, self.true = reference, reference.by_clip(self._renamed(reference.events))

    def psds(self, operating_points: Sequence[pd.DataFrame], rule: Scenario) -> Figure:
        """From psds_eval."""
        self._require_two_classes()
        evaluator, limit = self._evaluator(rule), MOST_FALSE_POSITIVES_PER_HOUR
        for events in operating_points:
            evaluator.add_operating_point(self._table(events))
        *_, curves = evaluator.psd_roc_curves(rule.alpha_ct)
        by_class = curves.yp @ np.diff(np.minimum(curves.xp, limit), append=limit) / limit
        return Figure(evaluator.psds(rule.alpha_ct, rule.alpha_st, limit).value, by_class)

    def exact_psds(self, scores: Scores, rule: Scenario) -> Figure:
        """From sed_scores_eval."""
        self._require_two_classes()
        # A bridge: from a table that is one block, pandas 3 would give it read-only scores, which it refuses.
        columns = ["onset", "offset", *self.names.values()]
        tables = {
            clip: pd.DataFrame(dict(zip(columns, np.c_[times[:-1], times[1:], values].T, strict=True)), copy=False)
            for clip, (times, values) in scores.with_classes(list(self.names)).clips.items()
        }
        return _exact(tables, self.true, self.reference.durations, rule)

    def intersection_f1(self, events: pd.DataFrame) -> Figure:
        """From psds_eval."""
        _, by_class = self._evaluator(criteria.INTERSECTION).compute_macro_f_score(self._table(events))
        return _macro(list(by_class.values()))

    def event_f1(self, events: pd.DataFrame) -> Figure:
        """From sed_eval."""
        collar = {"t_collar": criteria.COLLAR_SECONDS, "percentage_of_length": criteria.COLLAR_SHARE_OF_LENGTH}
        return self._f1(load("sed_eval").sound_event.EventBasedMetrics, events, **collar)

    def segment_f1(self, events: pd.DataFrame) -> Figure:
        """From sed_eval."""
        return self._f1(
            load("sed_eval").sound_event.SegmentBasedMetrics, events, time_resolution=criteria.SEGMENT_SECONDS
        )

    def _f1(self, kind: Any, events: pd.DataFrame, **options: float) -> Figure:
        scorer, keys = kind(list(self.names.values()), **options), ("onset", "offset", "event_label")
        for sides in zip(self.true.values(), self.reference.by_clip(self._renamed(events)).values(), strict=True):
            scorer.evaluate(*([dict(zip(keys, event, strict=True)) for event in side] for side in sides))
        return _macro([scorer.class_wise_f_measure(name)["f_measure"] for name in self.names.values()])

    def _evaluator(self, rule: Scenario) -> Any:
        durations = pd.DataFrame(self.reference.durations.items(), columns=["filename", "duration"])
        return psds_evaluator(*rule[:3], ground_truth=self._table(self.reference.events), metadata=durations)

    def _renamed(self, events: pd.DataFrame) -> pd.DataFrame:
        return events.assign(event_label=events["event_label"].map(self.names))

    def _table(self, events: pd.DataFrame) -> pd.DataFrame:
        return self._renamed(events).rename(columns={"clip": "filename"})

    def _require_two_classes(self) -> None:
        if len(self.names) < 2:
            raise UserError("The official scorers give no PSDS for a single class. Leave out --official.")


def _macro(by_class: list[float]) -> Figure:
    # The scorers give NaN for a class without a true positive, which would drop it from the mean.
    return Figure(np.nan_to_num(by_class).mean(), np.nan_to_num(by_class))
