"""The layouts of label files: Audacity tracks, Raven selection tables, TUT and DCASE tables, and our JSON."""

import csv
import io
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.data.audio import SUFFIXES, clip_id
from dcase_lgc.data.tables import (
    LINES_BEFORE_HEADER,
    MOST_MEGABYTES,
    OtherKindError,
    Table,
    is_comment,
    opening,
    parse_number,
    parse_table,
    refuse_lines,
)
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.files import plain, read_text

SCORE_IN_LABEL = r" \([01]\.\d\d\)$"
_LABEL_HEADINGS = (
    *("event_label", "Annotation", "Species", "Common Name", "Class", "Species Code", "Scientific Name"),
    *("Call Type", "Sound Type", "Type", "Category", "Event", "Tag", "Tags", "Annotations"),
)
# Raven's measurements, nearly all of which state a unit, and what else is known not to be a class.
_NO_CLASS = re.compile(
    r".*\(.*\)|(begin|end|file|delta|low|high|peak|scene)[\W_].*|"
    r"selection|view|channel|occupancy|score|confidence|threshold|rank|scene|",
    re.IGNORECASE,
)
_REMARKS = re.compile(r"notes?|comments?|remarks?|analyst|annotator|observer|quality|site|date", re.IGNORECASE)
# Clock times pass, so that they are refused with their line.
_TIME = re.compile(r"-?\d[\d:]*([.,]\d*)?(e[-+]?\d+)?|[.,]\d+", re.IGNORECASE)
_USUAL_ENDING = re.compile(
    r"\.Table\.\d+\.selections.*|\.BirdNET\..*|[._ -]+(labels?|annot(ation)?s?|events|selections?|audacity|raven)$",
    re.IGNORECASE,
)
_OTHER_ENDING = re.compile(r"\.(?!\d).*(selection|table|label|annot)", re.IGNORECASE)

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Rows:
    """A label file's rows, unchecked. A row that only names a recording has NaN for its times."""

    lines: list[int]
    filenames: list[str] | None
    """None if the file's own name tells its recording."""
    onsets: Floats
    offsets: Floats
    labels: list[str]
    confidences: Floats | None = None
    is_drawn: bool = False
    """Whether it is of a kind that an editor saves, where a label may be empty or have no length."""
    end_files: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def recording_names(path: Path) -> list[str]:
    """The clips that a label file may be named after: first the usual reading, then all from the longest down.

    >>> recording_names(Path("dawn.Table.1.selections.txt"))[0]
    'dawn'
    """
    stem = path.stem
    usual = _USUAL_ENDING.sub("", stem) or stem
    others = [stem[:place] for place in range(1, len(stem)) if _OTHER_ENDING.match(stem, place)]
    names = {read(name) for name in (stem, usual, *others) for read in (plain, clip_id)}
    return [clip_id(usual), *sorted(names, key=lambda name: (-len(name), name))]


def read_rows(path: Path, *, soft: bool) -> Rows:
    """The content tells the format. Confidences are read only if `soft`."""
    text = read_text(path, MOST_MEGABYTES)
    if re.match(r'\s*\{\s*["}]', text):
        return _json_rows(path, text)
    try:
        table = parse_table(path, text, ["onset", "offset"])
    except OtherKindError:
        table = _headerless_table(path, text)
    is_raven = table.has("Selection") or any(name.casefold().startswith("begin time") for name in table.header)
    return _raven_rows(table, soft) if is_raven else _table_rows(table, soft)


def _json_rows(path: Path, text: str) -> Rows:
    """As `predict` writes it. An event's place in the file stands for its line."""
    nothing: list[dict] = [{"onset": np.nan, "offset": np.nan, "event_label": ""}]
    try:
        events = [(name, event) for name, found in json.loads(text).items() for event in found or nothing]
        onsets, offsets = (np.array([float(event[key]) for _, event in events]) for key in ("onset", "offset"))
        labels = [event["event_label"].strip() for _, event in events]
    except ValueError, TypeError, KeyError, AttributeError, RecursionError:
        raise OtherKindError(f"{path}: not JSON as predict writes it, with a list of events for each file.") from None
    return Rows(list(range(1, len(events) + 1)), [name for name, _ in events], onsets, offsets, labels)


