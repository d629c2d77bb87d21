"""Choosing the speed-ups for a built network. They change no weight, and neither the weights' names nor their order."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.errors import UserError
from dcase_lgc.networks.contract import Network
from dcase_lgc.networks.cpu.dropout import BitDropout
from dcase_lgc.networks.cpu.dynamic import MixedKernelConv
from dcase_lgc.networks.cpu.fused import FusedBlocks
from dcase_lgc.networks.cpu.gru import PairedGRU
from dcase_lgc.networks.dynamic import DynamicConv
from dcase_lgc.networks.passes import probe_output
from dcase_lgc.networks.stack import Stack

Builder = Callable[[Any], nn.Module]


def speed_up(network: Network, config: Config, device: torch.device) -> None:
    """Replace the modules of a CPU `network` that have a faster equal on `device`, where it is going to run.

    Follows `training.tuned` and `training.precision`, and draws no random number.

    >>> speed_up(network, config, torch.device("cpu"))
    """
    tuned = config.training.tuned
    is_mixed, for_cpu = config.training.precision == "bf16-mixed", tuned and device.type == "cpu"
    if for_cpu:
        _replace(network, lambda module: MixedKernelConv(module) if type(module) is DynamicConv else module)
    choices = {module: _builders(module, tuned, for_cpu) for module in network.modules() if tuned or is_mixed}
    with torch.random.fork_rng(devices=[]):
        given = _arguments_of([module for module in choices if choices[module]], network, config)
        _replace(
            network, lambda module: _fastest(module, choices[module], given[module]) if module in given else module
        )
    if for_cpu:
        _replace(network, lambda module: BitDropout(module.p) if type(module) is nn.Dropout else module)
    # Only the convolutions: in bfloat16 the head's sigmoid would saturate early.
    stacks = [module for module in network.modules() if isinstance(module, Stack)]
    for stack in stacks:
        stack.in_bfloat16 = is_mixed
    if is_mixed and not stacks:
        raise UserError(
            "training.precision: bf16-mixed needs a network with Conv2d layers in an nn.Sequential. Use 32."
        )


def _replace(network: nn.Module, choose: Callable[[nn.Module], nn.Module]) -> None:
    for name, module in list(network.named_modules(remove_duplicate=False))[1:]:
        if (chosen := choose(module)) is not module:
            chosen.training = module.training
            network.set_submodule(name, chosen)


def _builders(module: nn.Module, tuned: bool, for_cpu: bool) -> list[Builder]:
    """What might replace `module`, fastest first."""
    if type(module) is nn.Sequential and any(isinstance(layer, nn.Conv2d) for layer in module):
        fused = [
            partial(FusedBlocks, is_glu=is_glu) for is_glu in (True, False) if for_cpu and FusedBlocks.fits(module)
        ]
        laid_out = [partial(Stack, lays_out_input=True)] if tuned and not for_cpu else []
        return [*fused, *laid_out, partial(Stack, channels_last=tuned)]
    return [PairedGRU] if for_cpu and PairedGRU.fits(module) else []


def _arguments_of(modules: list[nn.Module], network: Network, config: Config) -> dict[nn.Module, tuple]:
    arguments: dict[nn.Module, tuple] = {}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(arguments.__setitem__))
        probe_output(network, config)
    return arguments


def _fastest(module: nn.Module, builders: list[Builder], given: tuple) -> nn.Module:
    """The first replacement that reproduces `module` on the arguments `given`."""
    expected = None
    for build in builders:
        with suppress(RuntimeError, TypeError, ValueError, AttributeError, AssertionError):  # it can't even run
            expected = expected or _behaviour(copy.deepcopy(module), *given)
            pairs = zip(expected, _behaviour(build(copy.deepcopy(module)), *given), strict=True)
            if all(a.shape == b.shape and (a - b).norm() <= 1e-3 * a.norm() + 1e-6 for a, b in pairs):
                return build(module)
    say(f"No speed-up reproduces this network's {type(module).__name__}, so it runs as it is written.")
    return module


@torch.no_grad()
def _behaviour(module: nn.Module, x: Tensor) -> list[Tensor]:
    """Outputs in training and in evaluation mode, with dropout off. Batch norm may need two clips."""
    for inner in module.modules():
        if isinstance(inner, nn.Dropout | nn.Dropout1d | nn.Dropout2d):
            inner.p = 0
        elif isinstance(inner, nn.GRU):
            inner.dropout = 0
    module.train()
    trained = module(torch.cat([x, x / 2]))
    module.eval()
    outputs = [trained, module(x)]
    return [output[0] if isinstance(output, tuple) else output for output in outputs]
