"""Filling digital silence and empty bands in a window's mel.

Either lies tens of decibels below any real background, and so would set the scaling of the whole window. Each repair
follows from the window alone, draws nothing, and leaves a window without that fault exactly as it is. No shape
depends on the audio, so that an exported graph holds this same code.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Config
from dcase_lgc.features.graphs import may_hold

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
        # Whole numbers, which every back end sums alike. A frame that is just half silent goes by its first half.
        self.weights = (2**16 * torch.hamming_window(_BLOCKS_PER_FRAME, periodic=False).square()).round()
        self.weights[_BLOCKS_PER_FRAME // 2 - 1] += 1

    def __call__(self, mel: Tensor, audio: Tensor, length: Tensor | None = None) -> Repaired:
        """Repair one window's `[bands, mel frames]`. If `audio` is padding from `length` on, those frames stay."""
        config, step = self.config, self.config.data.net_subsample
        sources, audible = torch.arange(config.clip_frames), torch.ones(config.clip_frames, dtype=torch.bool)
        if not config.repairs:
            return Repaired(mel, sources, audible)
        length = torch.tensor(len(audio)) if length is None else length
        recorded = torch.arange(config.mel_frames) * config.feats.hop_length <= length
        silent = self._silent_frames(audio, length, recorded)
        if may_hold(silent.any()):
            mirrored, lengths = _mirror(silent, recorded)
            mel, middles = mel.T.index_select(0, mirrored).T, sources * step + step // 2
            sources = (mirrored[middles] // step).clamp(max=config.clip_frames - 1)
            audible = lengths[middles] <= self._frames(_LONGEST_DROPOUT_SECONDS)
        return Repaired(self._with_bands_filled(mel, recorded) if len(self.core) else mel, sources, audible)

    def _frames(self, seconds: float) -> int:
        return max(1, round(seconds * self.config.data.fs / self.config.feats.hop_length))

    def _silent_frames(self, audio: Tensor, length: Tensor, recorded: Tensor) -> Tensor:
        """The mel frames that are mostly silence. Where all are, as between dry clicks, the fullest still count."""
        block, hop = self.config.feats.n_window // _BLOCKS_PER_FRAME, self.config.feats.hop_length
        peaks = F.pad(audio, (0, -len(audio) % block)).view(-1, block).abs().amax(1)
        is_silent = peaks <= (peaks.max() * _BELOW_PEAK).clamp(max=_DITHER)
        if not may_hold(is_silent.any()):
            return torch.zeros_like(recorded)
        centres = torch.arange(len(recorded)) * hop // block
        blocks = centres[:, None] + torch.arange(_BLOCKS_PER_FRAME) - _BLOCKS_PER_FRAME // 2
        sound = (~is_silent).float()[blocks.minimum((length - 1) // block).clamp(min=0)] @ self.weights * recorded
        return (sound <= sound.max() / 2) & recorded

    def _with_bands_filled(self, mel: Tensor, recorded: Tensor) -> Tensor:
        """Judge each band by its floor, its quietest stretch: events come and go, but a background fills all bands."""
        stretch = min(self._frames(_FLOOR_SECONDS), mel.shape[1])
        means = (mel * recorded)[:, : mel.shape[1] // stretch * stretch].unflatten(1, (-1, stretch)).mean(2)
        counts = recorded[stretch - 1 :: stretch] | (torch.arange(means.shape[1]) == 0)
        floors = 20 * torch.where(counts, means, torch.inf).amin(1).clamp(min=1e-12).log10()
        shortfalls = _lower_quartile(floors[self.core]) - floors

        lacks_bass, lacks_treble = torch.tensor(False), torch.tensor(False)
        if len(self.bass):
            lacks_bass = shortfalls[self.bass].max() > _LOST_DB + _WHOLE_DB
        if len(self.treble):
            lacks_treble = shortfalls[self.treble].max() > _FAINT_DB
        if len(self.treble) and len(self.shoulder):
            top, shoulder = shortfalls[self.treble][-1], shortfalls[self.shoulder].mean()
            lacks_treble = lacks_treble | ((top > _WHOLE_DB) & (top > shoulder + _STEEP_DB))
        if not may_hold(lacks_bass | lacks_treble):
            return mel

        gains, origins = torch.ones(len(mel)), torch.arange(len(mel))
        for bands, is_lacking in [(self.below, lacks_bass), (self.above, lacks_treble)]:
            if len(bands):
                raised, copied = _raised_side(shortfalls[bands] * is_lacking)
                gains, origins = gains.scatter(0, bands, raised), origins.scatter(0, bands, bands[copied])
        return torch.where(recorded[:, None], (mel.T * gains).index_select(1, origins), mel.T).T


def _lower_quartile(values: Tensor) -> Tensor:
    """As `quantile`, which ONNX lacks."""
    ordered, (rank, quarters) = values.sort().values, divmod(len(values) - 1, 4)
    return ordered[rank].lerp(ordered[rank + bool(quarters)], quarters / 4)


def _raised_side(shortfalls: Tensor) -> tuple[Tensor, Tensor]:
    """For bands listed from the core outwards: the gain that lifts a faint one to the core's floor, and the one that
    each then copies. Lost ones copy the last that isn't, and the rest themselves."""
    places = torch.arange(len(shortfalls))

    def last_within(decibels: float) -> Tensor:
        return torch.where(shortfalls < decibels, places, -1).max()

    gains = torch.where(places > last_within(_WHOLE_DB), 10 ** (shortfalls / 20), 1)
    return gains, places.minimum(last_within(_LOST_DB).clamp(min=0))


def _mirror(silent: Tensor, recorded: Tensor) -> tuple[Tensor, Tensor]:
    """For each frame, its mirror image in the sound on its nearer side, and the length of the silence that it is in."""
    frames, is_live = torch.arange(len(silent)), (recorded & ~silent).long()
    count, end, following = is_live.sum(), recorded.long().sum(), is_live.cumsum(0) - is_live
    live = torch.where(is_live > 0, frames, end).sort().values
    edges = torch.cat([torch.tensor([-1]), live, end[None]])
    since, until = frames - edges[following], edges[following + 1] - frames
    looks_back = (following == count) | ((following > 0) & (since < until))
    period = 2 * count.clamp(min=1)
    bounced = torch.where(looks_back, following - since, following + until - 1) % period
    mirrored = live[torch.minimum(bounced, period - 1 - bounced)]
    lengths = torch.where(count > 0, since + until - 1, torch.inf)
    return torch.where(silent & (count > 0), mirrored, frames), torch.where(silent, lengths, 0)
