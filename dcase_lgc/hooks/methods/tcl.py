"""A TCL-style loss (after Kothinti and Elhilali) on the neighbouring frames of strong clips."""

from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.functional import neighbour_changes, weighted_mean


def temporal_contrast(features: Tensor, changes: Tensor) -> Tensor:
    """Neighbours point one way where the labels agree, and at least at right angles across a boundary."""
    cosines = F.cosine_similarity(features[:, 1:], features[:, :-1], dim=2)
    return weighted_mean(1 - cosines, 1 - changes) + weighted_mean(cosines.relu(), changes)


class TemporalContrast(Hook):
    class Options(Section):
        weight: NonNegativeFloat = 0.05

    options: Options
    needs_parts = ("strong",)

    def losses(self, step: Step) -> dict[str, Tensor]:
        loss = temporal_contrast(step.main.student.states[step.batch.strong], neighbour_changes(step.batch))
        return {"neighbours": self.options.weight * step.ramp * loss}
