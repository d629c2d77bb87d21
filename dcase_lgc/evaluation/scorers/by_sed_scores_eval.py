"""PSDS over all thresholds, from sed_scores_eval, which is handed how the counts change."""

from collections.abc import Mapping

from sed_scores_eval import intersection_based

from dcase_lgc.evaluation.criteria import MOST_FALSE_POSITIVES_PER_HOUR, Scenario
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers.figure import Figure
from dcase_lgc.evaluation.scores import Scores
from dcase_lgc.evaluation.sweep import count_changes


def exact_psds(scores: Scores, reference: Reference, scenarios: Mapping[str, Scenario]) -> dict[str, Figure]:
    # It only counts the true events, but wants them apart.
    events = [(2 * index, 2 * index + 1, label) for index, label in enumerate(reference.events["event_label"])]
    figures = {}
    for name, changes in count_changes(scores, reference, scenarios).items():
        overall, per_class, *_ = intersection_based.psds(
            None,
            {"all": events},
            {"all": sum(reference.durations.values())},
            deltas={"all": changes},
            dtc_threshold=None,
            gtc_threshold=None,
            alpha_st=scenarios[name].alpha_st,
            max_efpr=MOST_FALSE_POSITIVES_PER_HOUR,
        )
        figures[name] = Figure(float(overall), {label: float(value) for label, value in per_class.items()})
    return figures
