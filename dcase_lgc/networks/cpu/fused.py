"""Batch norm, gate, dropout and pooling as one operation on the CPU.

Apart, these layers stream the network's largest tensors through memory a dozen times and keep five copies for the
backward pass. Here they run on a few clips at a time, within the processor's cache. Only their input is kept, and the
backward pass recomputes the rest. Maps are `[clips, time, bands, channels]`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from dcase_lgc.features.linear import linear
from dcase_lgc.networks.cpu.dropout import DropoutMask
from dcase_lgc.networks.stack import Stack

CHUNK_ELEMENTS = 2**19
_LAYERS_PER_BLOCK = 5


class FusedBlocks(Stack):
    """Blocks of convolution, batch norm, gate, dropout and pooling. The gate is a GLU, or else context gating."""

    def __init__(self, plain: nn.Module, is_glu: bool) -> None:
        super().__init__(plain)
        self.is_glu = is_glu

    @staticmethod
    def fits(layers: nn.Sequential) -> bool:
        return not len(layers) % _LAYERS_PER_BLOCK and all(
            (type(norm), type(dropout), type(pool)) == (nn.BatchNorm2d, nn.Dropout, nn.AvgPool2d)
            and [weights.ndim for weights in gate.parameters()] == [2, 1]
            and not any(isinstance(inner, nn.Dropout) for inner in gate.modules())
            for _, norm, gate, dropout, pool in _blocks(layers)
        )

    def run_layers(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return super().run_layers(x)
        for conv, norm, gate, dropout, pool in _blocks(self):
            weight, bias = gate.parameters()
            tail = Tail(weight, bias, self.is_glu, dropout.p if dropout.training else 0, pool.kernel_size)
            from_patches = type(conv) is nn.Conv2d and conv.in_channels == 1 and not x.requires_grad
            x = x if from_patches else conv(x)
            with torch.autocast("cpu", enabled=False):
                x = first_block(x, conv, norm, tail) if from_patches else norm_then_tail(x, norm, tail)
        return x


def _blocks(layers: nn.Sequential) -> list[list[Any]]:
    return [list(layers)[i : i + _LAYERS_PER_BLOCK] for i in range(0, len(layers), _LAYERS_PER_BLOCK)]


def _chunks(clips: int, elements_per_clip: int) -> Iterator[slice]:
    size = max(1, CHUNK_ELEMENTS // elements_per_clip)
    return (slice(start, start + size) for start in range(0, clips, size))


@dataclass
class Tail:
    """What follows a block's batch norm, for one pass. Chunks go backward in the order that they went forward."""

    weight: Tensor
    bias: Tensor
    is_glu: bool
    drop_rate: float
    pool: list[int]
    masks: list[DropoutMask | None] = field(default_factory=list)

    def _value_and_gate(self, normed: Tensor, mask: DropoutMask | None) -> tuple[Tensor, Tensor]:
        mixed = linear(normed, self.weight, self.bias)
        value, gate = (mixed, normed.sigmoid()) if self.is_glu else (normed, mixed.sigmoid_())
        # Dropping the gate drops the product, and zeroes the sigmoid's slope gate·(1 - gate) as well.
        return value, mask.apply_(gate) if mask else gate

    def forward(self, normed: Tensor) -> Tensor:
        self.masks.append(DropoutMask(normed.numel(), self.drop_rate) if self.drop_rate else None)
        value, gate = self._value_and_gate(normed, self.masks[-1])
        return F.avg_pool2d(gate.mul_(value).movedim(3, 1), self.pool).movedim(1, 3).div_(1 - self.drop_rate)

    def backward(self, chunk: int, normed: Tensor, d_out: Tensor, d_weight: Tensor, d_bias: Tensor) -> Tensor:
        """Add to `d_weight` and `d_bias`, and return the gradient of `normed`."""
        value, gate = self._value_and_gate(normed, self.masks[chunk])
        d_pooled, unpool = (d_out / (1 - self.drop_rate)).movedim(3, 1), torch.ops.aten.avg_pool2d_backward
        d_product = unpool(d_pooled, normed.movedim(3, 1), self.pool, self.pool, 0, False, True, None).movedim(1, 3)
        d_value = d_product * gate
        d_gate = torch.ops.aten.sigmoid_backward.grad_input(d_product.mul_(value), gate, grad_input=gate)
        d_mixed, d_normed = (d_value, d_gate) if self.is_glu else (d_gate, d_value)
        d_weight.addmm_(d_mixed.flatten(0, 2).T, normed.flatten(0, 2))
        d_bias += _channel_sums(d_mixed)
        return d_normed.add_(linear(d_mixed, self.weight.T.contiguous()))


def _channel_sums(maps: Tensor) -> Tensor:
    # Long rows first: summing straight down a few channels doesn't vectorise well.
    return maps.flatten(0, 1).sum(0).sum(0)


