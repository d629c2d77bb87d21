"""Events, tags and durations, and what label files mean.

An event table is a data frame with the columns of `EVENT_COLUMNS`, times in seconds.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dcase_lgc.config.schema import MOST_CLASSES
from dcase_lgc.data.audio import SUFFIXES, clip_id
from dcase_lgc.data.label_formats import SCORE_IN_LABEL, read_rows, recording_names
from dcase_lgc.data.spans import Span, merged, without
from dcase_lgc.data.tables import EMPTY_CELLS, format_table, read_table, refuse_lines
from dcase_lgc.errors import Problems, UserError, abridged

EVENT_COLUMNS = ["clip", "onset", "offset", "event_label"]
_LABEL_COLUMNS = [*EVENT_COLUMNS, "line", "confidence"]
EVENT_HEADER = ["filename", "onset", "offset", "event_label"]
# Annotators overshoot a clip's end a little; times in milliseconds overshoot it a lot.
LONGEST_OVERSHOOT_SECONDS = 60
CONFIDENCE_CUT = 0.5
MARKERS = ("labelled", "labeled")
ONLY_CLASS = "event"
"""The class of regions without a label, where no region has one."""
POINT_REACH_SECONDS = 1
UNFIT_LABELS = {
    SCORE_IN_LABEL: "ends in a confidence, as in an Audacity export. Remove that from every label",
    r"[\r\n]|^Unnamed: ": "can't head a column of a score file. Rename the class",
}


class Stretch(NamedTuple):
    clip: str
    onset: float
    offset: float
    line: int


@dataclass(frozen=True)
class Annotations:
    """The clips that a table lists, and one row of `labels` for each of its events or tags."""

    path: Path
    clips: list[str]
    labels: pd.DataFrame
    marks: list[Stretch] = field(default_factory=list)
    """Regions labelled `labelled`: the labels of their clips cover only these."""
    unclear: list[Stretch] = field(default_factory=list)
    """Point labels, and regions without a class. Something is there, so they are neither events nor background."""
    next_clips: dict[int, str] = field(default_factory=dict)
    """By line, the clip in which a Raven selection ends, if it began in another."""
    names_clips: bool = True
    """If not, it is the label file of one recording, which its own name tells."""
    notes: list[str] = field(default_factory=list)

    def marked(self, durations: Mapping[str, float]) -> dict[str, list[Span]]:
        """The merged, sorted parts that the labels cover, for those clips of `durations` that they cover in part."""
        marks, gaps = defaultdict(list), defaultdict(list)
        for clip, onset, offset, _ in self.marks:
            marks[clip].append((onset, offset))
        for clip, onset, offset, _ in self.unclear:
            reach = POINT_REACH_SECONDS * (onset == offset)
            gaps[clip].append((onset - reach, offset + reach))
        events = defaultdict(list)
        for clip, onset, offset in self.labels[["clip", "onset", "offset"]].to_numpy() if gaps else ():
            events[clip].append((onset, offset))
        return {
            clip: without(
                merged(marks.get(clip, [(0.0, durations[clip])])),
                [*without(gaps[clip], events[clip]), (durations[clip], np.inf)],
            )
            for clip in sorted(clip for clip in {*marks, *gaps} if clip in durations)
        }

    def remarks(self) -> list[str]:
        """What a user should know of how the file was read, without its name."""
        points = [stretch.line for stretch in self.unclear if stretch.onset == stretch.offset]
        regions = [stretch.line for stretch in self.unclear if stretch.onset < stretch.offset]
        kinds = {
            f"a point label has no length, so it is no event, and {POINT_REACH_SECONDS} s each side of it": points,
            "a region without a class is no event, and it": regions,
        }
        return self.notes + [
            f"{text} counts as unlabelled (line {abridged(lines, 5)})." for text, lines in kinds.items() if lines
        ]

    def check_times(self, durations: Mapping[str, float]) -> None:
        ends = self.labels["clip"].map({clip: durations.get(clip) for clip in self.clips}).astype(float)
        late = self.labels.assign(end=ends)[self.labels["offset"] > ends + LONGEST_OVERSHOOT_SECONDS]
        faults = (
            (line, f"offset {offset:g} lies far past the end of {clip}, {end:g} s; give seconds, not milliseconds")
            for line, offset, clip, end in late[["line", "offset", "clip", "end"]].to_numpy()
        )
        refuse_lines(self.path, faults)

    def require_every_class(self, clips: Collection[str], what: str) -> None:
        """Scored on `clips` alone, no class may drop out of the average."""
        events = confident(self.labels)
        scored = events[events["clip"].isin(list(clips))]
        if lost := sorted(set(events["event_label"]) - set(scored["event_label"])):
            raise UserError(
                f"{self.path}: no clip with {abridged(lost, 30)} has {what}, so the averages would leave that out. "
                "Supply those clips, or remove their rows from the table."
            )

    def without_placeholders(self, classes: Collection[str]) -> Annotations:
        """A tag such as `NA` or `None` stands for no tag, unless it is in `classes` or ever stands beside another."""
        tags = self.labels["event_label"]
        real = {*classes, *tags[self.labels["line"].duplicated(keep=False)]}
        nothing = [tag for tag in set(tags) - real if tag.casefold() in EMPTY_CELLS]
        if nothing and not classes:
            raise UserError(
                f"{self.path}, line {self.labels['line'][tags.isin(nothing)].min()}: {abridged(sorted(nothing))} "
                "may be a class or stand for no tag. Leave such cells empty, or list the classes in the conf."
            )
        return replace(self, labels=self.labels[~tags.isin(nothing)])


def read_events(path: Path, problems: Problems | None = None, *, soft: bool = False) -> Annotations:
    """The events of a label file in any format. `soft`, for ground truth, reads confidences too; else they are 1.

    With `problems`, faulty rows go there and the rest is returned, so that further checks can run.

    >>> read_events(Path("dawn.Table.1.selections.txt")).labels  # clip, onset, offset, event_label, line, confidence
    """
    return with_a_class([read_label_file(path, problems, soft=soft)])[0]


def read_label_file(path: Path, problems: Problems | None = None, *, soft: bool = False) -> Annotations:
    """`read_events` for one of several files, which then go through `with_a_class` together."""
    rows = read_rows(path, soft=soft)
    onsets, offsets, lines = rows.onsets, rows.offsets, np.array(rows.lines, dtype=int)
    own = recording_names(path)[0]
    names = [own] * len(lines) if rows.filenames is None else _clips(path, rows.filenames, rows.lines)
    clips = np.array(names, dtype=object)
    classes = {label: re.sub(SCORE_IN_LABEL, "", label) for label in set(rows.labels)}
    labels = np.array([classes[label] for label in rows.labels], dtype=object)
    confidences = np.ones(len(lines)) if rows.confidences is None else np.nan_to_num(rows.confidences, nan=1)
    untimed = np.isnan(onsets) & np.isnan(offsets)
    unlabelled = (labels == "") | ((labels == "?") & rows.is_drawn)
    unlabelled[untimed] = [label.casefold() in EMPTY_CELLS for label in labels[untimed]]
    is_row = ~(untimed & unlabelled)
    is_mark = np.isin(labels, [label for label in classes.values() if label.casefold() in MARKERS])
    is_incomplete = (unlabelled & (not rows.is_drawn)) | ~np.isfinite(onsets + offsets)
    checks = {
        "an event needs an onset, an offset and a label": is_row & is_incomplete,
        "the offset comes before the onset": offsets < onsets,
        "the onset is negative": onsets < 0,
        "the confidence must lie between 0 and 1": (confidences < 0) | (confidences > 1),
        "the mark of a labelled part must be a region, not a point": is_mark & (onsets == offsets),
    }
    with nullcontext() if problems is None else problems.gather():
        refuse_lines(path, ((line, text) for text, faulty in checks.items() for line in lines[faulty]))
    is_row &= ~np.any(list(checks.values()), axis=0)
    is_unclear = (unlabelled | (onsets == offsets)) & rows.is_drawn
    is_event = is_row & ~is_mark & ~is_unclear

    def stretches(chosen: NDArray[np.bool_]) -> list[Stretch]:
        fields = (column[is_row & chosen].tolist() for column in (clips, onsets, offsets, lines))
        return list(map(Stretch, *fields, strict=True))

    columns = zip(_LABEL_COLUMNS, (clips, onsets, offsets, labels, lines, confidences), strict=True)
    return Annotations(
        path,
        [own] if rows.filenames is None else sorted(set(names)),
        pd.DataFrame({name: column[is_event] for name, column in columns}),
        stretches(is_mark),
        stretches(is_unclear),
        {line: clip_id(name) for line, name in rows.end_files.items()},
        rows.filenames is not None,
        rows.notes,
    )


def with_a_class(tables: Sequence[Annotations]) -> list[Annotations]:
    """People who look for one sound often name none of its regions. Those then get the class `ONLY_CLASS`."""
    if any(len(table.labels) for table in tables):
        return list(tables)

    def named(table: Annotations) -> Annotations:
        regions = [(clip, on, off, ONLY_CLASS, line, 1.0) for clip, on, off, line in table.unclear if on < off]
        points = [stretch for stretch in table.unclear if stretch.onset == stretch.offset]
        notes = [*table.notes, f"no region has a label, so all are of one class, '{ONLY_CLASS}'."]
        labels = pd.DataFrame(regions, columns=_LABEL_COLUMNS)
        return replace(table, labels=labels, unclear=points, notes=notes) if regions else table

    return list(map(named, tables))


def confident(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of a ground truth that count as events, by the rule of the official 2024 recipe."""
    return rows[rows["confidence"] > CONFIDENCE_CUT]


