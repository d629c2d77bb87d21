"""The run's length, its warm-up and its learning rate. Steps are optimiser steps, counted from 1."""

import math
from dataclasses import dataclass

from dcase_lgc.config.schema import Config

# The official optimiser is built with this rate, and its scheduler first acts after the first step.
OFFICIAL_FIRST_RATE = 1e-3


@dataclass(frozen=True)
class Schedule:
    config: Config
    steps_per_epoch: int

    @property
    def steps(self) -> int:
        return self.config.training.n_steps or self.config.training.n_epochs * self.steps_per_epoch

    @property
    def epochs(self) -> int:
        return math.ceil(self.steps / self.steps_per_epoch)

    @property
    def warmup_steps(self) -> int:
        training = self.config.training
        in_epochs = training.n_epochs_warmup * self.steps_per_epoch
        return in_epochs if training.n_steps_warmup is None else training.n_steps_warmup

    def ramp(self, step: int) -> float:
        return math.exp(-5 * (1 - step / self.warmup_steps) ** 2) if step < self.warmup_steps else 1.0

    def learning_rate(self, step: int) -> float:
        rate = self.config.opt.lr * self.ramp(step)
        if self.config.opt.schedule == "constant":
            is_official_start = step == 1 and not self.config.training.init_from
            return min(OFFICIAL_FIRST_RATE, self.config.opt.lr) if is_official_start else rate
        annealed = max(0, step - 1 - self.warmup_steps) / max(1, self.steps - self.warmup_steps)
        return rate * (1 + math.cos(math.pi * annealed)) / 2

    def teacher_momentum(self, step: int) -> float:
        """A plain average at first, until the exponential one has the shorter memory."""
        return min(1 - 1 / (step + 1), self.config.training.ema_factor)
