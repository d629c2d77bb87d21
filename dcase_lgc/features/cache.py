"""A memory-mapped store of per-clip records, kept outside the data folder."""

import hashlib
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise, starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch.utils.data import DataLoader

from dcase_lgc.console import progress_bar, say
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError
from dcase_lgc.files import PARTIAL, cache_folder, digest

_TALLY = ".done"

Maker = Callable[[int], Iterable[np.ndarray]]
"""Yields the records from the given one on."""


@dataclass
class Store:
    """`count` records in a `slot`, which holds one `version` at a time."""

    slot: str
    version: str
    record: np.dtype
    count: int
    title: str = "Caching"

    @property
    def path(self) -> Path:
        return cache_folder() / "features" / f"{self.slot}-{self.version}.bin"

    @property
    def lacking_bytes(self) -> int:
        held = self.count if self._is_whole() else self._count_done()
        return (self.count - held) * self.record.itemsize

    def open(self, make: Maker, cuts: Sequence[int] = ()) -> np.ndarray:
        """Map the records, once those that are lacking are made. A killed fill goes on where it was.

        With `cuts`, the pieces between them are made side by side, by all the processors that torch may use.
        """
        if not self.count:
            return np.empty(0, self.record)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(f"{self.slot}.lock")):
            if not self._is_whole():
                self._fill(make, cuts)
            # Held open, since another run may put a newer version in the slot.
            self._file = self.path.open("rb")
            weakref.finalize(self, self._file.close)
        return self.mapped()

    def mapped(self) -> np.ndarray:
        """A map of its own. Pages that are read count as this process's memory only as long as their map lives."""
        return np.asarray(np.memmap(self._file, self.record, "r", shape=self.count))

    def _is_whole(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == self.count * self.record.itemsize

    def _count_done(self) -> int:
        """The tally has a byte for each finished record."""
        tally = self.path.with_suffix(_TALLY)
        return tally.stat().st_size if tally.exists() and self.path.with_suffix(PARTIAL).exists() else 0

    def _fill(self, make: Maker, cuts: Sequence[int]) -> None:
        done, partial, tally = self._count_done(), self.path.with_suffix(PARTIAL), self.path.with_suffix(_TALLY)
        for stale in set(self.path.parent.glob(f"*{self.slot}-*")) - ({partial, tally} if done else set()):
            stale.unlink()
        edges = [done, *(cut for cut in cuts if done < cut < self.count), self.count]
        with (
            partial.open("ab") as file,
            tally.open("ab", 0) as marks,
            progress_bar(self.title, self.count, done) as advance,
        ):
            for _ in _side_by_side(lambda piece: self._write(make, piece), list(starmap(range, pairwise(edges)))):
                marks.write(b".")
                advance()
            os.fsync(file.fileno())
        partial.replace(self.path)
        tally.unlink()

    def _write(self, make: Maker, piece: range) -> Iterator[int]:
        # Plain writes: on a full disk they raise an error, where a write through a map kills the process.
        with self.path.with_suffix(PARTIAL).open("r+b") as file:
            file.seek(piece.start * self.record.itemsize)
            for row, record in zip(piece, make(piece.start), strict=False):
                file.write(record.tobytes())
                file.flush()
                yield row


def _side_by_side(work: Callable[[range], Iterator[int]], pieces: list[range]) -> Iterator[int]:
    """Each piece's rows in order, as they are finished."""
    workers = min(torch.get_num_threads(), len(pieces))
    # A checkout's data sets can't be pickled into a fresh process.
    if workers < 2 or "fork" not in torch.multiprocessing.get_all_start_methods():
        yield from work(range(pieces[0].start, pieces[-1].stop))
        return

    def finish(piece: Any) -> list[int] | Exception:
        try:
            return list(work(piece))
        except (UserError, OSError) as error:  # as a value, which keeps its message free of a traceback
            return error

    jobs: Any = pieces
    options: dict[str, Any] = {
        "num_workers": workers,
        "multiprocessing_context": "fork",
        "generator": torch.Generator(),
    }
    for outcome in DataLoader(jobs, None, collate_fn=finish, prefetch_factor=8, **options):
        if isinstance(outcome, Exception):
            raise outcome
        yield from outcome


def require_room(stores: Iterable[Store]) -> None:
    """Say what filling these will take, unless that is next to nothing, and refuse if the disk lacks it."""
    if needed := sum(store.lacking_bytes for store in stores):
        cache_folder().mkdir(parents=True, exist_ok=True)
        need = f"The cache in {cache_folder()} needs {needed / 1e9:.2f} GB more"
        if needed > (free := shutil.disk_usage(cache_folder()).free):
            raise UserError(f"{need}, but the disk has {free / 1e9:.2f} GB free. Make room, or set DCASE_LGC_CACHE.")
        if needed > 1e7:
            say(f"{need}.")


def file_stamps(split: Split) -> list[tuple[object, ...]]:
    """What changes whenever one of the split's files does, even if a copy kept its time of writing."""
    return [
        (str(file.path), file.size, file.path.stat().st_ctime_ns + file.modified, file.start, file.frames)
        for file in split.files.values()
    ]


def audio_checksums(split: Split) -> list[int]:
    """Of each file's content, wherever it lies. A file is read again only once the split has changed."""

    def read_from(first: int) -> Iterator[np.ndarray]:
        for path, excerpts in groupby(list(split.files.values())[first:], key=lambda file: file.path):
            with path.open("rb") as content:
                checksum = np.frombuffer(hashlib.file_digest(content, "sha256").digest(), np.uint64, count=1)
            yield from (checksum for _ in excerpts)

    slot, version = digest("checksums", split.name, split.folder), digest(file_stamps(split))
    return Store(slot, version, np.dtype(np.uint64), len(split.files), f"Reading {split.name}").open(read_from).tolist()
