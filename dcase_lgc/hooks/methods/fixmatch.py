"""FixMatch pseudo-labelling for sigmoid outputs (Gong et al.)."""

from typing import Self

import torch
from pydantic import NonNegativeFloat, model_validator
from torch import Tensor

from dcase_lgc.config.schema import Fraction
from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.batch import roll
from dcase_lgc.hooks.functional import bce
from dcase_lgc.hooks.methods.filteraug import equalise
from dcase_lgc.hooks.methods.specaug import Masks, mask
from dcase_lgc.hooks.methods.time_shift import normal_shifts


def pseudo_labels(scores: Tensor, lower: float, upper: float) -> tuple[Tensor, Tensor]:
    """Which entries are accepted as positives, and which as negatives."""
    return (scores > upper).float(), (scores < lower).float()


def pseudo_label_loss(scores: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """A mean over all entries, so that the loss grows as more of them are accepted."""
    return (bce(scores, positives) * (positives + negatives)).mean()


class FixMatch(Hook):
    class Options(Section):
        weight: NonNegativeFloat = 1
        upper: Fraction = 0.7
        lower: Fraction = 0.05
        frames: bool = False
        shift_seconds: NonNegativeFloat = 1.44
        masks: Masks = Masks()

        @model_validator(mode="after")
        def _leaves_a_gap(self) -> Self:
            if self.lower > self.upper:
                raise ValueError("lower must not exceed upper")
            return self

    options: Options
    needs_parts = ("unlabelled",)

    def losses(self, step: Step) -> dict[str, Tensor]:
        options, config = self.options, self.setup.config
        clips = step.batch.only("unlabelled")
        # Neither view goes through other hooks: the weak one must stay weak, and the strong one has its own masks.
        if step.main.inputs("student") is not step.main.unchanged:
            with torch.no_grad():
                weak_view = step.run("student", clips.scaled())
        else:
            weak_view = step.main.student.part(step.batch.unlabelled)
        shifts = normal_shifts(len(clips), options.shift_seconds / config.frame_seconds, self.rng)
        augmented = mask(equalise(clips.roll(shifts), "linear", self.rng), options.masks, self.rng)
        strong_view = step.run("student", augmented.scaled())
        pairs = {"clips": (strong_view.clips, weak_view.clips.detach())}
        if options.frames:
            pairs["frames"] = (strong_view.frames, roll(weak_view.frames.detach(), shifts))
        terms = {}
        for level, (scores, guesses) in pairs.items():
            positives, negatives = pseudo_labels(guesses, options.lower, options.upper)
            step.log(f"fixmatch/{level}_accepted_positive", positives.mean())
            step.log(f"fixmatch/{level}_accepted_negative", negatives.mean())
            terms[level] = options.weight * step.ramp * pseudo_label_loss(scores, positives, negatives)
        return terms
