"""Timing training steps under a real Trainer, data loading included."""

import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from dcase_lgc.config.loading import conf_layers, merge, root_layer, setting_layers
from dcase_lgc.data.demo import synthesise
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import open_host
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import fit
from dcase_lgc.training.task import Task


class Stopwatch(pl.Callback):
    """Stamps the end of each step, so that the time between two stamps holds everything that a step costs."""

    def __init__(self, warmup: int) -> None:
        self.warmup, self.stamps = warmup, list[float]()

    def on_train_batch_end(self, *_: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.stamps.append(time.perf_counter())

    @property
    def seconds(self) -> float:
        stamps = self.stamps[self.warmup - 1 :]
        return statistics.median(after - before for before, after in pairwise(stamps))


def make_data(root: Path) -> Path:
    synthesise(root, {"synth": 120, "weak": 140, "unlabeled": 240, "synth_val": 24, "test": 120}, seconds=10)
    return root


def plan_for(confs: list[str], data: Path, baseline: str | None, settings: dict[str, Any]) -> Plan:
    """No loader processes for either side: on a busy machine they only hide loading in the warm-up."""
    layers = [*conf_layers(confs), root_layer(data), *setting_layers({"training.num_workers": 0} | settings)]
    return Plan.make(resolve_hooks(merge(layers)), open_host(baseline))


def time_ours(
    confs: list[str], data: Path, baseline: str | None, settings: dict[str, Any], warmup: int, steps: int
) -> tuple[float, Task]:
    task, _ = plan_for(confs, data, baseline, settings | {"training.n_steps": warmup + steps}).assemble()
    stopwatch = Stopwatch(warmup)
    fit(task, Cluster(), [stopwatch])
    return stopwatch.seconds, task
