"""SpecAugment's masks (Park et al.), drawn apart for each model and pass."""

import numpy as np
from torch import Tensor

from dcase_lgc.config.schema import Fraction, Role, Share
from dcase_lgc.hooks import Batch, Hook, Section
from dcase_lgc.hooks.batch import beside
from dcase_lgc.hooks.functional import random_spans


class Masks(Section):
    frequency_masks: Share = 2
    widest_frequency_mask: Fraction = 0.125
    time_masks: Share = 0
    widest_time_mask: Fraction = 0.02


def mask(batch: Batch, masks: Masks, rng: np.random.Generator) -> Batch:
    def draw(count: int, widest: float, length: int) -> Tensor:
        widths = rng.integers(0, round(widest * length) + 1, (len(batch), count))
        return beside(batch.mel, random_spans(rng, widths, length))

    bands = draw(masks.frequency_masks, masks.widest_frequency_mask, batch.mel.shape[1])
    times = draw(masks.time_masks, masks.widest_time_mask, batch.mel.shape[2])
    return batch.map_inputs(lambda kind, x: kind.mask(x, bands, times))


class SpecAugment(Hook):
    class Options(Masks):
        pass

    options: Options
    order = 40
    augments = True

    def change_inputs(self, batch: Batch, role: Role) -> Batch:
        return mask(batch, self.options, self.rng)
