"""Scoring saved frame scores or detections."""

import math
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
from dcase_lgc.evaluation.label_sets import LabelSet, namesakes, read_label_set
from dcase_lgc.evaluation.outputs import Outputs, find_operating_points, measure, read_operating_points
from dcase_lgc.evaluation.parts import cut_events, cut_scores
from dcase_lgc.evaluation.postprocess import choose_rules, describe_rules
from dcase_lgc.evaluation.reference import Reference, reference_of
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
    problems, labels, ends = Problems(), None, None
    with problems.gather():
        labels = read_label_set(table, problems, is_truth=True, measures=not durations)
    with problems.gather():
        raw = read_scores(folder, set(labels.clips) if labels else None)
        names = namesakes(raw.clips, labels.clips if labels else ())
        raw = Scores(raw.classes, {names.get(clip, clip): frames for clip, frames in raw.clips.items()})
        ends = raw.ends
    if labels is None:
        raise UserError(*problems)
    with problems.gather():
        reference = reference_of(labels, durations, ends)
    problems.raise_any()
    raw = cut_scores(raw, reference.parts)
    require_classes(reference, raw.classes, folder)
    notes = unscored_classes(raw.classes, reference) + _extra_clips(raw.clips, reference)
    if config.postprocess.clip_mask:
        notes.append("postprocess.clip_mask needs a model, and is not applied here.")
    raw = raw.only(reference.durations)
    if durations or labels.is_measured:
        source = f"{folder} and {durations or f'the audio of {table}'}"
        consistency.check_scores(raw, reference, source, config.data.audio_max_len)
    else:
        consistency.check_scores_as_durations(raw, reference, folder)
    if not filtered:
        return Saved(Outputs.from_scores(raw, config.training.n_test_thresholds), reference, notes)
    rules = choose_rules(config, raw, training_event_seconds(config))
    return Saved(Outputs.from_raw(raw, rules, config), reference, notes, describe_rules(rules, config), raw)


def load_detections(path: Path, table: Path, durations: Path | None) -> Saved:
    problems, has_points = Problems(), path.is_dir() and bool(find_operating_points(path))
    with problems.gather():
        if has_points:
            sets = {at: LabelSet(found.path, [found]) for at, found in read_operating_points(path).items()}
        else:
            sets = {0.5: read_label_set(path, problems, is_truth=False, measures=False)}
    with problems.gather():
        labels = read_label_set(table, problems, is_truth=True, measures=not durations)
        reference = reference_of(labels, durations, None)
    problems.raise_any()
    if has_points and math.inf in reference.durations.values():
        raise UserError("PSDS counts false positives an hour, so a folder of predictions_th_*.tsv needs --durations.")
    sets = {at: found.named_like(labels) for at, found in sets.items()}
    classes = collect_classes([each for found in sets.values() for each in found.tables], reference.classes)
    clips = {clip for found in sets.values() for clip in found.clips}
    if clips and clips.isdisjoint([*labels.clips, *reference.durations]):
        raise UserError(f"{path}: none of its clips ({abridged(sorted(clips), 3)}) is in {table}.")
    if classes and set(classes).isdisjoint(reference.classes):
        raise UserError(
            f"{path}: none of its labels ({abridged(classes)}) is in {table} ({abridged(reference.classes)})."
        )
    for found in sets.values():
        found.check_times(labels.durations | reference.durations)
    whole = {at: merge_overlaps(found.rows) for at, found in sets.items()}
    events = {at: cut_events(found, reference.parts) for at, found in whole.items()}
    if durations:
        consistency.check_detections(list(events.values()), reference, durations)
    elif not has_points:
        consistency.check_same_unit(whole[0.5], reference, path)
    notes = [note for found in sets.values() for note in found.notes]
    notes += unscored_classes(classes, reference) + _extra_clips(clips - set(labels.clips), reference)
    if not any(each.names_clips for found in sets.values() for each in found.tables) and (
        absent := sorted(set(labels.clips) - clips)
    ):
        notes.append(f"{path} has no file for {abridged(absent)}, so all events there count as missed.")
    notes += merging_notes(path, sum(len(found.rows) for found in sets.values()), sum(map(len, whole.values())))
    return Saved(Outputs(events) if has_points else Outputs(decisions=events[0.5]), reference, notes)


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
    """Score a folder of `predictions_th_*.tsv`, which gives PSDS, or label files, which give the F1 scores.

    Returns those metrics, as `evaluate` does. `out` becomes a result folder.

    >>> evaluate_detections("events.tsv", "validation.tsv")["event_f1"]
    """
    config = merge(conf_layers(confs) + setting_layers(settings))
    names = [f"{results.DETECTIONS}/"] if find_operating_points(Path(detections)) else []
    names += [results.DURATIONS] if durations else []
    destination = _destination(out, overwrite, [*names, results.DECISIONS], detections, reference, durations)
    saved = load_detections(Path(detections), Path(reference), optional_path(durations))
    return _finish(saved, config, destination, official)


def _destination(
    out: PathLike | None, overwrite: bool, names: list[str], given: PathLike, *tables: PathLike | None
) -> OutputFolder | None:
    if not out:
        return None
    inputs = [file for path in (given, *tables) if path for file in (path, *files_under(Path(path)))]
    return results.result_destination(Path(out), _MODEL, names, overwrite, inputs)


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
