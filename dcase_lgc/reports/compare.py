"""`compare`: systems side by side, with the uncertainty of their differences."""

import base64
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike, optional_path, write_text
from dcase_lgc.reports import summary
from dcase_lgc.reports.bootstrap import Difference, count, differences_from_first
from dcase_lgc.reports.curves import curves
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
    reference: PathLike | None = None,
    durations: PathLike | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare run or result folders and, given `reference`, other systems' scores or detections.

    `out` receives one self-contained page, and the tables as Markdown, CSV and LaTeX.
    An earlier comparison is renewed; other or edited files of those names are replaced only with `overwrite`.
    Returns the tables and the differences.

    >>> [(d.metric, d.verdict) for d in compare("runs/baseline", "runs/lgc").differences]
    """
    if not paths:
        raise UserError("Name at least one run folder.")
    destination = OutputFolder(Path(out), overwrite, [*paths, reference, durations], renews=True) if out else None
    if destination:
        destination.check([PAGE, *_TABLE_FILES])
    systems = load_systems([Path(path) for path in paths], optional_path(reference), optional_path(durations))
    groups, sections, found = comparable_groups(systems), [], []
    for number, group in enumerate(groups, start=1):
        counts = [[count(repeat) for repeat in system.repeats] for system in group]
        apart = f"Measured, set {number} (other clips or rules: not comparable with the other sets)"
        title = "Measured" if len(groups) == 1 else apart
        differences = differences_from_first(group, counts)
        tables = [summary.main_table(group, title), *([summary.difference_table(differences)] if differences else [])]
        sections.append(_Section(tables, curves(group, counts) if out else {}, summary.class_tables(group)))
        found += differences
    published = summary.published_table(systems)
    tables = [*(table for section in sections for table in section.tables), published]
    if destination:
        with destination.writing() as folder:
            write_text(folder / PAGE, _render(sections, [summary.conf_table(systems), published]))
            for name, form in _TABLE_FILES.items():
                write_text(folder / name, "\n".join(map(form, tables)))
    return Comparison(tables, found)


def _render(sections: list[_Section], closing: list[Table]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string((files("dcase_lgc.reports") / "page.html").read_text(encoding="utf-8"))
    return template.render(sections=sections, closing=closing).lstrip()
