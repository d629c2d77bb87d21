"""Mixup (Zhang et al.) within the strong part and within the weak part. `training.mixup` picks the labels' rule."""

import numpy as np
from pydantic import PositiveFloat

from dcase_lgc.config.schema import Fraction
from dcase_lgc.hooks import Batch, Hook, Section
from dcase_lgc.hooks.batch import beside


class Mixup(Hook):
    class Options(Section):
        probability: Fraction = 0.5
        alpha: PositiveFloat = 0.2

    options: Options
    order = 20
    augments = True

    def change_batch(self, batch: Batch) -> Batch:
        rule = self.setup.config.training.mixup
        if rule is None or self.rng.random() >= self.options.probability:
            return batch
        partners, own_shares = np.arange(len(batch)), np.ones(len(batch))
        coverage = np.array(batch.coverage or [0] * len(batch))
        for part in (batch.strong, batch.weak):
            own_shares[part] = self.rng.beta(self.options.alpha, self.options.alpha)
            for kind in np.unique(coverage[part]):  # a blend keeps only the labels that both clips have
                alike = part.start + np.flatnonzero(coverage[part] == kind)
                partners[alike] = self.rng.permutation(alike)
        return batch.mix(beside(batch.mel, partners), beside(batch.mel, own_shares), hard=rule == "hard")
