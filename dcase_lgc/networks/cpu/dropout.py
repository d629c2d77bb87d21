"""Dropout from random bits."""

import math

import torch
from torch import Tensor, nn

_BIT_POSITIONS = torch.arange(32, dtype=torch.int32)[:, None]


class DropoutMask:
    """One draw of dropout. At a rate of one half it takes, and keeps, a single random bit per element."""

    def __init__(self, size: int, rate: float) -> None:
        self.size, self.is_packed = size, rate == 0.5
        words = math.ceil(size / 32) if self.is_packed else size
        self.noise = torch.empty(math.ceil(words / 2), dtype=torch.int64).random_(-(2**63), None).view(torch.int32)
        self.highest_dropped = round(rate * 2**32) - 2**31 - 1

    def apply_(self, x: Tensor) -> Tensor:
        """Zero the dropped elements of a contiguous float32 tensor, without rescaling the rest."""
        # Shifting brings each bit in turn to the sign's place.
        noise = (self.noise << _BIT_POSITIONS).view(-1) if self.is_packed else self.noise
        flat = x.view(-1).view(torch.int32)
        torch.ops.aten.threshold_backward.grad_input(flat, noise[: self.size], self.highest_dropped, grad_input=flat)
        return x


class BitDropout(nn.Dropout):
    """`nn.Dropout`, by a `DropoutMask`."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1):
            return super().forward(input)
        return input * DropoutMask(input.numel(), self.p).apply_(torch.full(input.shape, 1 / (1 - self.p)))
