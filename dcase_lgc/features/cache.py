"""A memory-mapped store of per-clip records, kept outside the data folder."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from filelock import FileLock

from dcase_lgc.files import cache_folder, replacing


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
