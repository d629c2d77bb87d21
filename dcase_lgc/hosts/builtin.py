"""The built-in host: the few parts of the baseline that a run needs, so that it needs nothing else."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

import torch
from torch import Tensor
from torch.utils.data import Dataset, Sampler

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import pad_to, read_audio
from dcase_lgc.data.splits import Split
from dcase_lgc.hosts.base import Host, Item


def encode_events(events: Iterable[tuple], config: Config) -> Tensor:
    """`[classes, frames]`, with each onset rounded down to a frame and each offset up.

    An event is `(onset, offset, label)`, and then its confidence if that isn't 1. A later one overwrites an earlier.
    """
    labels = torch.zeros(len(config.classes), config.clip_frames)
    for onset, offset, label, *confidence in events:
        first, last = (
            max(0, time) * config.data.fs / config.feats.hop_length / config.data.net_subsample
            for time in (onset, offset)
        )
        labels[config.classes.index(label), math.floor(first) : math.ceil(last)] = confidence[0] if confidence else 1
    return labels


class ClipSet(Dataset[Item]):
    def __init__(self, split: Split, config: Config) -> None:
        self.config, self.is_strong = config, split.is_strong
        self.files, self.rows = list(split.files.values()), list(split.rows_by_clip().values())

    def __getitem__(self, index: int) -> Item:
        config = self.config
        audio = pad_to(read_audio(self.files[index].path, config.data.fs), config.clip_samples)
        start = random.randint(0, len(audio) - config.clip_samples)
        skipped = start / config.data.fs
        if self.is_strong:
            events = [(onset - skipped, offset - skipped, *rest) for onset, offset, *rest in self.rows[index]]
        else:
            events = [(0, config.frame_seconds / 2, tag) for (tag,) in self.rows[index]]
        return torch.from_numpy(audio[start : start + config.clip_samples]), encode_events(events, config)


class BuiltInHost(Host):
    name = "built-in"
    description = "built-in"

    def dataset(self, split: Split, config: Config) -> Dataset[Item]:
        return ClipSet(split, config)

    def batch_sampler(self, samplers: Sequence[Sampler[int]], shares: Sequence[int]) -> Iterator[list[int]]:
        orders = [list(sampler) for sampler in samplers]
        starts = accumulate(map(len, orders), initial=0)
        parts = [iter([start + index for index in order]) for start, order in zip(starts, orders, strict=False)]
        for _ in range(min(len(order) // share for order, share in zip(orders, shares, strict=True))):
            yield [index for part, share in zip(parts, shares, strict=True) for index in islice(part, share)]
