"""PSDS at given thresholds, and intersection F1, from psds_eval."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from psds_eval.psds import PSDROC, WORLD, PSDSEval

from dcase_lgc.data.annotations import EVENT_COLUMNS
from dcase_lgc.evaluation.criteria import INTERSECTION, MOST_FALSE_POSITIVES_PER_HOUR, Scenario
from dcase_lgc.evaluation.intervals import Floats, Intervals, overlapping_pairs
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure


class _Evaluator(PSDSEval):
    """psds_eval, less work that can't change its result."""

    def __init__(self, reference: Reference, scenario: Scenario) -> None:
        # It joins tables on the file name over and over, which is quicker on numbers.
        self.clips, self.labels = pd.Index(sorted(reference.durations)), pd.Index([*reference.classes, WORLD])
        self.scenario = scenario
        durations = pd.DataFrame(enumerate(self.clips.map(reference.durations)), columns=["filename", "duration"])
        durations["duration"] = durations["duration"].clip(upper=1e9)
        super().__init__(
            scenario.dtc, scenario.gtc, scenario.cttc, ground_truth=self.table(reference.events), metadata=durations
        )
        self.true_counts = self._get_dataset_counts().reindex(self.labels).to_numpy()
        self.true_seconds = self._get_dataset_duration()[0].reindex(self.labels).to_numpy()

    def table(self, events: pd.DataFrame) -> pd.DataFrame:
        table = events[EVENT_COLUMNS[1:]].astype({"onset": float, "offset": float})
        return table.assign(filename=self.clips.get_indexer(events["clip"]))

    def overlaps(self, events: pd.DataFrame) -> pd.DataFrame:
        """Each detection with each true event that it touches, which is the same in every scenario."""
        found = self._ground_truth_intersections(self._init_det_table(self.table(events)), self.ground_truth)
        return found[
            ["id_det", "id_gt", "event_label_det", "event_label_gt", "same_cls", "det_precision", "gt_coverage"]
        ]

    def add_overlaps(self, overlaps: pd.DataFrame) -> None:
        """The rest of `add_operating_point`."""
        if not self.scenario.alpha_ct:
            overlaps = overlaps[overlaps["same_cls"] | (overlaps["event_label_gt"] == WORLD)]
        hits, relevant = self._detection_and_ground_truth_criteria(overlaps)
        false = self._cross_trigger_criterion(overlaps, hits, relevant)
        rates = self._confusion_matrix_and_rates(
            hits.drop_duplicates("id_gt"), false.drop_duplicates(["id_det", "event_label_gt"])
        )
        self._add_op(self.num_operating_points(), *rates)

    def figure(self) -> Figure:
        limit = MOST_FALSE_POSITIVES_PER_HOUR
        result = self.psds(self.scenario.alpha_ct, self.scenario.alpha_st, limit)
        by_class = self.class_curves @ np.diff(np.minimum(result.plt.xp, limit), append=limit) / limit
        return Figure(float(result.value), dict(zip(self.labels[:-1], by_class.tolist(), strict=True)))

    def _validate_input_table_with_events(self, df: pd.DataFrame, name: str) -> None:
        """Merged events can't overlap, and its check of every pair takes longer than the scoring."""

    @staticmethod
    def _get_table_intersections(table1: pd.DataFrame, table2: pd.DataFrame, suffixes: Sequence[str]) -> pd.DataFrame:
        """The same rows, without first pairing all events of a clip: gigabytes in a long recording."""
        tables = (table1, table2)
        rows = overlapping_pairs(
            *(Intervals(*(t[key].to_numpy() for key in PSDSEval.detection_cols[:3])) for t in tables)
        )
        columns = {
            key + suffix: table[key].to_numpy()[chosen]
            for table, chosen, suffix in zip(tables, rows, suffixes, strict=True)
            for key in table.columns
        }
        first, second = (columns["event_label" + suffix] for suffix in suffixes)
        return pd.DataFrame(columns | {"same_cls": first == second})

    def _confusion_matrix_and_rates(self, tp: pd.DataFrame, ct: pd.DataFrame) -> tuple[Floats, ...]:
        """The same tally, without a look-up for each pair of classes. The last column is the false positives'."""
        counts = np.zeros((len(self.labels), len(self.labels)))
        for rows in (tp, ct):
            np.add.at(counts, tuple(self.labels.get_indexer(rows[f"event_label_{s}"]) for s in ("det", "gt")), 1)
        rates = counts[:-1] * self.nseconds / self.true_seconds
        np.fill_diagonal(rates, np.nan)
        return counts, (counts.diagonal() / self.true_counts)[:-1], rates[:, -1], rates[:, :-1]

    def psd_roc_curves(self, alpha_ct: float, linear_interp: bool = False) -> tuple[None, None, Any]:
        """Only the curve that PSDS is the area of. The cross-trigger curves grow with the classes' fourth power."""
        rates = self._effective_fp_rate(alpha_ct)
        # With a single class there are no cross-triggers to average.
        effective = np.where(np.isnan(rates.effective_fp_rate), rates.fp_rate, rates.effective_fp_rate)
        axis = np.unique(effective)
        self.class_curves = curves = np.stack(
            [self.step_curve(axis, x, y) for x, y in zip(effective, rates.tp_ratio, strict=True)]
        )
        return None, None, PSDROC(yp=curves, xp=axis, mean=curves.mean(0), std=curves.std(0))


def psds(
    operating_points: Sequence[pd.DataFrame], reference: Reference, scenarios: Mapping[str, Scenario]
) -> dict[str, Figure]:
    with warnings.catch_warnings(action="ignore"):
        evaluators = {name: _Evaluator(reference, scenario) for name, scenario in scenarios.items()}
        for overlaps in map(next(iter(evaluators.values())).overlaps, operating_points):
            for evaluator in evaluators.values():
                evaluator.add_overlaps(overlaps)
        return {name: evaluator.figure() for name, evaluator in evaluators.items()}


def intersection_f1(events: pd.DataFrame, reference: Reference) -> Figure:
    with warnings.catch_warnings(action="ignore"):
        evaluator = _Evaluator(reference, INTERSECTION)
        return Figure.macro(evaluator.compute_macro_f_score(evaluator.table(events))[1])
