"""The mean teacher's loss (Tarvainen and Valpola), as the official baseline has it."""

from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks import Hook, Step, View
from dcase_lgc.hooks.functional import bce


class MeanTeacher(Hook):
    needs_teacher = uses_unlabelled = True

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {name: step.consistency_weight * loss for name, loss in step.mean_over_views(self._distances).items()}

    def _distances(self, view: View) -> dict[str, Tensor]:
        distance = F.mse_loss if self.setup.config.training.self_sup_loss == "mse" else bce
        return {
            "frames": distance(view.student.frames, view.teacher.frames).mean(),
            "clips": distance(view.student.clips, view.teacher.clips).mean(),
        }
