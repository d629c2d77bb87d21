"""The result folder, which `train` and `evaluate --out` write and `compare` and `submit` read."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcase_lgc.config.documents import dump_yaml, read_yaml
from dcase_lgc.config.format import FORMAT, require_known_format
from dcase_lgc.config.loading import Layer, merge, updated
from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import format_events, merge_overlaps, read_events
from dcase_lgc.destinations import Inputs, OutputFolder
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.consistency import read_own_scores
from dcase_lgc.evaluation.outputs import Outputs, read_operating_points, write_operating_points
from dcase_lgc.evaluation.postprocess import thresholds_of
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.files import read_text, write_json, write_text

CONFIG, METRICS, ENERGY, BEST, LAST = "config.yaml", "metrics.json", "energy.json", "best.ckpt", "last.ckpt"
MEMBERS, DETECTIONS, DECISIONS, DURATIONS = "members", "detections", "decisions.tsv", "durations.tsv"
VALIDATION, TUNED, UNTUNED_METRICS = "validation", "tuned.yaml", "metrics_untuned.json"
DEMO_NOTICE = "DEMO on synthesised tones and noises: these figures say nothing about real audio."

Metrics = dict[str, Any]


def describe_scoring(model: str, postprocess: str, reference: Reference, outputs: Outputs, config: Config) -> Metrics:
    """What every result says about how it was scored."""
    scored = len(reference.durations)
    return {
        "model": model,
        "postprocess": postprocess,
        "format": FORMAT,
        "clips": {"scored": scored, "listed": scored + len(reference.missing), "missing": reference.missing},
        "reference": reference.fingerprint,
        "eventless_clips": config.data.eventless_clips,
        "thresholds": len(outputs.operating_points),
    }


def split_of(metrics: Metrics) -> str | None:
    """What the figures are of: "test", "validation", or None where there are none."""
    return metrics.get("split", "test") if "reference" in metrics else None


def scores_folder(folder: Path, model: str, *, raw: bool) -> Path:
    return folder / "scores" / model / ("raw" if raw else "postprocessed")


def result_destination(folder: Path, model: str, names: list[str], overwrite: bool, inputs: Inputs) -> OutputFolder:
    """Checked for a result of `model`, which has these files and sub-folders besides those that every result has."""
    parts = [CONFIG, BEST, LAST, TUNED, UNTUNED_METRICS, DECISIONS, DURATIONS]
    parts += [f"seed-*/{METRICS}", f"{MEMBERS}/*.ckpt"]
    parts += [f"{name}/**/*.tsv" for name in (DETECTIONS, f"{VALIDATION}/scores", f"scores/{model}")]
    destination = OutputFolder(folder, overwrite, inputs, parts, seals=[METRICS])
    return destination.check([METRICS, "reference.tsv", *names])


def write_config(folder: Path, config: Config) -> None:
    write_text(folder / CONFIG, f"# dcase-lgc run folder, format {FORMAT}\n" + dump_yaml(config.as_dict()))


def read_config(folder: Path) -> Config:
    path = folder / CONFIG
    version = re.match(r"# dcase-lgc run folder, format (\d+)", read_text(path, 1))
    require_known_format(version and int(version[1]), path)
    return merge([Layer(str(path), read_yaml(path))])


def write_detections(folder: Path, outputs: Outputs) -> None:
    write_operating_points(outputs, folder / DETECTIONS)
    if outputs.decisions is not None:
        write_text(folder / DECISIONS, format_events(outputs.decisions))


def write_metrics(folder: Path, metrics: Metrics) -> None:
    """Written last: it marks the folder as finished."""
    write_json(folder / METRICS, metrics)


def seed_folders(folder: Path) -> list[Path]:
    found = [path for path in folder.glob("seed-*") if re.fullmatch(r"seed-\d+", path.name) and path.is_dir()]
    return sorted(found, key=lambda path: int(path.name.removeprefix("seed-")))


@dataclass(frozen=True)
class Result:
    """A finished result folder. `metrics` is the content of its `metrics.json`.

    >>> Result.open(Path("runs/lgc")).metrics["psds1"]
    """

    folder: Path
    metrics: Metrics

    @classmethod
    def open(cls, folder: Path, name: str = METRICS) -> Result:
        path = folder / name
        if not path.is_file():
            command = "tune" if (folder / UNTUNED_METRICS).exists() else "train"
            is_run = (folder / CONFIG).exists()
            state = f"is unfinished; repeat its {command} command" if is_run else "is not a run folder"
            raise UserError(f"{folder} {state if folder.exists() else 'does not exist'}.")
        try:
            metrics = json.loads(read_text(path, 128))
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: not valid JSON.") from None
        require_known_format(metrics.get("format") if isinstance(metrics, dict) else None, path)
        return cls(folder, metrics)

    @classmethod
    def open_seeds(cls, folder: Path) -> list[Result]:
        """One system's repeats: the folder itself, or its `seed-N` folders."""
        return [cls.open(path) for path in seed_folders(folder) or [folder]]

    def require_test_figures(self) -> None:
        if split_of(self.metrics) != "test":
            raise UserError(
                f"{self.folder}: trained without the test stage. Score it with evaluate --data ROOT --out DIR first; "
                "compare and errors also take --data ROOT, or --split validation."
            )

    def config(self) -> Config:
        """As trained or evaluated, but saying so if it was tuned later. The fitted values are results, and left out."""
        config = read_config(self.folder)
        kind = "tuned" if (self.folder / TUNED).exists() else config.postprocess.filter
        postprocess = config.postprocess.model_copy(update={"filter": kind, "tuned": {}})
        return config.model_copy(update={"postprocess": postprocess})

    def applied_config(self) -> Config:
        """With the rules that were fitted, if any. A result of saved outputs has no conf, only their scoring rules."""
        if not (self.folder / CONFIG).exists():
            rules = {"data.eventless_clips": self.metrics["eventless_clips"]}
            return updated(Config(), rules | {"training.n_test_thresholds": self.metrics["thresholds"] or 50})
        tuned = self.folder / TUNED
        return updated(read_config(self.folder), read_yaml(tuned) if tuned.exists() else {})

    def class_thresholds(self) -> dict[str, float]:
        """Empty unless they were tuned."""
        postprocess = self.applied_config().postprocess
        return thresholds_of(postprocess.tuned) if postprocess.is_tuned else {}

    def reference(self) -> Reference:
        return Reference.read(self.folder, timed=bool(self.metrics["thresholds"]))

    def outputs(self) -> Outputs:
        if (scores := scores_folder(self.folder, self.metrics["model"], raw=False)).is_dir():
            outputs = Outputs.from_scores(read_own_scores(scores, self.reference()), self.metrics["thresholds"])
            return outputs.with_thresholds(self.class_thresholds())
        points = read_operating_points(self.folder / DETECTIONS) if self.metrics["thresholds"] else {}
        decisions = read_events(self.folder / DECISIONS) if (self.folder / DECISIONS).is_file() else None
        events = {threshold: merge_overlaps(table.labels) for threshold, table in points.items()}
        return Outputs(events, merge_overlaps(decisions.labels) if decisions else None)
