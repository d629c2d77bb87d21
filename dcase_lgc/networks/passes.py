"""The ways to run a network outside the main training pass."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dcase_lgc.config.schema import Config
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.networks.contract import Network, Output


@contextmanager
def frozen_statistics(network: nn.Module, frozen: bool = True) -> Iterator[None]:
    """Batch norm still normalises by the batch, but its running statistics stay as they are."""
    layers = network.modules() if frozen else ()
    norms = [norm for norm in layers if isinstance(norm, _BatchNorm) and norm.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    was_training = network.training
    network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def refit_norms(network: Network, batches: Iterable[Mapping[str, Tensor]]) -> None:
    """Make each batch norm's statistics the mean over `batches`, with dropout off as it is at test."""
    momenta = {norm: norm.momentum for norm in network.modules() if isinstance(norm, _BatchNorm)}
    with evaluating(network):
        for norm in momenta:
            norm.reset_running_stats()
            norm.train().momentum = None
        for inputs in batches:
            network.run(inputs)
    for norm, momentum in momenta.items():
        norm.momentum = momentum


def probe_inputs(network: Network, config: Config) -> dict[str, Tensor]:
    """Fixed inputs. Checkpoints store the answer to them, so they come from a formula and never change."""
    kinds, device = FrontEnd(config, network.inputs).kinds, next(network.parameters()).device
    indices = {name: torch.arange(kinds[name].shape.numel()).view(1, *kinds[name].shape) for name in network.inputs}
    return {name: ((index * index * 37 + index * 11) % 1009 / 1008).to(device) for name, index in indices.items()}


def probe_output(network: Network, config: Config) -> Output:
    with evaluating(network):
        return network.run(probe_inputs(network, config))
