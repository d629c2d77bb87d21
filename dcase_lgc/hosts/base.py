"""What every host supplies."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, Sampler

from dcase_lgc.config.documents import validate
from dcase_lgc.config.schema import Config
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError
from dcase_lgc.networks import NETWORKS, Network, Output
from dcase_lgc.networks.dynamic import make_dynamic
from dcase_lgc.networks.passes import probe_output
from dcase_lgc.networks.pretrained import Pretrained

Item = tuple[Tensor, Tensor]
"""A clip's audio, and its labels as `[classes, frames]`. A weak clip's tags are in its first frame."""


class Host(ABC):
    name: str
    description: str
    checkout: Path | None = None
    items_are_fixed: bool = True
    """Whether a data set yields the same item every time, crops aside, so that it may be cached."""

    def build(self, config: Config) -> Network:
        """The network that `net.name` names, as it is written."""
        kind = NETWORKS.find(config.net.name, "net.name")
        if config.net.extra and config.net.name == "crnn":
            raise UserError("net.extra is for a checkout's edited CRNN. Name that checkout with --baseline.")
        return kind(validate(kind.Options, config.net.extra, lambda path: ".".join(["net.extra", *path])), config)

    @abstractmethod
    def dataset(self, split: Split, config: Config) -> Dataset[Item]:
        """The split's clips in order, padded or randomly cropped to `data.audio_max_len`."""

    @abstractmethod
    def batch_sampler(self, samplers: Sequence[Sampler[int]], shares: Sequence[int]) -> Iterable[list[int]]:
        """One epoch of batches, as indices into the concatenated parts."""

    def task_class(self, task: type[Any]) -> type[Any]:
        """The class to run, given ours."""
        return task

    def network(self, config: Config) -> Network:
        """The conf's network, checked against its inputs and labels."""
        network = self.build(config)
        if config.net.basis_kernels > 1:
            make_dynamic(network, config.net.basis_kernels)
        if bool(config.pretrained.model) != ("embeddings" in network.reads):
            raise UserError(
                f"pretrained.model must be set if, and only if, the network {config.net.name} reads embeddings."
            )
        if config.pretrained.is_computed:
            network.pretrained = Pretrained(config)
        try:
            output = probe_output(network, config)
        except RuntimeError as error:
            raise UserError(
                f"net: {config.net.name} can't read its input of {config.feats.n_mels} mel bands ({error}). "
                "In a shipped network, net.stride and net.pooling must reduce them to exactly one."
            ) from None
        if not isinstance(output, Output) or output.frames.shape[:-1] != (1, config.net.nclass):
            raise UserError(f"net.name: {config.net.name} must return an Output, with [clips, classes, frames].")
        if (frames := output.frames.shape[2]) != config.clip_frames:
            raise UserError(
                f"data.net_subsample: {config.data.net_subsample} gives {config.clip_frames} label frames, but the "
                f"network gives {frames}. Set it to the product of net.stride and net.pooling along time; "
                "if it is, choose another data.audio_max_len."
            )
        return network
