"""The one way to read a user's text, and the one way to write safely."""

import hashlib
import json
import os
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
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
    text = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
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


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is left as it is. Name a new or an empty folder.")


def cache_folder() -> Path:
    return Path(os.environ.get("DCASE_LGC_CACHE") or platformdirs.user_cache_path("dcase-lgc")).absolute()


def optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str, sort_keys=True).encode()).hexdigest()[:20]
