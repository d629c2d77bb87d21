"""`compare`: systems side by side, with the uncertainty of their differences."""

import base64
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike, optional_path, write_text
from dcase_lgc.reports import summary
from dcase_lgc.reports.bootstrap import Difference, count, differences_from_first
from dcase_lgc.reports.curves import curves
from dcase_lgc.reports.systems import comparable_groups, load_systems
from dcase_lgc.reports.table import Table

PAGE = "comparison.html"


@dataclass(frozen=True)
class Comparison:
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
) -> Comparison:
    """Compare run or result folders and, given `reference`, other systems' scores or detections.

    `out` receives one self-contained page, and the tables as Markdown, CSV and LaTeX.
    """
    if not paths:
        raise UserError("Name at least one run folder.")
    systems = load_systems([Path(path) for path in paths], optional_path(reference), optional_path(durations))
    groups, sections, found = comparable_groups(systems), [], []
    for number, group in enumerate(groups, start=1):
        counts = [[count(repeat) for repeat in system.repeats] for system in group]
        title = (
            "Measured"
            if len(groups) == 1
            else f"Measured, set {number} (other clips or rules: not comparable with the other sets)"
        )
        differences = differences_from_first(group, counts)
        tables = [summary.main_table(group, title), *([summary.difference_table(differences)] if differences else [])]
        sections.append(_Section(tables, curves(group, counts) if out else {}, summary.class_tables(group)))
        found += differences
    published = summary.published_table(systems)
    tables = [*(table for section in sections for table in section.tables), published]
    if out:
        _write(Path(out), tables, _render(sections, [summary.conf_table(systems), published]))
    return Comparison(tables, found)


def _render(sections: list[_Section], closing: list[Table]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string((files("dcase_lgc.reports") / "page.html").read_text(encoding="utf-8"))
    return template.render(sections=sections, closing=closing).lstrip()


def _write(folder: Path, tables: list[Table], page: str) -> None:
    write_text(folder / PAGE, page)
    for suffix, form in {"md": Table.as_markdown, "csv": Table.as_csv, "tex": Table.as_latex}.items():
        write_text(folder / f"comparison.{suffix}", "\n".join(map(form, tables)))
