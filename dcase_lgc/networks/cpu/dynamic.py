"""Frequency-dynamic convolution on the CPU: mix the kernels, then convolve once rather than once for each of them.

A band of a clip is one matrix product, of its patches with its own kernel. The backward pass rebuilds both, since they
are many times the input's size. Maps are `[clips, time, bands, channels]`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dcase_lgc.features.linear import linear
from dcase_lgc.networks.dynamic import DynamicConv, kernel_shares


def _patches(maps: Tensor, size: int, stride: int) -> Tensor:
    """A view of `maps` as `[clips, bands, time, size, size, channels]`."""
    return maps.unfold(1, size, stride).unfold(2, size, stride).permute(0, 2, 1, 4, 5, 3)


class _ByBand(torch.autograd.Function):
    """`shares` is `[clips, bands, kernels]`, and `basis` is `[kernels, outputs, patch]`."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, shares: Tensor, basis: Tensor, size: int, stride: int) -> Tensor:
        ctx.save_for_backward(maps, shares, basis)
        ctx.window, patches = (size, stride), _patches(maps, size, stride)
        out = maps.new_empty(len(maps), patches.shape[2], patches.shape[1], basis.shape[1])
        for clip, share in enumerate(shares):
            for band, kernel in enumerate(torch.tensordot(share, basis, 1)):
                out[clip, :, band] = linear(patches[clip, band].flatten(1), kernel)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        maps, shares, basis = ctx.saved_tensors
        d_maps, d_shares, d_basis = map(torch.zeros_like, (maps, shares, basis))
        patches, d_patches = _patches(maps, *ctx.window), _patches(d_maps, *ctx.window)
        for clip, share in enumerate(shares):
            kernels = torch.tensordot(share, basis, 1)  # each is overwritten by its gradient
            for band, d_band in enumerate(d_out[clip].transpose(0, 1).contiguous()):
                d_patch = linear(d_band, kernels[band].T).view(patches.shape[2:])
                for total, row in zip(d_patches[clip, band].unbind(1), d_patch.unbind(1), strict=True):
                    total += row  # a row at a time, because patches overlap
                kernels[band] = linear(d_band.T, patches[clip, band].flatten(1).T)
            d_shares[clip] = linear(kernels.flatten(1), basis.flatten(1))
            d_basis.flatten(1).addmm_(share.T, kernels.flatten(1))
        return d_maps, d_shares, d_basis, None, None


class MixedKernelConv(DynamicConv):
    """Takes over the weights of `plain`. Always in float32, which is quicker than `plain` in bfloat16."""

    def __init__(self, plain: DynamicConv) -> None:
        nn.Module.__init__(self)
        self.basis, self.attention = plain.basis, plain.attention

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return super().forward(x)
        shares, conv = kernel_shares(self.attention, x).float().mT.contiguous(), self.basis
        maps = F.pad(x.float().movedim(1, 3), [0, 0, *[int(conv.padding[0])] * 4])
        basis = conv.weight.movedim(1, 3).flatten(1).unflatten(0, (shares.shape[2], -1))
        with torch.autocast("cpu", enabled=False):
            return _ByBand.apply(maps, shares, basis, conv.kernel_size[0], conv.stride[0]).movedim(3, 1)
