"""Which parts of a network are compiled, and what tells one way of calling a part from another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dcase_lgc.networks.stack import Stack


class Part(NamedTuple):
    module: nn.Module
    method: str = "forward"

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """As its class has it, whatever stands in for it on the module."""
        return getattr(type(self.module), self.method)(self.module, *inputs, **named)


def _holds(module: nn.Module, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in module.modules())


def blocks_of(module: nn.Module) -> list[Part]:
    """The outermost `nn.Sequential`s that hold a convolution. torch compiles no recurrent layer."""
    if isinstance(module, nn.Sequential) and _holds(module, nn.Conv1d, nn.Conv2d) and not _holds(module, nn.RNNBase):
        return [Part(module, "run" if isinstance(module, Stack) else "forward")]
    return [part for name, child in module.named_children() if name != "pretrained" for part in blocks_of(child)]


def most_of(network: nn.Module) -> list[Part]:
    """The whole network, or else its blocks and its head, which leaves out the recurrent layers between them."""
    if not _holds(network, nn.RNNBase):
        return [Part(network)]
    return blocks_of(network) + [Part(network, "head")] * hasattr(network, "head")


class Variant(NamedTuple):
    """All that compiled code takes as given, and that a step may change."""

    part: Part
    inputs: tuple[tuple[torch.Size, tuple[int, ...], torch.dtype, bool], ...]
    learns: bool
    training: tuple[bool, ...]
    tracking: tuple[bool, ...]

    @classmethod
    def of(cls, part: Part, inputs: Sequence[Tensor], layers: Sequence[nn.Module]) -> Variant:
        """`layers` are the part's `modules()`, which are slow to list."""
        return cls(
            part,
            tuple((x.shape, x.stride(), x.dtype, x.requires_grad) for x in inputs),
            torch.is_grad_enabled(),
            tuple(layer.training for layer in layers),
            tuple(layer.track_running_stats for layer in layers if isinstance(layer, _BatchNorm)),
        )

    @contextmanager
    def as_it_was(self) -> Iterator[None]:
        """Put the part in the modes that it had."""
        present = Variant.of(self.part, (), list(self.part.module.modules()))
        self._set_modes()
        try:
            with torch.set_grad_enabled(self.learns):
                yield
        finally:
            present._set_modes()

    def _set_modes(self) -> None:
        layers = list(self.part.module.modules())
        for layer, training in zip(layers, self.training, strict=True):
            layer.training = training
        for norm, tracks in zip((norm for norm in layers if isinstance(norm, _BatchNorm)), self.tracking, strict=True):
            norm.track_running_stats = tracks


class Call(NamedTuple):
    variant: Variant
    inputs: Sequence[Tensor]
