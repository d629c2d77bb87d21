"""Mixup (Zhang et al.) within the strong part and within the weak part. `training.mixup` picks the labels' rule."""

import torch
from pydantic import PositiveFloat
from torch import Tensor

from dcase_lgc.config.schema import Fraction
from dcase_lgc.hooks import Batch, Hook, Section
from dcase_lgc.hooks.batch import beside
from dcase_lgc.hooks.functional import mix


def mix_labels(labels: Tensor, partners: Tensor, own_share: float, rule: str) -> Tensor:
    return mix(labels, partners, own_share) if rule == "soft" else torch.maximum(labels, labels[partners])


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
        mixed = Batch(batch.mel.clone(), batch.frame_labels.clone(), batch.clip_labels.clone(), batch.sizes)
        for part in (batch.strong, batch.weak):
            own_share = self.rng.beta(self.options.alpha, self.options.alpha)
            partners = beside(batch.mel, self.rng.permutation(part.stop - part.start))
            mixed.mel[part] = mix(batch.mel[part], partners, own_share)
            mixed.frame_labels[part] = mix_labels(batch.frame_labels[part], partners, own_share, rule)
            mixed.clip_labels[part] = mix_labels(batch.clip_labels[part], partners, own_share, rule)
        return mixed
