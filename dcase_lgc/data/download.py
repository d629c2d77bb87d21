"""`data download`: DESED, through the `desed` package. This is the only code that uses the network."""

import contextlib
import multiprocessing
import re
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from dcase_lgc import outdated
from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.console import say
from dcase_lgc.data.audio import probe
from dcase_lgc.data.tables import format_table, read_table
from dcase_lgc.errors import RunError, UserError
from dcase_lgc.files import PathLike, files_under, remove, write_text

SYNTHETIC_URL = "https://zenodo.org/record/6026841/files/dcase_synth.zip?download=1"
LISTS_URL = "https://zenodo.org/record/4639776/files/audioset_metadata.tar.gz?download=1"
STRONG_LIST_URL = "https://zenodo.org/record/6444477/files/audioset_strong.tsv?download=1"
MISSING_LIST = "missing_clips.tsv"
CLIPS_AT_A_TIME = 200
_YOUTUBE_LISTS = {
    "weak": TABLES["weak_tsv"],
    "unlabeled": "metadata/train/unlabel_in_domain.tsv",
    "test": TABLES["test_tsv"],
    "strong": TABLES["strong_tsv"],
}
_SYNTHETIC_FOLDERS = [
    Path(path).parent for split in ("synth", "synth_val") for path in (AUDIO[split], TABLES[f"{split}_tsv"])
]
# Causes that lie with one video, so that no repeat will help. Any other may lie with this machine or its network.
_GONE = re.compile(
    r"video (is )?(unavailable|not available|no longer|private)|private video|removed|terminated|copyright"
    r"|your country|your age|age-restricted|members|exceeds file length",
    re.IGNORECASE,
)
_BLOCKED = re.compile(r"try again later|not a bot|rate-limit|captcha", re.IGNORECASE)
_WRONG_REPLY = "{url}: the server sent something other than the {kind}. Try again later."


def download_data(root: PathLike, *, strong_real: bool = False, jobs: int = 3) -> dict[str, list[str]]:
    """Fetch what `root` still lacks, and return each split's clips that YouTube no longer has.

    Any other failure raises a `RunError` with its cause. What `root` already holds is kept.

    >>> len(download_data("desed", jobs=6)["weak"])
    """
    try:
        download = outdated.load("desed").download
    except ImportError as error:
        raise UserError(
            f"Downloading needs the desed package ({error}). "
            "In the project's folder: .venv/bin/pip install -e '.[download]'"
        ) from None
    if absent := [program for program in ("ffmpeg", "ffprobe") if not shutil.which(program)]:
        raise RunError(f"{' and '.join(absent)}: not on the PATH, so no clip could be cut. Install FFmpeg.")
    folder = Path(root).resolve()
    lists = {split: folder / table for split, table in _YOUTUBE_LISTS.items() if strong_real or split != "strong"}
    with _contained(folder / ".download"):
        _fetch_lists(download, folder, lists)
        clips = {split: _listed(folder, split, table) for split, table in lists.items()}
        _fetch_synthetic(download, folder)
        causes = _fetch_clips(download, [path for paths in clips.values() for path in paths], jobs)
    missing = {split: [path for path in paths if not path.is_file()] for split, paths in clips.items()}
    rows = [(path.name, split, causes.get(path, "not tried")) for split, paths in missing.items() for path in paths]
    write_text(folder / MISSING_LIST, format_table([("filename", "split", "cause"), *rows]))
    has_none = not any(len(missing[split]) < len(paths) for split, paths in clips.items())
    if failures := Counter(cause for cause in causes.values() if has_none or not _is_gone(cause)):
        raise RunError(
            f"{failures.total()} clips failed, most of them with: {failures.most_common(1)[0][0]}\n"
            f"{folder / MISSING_LIST} gives each cause. Check the network, update yt-dlp, or wait if YouTube has "
            "blocked you; the same command then goes on."
        )
    return {split: [path.name for path in paths] for split, paths in missing.items()}


@contextlib.contextmanager
def _contained(scratch: Path) -> Iterator[None]:
    """desed writes to the working folder and deletes any tmp/ there, prints its progress, and resets the warnings."""
    remove(scratch)
    scratch.mkdir(parents=True)
    try:
        with contextlib.chdir(scratch), contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            yield
    finally:
        remove(scratch)


