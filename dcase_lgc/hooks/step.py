"""One training step. It names no method: hooks supply them all."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Role
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hooks.batch import Batch
from dcase_lgc.hooks.contract import Hook
from dcase_lgc.hooks.functional import bce
from dcase_lgc.networks.passes import Output, frozen_statistics, run_network

Shared = TypeVar("Shared")


@dataclass
class Step:
    batch: Batch
    frontend: FrontEnd
    networks: Mapping[Role, nn.Module]
    hooks: Mapping[str, Hook]
    ramp: float
    """r, which rises to 1 over the warm-up."""
    consistency_weight: float
    """ρ = const_max · r."""
    logged: dict[str, Tensor] = field(default_factory=dict)
    _shared: dict[Callable[..., Any], Any] = field(default_factory=dict)

    def loss(self) -> Tensor:
        for hook in self.hooks.values():
            self.batch = hook.change_batch(self.batch)
        self.main = View(self, self.batch, is_main=True)
        self.views = [self.main, *(view for hook in self.hooks.values() for view in hook.add_views(self))]
        if "teacher" in self.networks:
            self.main.output("teacher")  # gathers its batch-norm statistics, even if no hook reads this pass
        terms = self.mean_over_views(View.supervised_losses)
        for name, hook in self.hooks.items():
            terms |= {f"{name}/{term}": value for term, value in hook.losses(self).items()}
        total = torch.stack(list(terms.values())).sum()
        for name, value in {"total": total, **terms}.items():
            self.log(f"loss/{name}", value)
        return total

    def view(self, batch: Batch) -> "View":
        """A further view. Its passes run when first read, and leave batch-norm statistics alone."""
        return View(self, batch)

    def once(self, make: Callable[["Step"], Shared]) -> Shared:
        """`make(step)`, computed once a step. This is how hooks share a pass."""
        if make not in self._shared:
            self._shared[make] = make(self)
        return self._shared[make]

    def mean_over_views(self, losses: Callable[["View"], dict[str, Tensor]]) -> dict[str, Tensor]:
        each = [losses(view) for view in self.views]
        return {name: torch.stack([terms[name] for terms in each]).mean() for name in each[0]}

    def run(self, role: Role, inputs: Tensor, *, update_statistics: bool = False) -> Output:
        """One pass, from inputs that are already scaled."""
        network, learns = self.networks[role], role == "student" and torch.is_grad_enabled()
        with torch.set_grad_enabled(learns), frozen_statistics(network, not update_statistics):
            return run_network(network, inputs)

    def log(self, name: str, value: Tensor) -> None:
        """Record a figure. Its mean over each epoch goes to TensorBoard and `metrics.json`."""
        self.logged[name] = value.detach()

    def release(self) -> None:
        """Views point back at their step; without this their tensors would wait for the garbage collector."""
        self._shared.clear()
        del self.main, self.views


class View:
    """A batch as the models see it. Each model's pass is made at most once."""

    def __init__(self, step: Step, batch: Batch, *, is_main: bool = False) -> None:
        self.step, self.batch, self.is_main = step, batch, is_main
        self._inputs: dict[Role, Tensor] = {}
        self._outputs: dict[Role, Output] = {}
        self._changed: dict[Role, bool] = {}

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

    def inputs(self, role: Role) -> Tensor:
        if role not in self._inputs:
            mel = self.batch.mel
            for hook in self.step.hooks.values():
                mel = hook.change_view(mel, role)
            self._changed[role] = mel is not self.batch.mel
            self._inputs[role] = self.step.frontend(mel) if self._changed[role] else self._unchanged_inputs
        return self._inputs[role]

    def is_changed(self, role: Role) -> bool:
        """Whether some hook's `change_view` alters what this model sees."""
        self.inputs(role)
        return self._changed[role]

    @cached_property
    def _unchanged_inputs(self) -> Tensor:
        return self.step.frontend(self.batch.mel)

    def supervised_losses(self) -> dict[str, Tensor]:
        """The student's frame BCE on strong clips and clip BCE on weak ones, for the parts that the batch has."""
        batch, terms = self.batch, {}
        given = [weights for hook in self.step.hooks.values() if (weights := hook.weigh_classes()) is not None]
        weights = math.prod(given, start=batch.mel.new_ones(1))
        if batch.sizes[0]:
            errors = bce(self.student.frames[batch.strong], batch.frame_labels[batch.strong])
            terms["strong"] = (weights[:, None] * errors).mean()
        if batch.sizes[1]:
            terms["weak"] = (weights * bce(self.student.clips[batch.weak], batch.clip_labels[batch.weak])).mean()
        return terms
