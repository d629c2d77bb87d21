"""An MPR-style loss (after Park et al.): boundaries show in both a feature's length and its angle."""

from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.functional import neighbour_changes, weighted_mean
from dcase_lgc.hooks.methods.tcl import temporal_contrast


def length_shortfall(features: Tensor, changes: Tensor, growth: float) -> Tensor:
    """How far the features that follow a boundary fall short of `growth` times the clip's mean length."""
    lengths = features.norm(dim=2)
    relative = lengths / lengths.mean(1, keepdim=True).clamp(min=1e-6)
    return weighted_mean((growth - relative[:, 1:]).relu(), changes)


class PolarRegulariser(Hook):
    class Options(Section):
        weight: NonNegativeFloat = 0.05
        growth: PositiveFloat = 1.25

    options: Options
    needs_parts = ("strong",)
    conflicts = {"tcl": "its angle term is that same loss"}

    def losses(self, step: Step) -> dict[str, Tensor]:
        features, changes = step.main.student.states[step.batch.strong], neighbour_changes(step.batch)
        weight = self.options.weight * step.ramp
        return {
            "length": weight * length_shortfall(features, changes, self.options.growth),
            "angle": weight * temporal_contrast(features, changes),
        }
