"""What every host supplies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import Dataset, Sampler

from dcase_lgc.config.schema import Config
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError
from dcase_lgc.networks.dynamic import make_dynamic
from dcase_lgc.networks.passes import probe_output

Item = tuple[Tensor, Tensor]
"""A clip's audio, and its labels as `[classes, frames]`. A weak clip's tags are in its first frame."""


class Host(ABC):
    name: str
    description: str
    checkout: Path | None = None
    items_are_fixed: bool = True
    """Whether a data set yields the same item every time, crops aside, so that it may be cached."""

    @abstractmethod
    def crnn(self, config: Config) -> nn.Module: ...

    @abstractmethod
    def dataset(self, split: Split, config: Config) -> Dataset[Item]:
        """The split's clips in order, padded or randomly cropped to `data.audio_max_len`."""

    @abstractmethod
    def batch_sampler(self, samplers: Sequence[Sampler[int]], shares: Sequence[int]) -> Iterable[list[int]]:
        """One epoch of batches, as indices into the concatenated parts."""

    def task_class(self, task: type[Any]) -> type[Any]:
        """The class to run, given ours."""
        return task

    def network(self, config: Config) -> nn.Module:
        network = self.crnn(config)
        if config.net.basis_kernels > 1:
            make_dynamic(network, config.net.basis_kernels)
        try:
            frames = probe_output(network, config).frames.shape[2]
        except RuntimeError as error:
            raise UserError(
                f"net: the network can't read {config.feats.n_mels} mel bands ({error}). "
                "net.stride and net.pooling must reduce them to exactly one."
            ) from None
        if frames != config.clip_frames:
            raise UserError(
                f"data.net_subsample: {config.data.net_subsample} gives {config.clip_frames} label frames, but the "
                f"network gives {frames}. Set it to the product of net.stride and net.pooling along time; "
                "if it is, choose another data.audio_max_len."
            )
        return network
