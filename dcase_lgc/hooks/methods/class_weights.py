"""Class-weighted BCE (Gong et al.), from a table or from the classes' frequencies."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from dcase_lgc.errors import UserError, suggest
from dcase_lgc.hooks import Hook, Section, Setup


def frequency_weights(clips_per_class: list[int], power: float) -> Tensor:
    """count^-power, scaled to a mean of 1 so that the loss keeps its size. An absent class counts as the rarest."""
    rarest = min((count for count in clips_per_class if count), default=1)
    weights = torch.tensor(clips_per_class, dtype=torch.float32).clamp(min=rarest) ** -power
    return weights / weights.mean()


class ClassWeights(Hook):
    class Options(Section):
        table: dict[str, NonNegativeFloat] = {}
        power: NonNegativeFloat = 0.5

    weights: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        classes = setup.config.classes
        if unknown := [name for name in options.table if name not in classes]:
            raise UserError(
                *(f"hooks.class_weights.table.{name}: no such class. {suggest(name, classes)}" for name in unknown)
            )
        from_table = torch.tensor([options.table.get(name, 1.0) for name in classes])
        from_data = frequency_weights(setup.labelled_clips_per_class, options.power)
        self.register_buffer("weights", from_table if options.table else from_data)

    def weigh_classes(self) -> Tensor:
        return self.weights
