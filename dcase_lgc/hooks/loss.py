"""The loss of one training step. It names no method: hooks supply them all."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from dcase_lgc.hooks.contract import Hook
from dcase_lgc.hooks.step import Step, View


def step_loss(step: Step, hooks: Mapping[str, Hook]) -> Tensor:
    for hook in hooks.values():
        step.batch = replace(hook.change_batch(step.batch), kinds=step.frontend.kinds)
    step.views.append(View(step, step.batch, is_main=True))
    step.views += [view for hook in hooks.values() for view in hook.add_views(step)]
    if "teacher" in step.networks:
        step.main.output("teacher")  # gathers its batch-norm statistics, even if no hook reads this pass
    terms = step.mean_over_views(View.supervised_losses)
    for name, hook in hooks.items():
        terms |= {f"{name}/{term}": value for term, value in hook.losses(step).items()}
    total = torch.stack(list(terms.values())).sum()
    for name, value in {"total": total, **terms}.items():
        step.log(f"loss/{name}", value)
    return total
