"""The ground truth that a system is scored against."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from dcase_lgc.data import annotations
from dcase_lgc.data.annotations import EVENT_COLUMNS, Annotations, format_events, read_durations, read_events
from dcase_lgc.data.label_files import marked_parts
from dcase_lgc.data.splits import Split
from dcase_lgc.data.tables import format_table
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation.label_sets import LabelSet, namesakes
from dcase_lgc.evaluation.parts import SHORTEST_PART_SECONDS, Part, cut_events
from dcase_lgc.files import digest, write_text


@dataclass(frozen=True)
class Reference:
    events: pd.DataFrame
    durations: dict[str, float]
    """Every clip that is scored, with or without events. Infinite where unknown: the F1 scores need none."""
    missing: list[str] = field(default_factory=list)
    """Clips that the table lists, but that have no audio or no scores."""
    notes: list[str] = field(default_factory=list)
    parts: dict[str, Part] = field(default_factory=dict)
    """The clips that are parts of a recording. Outputs for the whole recording must be cut likewise."""

    @classmethod
    def of(cls, split: Split) -> Reference:
        return cls(split.labels, split.durations, split.missing)

    @staticmethod
    def read(folder: Path, *, timed: bool = True) -> Reference:
        """What `write` wrote. Unless it must be `timed`, it may lack durations."""
        durations = folder / "durations.tsv"
        table = read_events(folder / "reference.tsv")
        return reference_of(LabelSet(table.path, [table]), durations if timed or durations.exists() else None, None)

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


def reference_of(labels: LabelSet, durations: Path | None, measured: Mapping[str, float] | None) -> Reference:
    """A recording that is labelled in part is scored as a clip for each part."""
    stated = read_durations(durations) if durations else {}
    stated |= {clip: stated[name] for name, clip in namesakes(stated, labels.clips).items()}
    known = {**(measured or {}), **labels.durations} if not durations else stated
    seconds = {clip: known.get(clip, math.inf) for clip in labels.clips}
    marked = marked_parts(labels.tables, seconds)
    parts = {
        part.name: part
        for clip, spans in marked.items()
        for part in (Part(clip, *span) for span in spans if span != (0, seconds[clip]))
        if part.end - part.start >= SHORTEST_PART_SECONDS
    }
    whole = [clip for clip in labels.clips if marked.get(clip, [(0, seconds[clip])]) == [(0, seconds[clip])]]
    lengths = {clip: seconds[clip] for clip in whole} | {name: part.seconds for name, part in parts.items()}
    # A run names its scores by the parts, and `predict` by the recordings.
    has_scores = {*lengths} if measured is None else {*measured, *(n for n, p in parts.items() if p.clip in measured)}
    clips = [clip for clip in sorted(lengths) if clip in has_scores]
    if not clips:
        scored = abridged(measured or (), 3)
        raise UserError(f"{labels.path}: none of its clips ({abridged(labels.clips, 3)}) has scores ({scored}).")
    rows = cut_events(labels.rows, parts)
    Annotations(labels.path, clips, rows[rows["clip"].isin(list(lengths))]).require_every_class(clips, "scores")
    if durations and (lacking := [clip for clip in clips if lengths[clip] == math.inf]):
        raise UserError(f"{durations}: no duration for {abridged(lacking)}, which {labels.path} lists.")
    labels.check_times(seconds)
    notes = list(labels.notes)
    if measured and not durations and not labels.is_measured:
        notes.append("No --durations: each clip is taken to last as long as its scores.")
    if partial := sorted({part.clip for part in parts.values()}):
        notes.append(f"Only their labelled parts are scored, each as a clip: {abridged(partial, 4)}.")
    events, changes = annotations.hard_events(rows[rows["clip"].isin(clips)], labels.path)
    missing = sorted(lengths.keys() - set(clips))
    return Reference(events, {clip: lengths[clip] for clip in clips}, missing, notes + changes, parts)
