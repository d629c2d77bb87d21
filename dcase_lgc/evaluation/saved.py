"""Scoring saved frame scores or detections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dcase_lgc.config.loading import Settings, conf_layers, merge, setting_layers
from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import (
    collect_classes,
    hard_events,
    median_lengths,
    merge_overlaps,
    merging_notes,
    read_events,
)
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import Problems, UserError, abridged, suggest
from dcase_lgc.evaluation import consistency, results
from dcase_lgc.evaluation.outputs import Outputs, measure, read_operating_points
from dcase_lgc.evaluation.postprocess import choose_rules, describe_rules
from dcase_lgc.evaluation.reference import Reference, read_reference
from dcase_lgc.evaluation.results import Metrics
from dcase_lgc.evaluation.scores import Scores, read_scores, write_scores
from dcase_lgc.files import PathLike, files_under, optional_path

_MODEL = "given"


@dataclass(frozen=True)
class Saved:
    """Saved outputs, checked against their reference."""

    outputs: Outputs
    reference: Reference
    notes: list[str]
    postprocess: str = "none: taken as given"
    raw: Scores | None = None

    def metrics(self, config: Config, *, official: bool = False) -> Metrics:
        figures = measure(self.outputs, self.reference, config.data.eventless_clips, official=official)
        scoring = results.describe_scoring(_MODEL, self.postprocess, self.reference, self.outputs, config)
        return figures | scoring | {"notes": self.reference.notes + self.notes}


def training_event_seconds(config: Config) -> dict[str, float]:
    """What `classwise_median` needs, read from the table that the conf names."""
    table = config.data.synth_tsv
    if config.postprocess.filter != "classwise_median" or table is None:
        return {}
    return median_lengths(hard_events(read_events(table, soft=True).labels, table)[0])


def unscored_classes(classes: Iterable[str], reference: Reference) -> list[str]:
    unscored = sorted(set(classes) - set(reference.classes))
    return [f"Left out of every metric, having no reference event: {abridged(unscored)}."] if unscored else []


def require_classes(reference: Reference, classes: Sequence[str], source: object) -> None:
    lacking = [name for name in reference.classes if name not in classes]
    Problems(f"{source} has no scores for the class '{name}'. {suggest(name, classes)}" for name in lacking).raise_any()


def load_scores(folder: Path, table: Path, durations: Path | None, config: Config, *, filtered: bool) -> Saved:
    problems, listed, ends = Problems(), None, None
    with problems.gather():
        listed = set(read_events(table, problems).clips)
    with problems.gather():
        raw = read_scores(folder, listed)
        ends = raw.ends
    with problems.gather():
        reference = read_reference(table, durations, ends)
    problems.raise_any()
    require_classes(reference, raw.classes, folder)
    notes = unscored_classes(raw.classes, reference) + _extra_clips(raw.clips, reference)
    if config.postprocess.clip_mask:
        notes.append("postprocess.clip_mask needs a model, and is not applied here.")
    raw = raw.only(reference.durations)
    if durations:
        consistency.check_scores(raw, reference, f"{folder} and {durations}", config.data.audio_max_len)
    else:
        consistency.check_scores_as_durations(raw, reference, folder)
    if not filtered:
        return Saved(Outputs.from_scores(raw, config.training.n_test_thresholds), reference, notes)
    rules = choose_rules(config, raw, training_event_seconds(config))
    return Saved(Outputs.from_raw(raw, rules, config), reference, notes, describe_rules(rules, config), raw)


def load_detections(path: Path, table: Path, durations: Path | None) -> Saved:
    if path.is_dir() and durations is None:
        raise UserError("PSDS counts false positives an hour, so a folder of detections needs --durations.")
    problems = Problems()
    with problems.gather():
        tables = read_operating_points(path) if path.is_dir() else {0.5: read_events(path)}
    with problems.gather():
        reference = read_reference(table, durations)
    problems.raise_any()
    classes = collect_classes(tables.values(), reference.classes)
    clips = {clip for found in tables.values() for clip in found.clips}
    if clips and clips.isdisjoint(reference.durations):
        raise UserError(f"{path}: none of its clips ({abridged(sorted(clips), 3)}) is in {table}.")
    if classes and set(classes).isdisjoint(reference.classes):
        raise UserError(
            f"{path}: none of its labels ({abridged(classes)}) is in {table} ({abridged(reference.classes)})."
        )
    for found in tables.values():
        found.check_times(reference.durations)
    events = {threshold: merge_overlaps(found.labels) for threshold, found in tables.items()}
    if durations:
        consistency.check_detections(list(events.values()), reference, durations)
    else:
        consistency.check_same_unit(events[0.5], reference, path)
    notes = unscored_classes(classes, reference) + _extra_clips(clips, reference)
    before, after = sum(len(found.labels) for found in tables.values()), sum(map(len, events.values()))
    notes += merging_notes(path, before, after)
    return Saved(Outputs(events) if path.is_dir() else Outputs(decisions=events[0.5]), reference, notes)


def _extra_clips(clips: Iterable[str], reference: Reference) -> list[str]:
    extra = sorted(set(clips) - reference.durations.keys())
    return [f"Not in the reference, so not scored ({len(extra)}): {abridged(extra)}."] if extra else []


def evaluate_scores(
    scores: PathLike,
    reference: PathLike,
    durations: PathLike | None = None,
    *,
    confs: Sequence[PathLike] = (),
    settings: Settings = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    official: bool = False,
) -> Metrics:
    """Score a folder of frame scores. They are filtered only if a conf, or a post-processing setting, is given.

    Returns the metrics, as `evaluate` does. `out` becomes a result folder.

    >>> evaluate_scores("scores", "validation.tsv", "durations.tsv")["psds1_exact"]
    """
    layers = conf_layers(confs) + setting_layers(settings)
    sets_a_filter = any(layer.has("postprocess") or layer.has("training", "median_window") for layer in layers)
    filtered = bool(confs) or sets_a_filter
    config = merge(layers)
    destination = _destination(out, overwrite, [f"scores/{_MODEL}/", results.DURATIONS], scores, reference, durations)
    saved = load_scores(Path(scores), Path(reference), optional_path(durations), config, filtered=filtered)
    return _finish(saved, config, destination, official)


def evaluate_detections(
    detections: PathLike,
    reference: PathLike,
    durations: PathLike | None = None,
    *,
    confs: Sequence[PathLike] = (),
    settings: Settings = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    official: bool = False,
) -> Metrics:
    """Score a folder of `predictions_th_*.tsv`, which gives PSDS, or one table, which gives the F1 scores.

    Returns those metrics, as `evaluate` does. `out` becomes a result folder.

    >>> evaluate_detections("events.tsv", "validation.tsv")["event_f1"]
    """
    config = merge(conf_layers(confs) + setting_layers(settings))
    names = [f"{results.DETECTIONS}/"] if Path(detections).is_dir() else []
    names += [results.DURATIONS] if durations else []
    destination = _destination(out, overwrite, [*names, results.DECISIONS], detections, reference, durations)
    saved = load_detections(Path(detections), Path(reference), optional_path(durations))
    return _finish(saved, config, destination, official)


def _destination(
    out: PathLike | None, overwrite: bool, names: list[str], given: PathLike, *tables: PathLike | None
) -> OutputFolder | None:
    if not out:
        return None
    return results.result_destination(Path(out), _MODEL, names, overwrite, [given, *files_under(Path(given)), *tables])


def _finish(saved: Saved, config: Config, destination: OutputFolder | None, official: bool) -> Metrics:
    metrics = saved.metrics(config, official=official)
    if destination:
        with destination.writing() as folder:
            saved.reference.write(folder)
            if saved.raw:
                write_scores(saved.raw, results.scores_folder(folder, _MODEL, raw=True))
            if saved.outputs.scores:
                write_scores(saved.outputs.scores, results.scores_folder(folder, _MODEL, raw=False))
            else:
                results.write_detections(folder, saved.outputs)
            results.write_metrics(folder, metrics)
    return metrics
