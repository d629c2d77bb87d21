"""The one reader of delimited text, in the forms that people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.errors import UserError
from dcase_lgc.files import read_text

MOST_MEGABYTES = 128
MOST_ROWS = 2_000_000
MOST_FAULTS_SHOWN = 20
LINES_BEFORE_HEADER = 50
DELIMITERS = "\t,;| "
EMPTY_CELLS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_SYNONYMS = {
    "file": "filename",
    **dict.fromkeys(["start", "starttime", "begin", "begintime", "onsettime", "eventonset"], "onset"),
    **dict.fromkeys(["end", "endtime", "stop", "stoptime", "offsettime", "eventoffset"], "offset"),
    "label": "eventlabel",
    "labels": "eventlabel",
    "eventlabels": "eventlabel",
}


class OtherKindError(UserError):
    """The file is not of the kind that was asked for, as against a faulty one of that kind."""


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    columns: list[tuple[str, ...]]
    lines: list[int]

    def has(self, name: str) -> bool:
        return bool(_positions(self.header, name))

    def position(self, name: str) -> int:
        return _positions(self.header, name)[0]

    def text(self, name: str) -> list[str]:
        return [cell.strip() for cell in self.columns[self.position(name)]]

    def is_remarks(self, position: int) -> bool:
        """Whether a column holds words and no number."""
        filled = (cell for cell in self.columns[position] if cell.strip())
        return parse_number(next(filled, "0")) is None and all(parse_number(cell) is None for cell in filled)

    def numbers(self, position: int) -> NDArray[np.float64]:
        """A column as numbers, with NaN for its empty cells."""
        cells = self.columns[position]
        try:
            return np.array(cells, dtype=np.float64)
        except ValueError:
            values = [parse_number(cell) for cell in cells]
        self.refuse(
            (row, f"'{cells[row].strip():.40}' in column {self.header[position]} is not a plain number")
            for row, value in enumerate(values)
            if value is None
        )
        return np.array(values, dtype=np.float64)

    def refuse(self, faults: Iterable[tuple[int, str]]) -> None:
        refuse_lines(self.path, ((self.lines[row], text) for row, text in faults))


def refuse_lines(path: Path, faults: Iterable[tuple[int, str]]) -> None:
    problems = [f"{path}, line {line}: {text}." for line, text in sorted(faults)]
    if len(problems) > MOST_FAULTS_SHOWN:
        problems[MOST_FAULTS_SHOWN:] = [f"{path}: {len(problems) - MOST_FAULTS_SHOWN} more lines have faults."]
    if problems:
        raise UserError(*problems)


def read_table(path: Path, required: Sequence[str], *, last_is_list: bool = False, then_any: bool = False) -> Table:
    """Read the rows below the first line that names all `required` columns.

    With `last_is_list`, the last required column may be a list with unquoted delimiters in it.
    With `then_any`, a header that starts with the required columns may use their names again.
    """
    return parse_table(path, read_text(path, MOST_MEGABYTES), required, last_is_list=last_is_list, then_any=then_any)


def parse_table(
    path: Path, text: str, required: Sequence[str], *, last_is_list: bool = False, then_any: bool = False
) -> Table:
    """`read_table`, for the `text` of `path`."""
    if max(text.count("\n"), text.count("\r")) > MOST_ROWS:
        raise UserError(f"{path}: more than the limit of {MOST_ROWS:,} rows.")
    try:
        header_line, delimiter, header = _find_header(path, text, required, then_any)
        width = len(header)
        spills = last_is_list and _positions(header, required[-1]) == [width - 1]
        rows, lines, faults = [], [], []
        for line, row in _rows(text, delimiter, width):
            if line <= header_line or row[:width] == header or not "".join(row).strip() or is_comment(row):
                continue
            if len(row) != width:
                if spills:
                    row[width - 1 :] = [",".join(row[width - 1 :])]
                elif "".join(row[width:]).strip():
                    fault = f"{len(row)} cells under {width} headings; quote cells that hold {delimiter!r}"
                    faults.append((line, fault))
                row = (row + [""] * width)[:width]
            rows.append(row)
            lines.append(line)
    except csv.Error as error:
        raise UserError(f"{path}: not a readable table ({error}). Look for a quote that is never closed.") from None
    refuse_lines(path, faults)
    return Table(path, [name.strip() for name in header], list(zip(*rows, strict=True)) or [()] * width, lines)


def _rows(text: str, delimiter: str, width: int) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), 1
    for row in reader:
        # A cell may span lines, but not swallow what looks like the next row.
        if reader.line_num > line and any(cell.partition("\n")[2].count(delimiter) >= width - 1 for cell in row):
            raise csv.Error(f"a cell in line {line} runs on into the next rows")
        yield line, row
        line = reader.line_num + 1


def is_comment(row: Sequence[object]) -> bool:
    return str(row[0]).startswith(("# ", "```"))


def _find_header(path: Path, text: str, required: Sequence[str], then_any: bool) -> tuple[int, str, list[str]]:
    wanted = set(map(_column_key, required))
    for number, line in enumerate(islice(io.StringIO(text[: 2**20], newline=None), LINES_BEFORE_HEADER), start=1):
        for delimiter in DELIMITERS if line.strip() else ():
            header = next(csv.reader([line.rstrip()], delimiter=delimiter, skipinitialspace=True))
            if wanted <= set(map(_column_key, header)):
                repeated = [name for name in required if len(_positions(header, name)) > 1]
                if repeated and not (then_any and header[: len(required)] == list(required)):
                    raise UserError(f"{path}, line {number}: more than one column is '{repeated[0]}'. Keep one.")
                while not header[-1].strip():
                    header.pop()
                return number, delimiter, header
    raise OtherKindError(f"{path}: no header line names the columns {', '.join(required)}. {opening(text)}")


def opening(text: str) -> str:
    first = repr(text.lstrip()[:80].splitlines()[0]) if text.strip() else "nothing"
    return f"The file starts with {first}."


def _positions(header: list[str], name: str) -> list[int]:
    exact = [index for index, heading in enumerate(header) if heading.strip() == name]
    return exact or [index for index, heading in enumerate(header) if _column_key(heading) == _column_key(name)]


@lru_cache(maxsize=4096)
def _column_key(heading: str) -> str:
    key = re.sub(r"[(\[](s|secs?|seconds)[)\]]|_(s|secs?|seconds)$|[\W_]", "", heading.casefold())
    return _SYNONYMS.get(key, key)


def parse_number(cell: str) -> float | None:
    if cell.strip().casefold() in EMPTY_CELLS:
        return np.nan
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def format_table(rows: Iterable[Iterable[object]], delimiter: str = "\t") -> str:
    """Delimited text that `read_table` reads back: a file name that looks like a comment gets `./` in front."""
    text, (header, *body) = io.StringIO(), map(list, rows)
    if header[0] == "filename":
        body = [[f"./{row[0]}", *row[1:]] if is_comment(row) else row for row in body]
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows([header, *body])
    return text.getvalue()
