"""A split as inputs and labels: from the cache where that changes nothing, else from the host's data set."""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dcase_lgc.config.schema import Config
from dcase_lgc.console import progress_bar
from dcase_lgc.data.splits import Split
from dcase_lgc.features.cache import cached_records, file_stamps
from dcase_lgc.features.frontend import INPUTS, FrontEnd, Windows
from dcase_lgc.files import digest
from dcase_lgc.hosts.base import Host, Item
from dcase_lgc.networks import NETWORKS

FEATURE_VERSION = 2
# A clip that is too long by less than this share has little else to show, so one crop of it is cached.
_FIXED_CROP_SHARE = 0.05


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
        self.frontend = FrontEnd(config, NETWORKS.find(config.net.name, "net.name").reads)
        self.samples = np.array([file.samples_at(config.data.fs) for file in split.files.values()])
        is_cropped_anew = self.samples > (1 + _FIXED_CROP_SHARE) * config.clip_samples
        self.is_cached = ~is_cropped_anew & (host.items_are_fixed and config.training.tuned)
        self._rows = np.cumsum(self.is_cached) - 1
        self._record = np.dtype([
            *((name, "<f4", tuple(kind.shape[::-1])) for name, kind in self.frontend.kinds.items()),
            ("_labels", "<f4", (len(config.classes), config.clip_frames)),
            ("_audible", "?", (config.clip_frames,)),
        ], align=True)  # fmt: skip
        self._store = self._open_store() if self.is_cached.any() else np.empty(0, self._record)
        self._resident: dict[str, Tensor] = {}
        if not self.is_cached.all():
            _ = self._dataset  # built now, so that loader processes inherit it

    def __len__(self) -> int:
        return len(self.split.files)

    @property
    def stored_bytes(self) -> int:
        return self._store.nbytes

    def keep_on(self, device: torch.device) -> None:
        """Hold a wholly cached split on `device`, so that batches never cross the bus."""
        for key in self._record.names or ():
            stored = self._store[key]
            resident = torch.empty(stored.shape, dtype=torch.tensor(stored[0]).dtype, device=device)
            for start in range(0, len(self), 256):
                resident[start : start + 256] = torch.from_numpy(stored[start : start + 256].copy())
            self._resident[key] = resident

    def take(self, indices: Sequence[int], seed: Sequence[int] = ()) -> Windows:
        """`seed` decides crops, and whatever else a data set draws."""
        if self._resident:
            chosen = torch.tensor(indices).to(self._resident["mel"].device, non_blocking=True)
            taken = {key: values[chosen] for key, values in self._resident.items()}
        else:
            records = [self._store[self._rows[i]] if self.is_cached[i] else self._compute(i, seed) for i in indices]
            taken = {key: torch.from_numpy(np.stack([r[key] for r in records])) for key in self._record.names or ()}
        return Windows({name: taken[name].mT for name in self.frontend.kinds}, taken["_labels"], taken["_audible"])

    @cached_property
    def _dataset(self) -> Dataset[Item]:
        return self.host.dataset(self.split, self.config)

    def _compute(self, index: int, seed: Sequence[int] = ()) -> np.ndarray:
        dataset = self._dataset
        draws = not self.is_cached[index] or self.samples[index] > self.config.clip_samples
        with seeded([*seed, index]) if draws else nullcontext():
            audio, labels = dataset[index]
        length = self.samples[index] if self.host.items_are_fixed else len(np.trim_zeros(audio.numpy(), "b"))
        inputs, moved, audible = self.frontend.window(audio.numpy()[:length], labels, padded=True)
        fields = (*(x[0].T for x in inputs.values()), moved[0] if self.split.is_strong else labels, audible[0])
        return np.array(tuple(field.detach().numpy() for field in fields), self._record)

    def _open_store(self) -> np.ndarray:
        config, split = self.config, self.split
        shape = (config.feats.model_dump(), config.data.audio_max_len, config.data.net_subsample, config.classes)
        table = getattr(config.data, f"{split.name}_tsv", None)
        slot = digest(self.host.name, split.name, split.folder, table, shape, config.data.repair, self._record)
        added = [kind for name, kind in self.frontend.kinds.items() if name not in INPUTS.built_in]
        code = [Path(inspect.getfile(kind.compute)).read_bytes() for kind in added]  # its author may edit it
        version = digest(FEATURE_VERSION, code, file_stamps(split), split.rows_by_clip())
        return np.asarray(cached_records(slot, version, self._record, int(self.is_cached.sum()), self._compute_all))

    def _compute_all(self) -> Iterator[np.ndarray]:
        with progress_bar(f"Caching {self.split.name}", int(self.is_cached.sum())) as advance:
            for index in np.flatnonzero(self.is_cached).tolist():
                yield self._compute(index)
                advance()