def read_tags(path: Path) -> Annotations:
    table = read_table(path, ["filename", "event_labels"], last_is_list=True)
    clips = _clips(path, table.text("filename"), table.lines)
    rows = [
        (clip, tag.strip(), line)
        for clip, tags, line in zip(clips, table.text("event_labels"), table.lines, strict=True)
        for tag in re.split("[,;]", tags)
        if tag.strip()
    ]
    return Annotations(path, sorted(set(clips)), pd.DataFrame(rows, columns=["clip", "event_label", "line"]))


def read_durations(path: Path) -> dict[str, float]:
    table = read_table(path, ["filename", "duration"])
    durations: dict[str, float] = {}
    clips, faults = _clips(path, table.text("filename"), table.lines), []
    for row, (clip, seconds) in enumerate(zip(clips, table.numbers(table.position("duration")), strict=True)):
        if not 0 < seconds < np.inf:
            faults.append((row, "the duration must be a positive number of seconds"))
        elif durations.setdefault(clip, float(seconds)) != seconds:
            faults.append((row, f"{clip} is listed above with another duration"))
    table.refuse(faults)
    return durations


def _clips(path: Path, names: list[str], lines: list[int]) -> list[str]:
    refuse_lines(path, ((lines[row], "the file name is missing") for row, name in enumerate(names) if not name))
    ids = {name: clip_id(name) for name in set(names)}
    with_suffix: dict[str, str] = {}
    for name in sorted(name for name in ids if name.lower().endswith(SUFFIXES)):
        other = with_suffix.setdefault(ids[name], name)
        if Path(other).suffix.lower() != Path(name).suffix.lower():
            fault = f"{other} and {name} are both the clip '{ids[name]}'; rename one"
            refuse_lines(path, [(lines[names.index(name)], fault)])
    return [ids[name] for name in names]


