"""Filling digital silence and empty bands in a window's mel.

Either lies tens of decibels below any real background, and so would set the scaling of the whole window. Each repair
follows from the window alone, draws nothing, and leaves a window without that fault exactly as it is.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Config

# Silence stays within the dither of 16-bit audio, and 40 dB below the window's peak.
_DITHER, _BELOW_PEAK = 2.5 / 2**15, 0.01
_BLOCKS_PER_FRAME = 16
_LONGEST_DROPOUT_SECONDS = 0.5

_FLOOR_SECONDS = 0.25
# Every recording has the core. Outside the widest range, any microphone or resampler rolls off.
_CORE_HERTZ, _WIDEST_HERTZ = (400, 3000), (100, 7450)
# How far a band's floor lies below the core's.
_WHOLE_DB, _FAINT_DB, _LOST_DB = 4, 15, 20
# Over the last half octave no natural sound falls by this much, but a filter does.
_STEEP_DB = 8


class Repaired(NamedTuple):
    mel: Tensor  # [bands, mel frames]
    sources: Tensor  # [frames]: the output frame whose sound each one now holds
    audible: Tensor  # [frames]: false in a silence that is too long to be a dropout, and so holds no event


class Repair:
    def __init__(self, config: Config, hertz: Tensor) -> None:
        """`hertz` has the centre of each band."""
        self.config = config

        def between(low: float, high: float) -> Tensor:
            return ((hertz > low) & (hertz <= high)).nonzero()[:, 0]

        (low, high), lowest, highest = _CORE_HERTZ, _WIDEST_HERTZ[0], _WIDEST_HERTZ[1] * config.data.fs / 16000
        self.core, self.below, self.above = between(low, high), between(0, low).flip(0), between(high, torch.inf)
        self.bass, self.treble = between(lowest, low), between(high, highest)
        self.shoulder = between(0.62 * highest, 0.78 * highest)
        self.weights = torch.hamming_window(_BLOCKS_PER_FRAME, periodic=False).square()

    def __call__(self, mel: Tensor, audio: Tensor) -> Repaired:
        """Repair one window's `[bands, mel frames]`. If `audio` ends early, the frames of its padding stay."""
        config, step = self.config, self.config.data.net_subsample
        sources, audible = torch.arange(config.clip_frames), torch.ones(config.clip_frames, dtype=torch.bool)
        if not config.repairs:
            return Repaired(mel, sources, audible)
        silent, mel = self._silent_frames(audio), mel.clone()
        sounding = mel[:, : len(silent)]
        if silent.any():
            mirrored, lengths = _mirror(silent)
            sounding[:] = sounding[:, mirrored]
            middles = torch.arange(len(silent))[step // 2 :: step][: config.clip_frames]
            sources[: len(middles)] = (mirrored[middles] // step).clamp(max=config.clip_frames - 1)
            audible[: len(middles)] = lengths[middles] <= self._frames(_LONGEST_DROPOUT_SECONDS)
        if len(self.core):
            self._fill_bands(sounding)
        return Repaired(mel, sources, audible)

    def _frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.config.data.fs / self.config.feats.hop_length))

    def _silent_frames(self, audio: Tensor) -> Tensor:
        """The mel frames that are mostly silence. Where all are, as between dry clicks, the fullest still count."""
        block, hop = self.config.feats.n_window // _BLOCKS_PER_FRAME, self.config.feats.hop_length
        peaks = F.pad(audio, (0, -len(audio) % block)).view(-1, block).abs().amax(1)
        is_silent = peaks <= (peaks.max() * _BELOW_PEAK).clamp(max=_DITHER)
        centres = torch.arange(min(len(audio) // hop + 1, self.config.mel_frames)) * hop // block
        if not is_silent.any():
            return torch.zeros(len(centres), dtype=torch.bool)
        blocks = (centres[:, None] + torch.arange(_BLOCKS_PER_FRAME) - _BLOCKS_PER_FRAME // 2).clamp(0, len(peaks) - 1)
        sound = (~is_silent)[blocks].float() @ self.weights
        return sound <= sound.max() / 2

    def _fill_bands(self, mel: Tensor) -> None:
        """Judge each band by its floor, its quietest stretch: events come and go, but a background fills all bands."""
        stretch = min(self._frames(_FLOOR_SECONDS), mel.shape[1])
        floors = 20 * mel.unfold(1, stretch, stretch).mean(2).amin(1).clamp(min=1e-12).log10()
        shortfalls = floors[self.core].quantile(0.25) - floors
        if (shortfalls[self.bass] > _LOST_DB + _WHOLE_DB).any():
            _raise_side(mel, self.below, shortfalls[self.below])
        top = shortfalls[self.treble[-1:]]
        is_cut_off = (top > _WHOLE_DB) & (top > shortfalls[self.shoulder].mean() + _STEEP_DB)
        if (shortfalls[self.treble] > _FAINT_DB).any() or is_cut_off.any():
            _raise_side(mel, self.above, shortfalls[self.above])


def _raise_side(mel: Tensor, bands: Tensor, shortfalls: Tensor) -> None:
    """Lift faint `bands`, listed from the core outwards, to the core's floor. Lost ones copy the last that isn't."""

    def count_within(decibels: float) -> int:
        return int((shortfalls < decibels).flip(0).cumsum(0).count_nonzero())

    whole, kept = count_within(_WHOLE_DB), max(1, count_within(_LOST_DB))
    mel[bands[whole:]] *= 10 ** (shortfalls[whole:, None] / 20)
    mel[bands[kept:]] = mel[bands[kept - 1]].clone()


def _mirror(silent: Tensor) -> tuple[Tensor, Tensor]:
    """For each frame, its mirror image in the sound on its nearer side, and the length of the silence that it is in."""
    frames, live = torch.arange(len(silent)), (~silent).nonzero()[:, 0]
    if not len(live):
        return frames, torch.full(frames.shape, torch.inf)
    following = torch.searchsorted(live, frames)
    edges = torch.cat([torch.tensor([-1]), live, torch.tensor([len(frames)])])
    since, until = frames - edges[following], edges[following + 1] - frames
    looks_back = (following == len(live)) | ((following > 0) & (since < until))
    bounced = torch.where(looks_back, following - since, following + until - 1) % (2 * len(live))
    mirrored = live[torch.minimum(bounced, 2 * len(live) - 1 - bounced)]
    return torch.where(silent, mirrored, frames), silent * (since + until - 1)
