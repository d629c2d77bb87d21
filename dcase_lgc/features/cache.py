"""A memory-mapped store of per-clip records, kept outside the data folder."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from dcase_lgc.console import say
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError
from dcase_lgc.files import PARTIAL, cache_folder, digest


@dataclass(frozen=True)
class Store:
    """`count` records in a `slot`, which holds one `version` at a time."""

    slot: str
    version: str
    record: np.dtype
    count: int

    @property
    def path(self) -> Path:
        return cache_folder() / "features" / f"{self.slot}-{self.version}.bin"

    @property
    def lacking_bytes(self) -> int:
        held = sum(path.stat().st_size for path in self.path.parent.glob(f"{self.slot}-{self.version}.*"))
        return max(0, self.count * self.record.itemsize - held)

    def open(self, make: Callable[[int], Iterable[np.ndarray]]) -> np.ndarray:
        """Map the records. `make(first)` yields those that are still to be made, so a killed fill goes on."""
        path, partial, size = self.path, self.path.with_suffix(PARTIAL), self.record.itemsize
        if not self.count:
            return np.empty(0, self.record)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f"{self.slot}.lock")):
            if not path.is_file() or path.stat().st_size != self.count * size:
                for stale in set(path.parent.glob(f"*{self.slot}-*")) - {partial}:
                    stale.unlink()
                # Plain writes: on a full disk they raise an error, where a write through a map kills the process.
                with partial.open("ab") as file:
                    done = file.truncate(file.tell() // size * size) // size
                    file.writelines(record.tobytes() for record in make(done))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            return np.asarray(np.memmap(path, dtype=self.record, mode="r"))


def require_room(stores: Iterable[Store]) -> None:
    """Say what filling these will take, unless that is next to nothing, and refuse if the disk lacks it."""
    if needed := sum(store.lacking_bytes for store in stores):
        cache_folder().mkdir(parents=True, exist_ok=True)
        need = f"The cache in {cache_folder()} needs {needed / 1e9:.2f} GB more"
        if needed > (free := shutil.disk_usage(cache_folder()).free):
            raise UserError(f"{need}, but the disk has {free / 1e9:.2f} GB free. Make room, or set DCASE_LGC_CACHE.")
        if needed > 1e7:
            say(f"{need}.")


def file_stamps(split: Split) -> list[tuple[str, int, int]]:
    """What changes whenever one of the split's files does, even if a copy kept its time of writing."""
    return [(str(file.path), file.size, file.path.stat().st_ctime_ns + file.modified) for file in split.files.values()]


def audio_checksums(split: Split) -> list[int]:
    """Of each file's content, wherever it lies. A file is read again only once the split has changed."""

    def read_from(first: int) -> Iterator[np.ndarray]:
        for file in list(split.files.values())[first:]:
            with file.path.open("rb") as content:
                yield np.frombuffer(hashlib.file_digest(content, "sha256").digest(), np.uint64, count=1)

    slot, version = digest("checksums", split.name, split.folder), digest(file_stamps(split))
    return Store(slot, version, np.dtype(np.uint64), len(split.files)).open(read_from).tolist()
