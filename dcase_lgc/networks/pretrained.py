"""What stands between a pretrained encoder and any network: a learned mix of its layers, and in fine-tuning itself."""

from typing import Self

import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config
from dcase_lgc.features.embeddings import embed
from dcase_lgc.features.encoders.loading import build_encoder


class Pretrained(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.source = config, "embeddings" if config.pretrained.freezed else "waveform"
        self.encoder = None if config.pretrained.freezed else build_encoder(config)
        self.layer_logits = nn.Parameter(torch.zeros(config.pretrained.layers))
        self.norm = nn.BatchNorm1d(config.net.embedding_size)

    def forward(self, x: Tensor) -> Tensor:
        """The `source` input to `[clips, size, frames]`."""
        layers = embed(self.encoder, x[:, 0], self.config) if self.encoder else x
        weights = self.layer_logits.softmax(0)
        first, *rest = layers.mT.float().chunk(len(weights), dim=2)
        mixed = weights[0] * first
        for weight, layer in zip(weights[1:], rest, strict=True):
            mixed.addcmul_(layer, weight)
        return self.norm(mixed.flatten(0, 1)).view_as(mixed).mT

    def train(self, mode: bool = True) -> Self:
        """The encoder's own dropout and masking stay off, as they were while it was frozen."""
        super().train(mode)
        if self.encoder:
            self.encoder.eval()
        return self

    def rate_shares(self) -> dict[nn.Parameter, float]:
        """The share of the learning rate for each of the encoder's weights, falling from the top block down."""
        if not self.encoder:
            return {}
        settings, stages = self.config.pretrained, [self.encoder, *self.encoder.blocks()]
        return {
            weights: settings.lr_share * settings.lr_decay ** (len(stages) - 1 - height)
            for height, stage in enumerate(stages)
            for weights in stage.parameters()
        }