def _table_rows(table: Table, soft: bool) -> Rows:
    file = "filename" if table.has("filename") else _audio_column(table)
    times = [table.position(name) for name in ("onset", "offset")]
    others = [name for position, name in enumerate(table.header) if position not in times and name != file]
    words = [name for name in others if _has_words(table, name)]
    has_class = any(map(table.has, _LABEL_HEADINGS)) or not all(map(_NO_CLASS.fullmatch, words))
    is_log = table.is_remarks(times[0]) and not table.has("event_label")
    is_prose = not table.lines and any(map(_TIME.match, table.header))
    if is_log or is_prose or (not has_class and (others or file)):
        raise OtherKindError(f"{table.path}: no header line names the columns onset, offset, event_label.")
    labels, notes = _labels(table, words)
    # Rows that have passed a threshold are decisions, however low their scores.
    is_soft = soft and table.has("confidence") and not table.has("threshold")
    return Rows(
        table.lines,
        table.text(file) if file else None,
        table.numbers(times[0]),
        table.numbers(times[1]),
        labels=labels,
        confidences=table.numbers(table.position("confidence")) if is_soft else None,
        is_drawn=not file,
        notes=notes,
    )


def _has_words(table: Table, name: str) -> bool:
    return any(parse_number(cell) is None for cell in set(table.text(name)))


def _audio_column(table: Table) -> str | None:
    columns = zip(table.header, table.columns, strict=True)
    return next((name for name, cells in columns if cells and all(map(_is_audio, cells))), None)


def _is_audio(cell: str) -> bool:
    return cell.strip().lower().endswith(SUFFIXES)


def _labels(table: Table, others: Iterable[str]) -> tuple[list[str], list[str]]:
    """The classes, from the column with the likeliest heading or else the only one of `others` that can hold them."""
    known = [table.header[table.position(name)] for name in _LABEL_HEADINGS if table.has(name)]
    if table.has("event_label") and (any(table.text("event_label")) or not known[1:]):
        return table.text("event_label"), []
    rest = [name for name in others if not _NO_CLASS.fullmatch(name) and not _REMARKS.fullmatch(name)]
    words = [name for name in rest if _has_words(table, name)]
    remarks = [name for name in others if _REMARKS.fullmatch(name)]
    filled = [name for name in known or words or rest or remarks if any(table.text(name))]
    if known and not filled:
        filled = words
    if len(filled) > 1 and filled[0] not in known:
        raise UserError(
            f"{table.path}: the class may be in any of the columns {abridged(filled)}. Rename that one Annotation."
        )
    if not filled:
        return [""] * len(table.lines), []
    is_open = filled[1:] or (known and filled[0] not in known)
    note = f"the classes are taken from the column {filled[0]}. For another, rename that one Label."
    return table.text(filled[0]), [note] if is_open else []


