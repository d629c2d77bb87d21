"""`errors`: what a run gets wrong, and what mending it would gain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from dcase_lgc.config.loading import Layer, merge
from dcase_lgc.config.schema import Purpose
from dcase_lgc.console import say
from dcase_lgc.data.corpus import load_scored
from dcase_lgc.data.splits import Split
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.mistakes import KINDS
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import VALIDATION, Result, seed_folders, split_of
from dcase_lgc.files import PathLike, write_text
from dcase_lgc.reports.cases import Case, add_audio, worst_cases
from dcase_lgc.reports.diagnosis import Diagnosis, contrast_table, mistake_rows
from dcase_lgc.reports.pages import render
from dcase_lgc.reports.repeats import Ground
from dcase_lgc.reports.summary import on_which
from dcase_lgc.reports.systems import short_names
from dcase_lgc.reports.table import Table
from dcase_lgc.training.testing import data_layers

PAGE, ROWS = "errors.html", "errors.tsv"
CASES_OF_A_KIND = 4


@dataclass(frozen=True)
class ErrorAnalysis:
    """`mistakes` has the rows of `errors.tsv`, and `event_f1` each run's figure at its own thresholds.

    >>> analysis.mistakes.value_counts(["event_label", "kind"])
    """

    mistakes: pd.DataFrame
    event_f1: dict[str, float]
    tables: list[Table]


def analyse_errors(
    *runs: PathLike,
    out: PathLike | None = None,
    split: str | None = None,
    data: PathLike | None = None,
    baseline: PathLike | None = None,
    overwrite: bool = False,
) -> ErrorAnalysis:
    """Sort the misses and false alarms of run or result folders by kind, and set each run against the first.

    `split` is "test" or "validation". `data` is where the audio lies now, or else other data to predict and judge.
    `out` receives one self-contained page, `errors.html`, and `errors.tsv`. Earlier ones are renewed.

    >>> analyse_errors("runs/baseline", "runs/lgc", out="errors").event_f1
    """
    if not runs:
        raise UserError("Name at least one run folder.")
    destination = OutputFolder(Path(out), overwrite, runs, renews=True).check([PAGE, ROWS]) if out else None
    folders = [(seed_folders(Path(run)) or [Path(run)])[0] for run in runs]
    found = [Result.open(folder) for folder in folders]
    names = _names([Path(run) for run in runs], folders)
    ground, audio = _choose_ground(found, Ground(split).suiting(found), split, data, baseline)
    diagnoses = [Diagnosis.of(n, ground.score(r), r.class_thresholds()) for n, r in zip(names, found, strict=True)]
    first, *others = diagnoses
    for run in others:
        if (split_of(run.metrics), run.reference.fingerprint) != (split_of(first.metrics), first.reference.fingerprint):
            raise UserError(
                f"{first.name} and {run.name} were scored on different clips or labels. "
                "Give --data ROOT or --split validation to judge both alike, or analyse each alone."
            )
    mistakes, contrasts = mistake_rows(diagnoses), [contrast_table(first, run) for run in others]
    if destination:
        page = _page(diagnoses, contrasts, found[0], audio)
        cells = mistakes.map(
            lambda cell: "" if pd.isna(cell) else str(round(cell, 6) if isinstance(cell, float) else cell)
        )
        with destination.writing() as folder:
            write_text(folder / PAGE, page)
            write_text(folder / ROWS, Table("", list(cells.columns), cells.to_numpy().tolist()).as_csv("\t"))
    tables = [run.kind_table() for run in diagnoses] + contrasts
    return ErrorAnalysis(mistakes, {run.name: run.event_f1 for run in diagnoses}, tables)


def _names(given: Sequence[Path], folders: Sequence[Path]) -> list[str]:
    """A system's first seed stands for it, and is named."""
    pairs = zip(short_names(given), given, folders, strict=True)
    return [name if path == folder else f"{name}/{folder.name}" for name, path, folder in pairs]


def _choose_ground(
    found: Sequence[Result], saved: Ground, split: str | None, data: PathLike | None, baseline: PathLike | None
) -> tuple[Ground, Split | None]:
    """The saved scores, unless `data` holds other clips or labels than theirs; and the audio, if it is to be had."""
    first = found[0]
    role: Purpose = "validation" if (saved.split or split_of(first.metrics)) == "validation" else "test"
    audio, trouble = None, "its clips or labels have changed"
    try:
        audio = _load(first, role, data)
    except UserError as error:
        if data and role == "test":
            raise
        trouble = error.problems[0].rstrip(".")
    references = [_saved_reference(result, role) for result in found]
    holds = [bool(audio and own and _holds(audio, own)) for own in references]
    if not data and not holds[0]:
        say(f"The cases will have no sound or spectrogram: {trouble}. Name the data with --data ROOT.")
    if not data or all(holds):
        return saved, audio if holds[0] else None
    # On its own recordings, a run would also be judged on what it learned from.
    is_own = audio and references[0] and not audio.files.keys().isdisjoint(references[0].durations)
    if role == "validation" and (split or is_own):
        raise UserError(f"--data {data}: not the validation split that was scored: {trouble}. Leave out --data.")
    say(f"Predicting {data}, of which no scores are saved.")
    return Ground(data=Path(data), baseline=baseline), audio if role == "test" else _load(first, "test", data)


def _load(result: Result, role: Purpose, data: PathLike | None) -> Split:
    layers = [Layer("conf", result.applied_config().as_dict()), *(data_layers(data, role) if data else [])]
    if not (split := load_scored(merge(layers), role)):
        raise UserError(f"{data or result.folder} names no {role} split.")
    return split


def _saved_reference(result: Result, role: str) -> Reference | None:
    if split_of(result.metrics) == role:
        return result.reference()
    saved = result.folder / VALIDATION
    return Reference.read(saved) if role == "validation" and saved.is_dir() else None


def _holds(split: Split, reference: Reference) -> bool:
    return Reference.of(split.only(reference.durations)).fingerprint == reference.fingerprint


def _page(runs: Sequence[Diagnosis], contrasts: Sequence[Table], first: Result, audio: Split | None) -> str:
    count = max(1, CASES_OF_A_KIND // len(runs))
    by_kind = [
        {kind: worst_cases(run, run.wrong[run.wrong["kind"] == kind], count, [run]) for kind in KINDS} for run in runs
    ]
    by_pair = [_one_sided(runs[0], run, max(1, CASES_OF_A_KIND // len(contrasts))) for run in runs[1:]]
    if audio:
        cases = [case for groups in (*by_kind, *by_pair) for group in groups.values() for case in group]
        add_audio(cases, audio.files, first.applied_config())
    return render(
        "errors.html",
        where=on_which(runs[0].metrics) or " on the test split",
        runs=list(zip(runs, by_kind, strict=True)),
        pairs=list(zip(contrasts, by_pair, strict=True)),
        has_audio=audio is not None,
        ticks=lambda start, end: [
            t for t in MaxNLocator(6, steps=[1, 2, 5]).tick_values(start, end) if start <= t <= end
        ],
        log=lambda values: np.log10(1 + values),
    )


def _one_sided(first: Diagnosis, second: Diagnosis, count: int) -> Mapping[str, list[Case]]:
    cases = {}
    for right, wrong in ((first, second), (second, first)):
        is_avoided = wrong.avoided_by(right).groupby(wrong.wrong["mistake"]).transform("all")
        title = f"Right in {right.name}, wrong in {wrong.name}"
        cases[title] = worst_cases(wrong, wrong.wrong[is_avoided], count, [first, second])
    return cases
