"""The tables of a comparison."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from dcase_lgc.config.loading import flatten, load_config
from dcase_lgc.config.schema import Config
from dcase_lgc.errors import abridged
from dcase_lgc.evaluation.criteria import METRIC_TITLES
from dcase_lgc.evaluation.outputs import measure
from dcase_lgc.evaluation.postprocess import describe_rule
from dcase_lgc.evaluation.results import DEMO_NOTICE, TUNED, Metrics, split_of
from dcase_lgc.reports.bootstrap import Difference, interval_notes
from dcase_lgc.reports.published import DESED_CLASSES, DESED_VALIDATION, PUBLISHED, WITH_OUTSIDE_DATA
from dcase_lgc.reports.repeats import Repeat
from dcase_lgc.reports.systems import ScoredSystem
from dcase_lgc.reports.table import Table

ABSENT = "\N{EN DASH}"
COLUMN_TITLES = {"model": "Model", "seeds": "Seeds", "split": "Split", **METRIC_TITLES}
COLUMN_TITLES |= {"training": "Training", "kwh": "kWh"}
_OUTSIDE = " (outside data)"
_SHARED_WITH_PUBLISHED = ("psds1", "psds2", "event_f1")


def mean_and_spread(values: Sequence[float], digits: int = 3) -> str:
    if not values:
        return ABSENT
    spread = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{spread}"


def scoring_notes(metrics: Metrics) -> list[str]:
    """What a reader must know about how these figures were made."""
    clips = metrics["clips"]
    rule = "scored" if metrics["eventless_clips"] == "keep" else "dropped, by the official rule"
    missing = f" Missing: {abridged(clips['missing'])}." if clips["missing"] else ""
    kind = f" PSDS is at {metrics['thresholds']} thresholds." if metrics["thresholds"] else ""
    scored = f"{clips['scored']} of {clips['listed']} clips; those without events are {rule}."
    notes = [scored + kind + missing, *metrics["notes"]]
    if split_of(metrics) == "validation":
        chosen = "epoch, post-processing and thresholds" if "event_f1_tuned" in metrics else "epoch"
        notes.append(f"Validation figures: these clips chose the {chosen}, so expect less on new recordings.")
    return notes


def result_table(metrics: Metrics) -> Table:
    """One result, with a row for each of its models."""
    names = [name for name in METRIC_TITLES if name in metrics]
    models = metrics.get("models", {metrics["model"]: metrics})
    rows = [[model, *(f"{figures[name]:.4f}" for name in names)] for model, figures in models.items()]
    notes = [f"Post-processing: {metrics['postprocess']}.", *scoring_notes(metrics)]
    if metrics.get("demo"):
        notes.append(DEMO_NOTICE)
    return Table(f"Measured{on_which(metrics)}", ["Model", *(METRIC_TITLES[name] for name in names)], rows, notes)


def rules_table(folder: Path) -> Table:
    rules = load_config(folder / TUNED).postprocess.tuned
    rows = [[name, describe_rule(rule), f"{rule.threshold:.2f}"] for name, rule in rules.items()]
    return Table(f"Tuned for {folder}", ["Class", "Post-processing", "Threshold"], rows)


def title_of(system: ScoredSystem) -> str:
    marks = {"demo": " (DEMO)", "outside_data": _OUTSIDE}
    return system.name + "".join(mark for key, mark in marks.items() if system.first.get(key))


def on_which(metrics: Metrics) -> str:
    """The end of any title above these figures."""
    return " on the validation split" if split_of(metrics) == "validation" else ""


def main_table(group: Sequence[ScoredSystem], apart: str = "", columns: Sequence[str] = ()) -> Table:
    """`columns` are keys of `COLUMN_TITLES`. `apart` is what the title says of other tables."""
    if not columns:
        scored = [name for name in METRIC_TITLES if name != "segment_f1" and any(s.values(name) for s in group)]
        columns = ["model", "seeds", *(["split"] if group[0].is_on_validation else []), *scored, "training", "kwh"]
    rows = [[title_of(system), *map(_cells(system).__getitem__, columns)] for system in group]
    bold = {
        (row, column)
        for column, name in enumerate(columns, start=1)
        if name in METRIC_TITLES
        for row in _leaders([system.values(name) for system in group])
    }
    own = {system.name: scoring_notes(system.first) for system in group}
    shared = [note for note in own[group[0].name] if all(note in others for others in own.values())]
    notes = shared + [f"{name}: {note}" for name, each in own.items() for note in each if note not in shared]
    notes += [f"{s.name} stands on {', '.join(models)}." for s in group if (models := s.first.get("outside_data"))]
    if "model" not in columns:
        notes.append(f"Model: {', '.join(dict.fromkeys(system.first['model'] for system in group))}.")
    if any(len(system.repeats) > 1 for system in group):
        notes.append("± is the standard deviation over seeds.")
    if bold:
        notes.append("Bold marks the highest mean, whether or not its lead is clear.")
    if any(system.first.get("demo") for system in group):
        notes.append(DEMO_NOTICE)
    header = ["System", *(COLUMN_TITLES[name] for name in columns)]
    return Table(f"Measured{on_which(group[0].first)}{apart}", header, rows, notes, bold)


def _cells(system: ScoredSystem) -> dict[str, str]:
    cells = {"model": system.first["model"], "seeds": str(len(system.repeats)), "split": str(split_of(system.first))}
    cells["training"], cells["kwh"] = _cost(system)
    return cells | {name: mean_and_spread(system.values(name)) for name in METRIC_TITLES}


def _leaders(values: Sequence[Sequence[float]]) -> list[int]:
    """All that show the highest mean, unless none shows a lower one."""
    means = {row: round(statistics.mean(seeds), 3) for row, seeds in enumerate(values) if seeds}
    return [row for row, mean in means.items() if mean == max(means.values()) > min(means.values())]


def _cost(system: ScoredSystem) -> list[str]:
    seconds = [value for value in system.values("train_seconds") if value]
    energies = [repeat.metrics.get("energy", {}).get("train", {}) for repeat in system.repeats]
    kwh = "unmeasured"
    if all(energy.get("kwh") for energy in energies):
        remark = " (estimated)" if any(energy["kind"] == "estimated" for energy in energies) else ""
        kwh = f"{statistics.mean(energy['kwh'] for energy in energies):.2g}{remark}"
    return [str(timedelta(seconds=round(statistics.mean(seconds)))) if seconds else ABSENT, kwh]


def difference_table(found: Sequence[Difference], yardstick: ScoredSystem) -> Table:
    header, rows = ["System", "Metric", "Difference", "95 % from", "to", "Verdict"], []
    for d in found:
        figures = (f"{value:+.3f}" for value in (d.value, d.low, d.high))
        rows.append([d.system, METRIC_TITLES[d.metric], *figures, d.verdict])
    note = "Paired bootstrap over clips, t interval over seeds. Exact PSDS has no per-clip counts, and so no interval."
    return Table(
        f"Difference from {yardstick.name}{on_which(yardstick.first)}", header, rows, [note, *interval_notes(yardstick)]
    )


def class_tables(group: Sequence[ScoredSystem]) -> list[Table]:
    def cell(system: ScoredSystem, label: str, metric: str) -> str:
        return mean_and_spread([r.metrics["per_class"][label][metric] for r in system.repeats if metric in r.metrics])

    labels = group[0].first["per_class"]
    header, tables = ["Class", *(f"{title_of(system)}, {system.first['model']}" for system in group)], []
    for metric in ("psds1", "psds2", "event_f1", "intersection_f1"):
        if any(system.values(metric) for system in group):
            rows = [[label, *(cell(system, label, metric) for system in group)] for label in labels]
            tables.append(Table(f"{METRIC_TITLES[metric]} by class{on_which(group[0].first)}", header, rows))
    return tables


def conf_table(systems: Sequence[ScoredSystem]) -> Table:
    confs = {system.name: _settings(system.config) for system in systems if system.config}
    rows = []
    for key in sorted({key for conf in confs.values() for key in conf} - {"training.seed"}):
        cells = [conf.get(key, ABSENT) for conf in confs.values()]
        # A hook's options count only among the systems that have it.
        is_option = key.startswith("hooks.") and key.count(".") > 1
        if len(set(cells) - {ABSENT} if is_option else set(cells)) > 1:
            rows.append([key, *cells])
    return Table("Conf keys that differ", ["Key", *confs], rows)


def _settings(config: Config) -> dict[str, str]:
    hooks = {f"hooks.{name}": "on" for name, options in config.hooks.items() if options is not None}
    return {key: str(value) for key, value in (flatten(config.as_dict()) | hooks).items() if value is not None}


def published_tables(systems: Sequence[ScoredSystem]) -> list[Table]:
    """For systems tested on DESED's classes, the published figures, joined by ours on the same clips and thresholds."""
    on_desed = [s for s in systems if s.first.get("demo") or s.first["per_class"].keys() >= DESED_CLASSES]
    if not (systems := [system for system in on_desed if not system.is_on_validation]):
        return []
    published = list(PUBLISHED)
    if any(system.first.get("outside_data") for system in systems):
        published += [p._replace(system=p.system + _OUTSIDE) for p in WITH_OUTSIDE_DATA]
    rows = [
        [p.system, f"published, {p.source}", *(ABSENT if value is None else f"{value:.3f}" for value in p[2:])]
        for p in published
    ]
    alike = [e for e in systems if e.first["reference"] == DESED_VALIDATION and e.first["thresholds"] == 50]
    for system in alike:
        official = [_by_official_rule(repeat) for repeat in system.repeats]
        values = ([each[name] for each in official if name in each] for name in _SHARED_WITH_PUBLISHED)
        rows.append([title_of(system), f"measured, {system.first['model']}", *map(mean_and_spread, values)])
    header = ["System", "Source", *(METRIC_TITLES[name] for name in _SHARED_WITH_PUBLISHED)]
    if alike:
        note = "50 thresholds; clips without events are dropped, by the official rule."
        return [Table("On DESED validation", header, rows, [note])]
    note = "Not comparable with the measured figures, which aren't on its 1,168 clips at 50 thresholds."
    return [Table("Published on DESED validation", header, rows, [note])]


def _by_official_rule(repeat: Repeat) -> Metrics:
    if repeat.metrics["eventless_clips"] == "drop":
        return repeat.metrics
    return measure(replace(repeat.read_outputs(), scores=None), repeat.reference, "drop")
