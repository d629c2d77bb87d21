"""The official recipe's input: a magnitude mel, scaled in decibels."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dcase_lgc.config.schema import Config, Features
from dcase_lgc.features.inputs import Input
from dcase_lgc.features.linear import linear

_QUIETEST_DB, _LOUDEST_DB = -50, 80
_EPSILON = 1e-8


def band_edges(feats: Features) -> Tensor:
    """The `n_mels + 2` corners of the triangular filters in hertz, evenly spaced on the HTK mel scale."""
    low, high = 2595 * torch.log10(1 + torch.tensor([feats.f_min, feats.f_max], dtype=torch.float64) / 700)
    return 700 * (10 ** (torch.linspace(low, high, feats.n_mels + 2, dtype=torch.float64) / 2595) - 1)


def mel_filters(feats: Features) -> Tensor:
    hertz = torch.linspace(0, feats.sample_rate // 2, feats.n_window // 2 + 1, dtype=torch.float64)
    edges = band_edges(feats)[:, None]
    rising = (hertz - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - hertz) / (edges[2:] - edges[1:-1])
    return torch.minimum(rising, falling).clamp(min=0).float()


def decibels(mel: Tensor) -> Tensor:
    return mel.clamp(min=1e-5).log10_().mul_(20).clamp_(_QUIETEST_DB, _LOUDEST_DB)


class Mel(Input):
    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.feats, self.scaler, self.steps_per_frame = config.feats, config.scaler, config.data.net_subsample
        self.window, self.filters = torch.hamming_window(self.feats.n_window, periodic=False), mel_filters(self.feats)
        self.centres = band_edges(self.feats)[1:-1]
        if self.scaler.statistic == "dataset":
            sizes = {1: self.feats.n_mels, 2: config.mel_frames}
            shape = [1] + [1 if dim in self.scaler.dims else size for dim, size in sizes.items()]
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("deviation", torch.ones(shape))

    @property
    def version(self) -> object:
        return self.feats.model_dump()

    def compute(self, audio: Tensor) -> Tensor:
        spectrum = torch.stft(
            audio, self.feats.n_window, self.feats.hop_length, window=self.window, return_complex=True
        ).T
        return linear(torch.hypot(spectrum.real.contiguous(), spectrum.imag.contiguous()), self.filters).T

    @cached_property
    def noise(self) -> tuple[Tensor, Tensor]:
        """One fixed noise's `[samples]`, and its mean level in each band."""
        noise = torch.randn(self.config.clip_samples, generator=torch.Generator().manual_seed(0))
        return noise, self.compute(noise).mean(1, keepdim=True).clamp(min=_EPSILON)

    def noise_like(self, mel: Tensor) -> Tensor:
        """`[samples]` of that noise, shaped so that its mel is about this one."""
        noise, levels = self.noise
        return self.filtered(noise, self.filters.T @ (mel / levels) / self.filters.sum(0).clamp(min=_EPSILON)[:, None])

    def filtered(self, audio: Tensor, gains: Tensor) -> Tensor:
        """`[samples]` with each of its `[bins, mel frames]` multiplied by a gain."""
        grid = (self.feats.n_window, self.feats.hop_length)
        spectrum = torch.stft(audio, *grid, window=self.window, return_complex=True)
        return torch.istft(gains * spectrum, *grid, window=self.window, length=len(audio))

    def forward(self, x: Tensor) -> Tensor:
        dims = self.scaler.dims
        if self.scaler.normtype == "minmax":
            return self._spanning_range(decibels(x), dims)
        levels = self._levels(x)
        per_clip = self.scaler.statistic == "instance"
        levels -= levels.mean(dims, keepdim=True) if per_clip else self.mean
        if self.scaler.normtype == "standard":
            levels /= (levels.std(dims, keepdim=True) if per_clip else self.deviation) + _EPSILON
        return levels

    def _levels(self, mel: Tensor) -> Tensor:
        return self._spanning_range(decibels(mel), [1, 2]) if self.scaler.minmax_first else decibels(mel)

    def _spanning_range(self, levels: Tensor, dims: list[int]) -> Tensor:
        low, high = self.scaler.range
        levels -= levels.amin(dims, keepdim=True)
        return levels.div_(levels.amax(dims, keepdim=True) + _EPSILON).mul_(high - low).add_(low)

    def fit(self, batches: Iterable[Tensor]) -> None:
        if self.scaler.statistic == "instance":
            return
        moments, clips = torch.zeros(2, *self.mean.shape, dtype=torch.float64), 0
        for mel in batches:
            levels = self._levels(mel).double()
            for power in (1, 2):
                moments[power - 1] += (levels**power).mean(self.scaler.dims, keepdim=True).sum(0).cpu()
            clips += len(mel)
        mean, mean_square = moments / clips
        self.mean.copy_(mean)
        self.deviation.copy_((mean_square - mean**2).clamp(min=0).sqrt())

    def add(self, sources: Tensor) -> Tensor:
        return sources.square().sum(0).sqrt()  # unrelated sounds add in power

    def silence(self, x: Tensor, times: Tensor) -> Tensor:
        return torch.where(times[:, None], x.amin((1, 2), keepdim=True), x)

    def mask(self, x: Tensor, bands: Tensor, times: Tensor) -> Tensor:
        level = x.clamp(min=1e-5).log().mean((1, 2), keepdim=True).exp()  # zeros would stretch the min-max scaling
        return torch.where((times[:, :, None] | bands[:, None]).transpose(1, 2), level, x)

    def roll_bands(self, x: Tensor, shifts: Tensor) -> Tensor:
        sources = (torch.arange(x.shape[1], device=x.device) - shifts[:, None]) % x.shape[1]
        return x[torch.arange(len(x), device=x.device)[:, None], sources]

    def shift_pitch(self, x: Tensor, cents: float) -> Tensor:
        centres, bands = self.centres.numpy(), np.arange(len(self.centres))
        shares = np.clip(1 - abs(np.interp(centres / 2 ** (cents / 1200), centres, bands)[:, None] - bands), 0, 1)
        return torch.from_numpy(shares).float().to(x.device, non_blocking=True) @ x
