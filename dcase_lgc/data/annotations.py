"""Strong, weak and duration tables.

An event table is a data frame with the columns of `EVENT_COLUMNS`, times in seconds.
"""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from dcase_lgc.config.schema import MOST_CLASSES
from dcase_lgc.data.audio import SUFFIXES, clip_id
from dcase_lgc.data.tables import EMPTY_CELLS, Table, format_table, read_table, refuse_lines
from dcase_lgc.errors import Problems, UserError, abridged

EVENT_COLUMNS = ["clip", "onset", "offset", "event_label"]
EVENT_HEADER = ["filename", "onset", "offset", "event_label"]
# Annotators overshoot a clip's end a little; times in milliseconds overshoot it a lot.
LONGEST_OVERSHOOT_SECONDS = 60
CONFIDENCE_CUT = 0.5
UNFIT_LABELS = {
    r" \([01]\.\d\d\)$": "ends in a confidence, as in an Audacity export. Remove that from every label",
    r"[\r\n]|^Unnamed: ": "can't head a column of a score file. Rename the class",
}


@dataclass(frozen=True)
class Annotations:
    """The clips that a table lists, and one row of `labels` for each of its events or tags."""

    path: Path
    clips: list[str]
    labels: pd.DataFrame

    def check_times(self, durations: Mapping[str, float]) -> None:
        ends = self.labels["clip"].map(durations).astype(float)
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

    def without_placeholders(self, classes: Collection[str]) -> "Annotations":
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
    """Every row's event. `soft`, for ground truth, reads the `confidence` column too; where none is given it is 1.

    With `problems`, faulty rows go there and the rest is returned, so that further checks can run.
    """
    table = read_table(path, EVENT_HEADER)
    clips = _clips(table)
    onsets, offsets = (table.numbers(table.position(name)) for name in ("onset", "offset"))
    labels = np.array(table.text("event_label"), dtype=object)
    confidences = np.ones(len(clips))
    if soft and table.has("confidence"):
        confidences = np.nan_to_num(table.numbers(table.position("confidence")), nan=1)
    untimed = np.isnan(onsets) & np.isnan(offsets)
    unlabelled = labels == ""
    unlabelled[untimed] = [label.casefold() in EMPTY_CELLS for label in labels[untimed]]
    is_event = ~(untimed & unlabelled)
    checks = {
        "an event needs an onset, an offset and a label": is_event & (unlabelled | ~np.isfinite(onsets + offsets)),
        "the offset comes before the onset": offsets < onsets,
        "the onset is negative": onsets < 0,
        "the confidence must lie between 0 and 1": (confidences < 0) | (confidences > 1),
    }
    with nullcontext() if problems is None else problems.gather():
        table.refuse((int(row), text) for text, faulty in checks.items() for row in np.flatnonzero(faulty))
    is_event &= ~np.any(list(checks.values()), axis=0)
    rows = pd.DataFrame({"clip": clips, "onset": onsets, "offset": offsets, "event_label": labels, "line": table.lines})
    return Annotations(path, sorted(set(clips)), rows.assign(confidence=confidences)[is_event].reset_index(drop=True))


def confident(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows of a ground truth that count as events, by the rule of the official 2024 recipe."""
    return rows[rows["confidence"] > CONFIDENCE_CUT]


def read_tags(path: Path) -> Annotations:
    table = read_table(path, ["filename", "event_labels"], last_is_list=True)
    clips = _clips(table)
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
    faults = []
    for row, (clip, seconds) in enumerate(zip(_clips(table), table.numbers(table.position("duration")), strict=True)):
        if not 0 < seconds < np.inf:
            faults.append((row, "the duration must be a positive number of seconds"))
        elif durations.setdefault(clip, float(seconds)) != seconds:
            faults.append((row, f"{clip} is listed above with another duration"))
    table.refuse(faults)
    return durations


def _clips(table: Table) -> list[str]:
    names = table.text("filename")
    table.refuse((row, "the file name is missing") for row, name in enumerate(names) if not name)
    ids = {name: clip_id(name) for name in set(names)}
    with_suffix: dict[str, str] = {}
    for name in sorted(name for name in ids if name.lower().endswith(SUFFIXES)):
        other = with_suffix.setdefault(ids[name], name)
        if Path(other).suffix.lower() != Path(name).suffix.lower():
            table.refuse([(names.index(name), f"{other} and {name} are both the clip '{ids[name]}'; rename one")])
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
