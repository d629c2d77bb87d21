"""Interpolation consistency training (Verma et al.), in Koh et al.'s form."""

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.batch import beside, mix


class InterpolationConsistency(Hook):
    class Options(Section):
        alpha: PositiveFloat = 2

    options: Options
    needs_teacher = True
    needs_parts = ("unlabelled",)

    def losses(self, step: Step) -> dict[str, Tensor]:
        clips = step.main.inputs("student").only("unlabelled")
        teacher = step.main.teacher.part(step.batch.unlabelled)
        own_share = beside(clips.mel, self.rng.beta(self.options.alpha, self.options.alpha))
        partners = beside(clips.mel, self.rng.permutation(len(clips)))
        student = step.run("student", clips.mix(partners, own_share))
        return {
            "frames": step.consistency_weight * F.mse_loss(student.frames, mix(teacher.frames, partners, own_share)),
            "clips": step.consistency_weight * F.mse_loss(student.clips, mix(teacher.clips, partners, own_share)),
        }
