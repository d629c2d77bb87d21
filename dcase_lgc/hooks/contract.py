"""What a hook may declare, and the points at which it may act."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from dcase_lgc.config.schema import Config, Part, Role, Section
from dcase_lgc.hooks.batch import Batch
from dcase_lgc.hooks.step import Step, View
from dcase_lgc.networks import Output


@dataclass(frozen=True)
class Setup:
    """What a hook may know before training."""

    config: Config
    feature_size: int
    labelled_clips_per_class: list[int]


@dataclass(frozen=True)
class Epoch:
    index: int
    count: int
    survey: Callable[[Role], Iterator[tuple[Batch, Output]]]
    """Runs a model over every training clip, in evaluation mode and without augmentation."""


class Hook(nn.Module):
    """A method. Its parameters are trained; they and its buffers are saved, resumed and kept equal on all ranks.

    >>> class Quieter(Hook):
    ...     def losses(self, step):
    ...         return {"mean": 0.01 * step.ramp * step.main.student.frames.mean()}
    """

    class Options(Section):
        pass

    plugin_group: ClassVar[str] = "hooks"
    order: ClassVar[int] = 50
    """Lower runs first. Equal orders run by name."""
    augments: ClassVar[bool] = False
    """Whether a challenge entry lists it as data augmentation."""
    needs_teacher: ClassVar[bool] = False
    uses_unlabelled: ClassVar[bool] = False
    """Unlabelled clips join the batch only if some hook uses or needs them."""
    needs_parts: ClassVar[tuple[Part, ...]] = ()
    needs_hooks: ClassVar[tuple[str, ...]] = ()
    conflicts: ClassVar[Mapping[str, str]] = {}
    """Hooks that make no sense beside this one, each with the reason."""

    rng: np.random.Generator
    """Given anew for each step and epoch. Drawing from nothing else keeps a resumed run exact."""

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__()
        self.options, self.setup = options, setup
        self.averaged_pairs: list[tuple[nn.Module, nn.Module]] = []

    def averaged[Module: nn.Module](self, module: Module) -> Module:
        """A teacher's copy of one of this hook's modules, averaged whenever the teacher is."""
        average = copy.deepcopy(module).requires_grad_(False)
        self.averaged_pairs.append((average, module))
        return average

    def start_epoch(self, epoch: Epoch) -> None:
        pass

    def change_batch(self, batch: Batch) -> Batch:
        """Change what all models see, labels included."""
        return batch

    def change_view(self, mel: Tensor, role: Role) -> Tensor:
        """Change the `[clips, bands, mel frames]` mel that one model sees in one pass. The labels must stay true."""
        return mel

    def change_inputs(self, batch: Batch, role: Role) -> Batch:
        """The same for inputs of any kind. Return the very same batch to change nothing."""
        mel = self.change_view(batch.mel, role)
        return batch if mel is batch.mel else batch.with_mel(mel)

    def add_views(self, step: Step) -> list[View]:
        """Views that stand beside the main one: losses over `step.views` are averaged across them."""
        return []

    def weigh_classes(self) -> Tensor | None:
        """A weight for each class in the supervised loss."""
        return None

    def losses(self, step: Step) -> dict[str, Tensor]:
        """Named terms, already weighted, to add to the loss."""
        return {}

    def before_optimizer_step(self, step: Step) -> None:
        pass

    def after_optimizer_step(self, step: Step) -> None:
        pass
