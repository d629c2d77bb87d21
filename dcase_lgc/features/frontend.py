"""Audio to magnitude mel, and magnitude mel to the network's input."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config, Features
from dcase_lgc.data.audio import Samples
from dcase_lgc.features.linear import linear
from dcase_lgc.features.repair import Repair, Repaired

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


class FrontEnd(nn.Module):
    """The mel is always made on the CPU. Calling the module scales it, on any device."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.feats, self.scaler, self.samples = config.feats, config.scaler, config.clip_samples
        self.window, self.filters = torch.hamming_window(self.feats.n_window, periodic=False), mel_filters(self.feats)
        self.repair = Repair(config, band_edges(self.feats)[1:-1])
        if self.scaler.statistic == "dataset":
            sizes = {1: self.feats.n_mels, 2: config.mel_frames}
            shape = [1] + [1 if dim in self.scaler.dims else size for dim, size in sizes.items()]
            self.register_buffer("mean", torch.zeros(shape))
            self.register_buffer("deviation", torch.ones(shape))

    def mel(self, audio: Tensor) -> Tensor:
        """One clip's `[samples]` to `[bands, frames]`. Alone, its spectrum stays in the processor's cache."""
        spectrum = torch.stft(
            audio, self.feats.n_window, self.feats.hop_length, window=self.window, return_complex=True
        ).T
        return linear(torch.hypot(spectrum.real.contiguous(), spectrum.imag.contiguous()), self.filters).T

    def features(self, audio: Samples, *, padded: bool) -> Repaired:
        """The repaired mel of one window. Short audio is mirrored to its length, or officially `padded` with zeros."""
        whole = np.pad(audio, (0, self.samples - len(audio)), "constant" if padded or not len(audio) else "reflect")
        window = torch.from_numpy(whole)
        return self.repair(self.mel(window), window[: max(1, len(audio))] if padded else window)

    def forward(self, mel: Tensor) -> Tensor:
        levels, dims = decibels(mel), self.scaler.dims
        if self.scaler.normtype == "minmax":
            low, high = self.scaler.range
            levels -= levels.amin(dims, keepdim=True)
            return levels.div_(levels.amax(dims, keepdim=True) + _EPSILON).mul_(high - low).add_(low)
        per_clip = self.scaler.statistic == "instance"
        levels -= levels.mean(dims, keepdim=True) if per_clip else self.mean
        if self.scaler.normtype == "standard":
            levels /= (levels.std(dims, keepdim=True) if per_clip else self.deviation) + _EPSILON
        return levels

    def fit(self, mels: Iterable[Tensor]) -> None:
        """Measure the statistics that `scaler.statistic: dataset` normalises by."""
        moments, clips = torch.zeros(2, *self.mean.shape, dtype=torch.float64), 0
        for mel in mels:
            levels = decibels(mel).double()
            for power in (1, 2):
                moments[power - 1] += (levels**power).mean(self.scaler.dims, keepdim=True).sum(0).cpu()
            clips += len(mel)
        mean, mean_square = moments / clips
        self.mean.copy_(mean)
        self.deviation.copy_((mean_square - mean**2).clamp(min=0).sqrt())
