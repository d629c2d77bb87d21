"""Embeddings that the official `extract_embeddings.py` wrote: an input that is read by clip, and never computed."""

import hashlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import clip_id
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import Problems, UserError, abridged
from dcase_lgc.features.cache import Store, audio_checksums
from dcase_lgc.features.inputs import Input
from dcase_lgc.files import digest

# Our held-out weak clips aren't the recipe's, so a weak clip comes from whichever of the two files has it.
_FILES = {
    "synth": ["synth_train"],
    "strong": ["strong_train"],
    "weak": ["weak_train", "weak_val"],
    "unlabeled": ["unlabeled_train"],
    "synth_val": ["synth_val"],
    "test": ["devtest"],
}
# The script crops a long clip at a place that it doesn't record. DESED's few long clips stay within this share.
_MOST_EXCESS = 0.2
# AST's steps are no time axis: two class tokens come first, and then each band's times in turn.
_AST_TOKENS, _AST_BANDS, _AST_TIMES = 2, 12, 101
_AST_STEPS = _AST_TOKENS + _AST_BANDS * _AST_TIMES
_AGAIN = "Extract the embeddings again, or copy the file again."


class Extracted(Input):
    """In a batch, the steps always run over time, so that hooks move them with the mel.

    A global vector is repeated for each frame: a shift leaves it alone, and a cut blends two by their shares of time.
    AST's bands lie along the channels, with its class tokens in a last step, until the batch is scaled.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        steps = config.pretrained.resolved.get("steps", 1)
        self.steps_per_frame = {1: config.clip_frames, _AST_STEPS: _AST_TIMES - 1}.get(
            steps, steps
        ) / config.clip_frames

    @cached_property
    def shape(self) -> torch.Size:
        """Of a probe. The official network takes any number of steps."""
        return torch.Size([self.config.net.embedding_size, self.config.clip_frames])

    def over_time(self, x: Tensor) -> Tensor:
        """From `[clips, size, steps]` as stored."""
        if x.shape[2] != _AST_STEPS:
            return x.expand(-1, -1, self.config.clip_frames) if x.shape[2] == 1 else x
        tokens = F.pad(x[..., :_AST_TOKENS], (0, _AST_BANDS - _AST_TOKENS))
        grid = torch.cat([x[..., _AST_TOKENS:].unflatten(2, (_AST_BANDS, _AST_TIMES)), tokens[..., None]], dim=3)
        return grid.transpose(1, 2).flatten(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[1] == self.config.net.embedding_size:
            return x
        grid = x.unflatten(1, (_AST_BANDS, -1)).transpose(1, 2)
        return torch.cat([grid[:, :, :_AST_TOKENS, -1], grid[..., :-1].flatten(2)], dim=2)

    def add(self, sources: Tensor) -> Tensor:
        return sources.mean(0)


class Rows:
    """One split's embeddings, checked. No file stays open between reads, so loader processes share no handle."""

    def __init__(self, split: Split, config: Config) -> None:
        self.split, self.config, self.key = split, config, f"{config.net.embedding_type}_embeddings"
        _require_one_window(split, config)
        self.places = self._locate()
        stamps = [_stamp(path) for path in dict.fromkeys(path for path, _ in self.places.values())]
        record = np.dtype([("checksum", np.uint64), ("steps", np.int64)])
        slot = digest("extracted", split.name, split.folder, config.pretrained.model, self.key)
        version = digest(stamps, self.places, config.net.embedding_size)
        title = f"Checking the embeddings of {split.name}"
        found = Store(slot, version, record, len(self.places), title).open(partial(self._survey, record))
        self.checksums: list[int] = found["checksum"].tolist()
        self.steps = config.pretrained.resolved.get("steps") or int(found["steps"][:1].sum())
        for clip, steps in zip(self.places, found["steps"].tolist(), strict=True):
            if steps != self.steps:
                raise UserError(
                    f"{self.places[clip][0]}: {clip} has {steps} steps, but this model's clips have {self.steps}. "
                    "Extract every split with the same encoder."
                )
        self._require_same_audio(digest(slot, "audio"))

    def read(self, clips: Sequence[str]) -> Tensor:
        """`[clips, size, steps]`; a global vector has one step."""
        return torch.from_numpy(np.stack(list(self._each(clips))))

    def _each(self, clips: Iterable[str]) -> Generator[np.ndarray]:
        for path, places in groupby((self.places[clip] for clip in clips), key=lambda place: place[0]):
            with _opened(path, self.key) as stored:
                for _, number in places:
                    row = np.stack(row) if (row := stored[number]).dtype == object else row  # 2022: of any length
                    yield (row[:, None] if row.ndim == 1 else row).astype(np.float32, copy=False)

    def _locate(self) -> dict[str, tuple[Path, int]]:
        pretrained, split = self.config.pretrained, self.split
        folder = Path(str(pretrained.extracted_embeddings_dir), str(pretrained.model))
        paths = [folder / f"{name}.hdf5" for name in _FILES[split.name]]
        if not (present := [path for path in paths if path.is_file()]):
            raise UserError(
                f"{paths[0]} does not exist, and {split.name} needs it. Write it with the official "
                "extract_embeddings.py, or name the folder of FOLDER/MODEL/*.hdf5 with "
                "--set pretrained.extracted_embeddings_dir=FOLDER."
            )
        places = {
            clip: (path, number)
            for path in reversed(present)
            for clip, number in _row_numbers(_stamp(path), self.key).items()
        }
        if lacking := [clip for clip in split.files if clip not in places]:
            raise UserError(
                f"{abridged(present)}: no embeddings for {len(lacking)} of the {len(split.files)} clips in "
                f"{split.folder}: {abridged(lacking, 3)}. The extraction was cut short, or ran on other clips. {_AGAIN}"
            )
        return {clip: places[clip] for clip in split.files}

    def _survey(self, record: np.dtype, first: int) -> Iterator[np.ndarray]:
        clips, size = list(self.places)[first:], self.config.net.embedding_size
        with closing(self._each(clips)) as rows:
            for clip, row in zip(clips, rows, strict=True):
                path = self.places[clip][0]
                if not row.any() or not np.isfinite(row).all():
                    raise UserError(f"{path}: the embeddings of {clip} are blank or not numbers. {_AGAIN}")
                if row.shape[:-1] != (size,):
                    raise UserError(
                        f"{path}: its {self.key} have the size {len(row)}, but net.embedding_size is {size}. "
                        "Set that, or name the embeddings of another pretrained.model."
                    )
                checksum = int.from_bytes(hashlib.sha256(np.ascontiguousarray(row).data).digest()[:8])
                yield np.array((checksum, row.shape[1]), record)

    def _require_same_audio(self, slot: str) -> None:
        """Dates alone prove nothing, as a copy has new ones. So compare the audio with what these rows first met."""
        now = audio_checksums(self.split)
        store = Store(slot, digest(list(self.places), self.checksums), np.dtype(np.uint64), len(now))
        then = store.open(lambda first: np.array(now[first:], np.uint64)).tolist()
        for (clip, (path, _)), old, new in zip(self.places.items(), then, now, strict=True):
            if old != new and (audio := self.split.files[clip]).modified > path.stat().st_mtime_ns:
                raise UserError(
                    f"{path} is stale: {audio.path} has changed since it was written. "
                    "Extract the embeddings again or, if the sound is the same, touch the file."
                )


