"""A split as inputs and labels: from the cache where that changes nothing, else from the host's data set."""

import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from dcase_lgc.console import progress_bar
from dcase_lgc.data.splits import Split
from dcase_lgc.features import Input
from dcase_lgc.features.cache import Store, file_stamps
from dcase_lgc.features.extracted import Rows
from dcase_lgc.features.frontend import FrontEnd, Windows
from dcase_lgc.files import digest
from dcase_lgc.hosts.base import Host, Item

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
    """Each input has a store of its own, so that new labels or another mel leave costly embeddings as they are.

    That of an extracted input is the user's file, which is read where it lies.
    """

    def __init__(self, split: Split, frontend: FrontEnd, host: Host) -> None:
        self.split, self.frontend, self.config, self.host = split, frontend, frontend.config, host
        config = self.config
        self.samples = np.array([file.samples_at(config.data.fs) for file in split.files.values()])
        is_cropped_anew = self.samples > (1 + _FIXED_CROP_SHARE) * config.clip_samples
        self.is_cached = ~is_cropped_anew & (host.items_are_fixed and config.training.tuned)
        self._rows = np.cumsum(self.is_cached) - 1
        self.stores = {name: self._store_for(name, frontend.kinds[name]) for name in frontend.computed}
        self.extracted = {name: Rows(split, config) for name in frontend.extracted}
        self._names = list(split.files)
        self._resident: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self.split.files)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Each input, `_labels` and `_audible` of the cached clips, mapped from disk. The first use fills the cache."""
        if not self.is_cached.all():
            _ = self._dataset  # built now, so that loader processes inherit it
        filled = [store.open(partial(self._records, name)) for name, store in self.stores.items()]
        return {key: records[key] for records in filled for key in records.dtype.names or ()}

    def keep_on(self, device: torch.device) -> None:
        """Hold a wholly cached split on `device`, so that batches never cross the bus."""
        for key, stored in self.columns.items():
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
            clips = [self._cached(i) if self.is_cached[i] else self._compute(i, seed, self.stores) for i in indices]
            taken = {key: torch.from_numpy(np.stack([clip[key] for clip in clips])) for key in clips[0]}
        inputs = {name: taken[name].mT for name in self.stores} | self.read([self._names[i] for i in indices])
        return Windows(inputs, taken["_labels"], taken["_audible"])

    def read(self, clips: Sequence[str]) -> dict[str, Tensor]:
        """The extracted inputs of these clips, which hold for every window of them."""
        return {
            name: self.frontend.extracted[name].over_time(rows.read(clips)) for name, rows in self.extracted.items()
        }

    def _cached(self, index: int) -> dict[str, np.ndarray]:
        return {key: column[self._rows[index]] for key, column in self.columns.items()}

    @cached_property
    def _dataset(self) -> Dataset[Item]:
        return self.host.dataset(self.split, self.config)

    def _compute(self, index: int, seed: Sequence[int], names: Collection[str]) -> dict[str, np.ndarray]:
        dataset = self._dataset
        draws = not self.is_cached[index] or self.samples[index] > self.config.clip_samples
        with seeded([*seed, index]) if draws else nullcontext():
            audio, labels = dataset[index]
        length = self.samples[index] if self.host.items_are_fixed else len(np.trim_zeros(audio.numpy(), "b"))
        inputs, moved, audible = self.frontend.window(audio.numpy()[:length], labels, padded=True, only=names)
        targets = {"_labels": moved[0] if self.split.is_strong else labels, "_audible": audible[0]}
        return {key: x.detach().numpy() for key, x in ({name: x[0].T for name, x in inputs.items()} | targets).items()}

    def _store_for(self, name: str, kind: Input) -> Store:
        config, split = self.config, self.split
        fields: list[tuple] = [(name, torch.empty(0, dtype=kind.dtype).numpy().dtype, tuple(kind.shape[::-1]))]
        slot = [self.host.name, split.name, split.folder, config.clip_samples, config.frame_samples, config.repairs]
        version = [FEATURE_VERSION, kind.version, file_stamps(split)]
        if name == "mel":
            frames = config.clip_frames
            fields += [("_labels", np.float32, (len(config.classes), frames)), ("_audible", np.bool_, (frames,))]
            slot += [kind.version, config.classes, getattr(config.data, f"{split.name}_tsv", None)]
            version.append(split.rows_by_clip())
        else:  # silences are found on the mel's grid
            slot += [config.feats.n_window, config.feats.hop_length, config.pretrained.model]
        record = np.dtype(fields, align=True)
        return Store(digest(slot, record), digest(version), record, int(self.is_cached.sum()))

    def _records(self, name: str, first: int) -> Iterator[np.ndarray]:
        store = self.stores[name]
        with progress_bar(f"Caching the {name} of {self.split.name}", store.count, first) as advance:
            for index in np.flatnonzero(self.is_cached)[first:].tolist():
                computed = self._compute(index, (), [name])
                yield np.array(tuple(computed[key] for key in store.record.names or ()), store.record)
                advance()