def _raven_rows(table: Table, soft: bool) -> Rows:
    table = _one_row_a_selection(table)
    onsets, offsets = (table.numbers(table.position(name)) for name in ("Begin Time (s)", "End Time (s)"))
    file = next((name for name in ("Begin Path", "Begin File", "filename") if _is_filled(table, name)), None)
    file = file or _audio_column(table)
    filenames = table.text(file) if file else None
    times = [table.position(name) for name in ("Begin Time (s)", "End Time (s)")]
    labels, notes = _labels(table, [name for at, name in enumerate(table.header) if at not in times and name != file])
    if _is_filled(table, "File Offset (s)"):
        within = table.numbers(table.position("File Offset (s)"))
        # File Offset is rounded to fewer places, so in a sequence's first file Begin Time is the better.
        shifts = np.where(abs(onsets - within) < 1e-3, 0, onsets - within)
        if filenames is None:
            fault = "the table spans several files but doesn't name them; in Raven, add the measurement Begin File"
            table.refuse((int(row), fault) for row in np.flatnonzero(shifts)[:1])
        onsets, offsets = np.where(shifts, within, onsets), np.where(shifts, (offsets - shifts).round(9), offsets)
    elif filenames and _may_be_a_sequence(filenames, onsets):
        raise UserError(
            f"{table.path}: its times may run on from one file to the next. In Raven, add the measurement File Offset."
        )
    if table.has("Common Name"):  # BirdNET's row for a recording in which it heard nothing
        is_nothing = np.array(labels, dtype=object) == "nocall"
        onsets, offsets = np.where(is_nothing, np.nan, onsets), np.where(is_nothing, np.nan, offsets)
        labels = ["" if label == "nocall" else label for label in labels]
    ends = {}
    for begin, end in (("Begin File", "End File"), ("Begin Path", "End Path")):
        if table.has(begin) and table.has(end):
            pairs = zip(table.lines, table.text(begin), table.text(end), strict=True)
            ends = {line: last for line, first, last in pairs if last not in ("", first)}
    confidences = None
    if soft and _is_filled(table, "Confidence"):
        if _are_shares(table.text("Confidence")):
            confidences = table.numbers(table.position("Confidence"))
        else:
            notes.append("the column Confidence isn't from 0 to 1, so it is ignored.")
    return Rows(table.lines, filenames, onsets, offsets, labels, confidences, True, ends, notes)


def _is_filled(table: Table, name: str) -> bool:
    return table.has(name) and any(table.text(name))


def _are_shares(cells: Iterable[str]) -> bool:
    return all((value := parse_number(cell)) is not None and not (value < 0 or value > 1) for cell in cells)


def _one_row_a_selection(table: Table) -> Table:
    """Raven lists a selection once for each view and channel, and leaves blank what a view doesn't measure."""
    if not table.has("Selection") or not table.lines:
        return table
    names = ["Selection", "Begin Time (s)", "End Time (s)"]
    # Tables that were pasted together use a number again, for another file or class.
    names += [name for name in ("Begin Path", "Begin File", "filename", *_LABEL_HEADINGS) if table.has(name)]
    shared = zip(*(table.text(name) for name in names), strict=True)
    views = zip(*(table.text(name if table.has(name) else "Selection") for name in ("View", "Channel")), strict=True)
    rows: list[tuple[str, ...]] = []
    lines: list[int] = []
    seen: dict[tuple, tuple[int, set]] = {}
    for line, key, view, row in zip(table.lines, shared, views, zip(*table.columns, strict=True), strict=True):
        place, listed = seen.get(key, (None, set()))
        if place is None or view in listed:
            seen[key] = len(rows), {view}
            rows.append(row)
            lines.append(line)
        else:
            listed.add(view)
            rows[place] = tuple(old if old.strip() else new for old, new in zip(rows[place], row, strict=True))
    return replace(table, columns=list(zip(*rows, strict=True)), lines=lines)


def _may_be_a_sequence(filenames: list[str], onsets: Floats) -> bool:
    """In a sequence of files, one file's selections all begin before the next one's."""
    ranges: dict[str, tuple[float, float]] = {}
    for name, onset in zip(filenames, onsets, strict=True):
        first, last = ranges.get(name, (onset, onset))
        ranges[name] = min(first, onset), max(last, onset)
    return len(ranges) > 1 and all(one[1] < other[0] for one, other in pairwise(sorted(ranges.values())))


