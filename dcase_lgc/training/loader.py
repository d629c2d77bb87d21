"""Training batches. Each is a pure function of the seed and its number, which is what makes resuming exact."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, groupby
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, RandomSampler

from dcase_lgc.config.schema import PARTS, Config, Part
from dcase_lgc.features.frontend import FrontEnd, Windows
from dcase_lgc.hooks.batch import Batch, sizes_of
from dcase_lgc.hosts import Host
from dcase_lgc.hosts.clips import UNKNOWN, Clips, seeded
from dcase_lgc.training.sampling import CoveringSampler

Entry = tuple[Clips, int]


@dataclass(frozen=True)
class World:
    """This process's place among those that train one model together."""

    rank: int = 0
    size: int = 1


def derive_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


class BatchLoader(Dataset[Batch]):
    def __init__(
        self,
        parts: Mapping[Part, list[Entry]],
        config: Config,
        host: Host,
        frontend: FrontEnd,
        sampler: CoveringSampler | None,
    ) -> None:
        """Without a `sampler`, the host's makes the batches."""
        self.parts, self.config, self.host, self.frontend, self.sampler = parts, config, host, frontend, sampler
        self.world = World()
        self.shares = {part: share for part, share in zip(PARTS, config.training.batch_size, strict=True) if share}
        self.entries = [entry for part in self.shares for entry in parts[part]]
        self.sources = list(dict.fromkeys(clips for clips, _ in self.entries))
        covered = [next(iter(clips.split.covered.values()), None) for clips in self.sources]
        self._coverage = {clips: covered.index(own) for clips, own in zip(self.sources, covered, strict=True)}
        self._planned: tuple[int, list[list[int]]] | None = None
        self.steps_per_epoch = len(self._plan(0)) // config.training.accumulate_batches
        self.batches_per_epoch = self.steps_per_epoch * config.training.accumulate_batches

    @property
    def is_cached(self) -> bool:
        return all(clips.is_cached.all() and not clips.extracted for clips in self.sources)

    def _plan(self, epoch: int) -> list[list[int]]:
        if not self._planned or self._planned[0] != epoch:
            seed = derive_seed(self.config.training.seed, epoch)
            self._planned = epoch, self.sampler.epoch(seed) if self.sampler else self._hosts_epoch(seed)
        return self._planned[1]

    def _hosts_epoch(self, seed: int) -> list[list[int]]:
        generator = torch.Generator().manual_seed(seed)
        samplers = [RandomSampler(range(len(self.parts[part])), generator=generator) for part in self.shares]
        with seeded([seed]):
            return [list(batch) for batch in self.host.batch_sampler(samplers, list(self.shares.values()))]

    def __getitem__(self, number: int) -> Batch:
        """This rank's slice of each part of batch `number`, counted from the start of the run."""
        epoch, position = divmod(number, self.batches_per_epoch)
        # Every share is a multiple of the world's size, so striding splits each part evenly.
        indices = self._plan(epoch)[position][self.world.rank :: self.world.size]
        strong, weak, unlabelled = (share // self.world.size for share in self.config.training.batch_size)
        return self._assemble([self.entries[i] for i in indices], (strong, weak, unlabelled), number)

    def every_clip(self) -> Iterator[Batch]:
        for part in self.shares:
            for entries in batched(self.parts[part], self.config.training.batch_size_val):
                yield self._assemble(entries, sizes_of(part, len(entries)), 0)

    def _assemble(self, entries: Sequence[Entry], sizes: tuple[int, int, int], number: int) -> Batch:
        runs = [
            clips.take([index for _, index in run], (self.config.training.seed, number))
            for clips, run in groupby(entries, key=lambda entry: entry[0])
        ]
        inputs, labels, _ = Windows.join(runs)
        tags, known = labels.amax(2), labels != UNKNOWN
        fields: dict[str, Any] = {"others": inputs, "kinds": self.frontend.kinds}
        fields["coverage"] = tuple(self._coverage[clips] for clips, _ in entries)
        batch = Batch(inputs.pop("mel"), labels.relu(), tags.relu(), sizes, **fields)
        return replace(batch, known_frames=batch.known_frames & known, known_clips=batch.known_clips & known.all(2))
