"""The one way to read a user's text, and the one way to write safely."""

import hashlib
import json
import os
import shutil
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import charset_normalizer
import platformdirs

from dcase_lgc.errors import UserError

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


def plain(text: str) -> str:
    """Text in which names that look the same are the same."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def read_text(path: Path, most_megabytes: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_megabytes * 2**20 + 1)
    except OSError as error:
        raise UserError(f"{path}: can't be read ({error.strerror}). Check the path.") from None
    if len(content) > most_megabytes * 2**20:
        raise UserError(f"{path}: larger than the limit of {most_megabytes} MB for this kind of file.")
    readings = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # Valid UTF-8 is no accident, even if another reading looks more like a language.
    text = min(readings, key=lambda reading: reading.encoding != "utf_8" or "\0" in str(reading), default=None)
    if text is None or "\0" in str(text):
        raise UserError(f"{path}: not a text file. Save it as plain UTF-8 text.")
    return plain(str(text))


@contextmanager
def replacing(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path for a new file or folder, which takes `target`'s place only once it is whole.

    A folder replaces only an empty one. A `durable` file survives a power cut too, at a millisecond or more apiece.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}{PARTIAL}")
    remove(partial)
    try:
        yield partial
        if durable and partial.is_file():
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        remove(partial)


@contextmanager
def updating(folder: Path, withdrawn: Sequence[str] = (), *, through_links: bool = False) -> Iterator[Path]:
    """Yield an empty folder, whose files then move to the same places in `folder`. A failure undoes every move.

    The `withdrawn` files and folders go first and their successors come last, so that a file which marks
    the folder as finished never stands beside a mixture of old and new, even if the process is killed.
    """
    folder = Path(os.path.realpath(folder))
    is_new = not folder.exists()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    with tempfile.TemporaryDirectory(PARTIAL, ".", nearest) as scratch:
        (staged := Path(scratch, "new")).mkdir()
        yield staged
        with ExitStack() as undo:
            if is_new and not folder.exists():
                _move(staged, folder, undo)
            else:
                last = {staged / name for name in withdrawn}
                sources = sorted(files_under(staged), key=last.__contains__)
                targets = [folder / source.relative_to(staged) for source in sources]
                targets = [Path(os.path.realpath(path)) for path in targets] if through_links else targets
                gone = [path for name in withdrawn if not ((path := folder / name).is_symlink() and through_links)]
                for number, path in enumerate(filter(os.path.lexists, [*gone, *targets])):
                    _move(path, Path(scratch, str(number)), undo)
                for source, target in zip(sources, targets, strict=True):
                    _move(source, target, undo)
            undo.pop_all()


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    for parent in reversed(list(takewhile(lambda path: not path.exists(), target.parents))):
        parent.mkdir(exist_ok=True)
        undo.callback(parent.rmdir)
    # Registered beforehand, since Ctrl-C can arrive between the move and the next line.
    undo.callback(lambda: remove(target) if os.path.lexists(source) else shutil.move(target, source))
    shutil.move(source, target)


def files_under(folder: Path) -> list[Path]:
    return sorted(filter(Path.is_file, folder.rglob("*")))


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def cache_folder() -> Path:
    return Path(os.environ.get("DCASE_LGC_CACHE") or platformdirs.user_cache_path("dcase-lgc")).absolute()


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:20]
