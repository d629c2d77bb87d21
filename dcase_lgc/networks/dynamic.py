"""Frequency-dynamic convolution (Nam et al.), which turns a built CRNN into FDY-CRNN."""

import torch
from torch import Tensor, nn

TEMPERATURE = 31


def kernel_shares(attention: nn.Module, x: Tensor) -> Tensor:
    """`[clips, channels, time, bands]` to each basis kernel's share, `[clips, kernels, bands]`."""
    return (attention(x.mean(2)) / TEMPERATURE).softmax(1)


class DynamicConv(nn.Module):
    """A weighted sum of basis kernels, with weights that depend on the clip and the frequency band."""

    def __init__(self, like: nn.Conv2d, kernels: int) -> None:
        super().__init__()
        inputs, size, stride, padding = like.in_channels, like.kernel_size[1], like.stride[1], int(like.padding[1])
        hidden = max(4, inputs // 4)
        self.basis = nn.Conv2d(inputs, kernels * like.out_channels, size, stride, padding, bias=False)
        nn.init.kaiming_normal_(self.basis.weight)
        self.attention = nn.Sequential(
            nn.Conv1d(inputs, hidden, size, stride, padding, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(),
            nn.Conv1d(hidden, kernels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        weights = kernel_shares(self.attention, x)[:, :, None, None]
        responses = self.basis(x).chunk(weights.shape[1], dim=1)
        total = responses[0] * weights[:, 0]
        for kernel, response in enumerate(responses[1:], start=1):
            total = torch.addcmul(total, response, weights[:, kernel])
        return total


def make_dynamic(network: nn.Module, kernels: int) -> None:
    """Replace every convolution but the first."""
    names = [name for name, module in network.named_modules() if isinstance(module, nn.Conv2d)]
    for name in names[1:]:
        convolution = network.get_submodule(name)
        assert isinstance(convolution, nn.Conv2d)
        network.set_submodule(name, DynamicConv(convolution, kernels))
