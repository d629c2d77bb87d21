"""What every network takes and returns."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from dcase_lgc.config.schema import Config, Section


class Output(NamedTuple):
    frames: Tensor  # [clips, classes, frames] probabilities
    clips: Tensor  # [clips, classes] probabilities
    features: Tensor  # [clips, frames, size]: what the head reads, after dropout
    states: Tensor  # the same before dropout

    def part(self, clips: slice) -> Output:
        return Output(*(tensor[clips] for tensor in self))


class Network(nn.Module):
    """`forward` takes the inputs that `reads` names, each scaled and `[clips, channels, steps]`, and gives an `Output`.

    >>> class Tiny(Network):
    ...     def __init__(self, options, config):
    ...         super().__init__(options, config)
    ...         self.mix = nn.Conv1d(config.feats.n_mels, 32, config.data.net_subsample, config.data.net_subsample)
    ...         self.add_head(32)
    ...
    ...     def forward(self, mel):
    ...         return self.head(self.mix(mel).relu().transpose(1, 2))
    """

    class Options(Section):
        """Its own conf keys, under `net.extra`."""

    plugin_group: ClassVar[str] = "networks"
    reads: tuple[str, ...] = ("mel",)
    pretrained: Any
    """With `pretrained.model`, the host adds this module, which makes `embeddings` as `[clips, size, frames]`."""

    def __init__(self, options: Any, config: Config) -> None:
        super().__init__()
        self.options, self.config = options, config

    @property
    def inputs(self) -> tuple[str, ...]:
        """What a batch must hold for it."""
        source = self.pretrained.source if hasattr(self, "pretrained") else "embeddings"
        return tuple(source if name == "embeddings" else name for name in self.reads)

    def run(self, inputs: Mapping[str, Tensor]) -> Output:
        made = {"embeddings": self.pretrained(inputs[self.pretrained.source])} if hasattr(self, "pretrained") else {}
        return self(*({**inputs, **made}[name] for name in self.reads))

    def add_head(self, size: int) -> None:
        """Build the official head, for states of this size."""
        net = self.config.net
        self.dropout, self.dense = nn.Dropout(net.dropout), nn.Linear(size, net.nclass)
        self.dense_softmax = nn.Linear(size, net.nclass) if net.attention else None

    def head(self, states: Tensor) -> Output:
        """From `[clips, frames, size]`: dropout, a sigmoid for each frame, and clip scores pooled from those."""
        features = self.dropout(states)
        frames = self.dense(features).sigmoid()
        if self.dense_softmax is None:
            return Output(frames.transpose(1, 2), frames.mean(1), features, states)
        attention = self.dense_softmax(features).softmax(-1).clamp(1e-7, 1)
        return Output(frames.transpose(1, 2), (frames * attention).sum(1) / attention.sum(1), features, states)
