"""What hooks see of one training step: its batch, and the models' passes over views of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from dcase_lgc.config.schema import Role
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hooks.batch import Batch
from dcase_lgc.hooks.functional import bce
from dcase_lgc.networks import Network, Output
from dcase_lgc.networks.passes import frozen_statistics


class ViewHook(Protocol):
    """What a view asks of every hook."""

    def change_inputs(self, batch: Batch, role: Role) -> Batch: ...

    def weigh_classes(self) -> Tensor | None: ...


@dataclass
class Step:
    batch: Batch
    frontend: FrontEnd
    networks: Mapping[Role, Network]
    hooks: Mapping[str, ViewHook]
    ramp: float
    """r, which rises to 1 over the warm-up."""
    consistency_weight: float
    """ρ = const_max · r."""
    views: list[View] = field(default_factory=list)
    """The main view, and those that stand beside it."""
    logged: dict[str, Tensor] = field(default_factory=dict)
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)

    @property
    def main(self) -> View:
        return self.views[0]

    def view(self, batch: Batch) -> View:
        """A further view. Its passes run when first read, and leave batch-norm statistics alone."""
        return View(self, batch)

    def once[Shared](self, make: Callable[[Step], Shared]) -> Shared:
        """`make(step)`, computed once a step. This is how hooks share a pass."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def mean_over_views(self, losses: Callable[[View], dict[str, Tensor]]) -> dict[str, Tensor]:
        each = [losses(view) for view in self.views]
        if len(each) == 1:
            return each[0]
        return {name: torch.stack([terms[name] for terms in each]).mean() for name in each[0]}

    def run(self, role: Role, inputs: Tensor | Batch, *, update_statistics: bool = False) -> Output:
        """One pass, from a `[clips, bands, mel frames]` mel or a batch that is already scaled."""
        network, learns = self.networks[role], role == "student" and torch.is_grad_enabled()
        with torch.set_grad_enabled(learns), frozen_statistics(network, not update_statistics):
            return network.run(inputs.inputs if isinstance(inputs, Batch) else {"mel": inputs})

    def log(self, name: str, value: Tensor) -> None:
        """Record a figure. Its mean over each epoch goes to TensorBoard and `metrics.json`."""
        self.logged[name] = value.detach()

    def release(self) -> None:
        """Views point back at their step; without this their tensors would wait for the garbage collector."""
        self._shared.clear()
        self.views.clear()


class View:
    """A batch as the models see it. Each model's pass is made at most once."""

    def __init__(self, step: Step, batch: Batch, *, is_main: bool = False) -> None:
        self.step, self.batch, self.is_main = step, replace(batch, kinds=step.frontend.kinds), is_main
        self._inputs: dict[Role, Batch] = {}
        self._outputs: dict[Role, Output] = {}

    @property
    def student(self) -> Output:
        return self.output("student")

    @property
    def teacher(self) -> Output:
        return self.output("teacher")

    def output(self, role: Role) -> Output:
        if role not in self._outputs:
            self._outputs[role] = self.step.run(role, self.inputs(role), update_statistics=self.is_main)
        return self._outputs[role]

    def inputs(self, role: Role) -> Batch:
        """What that model reads: the batch as the hooks change it for this pass, and scaled."""
        if role not in self._inputs:
            batch = self.batch
            for hook in self.step.hooks.values():
                batch = hook.change_inputs(batch, role)
            self._inputs[role] = self.unchanged if batch is self.batch else batch.scaled()
        return self._inputs[role]

    @cached_property
    def unchanged(self) -> Batch:
        return self.batch.scaled()

    def supervised_losses(self) -> dict[str, Tensor]:
        """The student's frame BCE on strong clips and clip BCE on weak ones, for the parts that the batch has."""
        batch, terms = self.batch, {}
        given = [weights for hook in self.step.hooks.values() if (weights := hook.weigh_classes()) is not None]
        weights = math.prod(given, start=batch.mel.new_ones(1))
        if batch.sizes[0]:
            errors = bce(self.student.frames[batch.strong], batch.frame_labels[batch.strong])
            terms["strong"] = (weights[:, None] * errors * batch.known_frames[batch.strong]).mean()
        if batch.sizes[1]:
            errors = bce(self.student.clips[batch.weak], batch.clip_labels[batch.weak])
            terms["weak"] = (weights * errors * batch.known_clips[batch.weak]).mean()
        return terms
