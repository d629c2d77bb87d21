"""The one rule for what a command may replace.

A destination is checked before any work and again when its content is whole, and only then does anything change.
No existing file is replaced without `overwrite`, a command's input never is, and no other file is touched.
"""

import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dcase_lgc.errors import UserError, abridged
from dcase_lgc.files import PARTIAL, PathLike, file_checksum, files_under, replacing, updating, write_json

RECORD = ".dcase-lgc.json"
"""In a folder of reports, the checksum of each as it was written."""

Inputs = Collection[PathLike | None]


@dataclass(frozen=True)
class OutputFile:
    path: Path
    overwrite: bool = False
    inputs: Inputs = ()

    def check(self) -> Self:
        # An empty file that is named by itself, as one from mktemp is, holds nothing to lose.
        is_empty = self.path.is_file() and not self.path.stat().st_size
        _check([self.path], self.overwrite or is_empty, self.inputs)
        return self

    @contextmanager
    def writing(self, *, durable: bool = True) -> Iterator[Path]:
        """Yield the path to write to."""
        if is_stream(self.path):
            with tempfile.TemporaryDirectory() as scratch:
                yield (whole := Path(scratch, self.path.name))
                _pour(whole, self.path)
        else:
            with replacing(_followed(self.path), durable=durable) as partial:
                yield partial
                self.check()

    def write_text(self, text: str) -> None:
        with self.writing() as path:
            path.write_text(text, encoding="utf-8", newline="")


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    overwrite: bool = False
    inputs: Inputs = ()
    parts: Sequence[str] = ()
    """For a folder that is read back as one thing, such as a result: patterns of all that would count as part of it."""
    seals: Sequence[str] = ()
    """The files that mark it as finished."""
    renews: bool = False
    """Whether what an earlier command wrote here may be replaced freely, so long as nobody has edited it."""

    def check(self, names: Iterable[str]) -> Self:
        """`names` are the files to be written. One that ends in a slash stands for all in that sub-folder."""
        _require_writable({self.path})
        if self.parts and not self.overwrite and any(path.suffix != PARTIAL for path in self.path.glob("*")):
            raise UserError(
                f"{self.path} already exists and is left as it is. Name a new or an empty folder, or add --overwrite."
            )
        record = self._record()
        targets = [
            path
            for name in names
            for path in (files_under(self.path / name) if name.endswith("/") else [self.path / name])
            if name not in record or not path.is_file() or file_checksum(path) != record[name]
        ]
        _check(targets, self.overwrite, self.inputs)
        parts = {path for pattern in self.parts for path in self.path.glob(pattern) if path.is_file()}
        if leftovers := sorted(parts - set(targets)):
            raise UserError(
                f"{abridged(leftovers, 4)}: would be left in {self.path} and taken as part of what is written there. "
                "--overwrite deletes nothing, so remove that or name another folder."
            )
        return self

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder, whose files then go to their places all together or not at all."""
        with updating(self.path, self.seals, through_links=True) as staged:
            yield staged
            files = {path.relative_to(staged).as_posix(): path for path in files_under(staged)}
            self.check(files)
            if self.renews:
                write_json(staged / RECORD, {**self._record(), **{name: file_checksum(p) for name, p in files.items()}})
            for name in (name for name in files if is_stream(self.path / name)):
                _pour(files[name], self.path / name)
                files[name].unlink()

    def _record(self) -> Mapping[str, str]:
        with suppress(OSError, ValueError, TypeError):
            return dict(json.loads((self.path / RECORD).read_bytes())) if self.renews else {}
        return {}


def require_distinct(files: Iterable[Path]) -> None:
    """Refuse outputs of one command that would replace each other."""
    uses = Counter(_followed(path) for path in files if not is_stream(path))
    folders = {folder for parent in {path.parent for path in uses} for folder in (parent, *parent.parents)}
    if shared := [path for path, count in uses.items() if count > 1 or path in folders]:
        raise UserError(f"{abridged(shared)}: two outputs would go there. Give each its own place.")


def is_stream(path: Path) -> bool:
    """A pipe, a device, or a descriptor such as /dev/stdout, whatever the shell has aimed that at."""
    if not path.exists() or path.is_dir():
        return False
    if not path.is_file() or _followed(path.parent) == _followed(Path("/dev/fd")):
        return True
    return path.is_symlink() and is_stream(path.parent / path.readlink())


def _check(files: Iterable[Path], overwrite: bool, inputs: Inputs) -> None:
    files = [path for path in files if not is_stream(path)]
    _require_writable({_followed(path).parent for path in files})
    existing = [path for path in files if path.exists()]
    if folders := [path for path in existing if path.is_dir()]:
        raise UserError(f"{abridged(folders, 4)}: a folder, where a file is to be written. Name another place.")
    read = {_identity(Path(path)) for path in inputs if existing and path and Path(path).exists()}
    if needed := [path for path in existing if _identity(path) in read]:
        raise UserError(
            f"{abridged(needed, 4)}: an input of this command, which is never replaced. Name another place."
        )
    if existing and not overwrite:
        raise UserError(
            f"{abridged(existing, 4)}: already exists and is left as it is. Name another place, or add --overwrite."
        )


def _require_writable(folders: Iterable[Path]) -> None:
    for folder in map(_followed, folders):
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        if not nearest.is_dir():
            raise UserError(f"{nearest}: already exists, and is not a folder. Name another place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise UserError(f"{nearest}: no permission to write there. Name another place.")


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _pour(source: Path, stream: Path) -> None:
    with source.open("rb") as content, stream.open("ab") as target:  # appending keeps what `>>` is aimed at
        shutil.copyfileobj(content, target)