def _fetch(fetch: Callable[..., object], url: str, target: str, **options: str) -> Path:
    try:
        fetch(url, target, **options)
    except shutil.ReadError:  # desed never looks at the server's status
        raise RunError(_WRONG_REPLY.format(url=url, kind="archive")) from None
    except (OSError, EOFError) as error:
        raise RunError(f"{url} could not be fetched: {error}. The same command goes on.") from None
    return Path(target)


def _is_list(path: Path) -> bool:
    """As against nothing, or a server's error page. A list that a user has edited, however badly, is still one."""
    start = path.read_bytes()[:4096].replace(b"\0", b"").lower() if path.is_file() else b""
    return (b"file" in start or b".wav" in start) and not re.match(rb"\W*(<[!?a-z]|\{)", start)


def _fetch_lists(download: ModuleType, root: Path, lists: dict[str, Path]) -> None:
    lacking = {split: table for split, table in lists.items() if not _is_list(table)}
    for table in filter(Path.is_file, lacking.values()):
        _set_aside(table)
    if lacking.keys() - {"strong"}:
        unpacked = _fetch(download.download_and_unpack_archive, LISTS_URL, "lists")
        for path in files_under(unpacked):
            _move_in(path, root / path.relative_to(unpacked))
    if "strong" in lacking:
        fetched = _fetch(download.download_file_from_url, STRONG_LIST_URL, "strong.tsv")
        try:
            read_table(fetched, ["filename"])
        except UserError:
            raise RunError(_WRONG_REPLY.format(url=STRONG_LIST_URL, kind="table")) from None
        _move_in(fetched, lacking["strong"])


def _fetch_synthetic(download: ModuleType, root: Path) -> None:
    if lacking := [folder for folder in _SYNTHETIC_FOLDERS if not (root / folder).is_dir()]:
        say("Downloading the synthetic soundscapes.")
        unpacked = _fetch(download.download_and_unpack_archive, SYNTHETIC_URL, "synthetic", archive_format="zip")
        for folder in lacking:
            _move_in(unpacked / "dcase_synth" / folder, root / folder)


def _move_in(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)


def _listed(root: Path, split: str, table: Path) -> list[Path]:
    names = read_table(table, ["filename"]).text("filename")
    return [root / AUDIO[split] / Path(name).name for name in dict.fromkeys(names)]


def _fetch_clips(download: ModuleType, clips: list[Path], jobs: int) -> dict[Path, str]:
    """Why each clip that was tried is still absent. Gives up once a whole round fails for no fault of its videos."""
    lacking, causes = [path for path in clips if not _keep_if_whole(path)], dict[Path, str]()
    for folder in dict.fromkeys(path.parent for path in lacking):
        paths = [path for path in lacking if path.parent == folder]
        for start in range(0, len(paths), CLIPS_AT_A_TIME):
            say(f"{folder.name}: {len(paths) - start} clips to go.")
            tried = paths[start : start + CLIPS_AT_A_TIME]
            causes |= (failed := _fetch_round(download, tried, jobs))
            if len(failed) == len(tried) and sum(not _is_gone(c) for c in failed.values()) > CLIPS_AT_A_TIME / 2:
                return causes
    return causes


def _fetch_round(download: ModuleType, clips: list[Path], jobs: int) -> dict[Path, str]:
    errors, otherwise = {}, "what arrived is not a whole audio file"
    try:
        # Only a forked worker has desed: a fresh one would fail to import it, and the pool would wait for ever.
        with patch.object(download, "Pool", multiprocessing.get_context("fork").Pool):
            failed = download.download_audioset_files(
                [path.name for path in clips], str(clips[0].parent), n_jobs=jobs, missing_files_tsv="missing.tsv"
            )
        errors = dict(failed.to_numpy().tolist()) if not failed.empty else {}
    except Exception as error:  # desed lets through whatever its own libraries raise
        otherwise = f"{type(error).__name__}: {error}"
    # Without the colours and the video's name, equal causes can be counted together.
    return {
        path: " ".join(re.sub(r"\x1b\[[\d;]*m|\[youtube\] [\w-]+:", "", errors.get(path.name, otherwise)).split())
        for path in clips
        if not _keep_if_whole(path)
    }


def _is_gone(cause: str) -> bool:
    return bool(_GONE.search(cause)) and not _BLOCKED.search(cause)


def _keep_if_whole(clip: Path) -> bool:
    """desed skips any file that exists, even one that an interrupted download cut short."""
    try:
        probe(clip)
    except UserError:
        if clip.is_file():
            _set_aside(clip)
        return False
    return True


def _set_aside(path: Path) -> None:
    path.replace(path.with_name(f"{path.name}.damaged"))
