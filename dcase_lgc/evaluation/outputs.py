"""What a system put out, in any of its three forms, and all the metrics that follow from it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import Annotations, format_events, read_events
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.criteria import METRIC_TITLES, SCENARIOS
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD, decide, decode, psds_thresholds
from dcase_lgc.evaluation.postprocess import Rules, postprocess, thresholds_of
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import ClipScores, Scores
from dcase_lgc.files import write_text

_OPERATING_POINT = re.compile(r"predictions_th_(\d*\.?\d+)\.[tc]sv", re.IGNORECASE)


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
    def from_scores(cls, scores: Scores, threshold_count: int = 50) -> "Outputs":
        thresholds = psds_thresholds(threshold_count)
        decisions, *points = decode(scores, [DECISION_THRESHOLD, *thresholds])
        return cls(dict(zip(thresholds, points, strict=True)), decisions, scores)

    @classmethod
    def from_raw(cls, raw: Scores, rules: Rules, config: Config) -> "Outputs":
        scores = postprocess(raw, rules)
        tuned = decide(scores, thresholds_of(rules)) if config.postprocess.is_tuned else None
        return replace(cls.from_scores(scores, config.training.n_test_thresholds), tuned_decisions=tuned)

    def within(self, reference: Reference, eventless_clips: str) -> "Outputs":
        """Only what the reference can judge. By the official rule, `drop`, clips without events yield nothing."""
        silenced = reference.eventless if eventless_clips == "drop" else set()
        scored = pd.Index(reference.durations.keys() - silenced)

        def judged(events: pd.DataFrame) -> pd.DataFrame:
            return events[events["clip"].isin(scored) & events["event_label"].isin(reference.classes)]

        points = {threshold: judged(events) for threshold, events in self.operating_points.items()}
        decisions, tuned = (
            None if found is None else judged(found) for found in (self.decisions, self.tuned_decisions)
        )
        outputs = Outputs(points, decisions, None, tuned)
        if self.scores is None:
            return outputs
        clips = self.scores.only(reference.durations).clips
        clips |= {clip: ClipScores(clips[clip].times, np.zeros_like(clips[clip].values)) for clip in silenced}
        return replace(outputs, scores=Scores(self.scores.classes, clips))


def measure(outputs: Outputs, reference: Reference, eventless_clips: str = "keep") -> dict[str, Any]:
    """Every metric that these outputs allow, and each by class under `per_class`."""
    from dcase_lgc.evaluation import scorers  # slow to import, and training steps must work without them

    if not reference.classes:
        raise UserError("The reference has no events in the clips that are scored, so no metric is defined.")
    outputs = outputs.within(reference, eventless_clips)
    figures: dict[str, scorers.Figure] = {}
    if outputs.operating_points:
        figures |= scorers.psds(list(outputs.operating_points.values()), reference, SCENARIOS)
    if outputs.scores:
        exact = scorers.exact_psds(outputs.scores, reference, SCENARIOS)
        figures |= {f"{name}_exact": figure for name, figure in exact.items()}
    if outputs.decisions is not None:
        figures["event_f1"] = scorers.event_f1(outputs.decisions, reference)
        figures["segment_f1"] = scorers.segment_f1(outputs.decisions, reference)
        figures["intersection_f1"] = scorers.intersection_f1(outputs.decisions, reference)
    if outputs.tuned_decisions is not None:
        figures["event_f1_tuned"] = scorers.event_f1(outputs.tuned_decisions, reference)
    names = [name for name in METRIC_TITLES if name in figures]
    per_class = {label: {name: figures[name].per_class[label] for name in names} for label in reference.classes}
    return {name: figures[name].overall for name in names} | {"per_class": per_class}


def find_operating_points(folder: Path) -> dict[float, Path]:
    matches = ((_OPERATING_POINT.fullmatch(path.name), path) for path in folder.glob("*"))
    return dict(sorted((float(match[1]), path) for match, path in matches if match))


def read_operating_points(folder: Path) -> dict[float, Annotations]:
    paths, tables, problems = find_operating_points(folder), {}, Problems()
    if not paths:
        raise UserError(f"{folder}: holds no predictions_th_*.tsv. For one table, name the file itself.")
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
        silent = (
            sorted(set(filenames or ()) - set(events["clip"])) if threshold == min(outputs.operating_points) else []
        )
        write_text(folder / operating_point_name(threshold), format_events(events, filenames, silent))
