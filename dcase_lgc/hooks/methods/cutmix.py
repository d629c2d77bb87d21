"""LGC's local consistency (Li et al., equations 1 to 3)."""

from typing import NamedTuple, Self

import numpy as np
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Fraction
from dcase_lgc.hooks import Hook, Section, Step, View
from dcase_lgc.hooks.batch import Cut, beside
from dcase_lgc.hooks.functional import random_spans


def local_consistency(student_on_mixed: Tensor, teacher: Tensor, cut: Cut) -> Tensor:
    """L_CLC, equation 3, as a mean."""
    return F.mse_loss(student_on_mixed, cut(teacher))


class Mixed(NamedTuple):
    cut: Cut
    view: View


class CutMixConsistency(Hook):
    class Options(Section):
        weight: NonNegativeFloat = 1
        shortest: Fraction = 0.2
        longest: Fraction = 0.5

        @model_validator(mode="after")
        def _is_a_range(self) -> Self:
            if self.shortest > self.longest:
                raise ValueError("shortest must not exceed longest")
            return self

    options: Options
    needs_teacher = uses_unlabelled = augments = True

    def mixed(self, step: Step) -> Mixed:
        batch, (clips, _, frames) = step.batch, step.batch.frame_labels.shape
        shares = self.rng.uniform(self.options.shortest, self.options.longest, (clips, 1))
        pasted = random_spans(self.rng, np.rint(shares * frames).astype(np.int64), frames)
        cut = Cut(beside(batch.mel, self.rng.permutation(clips)), beside(batch.mel, pasted))
        return Mixed(cut, step.view(batch.cut(cut)))

    def losses(self, step: Step) -> dict[str, Tensor]:
        if not self.options.weight:
            return {}
        cut, view = step.once(self.mixed)
        loss = local_consistency(view.student.frames, step.main.teacher.frames, cut)
        return {"frames": self.options.weight * step.consistency_weight * loss}