class _NormThenTail(torch.autograd.Function):
    """A convolution's output through batch norm and the tail."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, gain: Tensor, offset: Tensor, _w: Tensor, _b: Tensor, norm: nn.BatchNorm2d, tail: Tail
    ) -> Tensor:
        mean, variance = norm.running_mean, norm.running_var
        if norm.training:
            mean, variance = torch.batch_norm_update_stats(maps.movedim(3, 1), None, None, 0.0)
            _track(norm, mean, variance, maps[..., 0].numel())
        assert mean is not None and variance is not None
        ctx.mean, ctx.inverse_deviation = mean, (variance + norm.eps).rsqrt()
        ctx.scale = (gain * ctx.inverse_deviation).repeat(maps.shape[2], 1)
        ctx.shift = offset - mean * ctx.scale
        ctx.tail, ctx.by_batch = tail, norm.training
        ctx.save_for_backward(maps)
        chunks = _chunks(len(maps), maps[0].numel())
        return torch.cat([tail.forward(torch.addcmul(ctx.shift, maps[clips], ctx.scale)) for clips in chunks])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (maps,), tail, d_out = ctx.saved_tensors, ctx.tail, d_out.contiguous()
        d_weight, d_bias = torch.zeros_like(tail.weight), torch.zeros_like(tail.bias)
        d_offset, d_gain, d_maps = torch.zeros_like(ctx.mean), torch.zeros_like(ctx.mean), torch.empty_like(maps)
        mean = ctx.mean.repeat(maps.shape[2], 1)
        for chunk, clips in enumerate(_chunks(len(maps), maps[0].numel())):
            normed = torch.addcmul(ctx.shift, maps[clips], ctx.scale)
            d_normed = tail.backward(chunk, normed, d_out[clips], d_weight, d_bias)
            torch.mul(d_normed, ctx.scale, out=d_maps[clips])
            d_offset += _channel_sums(d_normed)
            d_gain += _channel_sums(d_normed.mul_(torch.sub(maps[clips], mean, out=normed)))
        d_gain *= ctx.inverse_deviation
        if ctx.by_batch:  # the batch's mean and variance depend on every element
            share = ctx.scale / maps[..., 0].numel()
            slope = share * d_gain * ctx.inverse_deviation
            constant = slope * mean - share * d_offset
            for clips in _chunks(len(maps), maps[0].numel()):
                d_maps[clips].addcmul_(maps[clips], slope, value=-1).add_(constant)
        return d_maps, d_gain, d_offset, d_weight, d_bias, None, None


class _PatchesThenTail(torch.autograd.Function):
    """Input patches through a kernel with batch norm folded in, then the tail. No whole map is ever held."""

    @staticmethod
    def forward(ctx: Any, patches: Tensor, kernel: Tensor, shift: Tensor, _w: Tensor, _b: Tensor, tail: Tail) -> Tensor:
        ctx.tail = tail
        ctx.save_for_backward(patches, kernel, shift)
        chunks = _chunks(patches.shape[1], patches[0, 0].numel() * len(kernel))
        return torch.cat([tail.forward(_convolve(patches[:, clips], kernel, shift)) for clips in chunks])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        (patches, kernel, shift), tail, d_out = ctx.saved_tensors, ctx.tail, d_out.contiguous()
        d_kernel, d_shift, d_weight, d_bias = map(torch.zeros_like, (kernel, shift, tail.weight, tail.bias))
        for chunk, clips in enumerate(_chunks(patches.shape[1], patches[0, 0].numel() * len(kernel))):
            d_normed = tail.backward(chunk, _convolve(patches[:, clips], kernel, shift), d_out[clips], d_weight, d_bias)
            d_kernel += (patches[:, clips].flatten(1) @ d_normed.flatten(0, 2)).T
            d_shift += _channel_sums(d_normed)
        return None, d_kernel, d_shift, d_weight, d_bias, None


def _convolve(patches: Tensor, kernel: Tensor, shift: Tensor) -> Tensor:
    return torch.addmm(shift, patches.flatten(1).T, kernel.T).view(*patches.shape[1:], -1)


@torch.no_grad()
def _track(norm: nn.BatchNorm2d, mean: Tensor, variance: Tensor, count: int) -> None:
    if norm.track_running_stats:
        tracked: Any = norm
        tracked.num_batches_tracked += 1
        weight = 1 / int(tracked.num_batches_tracked) if norm.momentum is None else norm.momentum
        tracked.running_mean.lerp_(mean.float(), weight)
        tracked.running_var.lerp_(variance.float() * count / (count - 1), weight)


def norm_then_tail(maps: Tensor, norm: nn.BatchNorm2d, tail: Tail) -> Tensor:
    """`[clips, channels, time, bands]` in and out."""
    maps = maps.float().movedim(1, 3).contiguous()
    return _NormThenTail.apply(maps, norm.weight, norm.bias, tail.weight, tail.bias, norm, tail).movedim(3, 1)


def first_block(x: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d, tail: Tail) -> Tensor:
    """A whole block on one input channel.

    Each output is a linear function of a small input patch, so batch norm's statistics follow from the patches' mean
    and covariance, and fold into the kernel.
    """
    level = x.mean() if norm.training else x.new_zeros(())  # centring keeps the covariance exact in float32
    time_pad, band_pad = map(int, conv.padding)
    padded = F.pad(x[:, 0], (band_pad, band_pad, time_pad, time_pad)) - level
    windows = padded.unfold(1, conv.kernel_size[0], conv.stride[0]).unfold(2, conv.kernel_size[1], conv.stride[1])
    patches = windows.permute(3, 4, 0, 1, 2).contiguous().flatten(0, 1)
    kernel = conv.weight.flatten(1).double()
    bias = level * kernel.sum(1) + (0 if conv.bias is None else conv.bias)
    mean, variance = norm.running_mean, norm.running_var
    if norm.training:
        count, by_clip = patches[0].numel(), patches.flatten(2).unbind(1)
        patch_mean = patches.flatten(1).mean(1).double()
        second_moment = torch.stack([clip @ clip.T for clip in by_clip]).double().sum(0) / count
        covariance = second_moment - patch_mean.outer(patch_mean)
        mean, variance = kernel @ patch_mean + bias, (kernel @ covariance * kernel).sum(1)
        _track(norm, mean, variance, count)
    assert mean is not None and variance is not None
    scale = norm.weight * (variance + norm.eps).rsqrt()
    folded, shift = (kernel * scale[:, None]).float(), ((bias - mean) * scale + norm.bias).float()
    return _PatchesThenTail.apply(patches, folded, shift, tail.weight, tail.bias, tail).movedim(3, 1)
