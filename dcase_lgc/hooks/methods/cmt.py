"""Confident mean teacher (Xiao et al.): sharpened teacher targets, weighted by the teacher's confidence."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Size
from dcase_lgc.hooks import Hook, Section, Step, View
from dcase_lgc.hooks.functional import bce

SURE_PRESENT, SURE_ABSENT = 0.7, 0.3


class Targets(NamedTuple):
    frames: Tensor
    frame_weights: Tensor
    clips: Tensor
    clip_weights: Tensor


def majority(active: Tensor, window: int) -> Tensor:
    """The median over time of zeros and ones."""
    padded = F.pad(active.float(), (window // 2, (window - 1) // 2), mode="replicate")
    return (F.avg_pool1d(padded, window, stride=1) >= 0.5).float()


def one_sided_targets(frames: Tensor, clips: Tensor, window: int) -> Targets:
    present = clips > 0.5
    active = majority(present[..., None] & (frames > 0.5), window)
    return Targets(active, frames * clips[..., None] * active, present.float(), clips * present)


def two_sided_targets(frames: Tensor, clips: Tensor, window: int) -> Targets:
    present = clips >= SURE_PRESENT
    active = majority(present[..., None] & (frames >= SURE_PRESENT), window)
    frame_weights = frames * clips[..., None] * active + (1 - frames) * (1 - active) * (frames <= SURE_ABSENT)
    return Targets(active, frame_weights, present.float(), clips * present + (1 - clips) * (clips <= SURE_ABSENT))


class ConfidentMeanTeacher(Hook):
    class Options(Section):
        two_sided: bool = True
        soft_on_labelled: bool = True
        window: Size = 7

    options: Options
    needs_teacher = uses_unlabelled = True
    conflicts = {"mean_teacher": "it replaces the mean teacher's loss"}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {name: step.consistency_weight * loss for name, loss in step.mean_over_views(self._distances).items()}

    def _distances(self, view: View) -> dict[str, Tensor]:
        student, teacher = view.student, view.teacher
        make_targets = two_sided_targets if self.options.two_sided else one_sided_targets
        targets = make_targets(teacher.frames, teacher.clips, self.options.window)
        soft = view.batch.unlabelled.start if self.options.soft_on_labelled else 0

        def distance(scores: Tensor, soft_targets: Tensor, hard_targets: Tensor, weights: Tensor) -> Tensor:
            return torch.cat([(scores - soft_targets)[:soft] ** 2, (weights * bce(scores, hard_targets))[soft:]]).mean()

        return {
            "frames": distance(student.frames, teacher.frames, targets.frames, targets.frame_weights),
            "clips": distance(student.clips, teacher.clips, targets.clips, targets.clip_weights),
        }