def _unquoted(cell: str) -> str:
    """Audacity quotes nothing, so only a cell that a spreadsheet may have quoted as a whole loses its quotes."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    if delimiter == "\t":
        return [_unquoted(cell.strip()) for cell in line.split("\t")]
    return [cell.strip() for cell in next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter))]


def _layout(line: str) -> tuple[str, int] | None:
    """The delimiter, and the number of cells before the times: none, a file name, or that and a scene."""
    for delimiter in "\t;|, ":
        cells = _cells(line, delimiter)
        for lead in (1, 2) if cells and _is_audio(cells[0]) else (0,):
            if len(cells) >= lead + 2 and all(map(_TIME.fullmatch, cells[lead : lead + 2])):
                return delimiter, lead
    # A clip's id without a suffix passes only in the plainest form, lest a recorder's log be taken for labels.
    return ("\t", 1) if re.fullmatch(r"[^\t]+(\t\d+(\.\d+)?){2}\t[^\t\d][^\t]*(\t[\d.]+)?", line) else None


def _headerless_table(path: Path, text: str) -> Table:
    """`[file [scene]] onset offset [label [confidence]]`, of which an Audacity track is one case."""
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    # A line that starts with a backslash has the frequencies of the Audacity label above it.
    lines = {
        number: line.rstrip()
        for number, line in numbered
        if line.strip("\t\n ,;") and not is_comment([line]) and not re.match(r'\s*"?\\"?[\s,;|]', line)
    }
    layouts = ((number, _layout(line)) for number, line in list(lines.items())[:LINES_BEFORE_HEADER])
    first, layout = next(((number, layout) for number, layout in layouts if layout), (0, None))
    delimiter, lead = layout or ("\t", 0)
    above = {number: _cells(line, delimiter) for number, line in lines.items() if number < first}
    titles = {number: cells for number, cells in above.items() if not (lead and _is_audio(cells[0]))}
    # A title is one cell of words. Anything else above the rows is an unknown header, or a faulty row.
    is_headed = any(any(cells[1:]) and delimiter != " " for cells in titles.values())
    has_time = any(_TIME.fullmatch(cell) for cells in titles.values() for cell in cells[lead : lead + 2])
    if (lines and not layout) or (is_headed and not has_time):
        raise OtherKindError(
            f"{path}: no header line names the columns onset and offset, and its rows aren't [file] onset offset "
            f"label. {opening(text)}"
        )
    skipped = {number for number, cells in titles.items() if not is_headed and not _TIME.match(cells[0])}
    rows = {number: _cells(line, delimiter) for number, line in lines.items() if number not in skipped}
    if delimiter == " ":
        rows = {number: _with_whole_label(cells, lead + 2) for number, cells in rows.items()}
    header = [*["filename", "scene"][:lead], "onset", "offset", "event_label"]
    refuse_lines(path, _misplaced_labels(rows, lines, len(header), delimiter))
    columns = [tuple("".join(cells[at : at + 1]) for cells in rows.values()) for at in range(len(header) + 1)]
    if any(columns[-1]) and _are_shares(columns[-1]):
        header.append("confidence")
    return Table(path, header, columns[: len(header)], list(rows))


def _with_whole_label(cells: list[str], start: int) -> list[str]:
    """Between spaces, a label is all the words up to a closing confidence."""
    end = len(cells) - (len(cells) > start + 1 and bool(re.fullmatch(r"[01][.,]\d+", cells[-1])))
    return [*cells[:start], _unquoted(" ".join(cells[start:end])), *cells[end:]]


def _misplaced_labels(
    rows: dict[int, list[str]], raw: dict[int, str], width: int, delimiter: str
) -> Iterable[tuple[int, str]]:
    for line, cells in rows.items():
        rest = [cell for cell in cells[width:] if cell]
        if any(cell.startswith('"') and cell.count('"') % 2 for cell in raw[line].split("\t")) and delimiter == "\t":
            yield line, "a quote is never closed"
        elif rest and _TIME.fullmatch(cells[width - 1]) and (delimiter == "," or not _are_shares(rest)):
            yield line, f"'{cells[width - 1]}' stands where the label should; add a header line that names the columns"
        elif rest and delimiter in ",;" and width == 3 and not _are_shares(rest):
            yield line, f"more cells than onset, offset and label; quote a label that holds {delimiter!r}"
