"""The ground truth that a system is scored against."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from dcase_lgc.data import annotations
from dcase_lgc.data.annotations import EVENT_COLUMNS, Annotations, format_events, read_durations, read_events
from dcase_lgc.data.splits import Split
from dcase_lgc.data.tables import format_table
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.files import digest, write_text


@dataclass(frozen=True)
class Reference:
    events: pd.DataFrame
    durations: dict[str, float]
    """Every clip that is scored, with or without events. Infinite where unknown: the F1 scores need none."""
    missing: list[str] = field(default_factory=list)
    """Clips that the table lists, but that have no audio or no scores."""
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, split: Split) -> "Reference":
        return cls(split.labels, split.durations, split.missing)

    @staticmethod
    def read(folder: Path, *, timed: bool = True) -> "Reference":
        """What `write` wrote. Unless it must be `timed`, it may lack durations."""
        durations = folder / "durations.tsv"
        table = read_events(folder / "reference.tsv")
        return _join_durations(table, durations if timed or durations.exists() else None, None)

    @cached_property
    def classes(self) -> list[str]:
        return sorted(set(self.events["event_label"]))

    @cached_property
    def eventless(self) -> set[str]:
        return self.durations.keys() - set(self.events["clip"])

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two results only if they were scored against the same events in the same clips."""
        return digest(sorted(self.durations), sorted(self.events[EVENT_COLUMNS].itertuples(index=False, name=None)))

    def by_clip(self, events: pd.DataFrame) -> dict[str, list[tuple[float, float, str]]]:
        """The onset, offset and label of these events, in order of time, for every clip that is scored."""
        rows: dict[str, list[tuple[float, float, str]]] = {clip: [] for clip in self.durations}
        for clip, onset, offset, label in events[EVENT_COLUMNS].sort_values("onset", kind="stable").to_numpy().tolist():
            rows[clip].append((onset, offset, label))
        return rows

    def write(self, folder: Path) -> None:
        write_text(folder / "reference.tsv", format_events(self.events, empty=sorted(self.eventless)))
        durations = [(f"{clip}.wav", seconds) for clip, seconds in self.durations.items()]
        if math.inf not in self.durations.values():
            write_text(folder / "durations.tsv", format_table([("filename", "duration"), *durations]))


def read_reference(path: Path, durations: Path | None, measured: Mapping[str, float] | None = None) -> Reference:
    """`measured` has the clips that there are scores for, and how long those scores last."""
    problems = Problems()
    table = read_events(path, problems, soft=True)
    with problems.gather():
        annotations.collect_classes([table])
    with problems.gather():
        reference = _join_durations(table, durations, measured)
    problems.raise_any()
    return reference


def _join_durations(table: Annotations, durations: Path | None, measured: Mapping[str, float] | None) -> Reference:
    clips = [clip for clip in table.clips if measured is None or clip in measured]
    if not clips:
        raise UserError(
            f"{table.path}: none of its clips ({abridged(table.clips, 3)}) has scores ({abridged(measured or (), 3)})."
        )
    table.require_every_class(clips, "scores")
    notes = []
    if durations:
        seconds = read_durations(durations)
        if lacking := [clip for clip in clips if clip not in seconds]:
            raise UserError(f"{durations}: no duration for {abridged(lacking)}, which {table.path} lists.")
    elif measured:
        seconds = dict(measured)
        notes.append("No --durations: each clip is taken to last as long as its scores.")
    else:
        seconds = dict.fromkeys(clips, math.inf)
    table.check_times(seconds)
    events, changes = annotations.hard_events(table.labels[table.labels["clip"].isin(clips)], table.path)
    missing = sorted(set(table.clips) - set(clips))
    return Reference(events, {clip: seconds[clip] for clip in clips}, missing, notes + changes)
