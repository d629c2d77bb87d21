"""`compare`: systems side by side, with the uncertainty of their differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike, optional_path, write_text
from dcase_lgc.reports import summary
from dcase_lgc.reports.bootstrap import Difference, differences_from_first
from dcase_lgc.reports.curves import curves
from dcase_lgc.reports.pages import render
from dcase_lgc.reports.repeats import Ground
from dcase_lgc.reports.systems import comparable_groups, load_systems
from dcase_lgc.reports.table import Table

PAGE = "comparison.html"
_TABLE_FILES = {"comparison.md": Table.as_markdown, "comparison.csv": Table.as_csv, "comparison.tex": Table.as_latex}


@dataclass(frozen=True)
class Comparison:
    """The tables that `compare` shows, and each system's difference from its yardstick in each metric.

    >>> print(comparison.tables[0].as_markdown())
    """

    tables: list[Table]
    differences: list[Difference]


@dataclass(frozen=True)
class _Section:
    tables: list[Table]
    images: dict[str, bytes]
    details: list[Table]


def compare(
    *paths: PathLike,
    out: PathLike | None = None,
    split: str | None = None,
    reference: PathLike | None = None,
    durations: PathLike | None = None,
    audio: PathLike | None = None,
    data: PathLike | None = None,
    baseline: PathLike | None = None,
    names: Sequence[str] = (),
    columns: Sequence[str] = (),
    overwrite: bool = False,
) -> Comparison:
    """Compare run or result folders and, given `reference`, other systems' scores or detections.

    `split="validation"` takes the runs' validation scores, which is the default if none of them has test figures.
    With `reference`, all are scored against that table: runs from their saved scores or, with `audio`, on those clips.
    With `data`, runs are scored on that folder, as by `evaluate`.
    `names` has one for each system, and `columns` those of the main table, such as `psds1`.

    `out` receives one self-contained page, and the tables as Markdown, CSV and LaTeX.
    An earlier comparison is renewed; other or edited files of those names are replaced only with `overwrite`.
    Returns the tables and the differences.

    >>> [(d.metric, d.verdict) for d in compare("runs/baseline", "runs/lgc").differences]
    """
    if not paths:
        raise UserError("Name at least one run folder.")
    if unknown := [name for name in columns if name not in summary.COLUMN_TITLES]:
        raise UserError(f"--columns: '{unknown[0]}' is unknown. Choose from {', '.join(summary.COLUMN_TITLES)}.")
    ground = Ground(
        split, optional_path(reference), optional_path(durations), optional_path(audio), optional_path(data), baseline
    )
    destination = OutputFolder(Path(out), overwrite, [*paths, reference, durations], renews=True) if out else None
    if destination:
        destination.check([PAGE, *_TABLE_FILES])
    systems = load_systems([Path(path) for path in paths], ground, names)
    groups, sections, found = comparable_groups(systems), [], []
    for number, group in enumerate(groups, start=1):
        counts = [[repeat.count() for repeat in system.repeats] for system in group]
        apart = f", set {number} (other clips or rules: not comparable with the other sets)" if groups[1:] else ""
        differences = [d for d in differences_from_first(group, counts) if not columns or d.metric in columns]
        tables = [summary.main_table(group, apart, columns)]
        tables += [summary.difference_table(differences, group[0])] if differences else []
        sections.append(_Section(tables, curves(group, counts) if out else {}, summary.class_tables(group)))
        found += differences
    published = summary.published_tables(systems)
    tables = [*(table for section in sections for table in section.tables), *published]
    if destination:
        with destination.writing() as folder:
            closing = [summary.conf_table(systems), *published]
            write_text(folder / PAGE, render("comparison.html", sections=sections, closing=closing))
            for name, form in _TABLE_FILES.items():
                write_text(folder / name, "\n".join(map(form, tables)))
    return Comparison(tables, found)
