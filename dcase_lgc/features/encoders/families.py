"""The families that `transformers` supplies."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.audio_utils import mel_filter_bank, window_function

from dcase_lgc.errors import UserError, abridged
from dcase_lgc.features.encoders.contract import Encoder
from dcase_lgc.features.graphs import power_spectrum


@contextmanager
def _quietly() -> Iterator[None]:
    """It reports each decoder weight that goes unused, which is what we intend."""
    verbosity, has_bar = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if has_bar:
            transformers.logging.enable_progress_bar()


class _Family(Encoder):
    model_types: ClassVar[tuple[str, ...]]
    extractor_class: ClassVar[str]
    overrides: ClassVar[dict[str, Any]] = {}

    @classmethod
    def describe(cls, folder: Path) -> dict[str, Any]:
        model, extractor = (
            json.loads((folder / f"{name}.json").read_bytes()) for name in ("config", "preprocessor_config")
        )
        return {
            "model": cls._own_keys(model),
            "extractor": {k: v for k, v in extractor.items() if not isinstance(v, list)},
        }

    @classmethod
    def _own_keys(cls, model: dict[str, Any]) -> dict[str, Any]:
        """Only the architecture's. Keys that all models share can name code to fetch, such as an attention kernel."""
        if model.get("model_type") not in cls.model_types:
            raise UserError(f"pretrained.family: a model of type '{model.get('model_type')}' is no {cls.__name__}.")
        shared = transformers.PreTrainedConfig().to_dict().keys() - {"model_type"}
        own = transformers.AutoConfig.for_model(model["model_type"]).to_dict().keys() - shared
        return {key: value for key, value in model.items() if key in own and "token" not in key}

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        with _quietly():
            self.settings = transformers.AutoConfig.for_model(**self._own_keys(description["model"]) | self.overrides)
            self.model = self.encoder_of(transformers.AutoModel.from_config(self.settings, trust_remote_code=False))
        self.extractor = getattr(transformers, self.extractor_class)(**description["extractor"])
        self.sample_rate = self.extractor.sampling_rate

    def encoder_of(self, model: Any) -> Any:
        return model

    def load(self, folder: Path) -> None:
        with _quietly():
            model, report = transformers.AutoModel.from_pretrained(
                folder, config=self.settings, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(key for key in report["missing_keys"] if "decoder" not in key and "masked" not in key):
            raise UserError(f"pretrained.model: {folder} lacks the weights {abridged(missing, 3)}.")
        self.model.load_state_dict(self.encoder_of(model).state_dict())

    def features(self, audio: Tensor) -> Tensor:
        """What its extractor makes of `[clips, samples]`, but in tensor operations, which a GPU and a graph can run."""
        raise NotImplementedError


class Whisper(_Family):
    model_types, extractor_class, longest_seconds = ("whisper",), "WhisperFeatureExtractor", 30
    overrides = {"decoder_layers": 0}

    def encoder_of(self, model: Any) -> Any:
        return model.encoder

    def features(self, audio: Tensor) -> Tensor:
        size, hop = self.extractor.n_fft, self.extractor.hop_length
        frames = F.pad(audio, (size // 2, size // 2), "reflect").unfold(1, size, hop)[:, :-1]
        power = power_spectrum(frames * audio.new_tensor(window_function(size, "hann")), size)
        levels = (power @ audio.new_tensor(self.extractor.mel_filters)).clamp(min=1e-10).log10().mT
        return (levels.maximum(levels.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def forward(self, audio: Tensor) -> list[Tensor]:
        """Its own `forward` demands 30 s, so the layers are called here, on the window alone."""
        x = F.gelu(self.model.conv2(F.gelu(self.model.conv1(self.features(audio))))).mT
        states = [x + self.model.embed_positions.weight[: x.shape[1]]]
        for block in self.model.layers:
            states.append(block(states[-1], None))
        return states[1:]


class AST(_Family):
    model_types, extractor_class = ("audio-spectrogram-transformer",), "ASTFeatureExtractor"

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__(description)
        self.longest_seconds = self.settings.max_length / 100
        bands, rate = self.extractor.num_mel_bins, self.sample_rate
        with warnings.catch_warnings(action="ignore"):  # of a band too narrow to hold a bin, as in its training
            self.filters = mel_filter_bank(257, bands, 20, rate // 2, rate, None, "kaldi", True)

    def features(self, audio: Tensor) -> Tensor:
        """Kaldi's filter bank."""
        extractor, frames = self.extractor, audio.unfold(1, 400, 160)
        frames = frames - frames.mean(2, keepdim=True)
        emphasised = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], dim=2)
        power = power_spectrum(emphasised * audio.new_tensor(window_function(400, "hann", periodic=False)), 512)
        levels = (power @ audio.new_tensor(self.filters)).clamp(min=2**-23).log()
        levels = F.pad(levels, (0, 0, 0, extractor.max_length - levels.shape[1]))
        return (levels - extractor.mean) / (2 * extractor.std) if extractor.do_normalize else levels

    def blocks(self) -> list[nn.Module]:
        return list(self.model.layers)

    def forward(self, audio: Tensor) -> list[Tensor]:
        """After two class tokens come the patches of the padded window, band by band."""
        settings = self.settings
        bands = (settings.num_mel_bins - settings.patch_size) // settings.frequency_stride + 1
        steps = round(100 * audio.shape[1] / self.sample_rate / settings.time_stride)
        states = self.model(self.features(audio), output_hidden_states=True).hidden_states[1:]
        return [state[:, 2:].unflatten(1, (bands, -1)).mean(1)[:, :steps] for state in states]


class Wav2Vec2(_Family):
    model_types, extractor_class = ("wav2vec2", "hubert", "wavlm"), "Wav2Vec2FeatureExtractor"

    def features(self, audio: Tensor) -> Tensor:
        return F.layer_norm(audio, audio.shape[1:], eps=1e-7) if self.extractor.do_normalize else audio

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.layers)

    def forward(self, audio: Tensor) -> list[Tensor]:
        return list(self.model(self.features(audio), output_hidden_states=True).hidden_states[1:])
