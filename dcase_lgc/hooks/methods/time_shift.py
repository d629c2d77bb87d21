"""A circular shift in time. It changes the batch, so labels and the teacher's targets move with it."""

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from dcase_lgc.hooks import Batch, Hook, Section


def normal_shifts(clips: int, deviation_frames: float, rng: np.random.Generator) -> NDArray[np.int64]:
    return np.rint(rng.normal(0, deviation_frames, clips)).astype(np.int64)


class TimeShift(Hook):
    class Options(Section):
        deviation_seconds: NonNegativeFloat = 1.44

    options: Options
    order = 10
    augments = True

    def change_batch(self, batch: Batch) -> Batch:
        deviation = self.options.deviation_seconds / self.setup.config.frame_seconds
        return batch.roll(normal_shifts(len(batch), deviation, self.rng))
