"""A sequence of convolutions, in the layout and the precision that suit them."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn


class Stack(nn.Sequential):
    """The layers of `plain`, under the same names. Only they see the other layout and precision."""

    in_bfloat16 = False

    def __init__(self, plain: nn.Module, channels_last: bool = True, *, lays_out_input: bool = False) -> None:
        super().__init__()
        self.lays_out_input = lays_out_input
        for name, layer in plain.named_modules(remove_duplicate=False):
            if name and "." not in name:
                self.add_module(name, layer)
            if channels_last and isinstance(layer, nn.Conv2d) and layer.in_channels > 1:
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, input: Tensor) -> Tensor:
        # One channel is contiguous in both layouts, so only a copy gets the strides that make the first maps follow.
        return self.run(input.clone(memory_format=torch.channels_last) if self.lays_out_input else input)

    def run(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16) if self.in_bfloat16 and self.training else nullcontext():
            return self.run_layers(x).float().contiguous()

    def run_layers(self, x: Tensor) -> Tensor:
        return super().forward(x)
