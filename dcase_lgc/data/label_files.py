"""Finding a folder's label files, and the recordings that each belongs to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath

import pandas as pd

from dcase_lgc.data.annotations import EVENT_COLUMNS, Annotations, read_label_file, read_tags, with_a_class
from dcase_lgc.data.audio import SUFFIXES, AudioFile, clip_id
from dcase_lgc.data.label_formats import recording_names
from dcase_lgc.data.spans import Span, without
from dcase_lgc.data.tables import OtherKindError, refuse_lines
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.files import plain

LABEL_SUFFIXES = (".txt", ".tsv", ".csv", ".ann", ".lab", ".json")
_LABEL_FOLDER = re.compile(r"(?!.*(predict|detect|found)).*(label|anno|selection|meta|truth|reference)", re.IGNORECASE)
_PROSE_NAME = re.compile(r"read.?me|licen[cs]e|changelog|citation", re.IGNORECASE)
_ROW = re.compile(rb'(^|[\t;,|])"?\d[\d.:]*"?[\t;,| ]+"?\d|\.\w{3,4}"?[\t;,|]\S', re.MULTILINE)
_LATE_SECONDS = 1
_MOST_FILES_NOTED = 10


@dataclass(frozen=True)
class FolderLabels:
    events: list[Annotations]
    """One for each label file. Its `clips` are the recordings that it covers, with or without events."""
    tags: list[Annotations]
    marked: dict[str, list[Span]]
    """The merged, sorted parts that the labels cover, for recordings that have a mark, a point or a nameless region."""
    notes: list[str]


def read_folder_labels(folder: Path, files: Mapping[str, AudioFile], problems: Problems) -> FolderLabels:
    """The labels of `files`, the recordings at or below `folder` by clip. Faults go to `problems`.

    >>> read_folder_labels(Path("survey"), files, problems).marked
    {'site1/dawn': [(0.0, 600.0)]}
    """
    return read_labels(folder, {clip: file.seconds for clip, file in files.items()}, problems)


def read_labels(
    folder: Path, durations: Mapping[str, float] | None, problems: Problems, *, soft: bool = True
) -> FolderLabels:
    """`read_folder_labels` for recordings of these `durations`. With none, clips go by what the label files say."""
    recordings = None if durations is None else Recordings(durations)
    paths, notes = _find_label_files(folder, recordings)
    events, tags, others, causes = list[Annotations](), list[Annotations](), [], []
    for path in paths:
        place, table = PurePosixPath(plain(path.parent.relative_to(folder).as_posix())), None
        is_expected = bool(recordings and recordings.own(path, place))
        try:
            table = _read_any(path, problems, soft=soft) if is_expected or not _PROSE_NAME.match(path.name) else None
        except OtherKindError as error:
            causes += [str(error)] * is_expected
        except UserError as error:
            if is_expected or _has_rows(path):
                problems.extend(error.problems)
                continue
        if table is None or _is_stray(table, place, recordings):
            others.append(path)
        else:
            joined = recordings.join(table, place, problems) if recordings else _placed(table, place)
            (events if "onset" in table.labels else tags).append(joined)
    events = _without_rivals(with_a_class([table for table in events if table.clips]), problems, notes)
    if others:
        notes.append(f"Not label files, so left out: {abridged(others)}." + "".join(f" {c}" for c in causes[:1]))
    if not any(len(table.labels) for table in events) and (points := [t.path for t in events if t.unclear]):
        problems.append(f"{abridged(points, 4)}: only point labels. Label each event as a region, from start to end.")
    marked = marked_parts(events, durations or {})
    return FolderLabels(events, [table for table in tags if table.clips], marked, notes + describe(events))


def marked_parts(tables: Iterable[Annotations], durations: Mapping[str, float]) -> dict[str, list[Span]]:
    """Where two files share out a recording's classes, only what both cover is labelled."""
    marked: dict[str, list[Span]] = {}
    for table in tables:
        for clip, parts in table.marked(durations).items():
            marked[clip] = without(parts, without(parts, marked.get(clip, parts)))
    return marked


def describe(tables: Iterable[Annotations]) -> list[str]:
    """Notes on how these files were read, with those that several share said once."""
    paths = defaultdict(list)
    for table in tables:
        for remark in [*table.remarks(), *_outside_marks(table)]:
            paths[remark].append(table.path)
    notes = [f"{abridged(found, 3)}: {remark}" for remark, found in paths.items()]
    if rest := [path for found in list(paths.values())[_MOST_FILES_NOTED:] for path in found]:
        notes[_MOST_FILES_NOTED:] = [f"There are such notes for {abridged(dict.fromkeys(rest), 3)} too."]
    return notes


def _outside_marks(table: Annotations) -> list[str]:
    marks = defaultdict(list)
    for clip, onset, offset, _ in table.marks:
        marks[clip].append((onset, offset))
    rows = table.labels[["clip", "onset", "offset", "line"]].to_numpy() if marks else ()
    lines = [line for clip, on, off, line in rows if clip in marks and without([(on, off)], marks[clip]) == [(on, off)]]
    return [f"events outside the parts marked as labelled are left out (line {abridged(lines, 5)})."] if lines else []


