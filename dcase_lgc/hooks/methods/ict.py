"""Interpolation consistency training (Verma et al.), in Koh et al.'s form."""

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.batch import beside
from dcase_lgc.hooks.functional import mix


class InterpolationConsistency(Hook):
    class Options(Section):
        alpha: PositiveFloat = 2

    options: Options
    needs_teacher = True
    needs_parts = ("unlabelled",)

    def losses(self, step: Step) -> dict[str, Tensor]:
        inputs = step.main.inputs("student")[step.batch.unlabelled]
        teacher = step.main.teacher.part(step.batch.unlabelled)
        own_share = self.rng.beta(self.options.alpha, self.options.alpha)
        partners = beside(inputs, self.rng.permutation(len(inputs)))
        student = step.run("student", mix(inputs, partners, own_share))
        return {
            "frames": step.consistency_weight * F.mse_loss(student.frames, mix(teacher.frames, partners, own_share)),
            "clips": step.consistency_weight * F.mse_loss(student.clips, mix(teacher.clips, partners, own_share)),
        }
