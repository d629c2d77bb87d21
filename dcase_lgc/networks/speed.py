"""Choosing the speed-ups for a built network. They change no weight, and neither the weights' names nor their order."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.errors import UserError
from dcase_lgc.networks.cpu.dropout import BitDropout
from dcase_lgc.networks.cpu.fused import FusedBlocks
from dcase_lgc.networks.cpu.gru import PairedGRU
from dcase_lgc.networks.passes import probe_output
from dcase_lgc.networks.stack import Stack

Builder = Callable[[Any], nn.Module]


def speed_up(network: nn.Module, config: Config, device: torch.device) -> None:
    """Replace the modules of a CPU `network` that have a faster equal on `device`, where it is going to run.

    Follows `training.tuned` and `training.precision`, and draws no random number.

    >>> speed_up(network, config, torch.device("cpu"))
    """
    tuned = config.training.tuned
    is_mixed, for_cpu = config.training.precision == "bf16-mixed", tuned and device.type == "cpu"
    choices = {module: _builders(module, tuned, for_cpu) for module in network.modules() if tuned or is_mixed}
    faster: dict[nn.Module, nn.Module] = {
        module: BitDropout(module.p) for module in choices if for_cpu and type(module) is nn.Dropout
    }
    with torch.random.fork_rng(devices=[]):
        for module, given in _arguments_of([module for module in choices if choices[module]], network, config).items():
            if build := next((build for build in choices[module] if _reproduces(module, build, given)), None):
                faster[module] = build(module)
            else:
                say(f"No speed-up reproduces this network's {type(module).__name__}, so it runs as it is written.")
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if name and module in faster:
            faster[module].training = module.training
            network.set_submodule(name, faster[module])
    # Only the convolutions: in bfloat16 the head's sigmoid would saturate early.
    stacks = [module for module in network.modules() if isinstance(module, Stack)]
    for stack in stacks:
        stack.in_bfloat16 = is_mixed
    if is_mixed and not stacks:
        raise UserError(
            "training.precision: bf16-mixed needs a network with Conv2d layers in an nn.Sequential. Use 32."
        )


def _builders(module: nn.Module, tuned: bool, for_cpu: bool) -> list[Builder]:
    """What might replace `module`, fastest first."""
    if type(module) is nn.Sequential and any(isinstance(layer, nn.Conv2d) for layer in module):
        fused = [
            partial(FusedBlocks, is_glu=is_glu) for is_glu in (True, False) if for_cpu and FusedBlocks.fits(module)
        ]
        return [*fused, partial(Stack, channels_last=tuned)]
    return [PairedGRU] if for_cpu and PairedGRU.fits(module) else []


def _arguments_of(modules: list[nn.Module], network: nn.Module, config: Config) -> dict[nn.Module, tuple]:
    arguments: dict[nn.Module, tuple] = {}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(arguments.__setitem__))
        probe_output(network, config)
    return arguments


def _reproduces(module: nn.Module, build: Builder, given: tuple) -> bool:
    try:
        plain, fast = copy.deepcopy(module), build(copy.deepcopy(module))
        pairs = zip(_behaviour(plain, *given), _behaviour(fast, *given), strict=True)
        return all(a.shape == b.shape and (a - b).norm() <= 1e-3 * a.norm() + 1e-6 for a, b in pairs)
    except (RuntimeError, TypeError, ValueError, AttributeError, AssertionError):  # the faster one can't even run
        return False


@torch.no_grad()
def _behaviour(module: nn.Module, x: Tensor) -> list[Tensor]:
    """Outputs in training and in evaluation mode, with dropout off. Batch norm may need two clips."""
    for inner in module.modules():
        if isinstance(inner, nn.Dropout | nn.Dropout1d | nn.Dropout2d):
            inner.p = 0
        elif isinstance(inner, nn.GRU):
            inner.dropout = 0
    outputs = [module.train()(torch.cat([x, x / 2])), module.eval()(x)]
    return [output[0] if isinstance(output, tuple) else output for output in outputs]