class Recordings:
    """Finds the recording that a label file, or a row in one, means."""

    def __init__(self, durations: Mapping[str, float]) -> None:
        self.durations = durations
        self.by_name = defaultdict(list)
        for clip in durations:
            self.by_name[PurePosixPath(clip.casefold()).name].append(clip)
        self.folders = {str(parent) for clip in durations for parent in PurePosixPath(clip).parents}
        self.folder_names = {PurePosixPath(folder.casefold()).name for folder in self.folders}

    def matches(self, name: str, place: PurePosixPath) -> list[str]:
        """The clips that `name` may mean in a file that lies in `place`.

        Paths from another computer match by their last part, but no folder that both sides know may be at odds.
        """
        if exact := [clip for clip in (str(place / name), name if "/" in name else None) if clip in self.durations]:
            return [str(exact[0])]
        *folders, last = (*PurePosixPath(str(place).casefold()).parts, *name.casefold().split("/"))
        known = self.folder_names & set(folders) - {""}
        own = {clip: set(clip.casefold().split("/")[:-1]) for clip in self.by_name.get(last, ())}
        possible = [clip for clip in own if known <= own[clip]]
        return [clip for clip in possible if own[clip] == known] or possible

    def own(self, path: Path, place: PurePosixPath) -> list[str]:
        """The clips that a label file may be named after."""
        return next(filter(None, (self.matches(name, place) for name in recording_names(path)[1:])), [])

    def join(self, table: Annotations, place: PurePosixPath, problems: Problems) -> Annotations:
        """`table` in terms of these recordings, less the rows of any that it can't be sure of."""
        found = {name: self.matches(name, place) for name in [*table.clips, *table.next_clips.values()]}
        if len(table.clips) == 1 and not (table.names_clips and found[table.clips[0]]):
            # Its own name also serves where the recording was renamed after it was labelled.
            found[table.clips[0]] = self.own(table.path, place)
        for name, clips in found.items():
            if len(clips) > 1:
                problems.append(
                    f"{table.path}: '{name}' matches {len(clips)} recordings, {abridged(clips, 4)}. "
                    "Put the label file beside its recording, or name the folder in its rows."
                )
        if lost := [name for name in table.clips if not found[name]]:
            if len(lost) == len(table.clips):
                problems.append(
                    f"{table.path}: matches no recording, as none is named {abridged(map(repr, lost), 3)}. "
                    "Rename it after its recording, or move it out of the folder."
                )
            else:
                count = f"{len(table.clips) - len(lost)} of its {len(table.clips)} recordings exist"
                table = replace(table, notes=[*table.notes, f"{count}; missing: {abridged(lost)}."])
        table = renamed(table, {name: clips[0] for name, clips in found.items() if len(clips) == 1})
        if "onset" not in table.labels:
            return table
        table = self._cut_at_file_ends(table)
        with problems.gather():
            self._check_times(table)
        return table

    def _cut_at_file_ends(self, table: Annotations) -> Annotations:
        """A Raven selection that runs from one file into the next is an event in each."""
        if not table.next_clips:
            return table
        rows, ends = table.labels, table.labels["clip"].map(self.durations)
        crosses = rows["line"].isin(table.next_clips) & (rows["offset"] > ends)
        heads = rows.assign(offset=rows["offset"].mask(crosses, ends))
        tails = rows.assign(clip=rows["line"].map(table.next_clips), onset=0.0, offset=rows["offset"] - ends)[crosses]
        clips = sorted({*table.clips, *tails["clip"]})
        return replace(table, clips=clips, labels=pd.concat([heads, tails], ignore_index=True), next_clips={})

    def _check_times(self, table: Annotations) -> None:
        starts = [*zip(*(table.labels[name].tolist() for name in ("clip", "onset", "offset", "line")), strict=True)]
        remedy = "give seconds, not milliseconds; for a Raven table of several files, add Begin File and File Offset"
        faults = [
            (line, f"onset {onset:g} lies past the end of {clip}, {self.durations[clip]:g} s; {remedy}")
            for clip, onset, _, line in (*starts, *table.marks, *table.unclear)
            if onset > self.durations[clip] + _LATE_SECONDS
        ]
        refuse_lines(table.path, faults)
        if any(offset > self.durations[clip] for clip, _, offset, _ in starts):
            table.check_times(self.durations)


def renamed(table: Annotations, names: Mapping[str, str]) -> Annotations:
    """Only the clips in `names`, under their new names."""
    if all(names.get(clip) == clip for clip in (*table.clips, *table.next_clips.values())):
        return table
    rows = table.labels[table.labels["clip"].isin(list(names))].reset_index(drop=True)
    return replace(
        table,
        clips=sorted({names[clip] for clip in table.clips if clip in names}),
        labels=rows.assign(clip=rows["clip"].map(names)),
        marks=[mark._replace(clip=names[mark.clip]) for mark in table.marks if mark.clip in names],
        unclear=[gap._replace(clip=names[gap.clip]) for gap in table.unclear if gap.clip in names],
        next_clips={line: names[clip] for line, clip in table.next_clips.items() if clip in names},
    )


