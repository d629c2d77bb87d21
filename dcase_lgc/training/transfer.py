"""`training.init_from`: starting from another model's weights."""

from pathlib import Path

import torch
from torch import nn

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.errors import abridged
from dcase_lgc.hosts import Host
from dcase_lgc.inference.system import checkpoint_paths
from dcase_lgc.networks.checkpoint import Checkpoint


def inherited_data(config: Config) -> list[str]:
    """The outside data behind the weights that a run starts from."""
    model = config.training.init_from
    return Checkpoint.read(checkpoint_paths(model)[0]).outside_data if model else []


def start_from(model: Path, network: nn.Module, config: Config, host: Host) -> None:
    """Take each weight of the model's reported network that fits. Those that belong to a class go by its name."""
    checkpoint = Checkpoint.read(checkpoint_paths(model)[0])
    role, known = checkpoint.config.get("training", {}).get("report", "student"), checkpoint.config.get("classes", [])
    frozen = {f"pretrained.encoder.{name}": weights for name, weights in checkpoint.encoder.items()}
    stored, shared = checkpoint.networks[role] | frozen, [name for name in config.classes if name in known]
    rows, stored_rows = ([classes.index(name) for name in shared] for classes in (config.classes, known))
    with torch.random.fork_rng(devices=[]):  # one class more shows which axes run over the classes
        wider = host.network(updated(config, {"net.nclass": config.net.nclass + 1})).state_dict()
    reset = []
    for name, weights in network.state_dict().items():
        axes = [axis for axis, size in enumerate(weights.shape) if size != wider[name].shape[axis]]
        given, shape = stored.get(name), [len(known) if axis in axes else n for axis, n in enumerate(weights.shape)]
        if given is None or list(given.shape) != shape or (axes and not shared):
            reset.append(name.rpartition(".")[0])
        elif axes:
            weights.movedim(axes[0], 0)[rows] = given.movedim(axes[0], 0)[stored_rows]
        else:
            weights.copy_(given)
    new = abridged(name for name in config.classes if name not in known) or "none"
    layers = abridged(dict.fromkeys(reset), 100) or "none"
    say(f"Starting from the {role} of {model}. Layers reset: {layers}. New classes: {new}.")
