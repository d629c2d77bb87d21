"""A split as inputs and labels: from the cache where that changes nothing, else from the host's data set."""

import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from itertools import batched, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from dcase_lgc.data.audio import Samples
from dcase_lgc.data.splits import Split
from dcase_lgc.features import Input
from dcase_lgc.features.cache import Store, file_stamps
from dcase_lgc.features.extracted import Rows
from dcase_lgc.features.frontend import FrontEnd, Windows
from dcase_lgc.files import digest
from dcase_lgc.hosts.base import Host, Item

FEATURE_VERSION = 2
# A clip that is too long by less than this share has little else to show, so one crop of it is cached.
SLIGHT_EXCESS = 0.05
UNKNOWN = -1
_PIECE_WINDOWS, _SMALLEST_SHARED_BYTES = 32, 2**24
_ENCODED_AT_ONCE = 32


class Window(NamedTuple):
    """One window's audio, and its labels as `[classes, frames]`."""

    clip: str
    audio: Samples
    labels: Tensor
    padded: bool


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
    """A split's windows: here one for each clip, which the host's data set pads or crops.

    Each input has a store of its own, so that new labels or another mel leave costly embeddings as they are.
    That of an extracted input is the user's file, which is read where it lies.
    """

    def __init__(self, split: Split, frontend: FrontEnd, host: Host) -> None:
        self.split, self.frontend, self.config, self.host = split, frontend, frontend.config, host
        self.samples = np.array([file.samples_at(self.config.data.fs) for file in split.files.values()])
        self.owners, self.firsts, self.is_cached = self._windows()
        self._rows = np.cumsum(self.is_cached) - 1
        self.stores = {name: self._store_for(name, frontend.kinds[name]) for name in frontend.computed}
        self.extracted = {name: Rows(split, self.config) for name in frontend.extracted}
        self._names = list(split.files)
        self._resident: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self.owners)

    def windows_of(self, recordings: Iterable[int]) -> list[int]:
        return [index for each in recordings for index in range(*np.searchsorted(self.owners, [each, each + 1]))]

    def are_as_predicted(self, padded: bool) -> NDArray[np.bool_]:
        """For each recording, whether its windows here are those that `predict` would make."""
        shortest = 0 if padded or self.config.pads_short_audio else self.config.clip_samples
        return (shortest <= self.samples) & (self.samples <= self.config.window_samples)

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Each input, `_labels` and `_audible` of the cached windows, as mapped. The first use fills the cache."""
        if not self.is_cached.all():
            _ = self._dataset  # built now, so that loader processes inherit it
        return _columns(
            store.open(partial(self._records, name), self._cuts(name)) for name, store in self.stores.items()
        )

    def keep_on(self, device: torch.device) -> None:
        """Hold a wholly cached split on `device`, so that batches never cross the bus."""
        for key, stored in self.columns.items():
            resident = torch.empty(stored.shape, dtype=torch.tensor(stored[0]).dtype, device=device)
            for start in range(0, len(self), 256):
                resident[start : start + 256] = torch.from_numpy(stored[start : start + 256].copy())
            self._resident[key] = resident

    def take(self, indices: Sequence[int], seed: Sequence[int] = ()) -> Windows:
        """These windows. `seed` decides crops, and whatever else a data set draws. A label may be `UNKNOWN`."""
        if self._resident:
            chosen = torch.tensor(indices).to(self._resident["mel"].device, non_blocking=True)
            taken = {key: values[chosen] for key, values in self._resident.items()}
        else:
            columns = self.columns and _columns(store.mapped() for store in self.stores.values() if store.count)
            windows = [
                {key: column[self._rows[i]] for key, column in columns.items()}
                if self.is_cached[i]
                else self._compute([self._item(i, seed)], self.stores)[0]
                for i in indices
            ]
            taken = {key: torch.from_numpy(np.stack([window[key] for window in windows])) for key in windows[0]}
        extracted = self.read([self._names[i] for i in indices]) if self.extracted else {}
        return Windows({name: taken[name].mT for name in self.stores} | extracted, taken["_labels"], taken["_audible"])

    def read(self, clips: Sequence[str]) -> dict[str, Tensor]:
        """The extracted inputs of these clips, which hold for every window of them."""
        return {
            name: self.frontend.extracted[name].over_time(rows.read(clips)) for name, rows in self.extracted.items()
        }

    def _windows(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
        """For each window: its recording, its first frame there, and whether it is cached."""
        is_cropped_anew = self.samples > (1 + SLIGHT_EXCESS) * self.config.clip_samples
        is_cached = ~is_cropped_anew & (self.host.items_are_fixed and self.config.training.tuned)
        return np.arange(len(is_cached)), np.zeros(len(is_cached), np.int64), is_cached

    @cached_property
    def _dataset(self) -> Dataset[Item]:
        return self.host.dataset(self.split, self.config)

    def _item(self, index: int, seed: Sequence[int] = ()) -> Window:
        dataset = self._dataset
        draws = not self.is_cached[index] or self.samples[index] > self.config.clip_samples
        with seeded([*seed, index]) if draws else nullcontext():
            audio, labels = dataset[index]
        length = self.samples[index] if self.host.items_are_fixed else len(np.trim_zeros(audio.numpy(), "b"))
        return Window(self._names[index], audio.numpy()[:length], labels, padded=True)

    def _cached_items(self, first: int) -> Iterator[Window]:
        return map(self._item, np.flatnonzero(self.is_cached)[first:].tolist())

    def _compute(self, windows: Sequence[Window], names: Collection[str]) -> list[dict[str, np.ndarray]]:
        clips, audios, given, padded = zip(*windows, strict=True)
        inputs, moved, audible = self.frontend.windows(audios, given, padded=padded[0], only=names)
        labels = moved if self.split.is_strong else torch.stack(given)
        for own, covered in zip(labels, map(self.split.covered.get, clips), strict=True):
            if covered is not None:
                own[[name not in covered for name in self.config.classes]] = UNKNOWN
        columns = {name: x.mT for name, x in inputs.items()} | {"_labels": labels, "_audible": audible}
        return [{key: x[row].detach().numpy() for key, x in columns.items()} for row in range(len(windows))]

    def _store_for(self, name: str, kind: Input) -> Store:
        config, split = self.config, self.split
        fields: list[tuple] = [(name, torch.empty(0, dtype=kind.dtype).numpy().dtype, tuple(kind.shape[::-1]))]
        slot = [self.host.name, split.name, split.folder, config.clip_samples, config.frame_samples, config.repairs]
        slot += [config.data.padded_seconds] if split.is_windowed else []
        version = [FEATURE_VERSION, kind.version, file_stamps(split)]
        if name == "mel":
            frames = config.clip_frames
            fields += [("_labels", np.float32, (len(config.classes), frames)), ("_audible", np.bool_, (frames,))]
            slot += [kind.version, config.classes, split.table]
            version.append(split.described_labels())
        else:  # silences are found on the mel's grid
            slot += [config.feats.n_window, config.feats.hop_length, config.pretrained.model]
        record, title = np.dtype(fields, align=True), f"Caching the {name} of {split.name}"
        return Store(digest(slot, record), digest(version), record, int(self.is_cached.sum()), title)

    def _cuts(self, name: str) -> list[int]:
        """Where the fill may be shared out: between files, as each is decoded once. An encoder uses all cores."""
        if name == "embeddings" or self.stores[name].lacking_bytes < _SMALLEST_SHARED_BYTES:
            return []
        if not self.split.is_windowed:
            _ = self._dataset
        paths = [file.path for file in self.split.files.values()]
        owners, cuts = self.owners[self.is_cached].tolist(), [0]
        for row, (before, owner) in enumerate(pairwise(owners), start=1):
            if row >= cuts[-1] + _PIECE_WINDOWS and paths[before] != paths[owner]:
                cuts.append(row)
        return cuts

    def _records(self, name: str, first: int) -> Iterator[np.ndarray]:
        record, items = self.stores[name].record, self._cached_items(first)
        size = _ENCODED_AT_ONCE if name == "embeddings" and torch.cuda.is_available() else 1
        for windows in batched(items, size):
            for computed in self._compute(windows, [name]):
                yield np.array(tuple(computed[key] for key in record.names or ()), record)


def _columns(stores: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    return {key: records[key] for records in stores for key in records.dtype.names or ()}
