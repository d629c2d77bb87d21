"""A memory-mapped store of per-clip records, kept outside the data folder."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from dcase_lgc.data.splits import Split
from dcase_lgc.files import cache_folder, digest, replacing


def cached_records(
    slot: str, version: str, record: np.dtype, count: int, make: Callable[[], Iterable[np.ndarray]]
) -> np.memmap:
    """Map the records stored in `slot`, making them first unless they are of this `version`."""
    folder = cache_folder() / "features"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{slot}-{version}.bin"
    with FileLock(folder / f"{slot}.lock"):
        if not path.is_file() or path.stat().st_size != count * record.itemsize:
            for stale in folder.glob(f"*{slot}-*"):
                stale.unlink()
            _write(path, make())
        return np.memmap(path, dtype=record, mode="r")


def _write(path: Path, records: Iterable[np.ndarray]) -> None:
    # Plain writes: on a full disk they raise an error, where a write through a map kills the process.
    with replacing(path) as partial, partial.open("wb") as file:
        for record in records:
            file.write(record.tobytes())


def file_stamps(split: Split) -> list[tuple[str, int, int]]:
    """What changes whenever one of the split's files does, even if a copy kept its time of writing."""
    return [(str(file.path), file.size, file.path.stat().st_ctime_ns + file.modified) for file in split.files.values()]


def audio_checksums(split: Split) -> list[int]:
    """Of each file's content, wherever it lies. A file is read again only once the split has changed."""

    def read_all() -> Iterator[np.ndarray]:
        for file in split.files.values():
            with file.path.open("rb") as content:
                yield np.frombuffer(hashlib.file_digest(content, "sha256").digest(), np.uint64, count=1)

    slot, version = digest("checksums", split.name, split.folder), digest(file_stamps(split))
    return cached_records(slot, version, np.dtype(np.uint64), len(split.files), read_all).tolist()
