"""`data download`: DESED, through the `desed` package. This is the only code that uses the network."""

import contextlib
import shutil
from pathlib import Path
from types import ModuleType

from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.console import say
from dcase_lgc.data.audio import probe
from dcase_lgc.data.tables import format_table, read_table
from dcase_lgc.errors import UserError
from dcase_lgc.files import PathLike, remove, write_text

SYNTHETIC_URL = "https://zenodo.org/record/6026841/files/dcase_synth.zip?download=1"
MISSING_LIST = "missing_clips.tsv"
_YOUTUBE_LISTS = {
    "weak": TABLES["weak_tsv"],
    "unlabeled": "metadata/train/unlabel_in_domain.tsv",
    "test": TABLES["test_tsv"],
    "strong": TABLES["strong_tsv"],
}
_SYNTHETIC_FOLDERS = [
    Path(path).parent for split in ("synth", "synth_val") for path in (AUDIO[split], TABLES[f"{split}_tsv"])
]


def download_data(root: PathLike, *, strong_real: bool = False, jobs: int = 3) -> dict[str, list[str]]:
    """Fetch what `root` still lacks, and return each split's clips that could not be had."""
    try:
        from desed import download
    except ImportError as error:
        raise UserError(
            f"Downloading needs the desed package ({error}). In the project's folder: pip install '.[download]'"
        ) from None
    folder = Path(root).resolve()
    lists = {split: folder / table for split, table in _YOUTUBE_LISTS.items() if strong_real or split != "strong"}
    # desed leaves files in the working folder, and deletes any tmp/ that it finds there.
    scratch = folder / ".download"
    remove(scratch)
    scratch.mkdir(parents=True)
    with contextlib.chdir(scratch):
        _fetch_synthetic(download, folder, scratch / "unpacked")
        _set_aside_damaged(folder, lists)
        download.download_audioset_data(str(folder), audioset=strong_real, n_jobs=jobs)
    remove(scratch)
    _set_aside_damaged(folder, lists)
    missing = {
        split: [p.name for p in _listed(folder, split, table) if not p.is_file()] for split, table in lists.items()
    }
    rows = [(name, split) for split, names in missing.items() for name in names]
    write_text(folder / MISSING_LIST, format_table([("filename", "split"), *rows]))
    return missing


def _fetch_synthetic(download: ModuleType, root: Path, unpacked: Path) -> None:
    if lacking := [folder for folder in _SYNTHETIC_FOLDERS if not (root / folder).is_dir()]:
        say("Downloading the synthetic soundscapes.")
        download.download_and_unpack_archive(SYNTHETIC_URL, str(unpacked), archive_format="zip")
        for folder in lacking:
            (root / folder).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(unpacked / "dcase_synth" / folder, root / folder)


def _listed(root: Path, split: str, table: Path) -> list[Path]:
    names = read_table(table, ["filename"]).text("filename") if table.is_file() else []
    return [root / AUDIO[split] / Path(name).name for name in dict.fromkeys(names)]


def _set_aside_damaged(root: Path, lists: dict[str, Path]) -> None:
    """desed skips any file that exists, even one that an interrupted download cut short."""
    for split, table in lists.items():
        for path in filter(Path.is_file, _listed(root, split, table)):
            try:
                probe(path)
            except UserError:
                path.replace(path.with_name(f"{path.name}.damaged"))
