"""One seed of a system, scored on its test split, on its validation split, or on other clips."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from dcase_lgc.config.loading import Settings
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.consistency import read_own_scores
from dcase_lgc.evaluation.counts import Counts
from dcase_lgc.evaluation.criteria import METRIC_TITLES
from dcase_lgc.evaluation.label_sets import listed_clips, namesakes
from dcase_lgc.evaluation.outputs import Outputs, measure
from dcase_lgc.evaluation.postprocess import choose_rules, describe_rules
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Metrics, Result
from dcase_lgc.evaluation.saved import load_detections, load_scores, unscored_classes
from dcase_lgc.files import PathLike


@dataclass
class Repeat:
    metrics: Metrics
    reference: Reference
    read_outputs: Callable[[], Outputs]

    @classmethod
    def of(cls, result: Result) -> Repeat:
        return cls(result.metrics, result.reference(), result.outputs)

    @cached_property
    def terms(self) -> tuple[object, ...]:
        """Equal for two repeats only if their figures mean the same."""
        seconds = round(sum(self.reference.durations.values()), 1)
        rules = self.metrics["eventless_clips"], self.metrics["thresholds"] or 50
        return results.split_of(self.metrics), self.reference.fingerprint, seconds, *rules

    def judged_outputs(self) -> Outputs:
        return self.read_outputs().within(self.reference, self.metrics["eventless_clips"])

    def count(self) -> Counts:
        """The per-clip counts of the metrics that are compared."""
        return {
            name: counts for name, counts in self.judged_outputs().count(self.reference).items() if name != "segment_f1"
        }


def _rescored(result: Result, metrics: Metrics, reference: Reference, outputs: Outputs) -> Repeat:
    """What `result` says of its training, with other figures."""
    kept = {key: value for key, value in result.metrics.items() if key not in (*METRIC_TITLES, "models", "split")}
    return Repeat(kept | metrics, reference, lambda: outputs)


def on_validation(result: Result, *, measured: bool = True) -> Repeat:
    """From the saved validation scores, post-processed as the test stage would. Unless `measured`, no figures yet."""
    if results.split_of(result.metrics) == "validation":
        return Repeat.of(result)
    if not (saved := result.folder / results.VALIDATION).is_dir():
        raise UserError(f"{result.folder} has no saved validation scores. tune --data ROOT makes them.")
    reference, config = Reference.read(saved), result.applied_config()
    raw = read_own_scores(saved / "scores", reference)
    rules = choose_rules(config, raw, _event_seconds(result) if config.postprocess.filter == "classwise_median" else {})
    outputs = Outputs.from_raw(raw, rules, config)
    metrics = measure(outputs, reference, config.data.eventless_clips) if measured else {}
    metrics |= results.describe_scoring(
        result.metrics["model"], describe_rules(rules, config), reference, outputs, config
    )
    of_training = [] if results.split_of(result.metrics) else result.metrics.get("notes", [])
    metrics |= {"split": "validation", "notes": unscored_classes(raw.classes, reference) + of_training}
    return _rescored(result, metrics, reference, outputs)


def shares_clips(result: Result, table: Path) -> bool:
    result.require_test_figures()
    listed, own = set(listed_clips(table)), {*result.reference().durations}
    own |= {clip.rpartition("@")[0] for clip in own}  # a labelled part is named after its recording
    return bool(listed & own or namesakes(own, listed))


def _event_seconds(result: Result) -> dict[str, float]:
    from dcase_lgc.networks.checkpoint import Checkpoint  # late, as it needs torch

    return Checkpoint.read(result.folder / results.BEST).event_seconds


@dataclass(frozen=True)
class Ground:
    """What results are scored on. With nothing given, each on what it was scored on before."""

    split: str | None = None
    reference: Path | None = None
    durations: Path | None = None
    audio: Path | None = None
    data: Path | None = None
    baseline: PathLike | None = None

    def __post_init__(self) -> None:
        if self.split not in (None, "test", "validation"):
            raise UserError(f"--split {self.split}: choose test or validation.")
        if self.split == "validation" and (self.reference or self.data):
            raise UserError(
                "--split validation takes each run's own clips and labels. Leave out --reference and --data."
            )
        if self.data and self.reference:
            raise UserError("--data brings its own labels. Give either that, or --reference TSV with --audio DIR.")
        if (self.audio or self.durations) and not self.reference:
            raise UserError("--audio and --durations go with --reference TSV, the true events of those clips.")
        if self.audio and self.reference and self.reference.is_dir():
            raise UserError("--audio goes with one table. For recordings with label files among them, give --data.")

    def suiting(self, found: Sequence[Result]) -> Ground:
        """Validation, if nothing was asked for and none of these has test figures."""
        is_open = not (self.split or self.reference or self.data)
        is_untested = all(results.split_of(result.metrics) != "test" for result in found)
        return replace(self, split="validation") if is_open and is_untested else self

    def score(self, result: Result) -> Repeat:
        if self.data or self.audio:
            return self._predicted(result)
        if self.split == "validation":
            return on_validation(result)
        if self.split or self.reference or not results.split_of(result.metrics):
            result.require_test_figures()
        return self._relabelled(result, self.reference) if self.reference else Repeat.of(result)

    def _relabelled(self, result: Result, table: Path) -> Repeat:
        """The saved outputs against another reference for the same clips."""
        if not shares_clips(result, table):
            raise UserError(
                f"{table}: none of its clips is in {result.folder}'s test split. Name their audio with --audio DIR."
            )
        config, own = result.applied_config(), result.folder / results.DURATIONS
        durations = self.durations or (own if own.exists() and table.is_file() else None)
        if (scores := results.scores_folder(result.folder, result.metrics["model"], raw=False)).is_dir():
            saved = load_scores(scores, table, durations, config, filtered=False)
            saved = replace(saved, outputs=saved.outputs.with_thresholds(result.class_thresholds()))
        else:
            name = results.DETECTIONS if result.metrics["thresholds"] else results.DECISIONS
            saved = load_detections(result.folder / name, table, durations)
        metrics = saved.metrics(config) | {key: result.metrics[key] for key in ("model", "postprocess")}
        return _rescored(result, metrics, saved.reference, saved.outputs)

    def _predicted(self, result: Result) -> Repeat:
        from dcase_lgc.training.testing import evaluate  # late, as it needs torch

        paths = {"test_folder": self.audio, "test_tsv": self.reference, "test_dur": self.durations}
        settings: Settings = {"data.sources": None, "data": paths | {"sources": {}}} if self.audio else ()
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "result")
            metrics = evaluate(result.folder, data=self.data, baseline=self.baseline, settings=settings, out=out)
            anew = Result(out, metrics)
            return _rescored(result, anew.metrics, anew.reference(), anew.outputs())
