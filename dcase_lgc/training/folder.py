"""Owning a run folder: one process at a time, and one conf for good."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dcase_lgc.config.loading import differences
from dcase_lgc.config.schema import Config
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation import results
from dcase_lgc.files import PARTIAL
from dcase_lgc.networks.checkpoint import Checkpoint

_LOCK = ".lock"
_REMEDY = "Nothing was changed; name another folder with --out."


def check_folder(folder: Path, config: Config) -> None:
    """Refuse a folder that holds anything but this same run."""
    if (folder / results.CONFIG).is_file():
        _require_same(folder, config)
    elif folder.is_file() or any(path.name != _LOCK and path.suffix != PARTIAL for path in folder.glob("*")):
        raise UserError(f"{folder} is in use, and not as the folder of a single run. {_REMEDY}")


def check_other_seeds(parent: Path, config: Config, fingerprints: Mapping[str, object]) -> None:
    """Refuse to put a run among seeds that it is no repeat of."""
    for folder in results.seed_folders(parent):
        if (folder / results.CONFIG).is_file():
            _require_same(folder, config, but="training.seed")
            read_last(folder, fingerprints)


def _require_same(folder: Path, config: Config, but: str = "") -> None:
    described = [
        f"{key} is {'unset' if old is None else old} there and {'unset' if new is None else new} here"
        for key, (old, new) in differences(results.read_config(folder), config).items()
        if key != but
    ]
    if described:
        raise UserError(f"{folder} holds a run of another conf: {abridged(described, 5)}. {_REMEDY}")


@contextmanager
def claimed(folder: Path, config: Config) -> Iterator[None]:
    check_folder(folder, config)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is training in {folder}. {_REMEDY}") from None
    except OSError as error:
        raise UserError(f"{folder}: can't be written ({error.strerror}). {_REMEDY}") from None
    with lock:
        check_folder(folder, config)  # again, now that no other process can write
        yield


def read_last(folder: Path, identity: Mapping[str, object]) -> Checkpoint | None:
    """The checkpoint to go on from, provided that nothing outside the conf has changed either."""
    if not (folder / results.LAST).exists():
        return None
    last = Checkpoint.read(folder / results.LAST)
    if changed := [name for name, value in identity.items() if last.training["identity"].get(name, value) != value]:
        raise UserError(f"{folder} holds a run that differs from this one in its {' and '.join(changed)}. {_REMEDY}")
    return last
