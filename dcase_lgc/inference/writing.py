"""`predict`'s outputs, written as it goes: for a collection so that it can be continued, and for a pipe at once."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from dcase_lgc import __version__
from dcase_lgc.console import say, uninterrupted
from dcase_lgc.data.audio import Block
from dcase_lgc.destinations import Inputs, OutputFile, OutputFolder, is_stream, require_distinct
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.online import Event
from dcase_lgc.evaluation.scores import Scores, format_scores
from dcase_lgc.files import PARTIAL, digest, file_checksum
from dcase_lgc.inference.layout import Layout
from dcase_lgc.inference.predict import Detections, Predictor, name_clips
from dcase_lgc.inference.threads import ReadAhead

SCORES, PICTURES = "tsv", "png"
PIPE_NAME = "stdin"
_BLOCKS_AT_ONCE = 128

Entry = dict[str, Any]


class Journal:
    """A line for each finished recording, after one that identifies the command. One of another command is ignored."""

    def __init__(self, path: Path | None, identity: str) -> None:
        self.path, self.identity, self.entries = path, identity, dict[str, Entry]()
        self.is_begun = False
        if path and path.is_file():
            with path.open("rb") as lines:
                self.is_begun = lines.readline().strip() == identity.encode()
                for line in lines if self.is_begun else ():
                    with suppress(ValueError):  # a kill can cut the last one short
                        entry = json.loads(line)
                        self.entries[entry["name"]] = entry

    def add(self, entry: Entry) -> None:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a" if self.is_begun else "w") as file:
                file.write(f"{'' if self.is_begun else self.identity}\n{json.dumps(entry)}")
            self.is_begun = True

    def remove(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


@dataclass
class Collection:
    """Each recording's own files take their places as it is done. The table grows as `NAME.partial` until all are."""

    predictor: Predictor
    recordings: Mapping[str, Path]
    layout: Layout
    threshold: float | None
    table: Path | None
    """Where the events go, if not to standard output or to a folder of tracks."""
    folders: Mapping[str, Path]
    """By the suffix of the file that each recording gets there."""
    draw: Callable[..., None] | None = None
    """`draw_timeline`, for pictures."""
    overwrite: bool = False
    inputs: Inputs = ()
    empty: list[str] = field(default_factory=list)
    done: int = 0

    @cached_property
    def clips(self) -> dict[str, str]:
        return dict(sorted(name_clips(self.recordings).items()))

    @cached_property
    def partial(self) -> Path | None:
        return self.table.with_name(self.table.name + PARTIAL) if self.table and not is_stream(self.table) else None

    @cached_property
    def journal(self) -> Journal:
        places = {suffix: os.path.abspath(folder) for suffix, folder in self.folders.items()}
        if self.table and self.partial:
            path = self.table.with_name(f".{self.table.name}.progress")
        elif places:  # several commands may fill one folder, each from its own recordings
            source = os.path.commonpath([os.path.abspath(path) for path in self.recordings.values()])
            path = next(iter(self.folders.values())) / f".{digest(source)}.progress"
        else:
            return Journal(None, "")
        system = self.predictor.system
        models = [file_checksum(model) for model in system.paths]
        return Journal(path, digest(__version__, models, system.config.as_dict(), vars(self.layout), places))

    def write(self) -> Problems:
        """Returns a message for each recording that couldn't be read."""
        finished, unreadable = self._check(), Problems()
        if finished:
            say(f"Continuing: {len(finished)} of {len(self.clips)} recordings are done.")
        remaining = {clip: self.recordings[name] for clip, name in self.clips.items() if clip not in finished}
        has_document = self.layout.form in ("tsv", "json") or not set(self.folders) - {SCORES, PICTURES}
        with ExitStack() as stack:
            detected, document = stack.enter_context(closing(self.predictor.each(remaining, self.threshold))), None
            for clip, name in self.clips.items():
                if isinstance(found := finished.get(clip) or next(detected), UserError):
                    unreadable += found.problems
                    continue
                entry = self._save(clip, name, found) if isinstance(found, Detections) else found
                self.done += 1
                self.empty += [] if entry["events"] else [name]
                if has_document:
                    start = self.layout.separator if document else self.layout.head
                    document = document or stack.enter_context(_opened(self.partial or self.table))
                    print(start + entry["text"], end="", file=document, flush=True)
            if document:
                document.write(self.layout.tail)
        if document and self.table and self.partial:
            with OutputFile(self.table, self.overwrite).writing() as path:
                shutil.move(self.partial, path)
        if self.done:
            self.journal.remove()
        return unreadable

    def _path(self, clip: str, suffix: str) -> Path:
        """A picture's further pages have suffixes like `page-01.png`."""
        return (self.folders.get(suffix) or self.folders[PICTURES]) / f"{clip}.{suffix}"

    def _own(self, clip: str) -> set[str]:
        """The suffixes of the clip's files that are still as the stopped command wrote them."""
        written = self.journal.entries.get(self.clips[clip], {}).get("checksums", {})
        paths = {suffix: self._path(clip, suffix) for suffix in written}
        return {suffix for suffix, path in paths.items() if path.is_file() and file_checksum(path) == written[suffix]}

    def _check(self) -> dict[str, Entry]:
        """Refuse what would replace anything but our own work, and return the entries that still hold."""
        own = {clip: self._own(clip) for clip in self.clips}
        if self.table:
            OutputFile(self.table, self.overwrite, self.inputs).check()
        if self.partial:
            OutputFile(self.partial, self.overwrite or self.journal.is_begun, self.inputs).check()
        for suffix, folder in self.folders.items():
            names = [f"{clip}.{suffix}" for clip in self.clips if suffix not in own[clip]]
            OutputFolder(folder, self.overwrite, self.inputs).check(names)
        tables = filter(None, [self.table, self.partial])
        require_distinct([*tables, *(self._path(clip, suffix) for clip in self.clips for suffix in self.folders)])
        entries = {
            clip: self.journal.entries[name] for clip, name in self.clips.items() if name in self.journal.entries
        }
        return {
            clip: entry
            for clip, entry in entries.items()
            if own[clip] == set(entry["checksums"]) and entry["stamp"] == _stamp(self.recordings[entry["name"]])
        }

    def _save(self, clip: str, name: str, found: Detections) -> Entry:
        text, own = self.layout.entry(name, found.events, found.file.rate), self._own(clip)
        contents = dict(self._contents(clip, found, text))
        checksums = {suffix: hashlib.sha256(content).hexdigest() for suffix, content in contents.items()}
        stamp = [str(found.file.path.absolute()), found.file.size, found.file.modified]
        entry = {"name": name, "stamp": stamp, "events": len(found.events), "text": text, "checksums": checksums}
        for suffix in own:  # once the journal has moved on, it wouldn't know them
            self._path(clip, suffix).resolve().unlink()
        self.journal.add(entry)  # first, so that no file of ours is ever unknown to it
        for suffix, content in contents.items():
            with OutputFile(self._path(clip, suffix), self.overwrite).writing(durable=False) as staged:
                staged.write_bytes(content)
        return entry

    def _contents(self, clip: str, found: Detections, track: str) -> Iterator[tuple[str, bytes]]:
        system = self.predictor.system
        for suffix in self.folders.keys() - {PICTURES}:
            yield suffix, (format_scores(found.scores, system.config.classes) if suffix == SCORES else track).encode()
        if self.draw:
            with tempfile.TemporaryDirectory() as scratch:
                shown = {system.name: Scores(system.config.classes, {clip: found.scores})}
                self.draw(Path(scratch, f"picture.{PICTURES}"), clip, found.file, system.config, shown)
                yield from ((path.name.partition(".")[2], path.read_bytes()) for path in Path(scratch).iterdir())


