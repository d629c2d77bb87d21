"""SpecAugment's masks (Park et al.), drawn apart for each model and pass."""

import numpy as np
import torch
from torch import Tensor

from dcase_lgc.config.schema import Fraction, Role, Share
from dcase_lgc.hooks import Hook, Section
from dcase_lgc.hooks.batch import beside
from dcase_lgc.hooks.functional import random_spans


class Masks(Section):
    frequency_masks: Share = 2
    widest_frequency_mask: Fraction = 0.125
    time_masks: Share = 0
    widest_time_mask: Fraction = 0.02


def mask(mel: Tensor, masks: Masks, rng: np.random.Generator) -> Tensor:
    """Fill random stretches with the clip's mean level. Zeros would stretch its min-max scaling."""

    def draw(count: int, widest: float, length: int) -> Tensor:
        return beside(mel, random_spans(rng, rng.integers(0, round(widest * length) + 1, (len(mel), count)), length))

    bands = draw(masks.frequency_masks, masks.widest_frequency_mask, mel.shape[1])
    frames = draw(masks.time_masks, masks.widest_time_mask, mel.shape[2])
    level = mel.clamp(min=1e-5).log().mean((1, 2), keepdim=True).exp()
    return torch.where((frames[:, :, None] | bands[:, None]).transpose(1, 2), level, mel)


class SpecAugment(Hook):
    class Options(Masks):
        pass

    options: Options
    order = 40
    augments = True

    def change_view(self, mel: Tensor, role: Role) -> Tensor:
        return mask(mel, self.options, self.rng)
