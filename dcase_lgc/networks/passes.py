"""Running a network, and reading its frame features without editing it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dcase_lgc.config.schema import Config


class Output(NamedTuple):
    frames: Tensor  # [clips, classes, frames] probabilities
    clips: Tensor  # [clips, classes] probabilities
    features: Tensor  # [clips, frames, size]: what the head reads, after dropout
    states: Tensor  # the same before dropout

    def part(self, clips: slice) -> "Output":
        return Output(*(tensor[clips] for tensor in self))


def run_network(network: nn.Module, inputs: Tensor) -> Output:
    seen: dict[str, Tensor] = {}
    with (
        network.get_submodule("rnn").register_forward_hook(lambda _, __, states: seen.update(states=states)),
        network.get_submodule("dense").register_forward_pre_hook(lambda _, given: seen.update(features=given[0])),
    ):
        frames, clips = network(inputs)
    return Output(frames, clips, seen["features"], seen["states"])


@contextmanager
def frozen_statistics(network: nn.Module, frozen: bool = True) -> Iterator[None]:
    """Batch norm still normalises by the batch, but its running statistics stay as they are."""
    norms = [norm for norm in network.modules() if frozen and isinstance(norm, _BatchNorm) and norm.track_running_stats]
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


def refit_norms(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Make each batch norm's statistics the mean over `batches`, with dropout off as it is at test."""
    momenta = {norm: norm.momentum for norm in network.modules() if isinstance(norm, _BatchNorm)}
    with evaluating(network):
        for norm in momenta:
            norm.reset_running_stats()
            norm.train().momentum = None
        for inputs in batches:
            network(inputs)
    for norm, momentum in momenta.items():
        norm.momentum = momentum


def probe_input(config: Config, clips: int = 1) -> Tensor:
    """A fixed input. Checkpoints store the answer to it, so it comes from a formula and never changes."""
    index = torch.arange(clips * config.feats.n_mels * config.mel_frames, dtype=torch.int64)
    return ((index * index * 37 + index * 11) % 1009 / 1008).view(clips, config.feats.n_mels, -1)


def probe_output(network: nn.Module, config: Config) -> Output:
    with evaluating(network):
        return run_network(network, probe_input(config).to(next(network.parameters()).device))
