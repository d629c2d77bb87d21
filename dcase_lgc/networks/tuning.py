"""Speed-ups for a built network, from either host. They change no weight and no weight's name."""

import copy
import ctypes
import platform
from typing import Any

import torch
from torch import Tensor, nn

from dcase_lgc.console import say
from dcase_lgc.networks.cpu.dropout import BitDropout
from dcase_lgc.networks.cpu.fused import Tail, first_block, norm_then_tail
from dcase_lgc.networks.cpu.gru import PairedGRU
from dcase_lgc.networks.passes import evaluating

_LAYERS_PER_BLOCK = 5


class FusedBlocks(nn.Sequential):
    """Blocks of convolution, batch norm, gate, dropout and pooling."""

    @staticmethod
    def fits(module: nn.Module) -> bool:
        if type(module) is not nn.Sequential or not len(module) or len(module) % _LAYERS_PER_BLOCK:
            return False
        names = [name for name, _ in module.named_children()]
        return all(
            type(module[i + 1]) is nn.BatchNorm2d
            and names[i + 2].startswith(("glu", "cg"))
            and [name for name, _ in module[i + 2].named_parameters()] == ["linear.weight", "linear.bias"]
            and not any(isinstance(inner, nn.Dropout) for inner in module[i + 2].modules())
            and type(module[i + 3]) is nn.Dropout
            and type(module[i + 4]) is nn.AvgPool2d
            for i in range(0, len(module), _LAYERS_PER_BLOCK)
        )

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input.contiguous(memory_format=torch.channels_last))
        x, names = input, list(self._modules)
        layers: list[Any] = list(self)
        for i in range(0, len(layers), _LAYERS_PER_BLOCK):
            conv, norm, gate, dropout, pool = layers[i : i + _LAYERS_PER_BLOCK]
            drop_rate = dropout.p if dropout.training else 0
            tail = Tail(
                gate.linear.weight, gate.linear.bias, names[i + 2].startswith("glu"), drop_rate, pool.kernel_size
            )
            from_patches = type(conv) is nn.Conv2d and conv.in_channels == 1 and not x.requires_grad
            x = x if from_patches else conv(x)
            with torch.autocast("cpu", enabled=False):
                x = first_block(x, conv, norm, tail) if from_patches else norm_then_tail(x, norm, tail)
        return x


def tune(network: nn.Module, sample: Tensor) -> None:
    """Swap in each faster module that reproduces, on what `sample` feeds it, the module that it replaces."""
    swaps = {
        module: faster for module in network.modules() for faster in (FusedBlocks, PairedGRU) if faster.fits(module)
    }
    with torch.random.fork_rng(devices=[]):
        for module, given in _inputs_to(network, list(swaps), sample).items():
            if _reproduces(module, swaps[module], given):
                module.__class__ = swaps[module]
            else:
                say(f"{swaps[module].__name__} doesn't reproduce this network, so that part runs as it is written.")
    for module in network.modules():
        if type(module) is nn.Dropout:
            module.__class__ = BitDropout
        elif isinstance(module, nn.Conv2d) and module.in_channels > 1:
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last)


def _inputs_to(network: nn.Module, modules: list[nn.Module], sample: Tensor) -> dict[nn.Module, Tensor]:
    inputs: dict[nn.Module, Tensor] = {}
    handles = [module.register_forward_pre_hook(lambda m, given: inputs.update({m: given[0]})) for module in modules]
    with evaluating(network):
        network(sample)
    for handle in handles:
        handle.remove()
    return inputs


def _reproduces(module: nn.Module, faster: type[nn.Module], given: Tensor) -> bool:
    plain, fast = copy.deepcopy(module), copy.deepcopy(module)
    fast.__class__ = faster
    try:
        pairs = zip(_behaviour(plain, given), _behaviour(fast, given), strict=True)
        return all(a.shape == b.shape and (a - b).norm() <= 1e-3 * a.norm() + 1e-6 for a, b in pairs)
    except (RuntimeError, TypeError, ValueError, AssertionError):  # an edit that the faster module can't even run
        return False


@torch.no_grad()
def _behaviour(module: nn.Module, given: Tensor) -> list[Tensor]:
    """Outputs in training and in evaluation mode, with dropout off."""
    for inner in module.modules():
        if isinstance(inner, nn.Dropout):
            inner.p = 0
        elif isinstance(inner, nn.GRU):
            inner.dropout = 0
    outputs = [module.train(mode)(given) for mode in (True, False)]
    return [output[0] if isinstance(output, tuple) else output for output in outputs]


def convolve_in_bfloat16(network: nn.Module) -> None:
    """Mixed precision in training, for the convolutions alone: in bfloat16 the head's sigmoid would saturate early."""
    stack = network.get_submodule("cnn")
    plain_forward = type(stack).forward

    def forward(self: nn.Module, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.training):
            return plain_forward(self, x).float()

    stack.__class__ = type(f"Mixed{type(stack).__name__}", (type(stack),), {"forward": forward})


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns them, and every step faults its pages in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