@lru_cache(maxsize=4096)
def spelling_key(label: str) -> str:
    return re.sub(r"[\s_-]+|[.,;:]+$", "", unicodedata.normalize("NFKC", label).casefold())


def collect_classes(tables: Iterable[Annotations], known: Collection[str] = ()) -> list[str]:
    """The labels in use, sorted. One that is spelt two ways, here or against `known`, is refused."""
    first = {spelling_key(name): (name, "among the classes") for name in known}
    found, problems = set(), Problems()
    for table in tables:
        firsts = table.labels.drop_duplicates("event_label")
        new = firsts.loc[~firsts["event_label"].isin(known), ["line", "event_label"]].to_numpy()
        for pattern, fault in UNFIT_LABELS.items():
            refuse_lines(table.path, ((line, f"{label!r} {fault}") for line, label in new if re.search(pattern, label)))
        if len(firsts) > MOST_CLASSES:
            raise UserError(f"{table.path}: {len(firsts):,} labels, more than the limit of {MOST_CLASSES:,} classes.")
        for label, line in zip(firsts["event_label"], firsts["line"], strict=True):
            found.add(label)
            other, place = first.setdefault(spelling_key(label), (label, f"in {table.path}, line {line}"))
            if other != label:
                problems.append(f"{table.path}, line {line}: '{label}' is spelt '{other}' {place}. Use one spelling.")
    problems.raise_any()
    return sorted(found)


def merge_overlaps(events: pd.DataFrame) -> pd.DataFrame:
    """Join a clip's events of one class where they overlap or touch, and drop those of no length."""
    keys = ["clip", "event_label"]
    ordered = events.loc[events["offset"] > events["onset"], EVENT_COLUMNS].sort_values([*keys, "onset"])
    reach = ordered.groupby(keys, sort=False)["offset"].cummax()
    starts_anew = ~ordered.duplicated(keys) | (ordered["onset"] > reach.shift())
    ends = reach[starts_anew.shift(-1, fill_value=True)]
    return ordered[starts_anew].assign(offset=ends.to_numpy()).reset_index(drop=True)


def hard_events(rows: pd.DataFrame, source: object) -> tuple[pd.DataFrame, list[str]]:
    """The events that the `rows` of a ground truth stand for, and notes on how the two differ."""
    kept, notes = confident(rows), []
    if len(kept) < len(rows):
        notes.append(f"{source}: {len(rows) - len(kept)} rows of confidence {CONFIDENCE_CUT} or less are no events.")
    events = merge_overlaps(kept)
    return events, notes + merging_notes(source, len(kept), len(events))


def merging_notes(source: object, before: int, after: int) -> list[str]:
    reason = "those of one class that overlap or touch are merged, empty ones dropped"
    return [f"{source}: {before} events became {after}: {reason}."] if after < before else []


def median_lengths(events: pd.DataFrame) -> dict[str, float]:
    medians = (events["offset"] - events["onset"]).groupby(events["event_label"]).median()
    return {str(label): float(seconds) for label, seconds in medians.items()}


def format_events(events: pd.DataFrame, filenames: Mapping[str, str] | None = None, empty: Iterable[str] = ()) -> str:
    """The official four-column table. Clips go by `filenames`, else `<clip>.wav`. `empty` ones get a bare row."""
    rows = [*events[EVENT_COLUMNS].itertuples(index=False), *((clip, "", "", "") for clip in empty)]
    named = ((filenames[clip] if filenames else f"{clip}.wav", *event) for clip, *event in rows)
    return format_table([EVENT_HEADER, *named])
