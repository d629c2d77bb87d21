"""The checkpoint format: tensors and plain values only, so that loading one runs no code."""

import io
import pickle
import warnings
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dcase_lgc.config.format import FORMAT, require_known_format
from dcase_lgc.config.schema import Config, Role
from dcase_lgc.errors import UserError
from dcase_lgc.files import replacing
from dcase_lgc.networks.contract import Network
from dcase_lgc.networks.migration import from_format_1
from dcase_lgc.networks.passes import probe_output

Weights = dict[str, Tensor]
_OFFICIAL_SECTIONS = ("training", "scaler", "data", "opt", "feats", "net")


@dataclass
class Checkpoint:
    config: dict[str, Any]
    networks: dict[Role, Weights]
    frontend: Weights = field(default_factory=dict)
    hooks: Weights = field(default_factory=dict)
    probes: dict[Role, Tensor] = field(default_factory=dict)
    """Each network's answer to a fixed input, which shows whether it is rebuilt as it was trained."""
    event_seconds: dict[str, float] = field(default_factory=dict)
    """The median length of each class's training events."""
    demo: bool = False
    cost: dict[str, Any] = field(default_factory=dict)
    """The training's `seconds` and `energy`: so far in `last.ckpt`, in all in a finished run's `best.ckpt`."""
    training: dict[str, Any] = field(default_factory=dict)
    """What resuming needs."""
    encoder: Weights = field(default_factory=dict)
    """A frozen pretrained encoder, so that predicting needs no download."""
    identity: str = ""
    """Of the training. Every copy and every result of it carries the same."""
    plugin: str = ""
    """The name of the file that defined its network, only ever shown to the user."""
    inherited: list[str] = field(default_factory=list)
    """The `outside_data` of the model that it started from."""
    recordings: list[int] = field(default_factory=list)
    """Checksums of the user's own labelled recordings that it was trained on."""

    @property
    def outside_data(self) -> list[str]:
        """The pretrained encoders that it owes anything to. A folder goes by its name, which reveals no path."""
        model = self.config.get("pretrained", {}).get("model")
        own = [Path(model).name if Path(model).is_absolute() else model] if model else []
        return sorted({*self.inherited, *own})

    def write(self, path: Path) -> None:
        content = io.BytesIO()  # torch.save reports a full disk as an obscure RuntimeError; a plain write doesn't
        torch.save({"format": FORMAT, **vars(self)}, content)
        with replacing(path) as partial:
            partial.write_bytes(content.getvalue())

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        content = _load(path)
        try:
            if "format" not in content and "hyper_parameters" in content:
                return _from_official(content)
            require_known_format(version := content.pop("format", None), path)
            checkpoint = cls(**(from_format_1(content, path) if version == 1 else content))
            if not isinstance(checkpoint.config, dict) or not isinstance(checkpoint.networks["student"], dict):
                raise TypeError
        except KeyError, TypeError, AttributeError:
            raise UserError(f"{path}: neither a dcase-lgc checkpoint nor one of the official recipe.") from None
        return checkpoint


def _load(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint or run folder.")
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch.load ignores the checksums
    except zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, NotImplementedError:
        raise UserError(f"{path}: not a checkpoint, or one that is damaged or cut short. Copy it again.") from None
    try:
        if damaged:
            raise ValueError(f"{damaged} fails its checksum")
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(
            f"{path}: holds more than tensors and plain values. Loading it could run code, so it is refused."
        ) from None
    except (RuntimeError, EOFError, KeyError, ValueError) as error:
        raise UserError(f"{path}: a damaged checkpoint ({error!s:.100}). Copy it again.") from None


def _from_official(content: dict[str, Any]) -> Checkpoint:
    config = {section: dict(content["hyper_parameters"][section]) for section in _OFFICIAL_SECTIONS}
    config["data"] = {key: config["data"][key] for key in ("audio_max_len", "fs", "net_subsample")}
    config["training"] = {key: config["training"][key] for key in ("median_window", "seed")}
    config["net"]["rnn_layers"] = config["net"].pop("n_layers_RNN", 2)  # that recipe ignores rnn_layers
    config["net"] = {key: value for key, value in config["net"].items() if not key.startswith("specaugm_")}
    if (given := content["hyper_parameters"].get("pretrained", {})).get("model"):
        # A frozen encoder that ran end to end gave what its extraction gives.
        folder = given.get("extracted_embeddings_dir") or "embeddings"
        config["pretrained"] = {
            "model": given["model"],
            "freezed": given["freezed"],
            "extracted_embeddings_dir": folder,
        }

    def under(prefix: str) -> Weights:
        return {
            key.removeprefix(prefix): value for key, value in content["state_dict"].items() if key.startswith(prefix)
        }

    frontend = {}
    if scaler := under("scaler."):
        frontend = {"mel.mean": scaler["mean"], "mel.deviation": (scaler["mean_squared"] - scaler["mean"] ** 2).sqrt()}
    return Checkpoint(config, {"student": under("sed_student."), "teacher": under("sed_teacher.")}, frontend)


def probe(network: Network, config: Config) -> Tensor:
    output = probe_output(network, config)
    return torch.cat([output.frames.flatten(), output.clips.flatten(), output.states[0, ::16].flatten()])


def weights_of(module: nn.Module) -> Weights:
    return {name: tensor.detach().cpu().contiguous() for name, tensor in module.state_dict().items()}
