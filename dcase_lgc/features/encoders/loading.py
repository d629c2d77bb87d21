"""From `pretrained.model` to an encoder. Only here is a model downloaded, and only its settings and safetensors."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from dcase_lgc.config.loading import updated
from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.errors import UserError
from dcase_lgc.features.encoders.contract import Encoder
from dcase_lgc.files import digest, file_checksum
from dcase_lgc.plugins import Registry

_FAMILIES = {"ast": "AST", "wav2vec2": "Wav2Vec2", "whisper": "Whisper"}
ENCODERS = Registry("encoders", {name: f"{__package__}.families:{kind}" for name, kind in _FAMILIES.items()})
_FAMILY_OF_TYPE = {"audio-spectrogram-transformer": "ast", "hubert": "wav2vec2", "wavlm": "wav2vec2"}
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]
_INSTALL = "Pretrained encoders need the transformers package: pip install '.[pretrained]' in the project's folder."


def find_folder(name: str) -> Path:
    """The model's folder, or its copy in Hugging Face's cache. The hub is asked only if there is none."""
    if Path(name).is_absolute():
        return Path(name)
    try:
        from huggingface_hub import errors, snapshot_download
    except ImportError:
        raise UserError(_INSTALL) from None
    try:
        try:
            folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
            if _is_whole(folder):
                return folder
        except errors.LocalEntryNotFoundError:
            pass
        say(f"Downloading {name} from Hugging Face, once.")
        return Path(snapshot_download(name, allow_patterns=_FILES))
    except (errors.HFValidationError, OSError) as error:
        cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
        if isinstance(cause, errors.HFValidationError | errors.HfHubHTTPError):
            remedy = "no folder with safetensors has that path, and the hub offers no such model. Check the spelling"
        else:
            remedy = "the download failed. Without a network, name a folder that holds the model's files"
        raise UserError(f"pretrained.model: {name}: {remedy}. ({str(cause).splitlines()[0]:.200})") from None


def _is_whole(folder: Path) -> bool:
    index = folder / "model.safetensors.index.json"
    weights = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() else ["model.safetensors"]
    return all((folder / name).is_file() for name in [*_FILES[:2], *weights])


def resolve_encoder(config: Config) -> Config:
    """Find the model, and state in the conf what it is and what the network gets from it."""
    name = str(config.pretrained.model)
    folder = find_folder(name)
    if not (files := sorted(folder.glob("*.safetensors"))):
        raise UserError(
            f"pretrained.model: {name} has no *.safetensors. Other formats can run code, and aren't loaded."
        )
    try:
        kind = config.pretrained.family or json.loads((folder / "config.json").read_bytes()).get("model_type", "")
        family = _FAMILY_OF_TYPE.get(kind, kind)
        description = _adapter(family).describe(folder)
    except (OSError, ValueError) as error:
        raise UserError(f"pretrained.model: the settings of {name} can't be read ({error}).") from None
    resolved = {"family": family, "checksum": digest(list(map(file_checksum, files))), "description": description}
    config = config.model_copy(update={"pretrained": config.pretrained.model_copy(update={"resolved": resolved})})
    encoder = build_encoder(config)
    if encoder.sample_rate != config.data.fs or config.data.audio_max_len > encoder.longest_seconds:
        raise UserError(
            f"pretrained.model: {name} takes up to {encoder.longest_seconds:g} s at {encoder.sample_rate} Hz. "
            "Set data.audio_max_len and data.fs to match."
        )
    with torch.no_grad():
        states = encoder(torch.zeros(1, config.data.fs))
    found = {"net.use_embeddings": True, "net.embedding_size": states[0].shape[2], "net.embedding_type": "frame"}
    found |= {"net.aggregation_type": config.net.aggregation_type or "pool1d"}
    return updated(config, found | {"pretrained.layers": min(config.pretrained.layers, len(states))})


def _adapter(family: str) -> Any:
    try:
        return ENCODERS.find(family, "pretrained.model")
    except ImportError as error:
        raise UserError(f"{_INSTALL} ({error})") from None


def build_encoder(config: Config, weights: Mapping[str, Tensor] | None = None) -> Encoder:
    """The resolved encoder, in evaluation mode. Without `weights`, its own are random. It draws no random number."""
    resolved = config.pretrained.resolved
    with torch.random.fork_rng(devices=[]):
        encoder = _adapter(resolved["family"])(resolved["description"])
    if weights:
        encoder.load_state_dict(weights)
    return encoder.eval()


def pretrained_weights(config: Config) -> dict[str, Tensor]:
    encoder, folder = build_encoder(config), find_folder(str(config.pretrained.model))
    try:
        with torch.random.fork_rng(devices=[]):
            encoder.load(folder)
    except (SafetensorError, OSError, RuntimeError) as error:
        raise UserError(f"pretrained.model: the weights in {folder} can't be loaded ({error!s:.200}).") from None
    return encoder.state_dict()
