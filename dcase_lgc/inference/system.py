"""A system: one checkpoint or an ensemble, with its post-processing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dcase_lgc.config.loading import Layer, describe_key, differences, merge, updated
from dcase_lgc.config.schema import Config, Role
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.postprocess import Rules, choose_rules
from dcase_lgc.evaluation.saved import training_event_seconds
from dcase_lgc.evaluation.scores import Scores
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.files import PathLike
from dcase_lgc.hosts import Host
from dcase_lgc.inference.detector import Detector, best_device
from dcase_lgc.inference.scoring import Scorer
from dcase_lgc.networks import NETWORKS
from dcase_lgc.networks.checkpoint import Checkpoint, probe
from dcase_lgc.networks.speed import speed_up

_FIXED_BY_TRAINING = re.compile(r"(net|pretrained|feats|scaler)\.|classes|data\.(fs|audio_max_len|net_subsample)")
_PROBE_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Member:
    path: Path
    checkpoint: Checkpoint
    config: Config

    @classmethod
    def load(cls, path: Path, layers: Sequence[Layer] = ()) -> Member:
        checkpoint = Checkpoint.read(path)
        stored = Layer(str(path), checkpoint.config)
        config = merge([stored, *layers])
        changed = {key for key in differences(merge([stored]), config) if _FIXED_BY_TRAINING.match(key)}
        if not checkpoint.config.get("classes"):
            _require_official_facts(path, config, layers)
            changed -= {"classes", "scaler.range"}
        if changed := changed - {"scaler.savepath", "net.nclass"}:
            keys = [describe_key(layers, key.split(".")) for key in sorted(changed)]
            raise UserError(*(f"{key} differs from what {path} was trained with." for key in keys))
        return cls(path, checkpoint, updated(config, {"net.nclass": len(config.classes)}))

    def with_settings(self, settings: Mapping[str, Any]) -> Member:
        config = updated(self.config, settings)
        return Member(self.path, replace(self.checkpoint, config=config.as_dict()), config)

    def detector(self, host: Host, role: Role | None = None) -> Detector:
        """With its speed-ups, on the best device."""
        plain, device = self.plain_detector(host, role), best_device()
        speed_up(plain.network, self.config, device)
        return Detector(self.config, plain.frontend.to(device), plain.network.to(device))

    def plain_detector(self, host: Host, role: Role | None = None) -> Detector:
        """As it is written, on the CPU."""
        config, role = self.config, role or self.config.training.report
        if role not in self.checkpoint.networks:
            raise UserError(f"training.report: {self.path} was trained without a {role}.")
        if (plugin := self.checkpoint.plugin) and config.net.name not in NETWORKS:
            raise UserError(f"{self.path} needs the network '{config.net.name}' of {plugin}. Name that with --plugin.")
        with torch.random.fork_rng(devices=[]):  # the initial weights are drawn, though never used
            network = host.network(config)
            frontend = FrontEnd(config, network.inputs, self.checkpoint.encoder)
        try:
            frontend.load_state_dict(self.checkpoint.frontend)
            network.load_state_dict(self.checkpoint.networks[role])
            expected = self.checkpoint.probes.get(role)
            fits = expected is None or torch.allclose(probe(network, config), expected, rtol=0, atol=_PROBE_TOLERANCE)
        except RuntimeError, TypeError:
            fits = False
        if not fits:
            origin, option = (plugin, "--plugin") if plugin else ("the checkout that trained it", "--baseline")
            raise UserError(
                f"{self.path} was trained with another network than is built here. "
                f"Name {origin}, as it then was, with {option}."
            )
        return Detector(config, frontend, network)


def _require_official_facts(path: Path, config: Config, layers: Sequence[Layer]) -> None:
    """The official recipe stores neither of these, and a wrong guess gives plausible but wrong scores."""
    problems = []
    if len(config.classes) != config.net.nclass:
        problems.append(
            f"{path} is from the official recipe and doesn't name its {config.net.nclass} classes. "
            "Give them in their trained order with --set 'classes=[A, B, ...]'; docs/predict.md has DESED's."
        )
    if config.scaler.normtype == "minmax" and not any(layer.has("scaler", "range") for layer in layers):
        problems.append(
            f"{path} is from the official recipe and doesn't state its scaling range. Give --set 'scaler.range=[0, 1]' "
            "if it was trained with the 2022 code, or --set 'scaler.range=[-1, 1]' if with revision c6bcb45."
        )
    if problems:
        raise UserError(*problems)


def checkpoint_paths(model: PathLike) -> list[Path]:
    path = Path(model)
    if not path.is_dir():
        return [path]
    if seeds := results.seed_folders(path):
        raise UserError(f"{path} holds several seeds: {abridged(seeds)}. Name one, or all of them for an ensemble.")
    found = sorted((path / results.MEMBERS).glob("*.ckpt")) or list(path.glob(results.BEST))
    if not found:
        raise UserError(f"{path} has no {results.BEST}. Name a run that has been validated once, or a checkpoint.")
    return found


class System:
    """Members average their raw scores. The one with the finest frames sets the time grid and the post-processing."""

    def __init__(self, models: Sequence[PathLike], host: Host, layers: Sequence[Layer] = ()) -> None:
        members = [Member.load(path, layers) for model in models for path in checkpoint_paths(model)]
        if not members:
            raise UserError("Name at least one run folder or checkpoint.")
        self.members = sorted(members, key=lambda member: member.config.frame_seconds)
        lead, self.host = self.members[0], host
        self.config, self.demo = lead.config, any(member.checkpoint.demo for member in members)
        for member in self.members:
            if unshared := set(member.config.classes) ^ set(self.config.classes):
                raise UserError(
                    f"{lead.path} and {member.path} can't be averaged: only one has {abridged(sorted(unshared))}."
                )
        self.detectors = [member.detector(host) for member in self.members]
        self.event_seconds = lead.checkpoint.event_seconds or training_event_seconds(self.config)

    @property
    def paths(self) -> list[Path]:
        return [member.path for member in self.members]

    @property
    def name(self) -> str:
        return self.config.training.report if len(self.members) == 1 else "ensemble"

    @property
    def training_seconds(self) -> float | None:
        each = [member.checkpoint.cost.get("seconds") for member in self.members]
        return sum(filter(None, each)) if all(each) else None

    @property
    def outside_data(self) -> list[str]:
        return sorted({model for member in self.members for model in member.checkpoint.outside_data})

    def require_own_inputs(self) -> None:
        for member in self.members:
            if member.config.pretrained.is_extracted:
                raise UserError(
                    f"{member.path} can't predict on new audio: it reads {member.config.pretrained.model} embeddings "
                    "that the official script extracted, and they can't be computed here. `evaluate` scores it on a "
                    "test split that has them. For new audio, train with a Hugging Face model as pretrained.model."
                )

    def scorers(self, padded: bool = False) -> list[Scorer]:
        return [
            Scorer(each.config, each.config.training.batch_size_val, partial(each.score, padded=padded))
            for each in self.detectors
        ]

    def rules(self, scores: Scores | None = None) -> Rules:
        return choose_rules(self.config, scores, self.event_seconds)

    def write_members(self, folder: Path) -> None:
        """Copies that carry this system's settings, so that `folder` alone can predict."""
        for number, member in enumerate(self.members, start=1):
            copy = replace(
                member.checkpoint, config=member.config.as_dict(), event_seconds=self.event_seconds, training={}
            )
            copy.write(folder / results.MEMBERS / f"{number:03}.ckpt")
