"""The part of a package's meta data that the user writes."""

import re
import unicodedata
from importlib.resources import files
from pathlib import Path
from typing import Any

from dcase_lgc.config.loading import overlay
from dcase_lgc.destinations import OutputFile
from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike
from dcase_lgc.reports import package


def write_template(path: PathLike, *, overwrite: bool = False) -> None:
    template = (files("dcase_lgc.reports") / "meta_template.yaml").read_text(encoding="utf-8")
    OutputFile(Path(path), overwrite).check().write_text(template)


def for_system(given: dict[str, Any], number: int, count: int, source: PathLike) -> dict[str, Any]:
    """The user's meta data with this system's own label, name and abbreviation."""
    if not isinstance(given.get("submission"), dict):
        raise UserError(f"{source}: has no 'submission:' section. Start from: dcase-lgc submit --template meta.yaml")
    own = {"label": f"{_entry(given['submission'])}_{number}"}
    for key in ("name", "abbreviation"):
        value = given["submission"].get(key)
        if isinstance(value, list):
            if len(value) != count:
                raise UserError(f"{source}: submission.{key} lists {len(value)} entries for {count} systems.")
            own[key] = value[number - 1]
        elif value and count > 1:
            stem = f"{value} " if key == "name" else str(value)[: package.LONGEST_ABBREVIATION - 1]
            own[key] = f"{stem}{number}"
    return overlay(_without_blanks(given), {"submission": own})


def _without_blanks(tree: dict[str, Any]) -> dict[str, Any]:
    """A line of the template that was left empty must not erase what the runs know."""
    filled = {key: value for key, value in tree.items() if value is not None}
    return {key: _without_blanks(value) if isinstance(value, dict) else value for key, value in filled.items()}


def _entry(submission: dict[str, Any]) -> str:
    """A label without its system's number."""
    if label := submission.get("label"):
        parts = package.LABEL.fullmatch(str(label))
        return f"{parts[1]}_{parts[2]}" if parts else f"{label}_{package.TOP}"
    try:
        first = submission["authors"][0]
        names = [first["lastname"], first["affiliation"]["abbreviation"]]
    except KeyError, IndexError, TypeError:
        names = [None, None]
    # Where a name is missing, the check of the meta data says so; this only keeps the label from being blamed too.
    team = (re.sub(r"[^\w-]|_", "", unicodedata.normalize("NFKD", str(name))) for name in names)
    return "_".join([*team, package.TOP])
