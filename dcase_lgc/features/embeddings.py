"""A frozen encoder's layers as an input, pooled to the frames of the labels."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Config
from dcase_lgc.features.encoders import Encoder
from dcase_lgc.features.encoders.loading import build_encoder
from dcase_lgc.features.inputs import Input, stretched

_PEAK = 0.5


def embed(encoder: Encoder, audio: Tensor, config: Config) -> Tensor:
    """`[clips, samples]` to `[clips, layers · size, frames]`: evenly spaced layers, each frame of each standardised."""
    states, count = encoder(_PEAK * audio / audio.abs().amax(1, keepdim=True).clamp(min=1e-5)), config.pretrained.layers
    kept = torch.stack([states[(index + 1) * len(states) // count - 1] for index in range(count)], dim=2)
    steps = round(kept.shape[1] * config.clip_frames * config.frame_samples / config.clip_samples)
    return F.adaptive_avg_pool1d(F.layer_norm(kept[:, :steps], kept.shape[3:]).flatten(2).mT, config.clip_frames)


class Embeddings(Input):
    """An equaliser or a mask can't reach through the encoder, so they scale or drop its channels instead."""

    dtype = torch.float16
    weights: Mapping[str, Tensor]
    """The encoder's, from a checkpoint or from the model's files."""

    @cached_property
    def shape(self) -> torch.Size:
        return torch.Size([self.config.pretrained.layers * self.config.net.embedding_size, self.config.clip_frames])

    @property
    def version(self) -> object:
        return self.config.pretrained.resolved

    @cached_property
    def encoder(self) -> Encoder:
        return build_encoder(self.config, self.weights).to("cuda" if torch.cuda.is_available() else "cpu")

    @torch.no_grad()
    def compute(self, audio: Tensor) -> Tensor:
        return embed(self.encoder, audio[None].to(self._device), self.config)[0].half().cpu()

    @torch.no_grad()
    def compute_batch(self, audio: Tensor) -> Sequence[Tensor]:
        if self._device.type == "cpu":  # where a batch takes more memory and no less time
            return super().compute_batch(audio)
        return embed(self.encoder, audio.to(self._device), self.config).half().cpu().unbind()

    @property
    def _device(self) -> torch.device:
        return next(self.encoder.parameters()).device

    def add(self, sources: Tensor) -> Tensor:
        return sources.mean(0)

    def equalise(self, x: Tensor, gains: Tensor) -> Tensor:
        by_channel = stretched(gains, self.config.net.embedding_size).repeat(1, self.config.pretrained.layers)
        return x * by_channel[:, :, None].to(x.dtype)
