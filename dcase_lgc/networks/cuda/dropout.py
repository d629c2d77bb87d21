"""Dropout that can be turned off inside compiled code, so that the very code which trains can be checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class SwitchedDropout(nn.Dropout):
    """The formula that torch itself compiles dropout to, with the rate times a tensor that is 1 or 0."""

    switch: Tensor

    def __init__(self, plain: nn.Dropout, device: torch.device) -> None:
        super().__init__(plain.p)
        self.register_buffer("switch", torch.ones((), device=device), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and torch.compiler.is_compiling()):
            return super().forward(input)
        rate = self.p * self.switch
        return (torch.rand_like(input, dtype=torch.float32) >= rate) * input * (1 / (1 - rate))


@contextmanager
def switched_off(dropouts: Sequence[SwitchedDropout], *, compiled: bool) -> Iterator[None]:
    """Compiled code would notice another rate, and plain code doesn't read the switch."""
    rates = [dropout.p for dropout in dropouts]
    for dropout in dropouts:
        dropout.switch.zero_()
        dropout.p = dropout.p if compiled else 0
    try:
        yield
    finally:
        for dropout, rate in zip(dropouts, rates, strict=True):
            dropout.switch.fill_(1)
            dropout.p = rate
