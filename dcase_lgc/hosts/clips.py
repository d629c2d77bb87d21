"""A split as mel features and labels: from the cache where that changes nothing, else from the host's data set."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dcase_lgc.config.schema import Config
from dcase_lgc.console import progress_bar
from dcase_lgc.data.splits import Split
from dcase_lgc.features.cache import cached_records
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.files import digest
from dcase_lgc.hosts.base import Host, Item

FEATURE_VERSION = 1


@contextmanager
def seeded(seed: Sequence[int]) -> Iterator[None]:
    """Seed every generator that a data set might draw from, and put each back afterwards."""
    number = int(np.random.SeedSequence(seed).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        random.seed(number)
        np.random.seed(number)  # noqa: NPY002
        torch.default_generator.manual_seed(number)
        yield
    random.setstate(python_state)
    np.random.set_state(numpy_state)  # noqa: NPY002


class Clips:
    def __init__(self, split: Split, config: Config, host: Host) -> None:
        self.split, self.config, self.host = split, config, host
        self.frontend = FrontEnd(config)
        self.is_cropped = np.array(
            [file.samples_at(config.data.fs) > config.clip_samples for file in split.files.values()]
        )
        self.is_cached = ~self.is_cropped & (host.items_are_fixed and config.training.tuned)
        self._rows = np.cumsum(self.is_cached) - 1
        self._record = np.dtype([
            ("mel", "<f4", (config.mel_frames, config.feats.n_mels)),
            ("labels", "<f4", (len(config.classes), config.clip_frames)),
        ])  # fmt: skip
        self._store = self._open_store() if self.is_cached.any() else np.empty(0, self._record)
        self._resident: tuple[Tensor, Tensor] | None = None
        if not self.is_cached.all():
            _ = self._dataset  # built now, so that loader processes inherit it

    def __len__(self) -> int:
        return len(self.split.files)

    @property
    def stored_bytes(self) -> int:
        return self._store.nbytes

    def keep_on(self, device: torch.device) -> None:
        """Hold a wholly cached split on `device`, so that batches never cross the bus."""
        mel, labels = (torch.empty(self._store[key].shape, device=device) for key in ("mel", "labels"))
        for start in range(0, len(self), 256):
            rows = slice(start, start + 256)
            mel[rows], labels[rows] = (torch.from_numpy(self._store[key][rows].copy()) for key in ("mel", "labels"))
        self._resident = mel, labels

    def take(self, indices: Sequence[int], seed: Sequence[int] = ()) -> tuple[Tensor, Tensor]:
        """Mel as `[clips, mel frames, bands]`, and labels. `seed` decides crops and whatever else a data set draws."""
        if self._resident:
            chosen = torch.tensor(indices).to(self._resident[0].device, non_blocking=True)
            return self._resident[0][chosen], self._resident[1][chosen]
        records = [self._store[self._rows[i]] if self.is_cached[i] else self._compute(i, seed) for i in indices]
        mel, labels = (torch.from_numpy(np.stack([record[key] for record in records])) for key in ("mel", "labels"))
        return mel, labels

    @cached_property
    def _dataset(self) -> Dataset[Item]:
        return self.host.dataset(self.split, self.config)

    def _compute(self, index: int, seed: Sequence[int] = ()) -> np.ndarray:
        dataset = self._dataset
        with nullcontext() if self.is_cached[index] else seeded([*seed, index]):
            audio, labels = dataset[index]
        return np.array((self.frontend.mel(audio[None])[0].T.numpy(), labels.numpy()), self._record)

    def _open_store(self) -> np.ndarray:
        config, split = self.config, self.split
        shape = (config.feats.model_dump(), config.data.audio_max_len, config.data.net_subsample, config.classes)
        slot = digest(
            FEATURE_VERSION,
            self.host.name,
            split.name,
            split.folder,
            getattr(config.data, f"{split.name}_tsv", None),
            shape,
        )
        version = digest([(str(f.path), f.size, f.modified) for f in split.files.values()], split.rows_by_clip())
        return np.asarray(cached_records(slot, version, self._record, int(self.is_cached.sum()), self._compute_all))

    def _compute_all(self) -> Iterator[np.ndarray]:
        with progress_bar(f"Caching {self.split.name}", int(self.is_cached.sum())) as advance:
            for index in np.flatnonzero(self.is_cached).tolist():
                yield self._compute(index)
                advance()
