"""The samples themselves, for a network that learns its own front end."""

import torch
from torch import Tensor

from dcase_lgc.config.schema import Config
from dcase_lgc.features.inputs import Input
from dcase_lgc.features.mel import band_edges


class Waveform(Input):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.steps_per_frame, edges = config.frame_samples, band_edges(config.feats)
        hertz = torch.fft.rfftfreq(config.clip_samples, 1 / config.data.fs)
        self.register_buffer("band_of_bin", torch.bucketize(hertz, (edges[1:-2] + edges[2:-1]) / 2), persistent=False)

    def compute(self, audio: Tensor) -> Tensor:
        return audio[None]

    def equalise(self, x: Tensor, gains: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(x) * gains[:, None, self.get_buffer("band_of_bin")], x.shape[2])