def _stamp(path: Path) -> list[object]:
    return [str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else []


@contextmanager
def _opened(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a" if is_stream(path) else "w", encoding="utf-8", newline="") as file:
        yield file


def write_pipe(
    predictor: Predictor, blocks: ReadAhead[Block], layout: Layout, threshold: float | None, out: Path | None
) -> None:
    """Write each event once it is final. However the pipe ends, or at Ctrl-C, all that has arrived is decided first."""
    first, count = next(blocks), 0
    stream = predictor.stream(first.rate, threshold=threshold)
    say(f"Listening at {first.rate} Hz. Each event is written about {stream.delay:.1f} s after it ends.")
    with _opened(out) as document:

        def write(events: Sequence[Event]) -> None:
            nonlocal count
            count += len(events)
            print(layout.entry(PIPE_NAME, events) if events else "", end="", file=document, flush=True)

        def feed(arrived: Sequence[Block]) -> None:
            with uninterrupted():
                write(stream.feed(np.concatenate([block.samples for block in arrived])))

        document.write(layout.head)
        try:
            feed([first])
            while True:
                feed(blocks.take(_BLOCKS_AT_ONCE))
        except (StopIteration, UserError, KeyboardInterrupt) as end:
            with suppress(StopIteration, UserError):
                if blocks.ready:
                    feed(blocks.take(blocks.ready))
            write(stream.finish())
            document.write("" if count else layout.entry(PIPE_NAME, []))
            if not isinstance(end, StopIteration):
                raise
