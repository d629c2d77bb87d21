"""Shift consistency training (Koh et al.)."""

from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.config.schema import Share
from dcase_lgc.hooks import Hook, Section, Step
from dcase_lgc.hooks.batch import beside, roll


class ShiftConsistency(Hook):
    class Options(Section):
        most_frames: Share = 32
        most_bands: Share = 4

    options: Options
    uses_unlabelled = True

    def losses(self, step: Step) -> dict[str, Tensor]:
        batch = step.batch
        frames = self.rng.integers(-self.options.most_frames, self.options.most_frames + 1, len(batch))
        bands = self.rng.integers(-self.options.most_bands, self.options.most_bands + 1, len(batch))
        in_time = step.view(batch.roll(frames))
        in_frequency = step.view(batch.map_inputs(lambda kind, x: kind.roll_bands(x, beside(x, bands))))
        terms = {f"frequency_{part}": loss for part, loss in in_frequency.supervised_losses().items()}
        if batch.sizes[0]:
            terms["time_strong"] = in_time.supervised_losses()["strong"]
        own_scores = roll(step.main.student.frames.detach(), frames)
        distance = F.mse_loss(in_time.student.frames, own_scores)
        return terms | {"time_consistency": step.consistency_weight / 2 * distance}