def resolve_extracted(config: Config, splits: Iterable[Split]) -> Config:
    """Check every split's embeddings, and state in the conf how many steps a clip has."""
    problems = Problems()
    for split in splits:
        with problems.gather():
            config = updated(config, {"pretrained.resolved.steps": Rows(split, config).steps})
    problems.raise_any()
    return config


def _require_one_window(split: Split, config: Config) -> None:
    seconds = config.data.audio_max_len
    if config.data.own_sources:
        raise UserError(
            "Extracted embeddings need DESED's layout. For other recordings, name an encoder, as whisper.yaml does."
        )
    if long := [clip for clip, file in split.files.items() if file.seconds > (1 + _MOST_EXCESS) * seconds]:
        raise UserError(
            f"{split.folder}: {abridged(long, 3)} last well over data.audio_max_len, {seconds} s, and extracted "
            "embeddings describe an unknown part of such a clip. Cut them into clips of that length and extract again."
        )


def _stamp(path: Path) -> tuple[Path, int, int]:
    status = path.stat()
    return path, status.st_size, status.st_ctime_ns + status.st_mtime_ns


@lru_cache(len(_FILES) + 1)
def _row_numbers(stamp: tuple[Path, int, int], key: str) -> dict[str, int]:
    """The 2023 form lists the stems in order, and the 2022 form has an attribute for each."""
    with _opened(stamp[0], key) as stored:
        listed = {stem.decode(): number for number, stem in enumerate(stored.file.get("filenames", np.empty(0))[:])}
        return {clip_id(f"{stem}.wav"): int(number) for stem, number in (listed or stored.attrs).items()}


@contextmanager
def _opened(path: Path, key: str) -> Iterator[h5py.Dataset]:
    try:
        with h5py.File(path, "r") as file:
            yield file[key]
    except (OSError, KeyError, ValueError, IndexError, RuntimeError, AttributeError, TypeError) as error:
        raise UserError(
            f"{path}: damaged, still being written, or not a file of {key} ({error!s:.150}). {_AGAIN}"
        ) from None
