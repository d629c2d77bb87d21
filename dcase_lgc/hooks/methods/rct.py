"""Random consistency training (Shao et al.), with its views built on the inputs, not the audio."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dcase_lgc.config.schema import PARTS, Config
from dcase_lgc.hooks import Batch, Hook, Step, View
from dcase_lgc.hooks.batch import beside, roll
from dcase_lgc.hooks.functional import random_spans

PART_WEIGHTS = (0.25, 0.25, 0.5)
SURE_PRESENT, SURE_ABSENT = 0.95, 0.05


def draw_sources(batch: Batch, rng: np.random.Generator) -> NDArray[np.int64]:
    """`[2 or 3, clips]`: each clip, then one or two others from its own part."""
    sources = np.empty((rng.integers(2, 4), len(batch)), dtype=np.int64)
    for part in map(batch.part, PARTS):
        circle = part.start + rng.permutation(part.stop - part.start)
        for row in range(len(sources)):
            sources[row, circle] = np.roll(circle, row)
    return sources


def warp(batch: Batch, config: Config, rng: np.random.Generator) -> tuple[Batch, NDArray[np.int64]]:
    """One random warp, and the delay in frames that it caused."""
    effect, strength = rng.choice(["delay", "silence", "pitch"]), int(rng.integers(1, 6))
    delays = np.full(len(batch), round(strength / config.frame_seconds) if effect == "delay" else 0)
    if effect == "delay":
        return batch.roll(delays), delays
    if effect == "pitch":
        cents = int(rng.choice([-50, 50])) * strength
        return batch.map_inputs(lambda kind, x: kind.shift_pitch(x, cents)), delays
    widths = np.full((len(batch), 5 * strength), round(0.1 * config.data.fs / config.feats.hop_length))
    silenced = beside(batch.mel, random_spans(rng, widths, batch.mel.shape[2]))
    return batch.map_inputs(lambda kind, x: kind.silence(x, silenced)), delays


def self_consistency(original: Tensor, warped: Tensor, summed: Tensor, loudest_source: Tensor) -> Tensor:
    """Element-wise, the mean of the warped view's squared error and the summed view's."""
    summed_error = (loudest_source > SURE_PRESENT) * (1 - summed) ** 2 + (loudest_source < SURE_ABSENT) * summed**2
    return ((warped - original) ** 2 + summed_error) / 2


class _Views(NamedTuple):
    summed: View
    sources: Tensor
    warped: View
    delays: NDArray[np.int64]


class RandomConsistency(Hook):
    uses_unlabelled = True
    conflicts = {"mixup": "its summed view replaces mixup, whose soft labels can't be OR-ed"}

    def _draw(self, step: Step) -> _Views:
        sources = beside(step.batch.mel, draw_sources(step.batch, self.rng))
        warped, delays = warp(step.batch, self.setup.config, self.rng)
        return _Views(step.view(step.batch.add(sources)), sources, step.view(warped), delays)

    def add_views(self, step: Step) -> list[View]:
        views = step.once(self._draw)
        return [views.summed, views.warped]

    def losses(self, step: Step) -> dict[str, Tensor]:
        views, original = step.once(self._draw), step.main.student
        summed, warped = views.summed.student, views.warped.student
        delayed = roll(original.frames, views.delays)
        loudest_frames, loudest_clips = original.frames[views.sources].amax(0), original.clips[views.sources].amax(0)
        errors = {
            "frames": self_consistency(delayed, warped.frames, summed.frames, loudest_frames),
            "clips": self_consistency(original.clips, warped.clips, summed.clips, loudest_clips),
        }
        sizes = step.batch.sizes
        clip_weights = beside(delayed, np.repeat(np.divide(PART_WEIGHTS, np.maximum(sizes, 1)), sizes))
        return {level: step.consistency_weight * (clip_weights @ e.flatten(1).mean(1)) for level, e in errors.items()}