def _placed(table: Annotations, place: PurePosixPath) -> Annotations:
    """Without recordings to go by, a bare name is taken to lie in the label file's own sub-folder."""
    return renamed(table, {clip: clip if "/" in clip else str(place / clip) for clip in table.clips})


def _find_label_files(folder: Path, recordings: Recordings | None) -> tuple[list[Path], list[str]]:
    """Those beside or above recordings, or in a folder named for labels. Elsewhere they may well be detections."""
    paths, notes = [], []
    for here, names in _walk(folder):
        place = plain(here.relative_to(folder).as_posix())
        found = [here / name for name in names if name.lower().endswith(LABEL_SUFFIXES) and (here / name).is_file()]
        # Audio that isn't among the recordings is damaged, or was left out on purpose. Its labels are no fault.
        audio = {clip_id(name) for name in names if name.lower().endswith(SUFFIXES)}
        if recordings and (unused := {n for n in audio if str(PurePosixPath(place, n)) not in recordings.durations}):
            found = [path for path in found if recording_names(path)[0] not in unused]
        if not recordings or place in recordings.folders or any(map(_LABEL_FOLDER.match, place.split("/"))):
            paths += found
        elif found:
            notes.append(
                f"Left out: {abridged((path.name for path in found), 3)} in {here}, which holds no recordings. "
                "If they are labels, put them beside the recordings, or name the folder labels."
            )
    if not paths and (sibling := folder.absolute().parent / "labels").is_dir() and not sibling.samefile(folder):
        notes.append(f"{sibling} lies outside {folder}, so it isn't read. Name the folder that holds both.")
    return paths, notes


def _walk(folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its visible files, but for run and result folders."""
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_run = {"metrics.json", "reference.tsv"} <= set(names) or ("config.yaml" in names and "last.ckpt" in names)
        if is_run and Path(parent) != folder:
            folders.clear()
        else:
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            yield Path(parent), sorted(name for name in names if not name.startswith("."))


def _read_any(path: Path, problems: Problems, *, soft: bool) -> Annotations:
    """Events, or else tags."""
    try:
        return read_label_file(path, problems, soft=soft)
    except OtherKindError:
        with suppress(OtherKindError):
            return read_tags(path)
        raise


def _has_rows(path: Path) -> bool:
    """A sentence with the words start and end, or file and label, passes for a header, but has no rows below it."""
    with path.open("rb") as file:
        return bool(_ROW.search(file.read(2**16).replace(b"\0", b"")))


def _is_stray(table: Annotations, place: PurePosixPath, recordings: Recordings | None) -> bool:
    """An empty file says "no events" only if it is named after a recording. Otherwise it may be an empty log."""
    if not table.clips:
        return True
    if "onset" not in table.labels:  # likewise, only what names a recording is a table of tags
        return not (recordings and any(recordings.matches(clip, place) for clip in table.clips))
    is_blank = not table.names_clips and not (len(table.labels) or table.marks or table.unclear)
    return is_blank and recordings is not None and not recordings.own(table.path, place)


def _without_rivals(tables: Sequence[Annotations], problems: Problems, notes: list[str]) -> list[Annotations]:
    """Two files may label one recording if they say the same, or if each has classes of its own."""
    content = cache(lambda index: _content(tables[index]))
    earlier: dict[str, list[int]] = defaultdict(list)
    kept, copies, rivals = [], [], defaultdict(list)
    for index, table in enumerate(tables):
        own = []
        for clip in table.clips:
            if any(content(other)[clip] == content(index)[clip] for other in earlier[clip]):
                copies.append(table.path)
                continue
            for other in earlier[clip]:
                first, second = ({label for *_, label in content(each)[clip][0]} for each in (other, index))
                if first & second or not (first and second):
                    rivals[tables[other].path, table.path].append(clip)
            earlier[clip].append(index)
            own.append(clip)
        kept.append(renamed(table, {clip: clip for clip in own}))
    problems.extend(
        f"{first} and {second} both label {abridged(clips, 3)}, and differ. Keep one, or join them."
        for (first, second), clips in rivals.items()
    )
    if copies:
        notes.append(f"{abridged(dict.fromkeys(copies), 3)}: labels that another file has too are counted once.")
    return [table for table in kept if table.clips]


def _content(table: Annotations) -> dict[str, tuple[set[tuple[float, float, str]], set[Span]]]:
    """Each clip's events and marks, to the millisecond."""
    content: dict[str, tuple[set, set]] = {clip: (set(), set()) for clip in table.clips}
    for clip, onset, offset, label in table.labels[EVENT_COLUMNS].to_numpy():
        content[clip][0].add((round(onset, 3), round(offset, 3), label))
    for clip, onset, offset, _ in table.marks:
        content[clip][1].add((round(onset, 3), round(offset, 3)))
    return content
