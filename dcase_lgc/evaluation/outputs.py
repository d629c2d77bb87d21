"""What a system put out, in any of its three forms, and all the metrics that follow from it."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.data.annotations import Annotations, format_events, read_events
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.counts import Counter, Counts
from dcase_lgc.evaluation.criteria import METRIC_TITLES, SCENARIOS
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD, decide, decode, psds_thresholds
from dcase_lgc.evaluation.postprocess import Rules, postprocess, thresholds_of
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scorers import Figure, Official, exact_psds
from dcase_lgc.evaluation.scores import ClipScores, Scores
from dcase_lgc.files import write_text

# The baseline's names, and those of psds_eval's examples. A bare `1.tsv` is rather the scores of a clip.
_OPERATING_POINT = re.compile(r"(?:predictions_th_(\d*\.?\d+)|(0\.\d+|1\.0+))\.[tc]sv", re.IGNORECASE)


@dataclass(frozen=True)
class Outputs:
    operating_points: dict[float, pd.DataFrame] = field(default_factory=dict)
    """Events by threshold, for PSDS."""
    decisions: pd.DataFrame | None = None
    """Events at the one threshold of the F1 scores."""
    scores: Scores | None = None
    tuned_decisions: pd.DataFrame | None = None
    """Events at each class's own threshold."""

    @classmethod
    def from_scores(cls, scores: Scores, threshold_count: int = 50) -> Outputs:
        thresholds = psds_thresholds(threshold_count)
        decisions, *points = decode(scores, [DECISION_THRESHOLD, *thresholds])
        return cls(dict(zip(thresholds, points, strict=True)), decisions, scores)

    @classmethod
    def from_raw(cls, raw: Scores, rules: Rules, config: Config) -> Outputs:
        outputs = cls.from_scores(postprocess(raw, rules), config.training.n_test_thresholds)
        return outputs.with_thresholds(thresholds_of(rules) if config.postprocess.is_tuned else {})

    def with_thresholds(self, tuned: Mapping[str, float]) -> Outputs:
        return replace(self, tuned_decisions=decide(self.scores, tuned)) if tuned and self.scores else self

    def within(self, reference: Reference, eventless_clips: str) -> Outputs:
        """Only what the reference can judge. By the official rule, `drop`, clips without events yield nothing."""
        silenced = reference.eventless if eventless_clips == "drop" else set()
        scored = pd.Index(reference.durations.keys() - silenced)

        def judged(events: pd.DataFrame) -> pd.DataFrame:
            return events[events["clip"].isin(scored) & events["event_label"].isin(reference.classes)]

        points = {threshold: judged(events) for threshold, events in self.operating_points.items()}
        decisions = None if self.decisions is None else judged(self.decisions)
        tuned = None if self.tuned_decisions is None else judged(self.tuned_decisions)
        if self.scores is None:
            return Outputs(points, decisions, None, tuned)
        clips = self.scores.only(reference.durations).clips
        clips |= {clip: ClipScores(clips[clip].times, np.zeros_like(clips[clip].values)) for clip in silenced}
        return Outputs(points, decisions, Scores(self.scores.classes, clips), tuned)

    def count(self, reference: Reference) -> Counts:
        """The per-clip counts of every metric at fixed thresholds that these outputs allow."""
        counter = Counter(reference)
        psds = counter.psds(list(self.operating_points.values())) if self.operating_points else {}
        return {**psds, **self._f1_scores(counter)}

    def _f1_scores(self, scorer: Counter | Official) -> dict[str, Any]:
        kinds = {
            "event_f1": (scorer.event_f1, self.decisions),
            "event_f1_tuned": (scorer.event_f1, self.tuned_decisions),
            "intersection_f1": (scorer.intersection_f1, self.decisions),
            "segment_f1": (scorer.segment_f1, self.decisions),
        }
        return {name: score(events) for name, (score, events) in kinds.items() if events is not None}

    def figures(self, reference: Reference) -> dict[str, Figure]:
        """From our counts and, over all thresholds, from sed_scores_eval."""
        exact = exact_psds(self.scores, reference) if self.scores else {}
        figures = {name: Figure(counts.value(), counts.by_class()) for name, counts in self.count(reference).items()}
        return figures | {f"{name}_exact": figure for name, figure in exact.items()}

    def official_figures(self, reference: Reference) -> dict[str, Figure]:
        """The same figures, from the official scorers alone."""
        say("Scoring with psds_eval, sed_eval and sed_scores_eval alone, which is slow.")
        official, figures = Official(reference), {}
        with warnings.catch_warnings(action="ignore"):
            for name, rule in SCENARIOS.items():
                if self.operating_points:
                    figures[name] = official.psds(list(self.operating_points.values()), rule)
                if self.scores:
                    figures[f"{name}_exact"] = official.exact_psds(self.scores, rule)
            return figures | self._f1_scores(official)


def measure(
    outputs: Outputs, reference: Reference, eventless_clips: str = "keep", *, official: bool = False
) -> dict[str, Any]:
    """Every metric that these outputs allow, and each by class under `per_class`."""
    if not reference.classes:
        raise UserError("The reference has no events in the clips that are scored, so no metric is defined.")
    outputs = outputs.within(reference, eventless_clips)
    figures = outputs.official_figures(reference) if official else outputs.figures(reference)
    names = [name for name in METRIC_TITLES if name in figures]
    per_class = {
        label: {name: float(figures[name].by_class[index]) for name in names}
        for index, label in enumerate(reference.classes)
    }
    return {name: float(figures[name].overall) for name in names} | {"per_class": per_class}


def find_operating_points(folder: Path) -> dict[float, Path]:
    found: dict[float, Path] = {}
    for path in sorted(folder.glob("*")):
        if match := _OPERATING_POINT.fullmatch(path.name):
            threshold = float(match[1] or match[2])
            if found.setdefault(threshold, path) != path:
                raise UserError(f"{found[threshold]} and {path} both hold threshold {threshold:g}. Keep one.")
    return dict(sorted(found.items()))


def read_operating_points(folder: Path) -> dict[float, Annotations]:
    paths, tables, problems = find_operating_points(folder), {}, Problems()
    if not paths:
        raise UserError(
            f"{folder}: holds no predictions_th_*.tsv, nor any like 0.010.tsv. For one table, name the file."
        )
    for threshold, path in paths.items():
        with problems.gather():
            tables[threshold] = read_events(path)
    problems.raise_any()
    return tables


def operating_point_name(threshold: float) -> str:
    return f"predictions_th_{np.format_float_positional(threshold, min_digits=2)}.tsv"


def write_operating_points(outputs: Outputs, folder: Path, filenames: Mapping[str, str] | None = None) -> None:
    for threshold, events in outputs.operating_points.items():
        # A clip that is silent even at the lowest threshold is named there, so as not to seem missing.
        is_lowest = threshold == min(outputs.operating_points)
        silent = sorted(set(filenames) - set(events["clip"])) if filenames and is_lowest else []
        write_text(folder / operating_point_name(threshold), format_events(events, filenames, silent))
