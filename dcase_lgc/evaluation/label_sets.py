"""A reference or detections as a user names them: one label file, or a folder of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

import pandas as pd

from dcase_lgc.data.annotations import Annotations, collect_classes, read_events
from dcase_lgc.data.audio import SUFFIXES, clip_id, find_audio, probe_all
from dcase_lgc.data.label_files import Recordings, describe, read_labels, renamed
from dcase_lgc.errors import Problems, UserError


@dataclass(frozen=True)
class LabelSet:
    path: Path
    tables: list[Annotations]
    durations: dict[str, float] = field(default_factory=dict)
    """Of the recordings that lie with the labels."""
    notes: list[str] = field(default_factory=list)

    @cached_property
    def clips(self) -> list[str]:
        return sorted({clip for table in self.tables for clip in table.clips})

    @cached_property
    def rows(self) -> pd.DataFrame:
        filled = [table.labels for table in self.tables if len(table.labels)]
        return pd.concat(filled, ignore_index=True) if filled[1:] else next(iter(filled), self.tables[0].labels)

    @property
    def is_measured(self) -> bool:
        return self.durations.keys() >= set(self.clips)

    def check_times(self, durations: Mapping[str, float]) -> None:
        problems = Problems()
        for table in self.tables:
            with problems.gather():
                table.check_times(durations)
        problems.raise_any()

    def named_like(self, other: LabelSet) -> LabelSet:
        """With the names that `other` has for the same recordings."""
        names, notes = namesakes(self.clips, other.clips), self.notes
        is_nameless = not all(table.names_clips for table in (*self.tables, *other.tables))
        if len(self.clips) == len(other.clips) == 1 and is_nameless and not names and self.clips != other.clips:
            names = {self.clips[0]: other.clips[0]}
            notes = [*notes, f"{self.path} and {other.path} are taken to be of the same recording."]
        tables = [renamed(table, {clip: names.get(clip, clip) for clip in table.clips}) for table in self.tables]
        return replace(self, tables=tables, notes=notes)


def namesakes(clips: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """Pairs such as `a` and `audio/a`, which differ only in leading folders, where no other pairing is possible."""
    clips, wanted, by_name = set(clips), set(wanted), defaultdict(list)
    for name in wanted - clips:
        by_name[name.rpartition("/")[2]].append(name)
    pairs = [
        (clip, name)
        for clip in clips - wanted
        for name in by_name[clip.rpartition("/")[2]]
        if clip.endswith(f"/{name}") or name.endswith(f"/{clip}")
    ]
    uses = Counter(each for pair in pairs for each in pair)
    return {clip: name for clip, name in pairs if uses[clip] == uses[name] == 1}


def listed_clips(path: Path) -> list[str]:
    """The recordings that a label file or a folder of them covers."""
    return read_label_set(path, Problems(), is_truth=False, measures=False).clips


def read_label_set(path: Path, problems: Problems, *, is_truth: bool, measures: bool) -> LabelSet:
    """Faults that leave something to go on with go to `problems`. If it `measures`, labelled recordings are probed."""
    audio, read = _folder(path, soft=is_truth) if path.is_dir() else _file(path, problems, soft=is_truth)
    # Recordings are matched by name first, so that the many without labels are never decoded.
    unknown, faults, unreadable = dict.fromkeys(audio, math.inf), Problems(), Problems()
    labels = read(unknown, faults)
    if measures and (paths := {clip: audio[clip] for clip in labels.clips if clip in audio}):
        durations = {clip: file.seconds for clip, file in probe_all(paths, unreadable).items()}
        labels = read(unknown | durations, faults := Problems())
        labels = replace(labels, durations=durations, notes=labels.notes + unreadable)
    problems.extend(faults)
    if not labels.tables:
        raise UserError(" ".join([f"{path}: holds no label files.", *labels.notes]))
    if is_truth:
        with problems.gather():
            collect_classes(labels.tables)
    return labels


_Reader = tuple[dict[str, Path], Callable[[Mapping[str, float], Problems], LabelSet]]


def _paths(folder: Path, names: Collection[str]) -> dict[str, Path]:
    return {clip_id(name): folder / name for name in names}


def _folder(folder: Path, *, soft: bool) -> _Reader:
    def read(durations: Mapping[str, float], problems: Problems) -> LabelSet:
        found = read_labels(folder, durations or None, problems, soft=soft)
        return LabelSet(folder, found.events, notes=found.notes)

    return _paths(folder, find_audio(folder)), read


def _file(path: Path, problems: Problems, *, soft: bool) -> _Reader:
    """It goes by the recordings beside it only if all of its own are there."""
    table, here = read_events(path, problems, soft=soft), PurePosixPath()
    audio = _paths(path.parent, [each.name for each in path.parent.iterdir() if each.name.lower().endswith(SUFFIXES)])
    recordings = Recordings(dict.fromkeys(audio, math.inf))
    has_audio = all(clip in audio for clip in table.clips) or (
        not table.names_clips and len(recordings.own(path, here)) == 1
    )

    def read(durations: Mapping[str, float], faults: Problems) -> LabelSet:
        joined = Recordings(durations).join(table, here, faults) if durations and table.clips else table
        return LabelSet(path, [joined], notes=describe([joined]))

    return audio if has_audio else {}, read
