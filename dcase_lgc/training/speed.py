"""What makes a run quicker once Lightning has put it on its device: compiled code, TF32 and resident features."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl
import torch

from dcase_lgc.console import say
from dcase_lgc.files import cache_folder
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.networks.cuda.parts import Part, blocks_of, most_of
from dcase_lgc.process import compiled_code_in, tf32_products
from dcase_lgc.training.task import Task

# Measured on an H200: compiling took 45 s, and saved 15 ms a batch.
FEWEST_BATCHES = 3000
# Of the outputs' relative error. At full size bfloat16's rounding gives 0.02, and a stale or wrong tensor about 1.
TOLERANCES = {32: 0.03, "bf16-mixed": 0.15}


class SpeedUps(pl.Callback):
    def __init__(self, task: Task, validation: Sequence[Clips], resources: ExitStack) -> None:
        """Closing `resources` undoes all that holds for the process or the networks."""
        self.task, self.validation, self.resources = task, validation, resources
        self.may_keep_features = False

    def on_train_start(self, *_: Any) -> None:
        task, training, on_gpu = self.task, self.task.config.training, self.task.device.type == "cuda"
        if on_gpu and training.tuned:
            self.resources.enter_context(tf32_products())
            self.may_keep_features = task.loader.is_cached
        if parts := parts_to_compile(task, on_gpu=on_gpu):
            self.resources.enter_context(compiled_code_in(cache_folder() / "compiled"))
            self.resources.callback(task.compiler.stop)
            task.compiler.start(task, parts, TOLERANCES[training.precision])

    def on_train_batch_end(self, *_: Any) -> None:
        """Only after the first step is it known how much memory there is to spare."""
        if self.may_keep_features:
            self.may_keep_features, device = False, self.task.device
            groups = [self.task.loader.sources, [clips for clips in self.validation if clips.is_cached.all()]]
            # Validation and later checks can't use the graphs' memory, and may need as much again.
            room = 0.9 * torch.cuda.mem_get_info(device)[0] - torch.cuda.memory_reserved(device)
            keep_features_on(device, groups, room)


def feature_bytes(group: Sequence[Clips]) -> int:
    return sum(column.nbytes for clips in group for column in clips.columns.values())


def keep_features_on(device: torch.device, groups: Sequence[Sequence[Clips]], room: float) -> None:
    """Each group whole or not at all, since a batch joins clips from all of it."""
    for group in groups:
        if (needed := feature_bytes(group)) < room:
            room -= needed
            for clips in group:
                clips.keep_on(device)


def parts_to_compile(task: Task, *, on_gpu: bool) -> list[Part]:
    """Follows `training.compile` and `training.capture`, and says why if a run that would compile doesn't."""
    training = task.config.training
    is_asked = training.compile == "always"
    if not is_asked and not (training.compile == "auto" and on_gpu and training.tuned):
        return []
    find = most_of if training.capture == "step" else blocks_of
    parts = [part for network in task.networks.values() for part in find(network)]
    if training.capture == "step":
        parts.append(Part(task.frontend.mel))
    is_short = task.schedule.steps * training.accumulate_batches < FEWEST_BATCHES
    obstacles = {
        "it is for one device, and this run has several": task.loader.world.size > 1,
        "the network has no nn.Sequential that holds a convolution": not parts,
        "its kernels are chosen by timing, and training.deterministic is set": training.deterministic and not is_asked,
        f"a run of under {FEWEST_BATCHES} batches wouldn't repay it": is_short and not is_asked,
    }
    if obstacle := next(filter(obstacles.get, obstacles), None):
        say(f"Training without compiling: {obstacle}.")
        return []
    return parts
