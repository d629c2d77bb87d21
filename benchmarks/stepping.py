"""Timing training steps under a real Trainer, data loading included."""

import statistics
import time
from collections.abc import Mapping
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import pytorch_lightning as pl
import torch

from dcase_lgc.config.layout import AUDIO, TABLES
from dcase_lgc.config.loading import conf_layers, merge, root_layer, setting_layers
from dcase_lgc.data.demo import synthesise
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import open_host
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import fit
from dcase_lgc.training.task import Task

SIZES = {"synth": 120, "weak": 140, "unlabeled": 240, "synth_val": 24, "test": 120}


class Stopwatch(pl.Callback):
    """Stamps the end of `every` so many steps, so that the time between two stamps holds all that they cost.

    A stamp waits for the GPU, which a run never does; and loader processes deliver in bursts.
    """

    def __init__(self, warmup: int, every: int = 1) -> None:
        self.warmup, self.every, self.steps, self.stamps = warmup, every, 0, list[float]()

    def on_train_batch_end(self, *_: Any) -> None:
        self.steps += 1
        if self.steps >= self.warmup and not (self.steps - self.warmup) % self.every:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.stamps.append(time.perf_counter())

    @property
    def seconds(self) -> float:
        return statistics.median(after - before for before, after in pairwise(self.stamps)) / self.every


def make_data(root: Path, sizes: Mapping[str, int] = SIZES) -> Path:
    """A split that is to be larger than in `SIZES` is filled up with links to its own clips."""
    synthesise(root, {split: min(size, SIZES[split]) for split, size in sizes.items()}, seconds=10)
    for split, size in sizes.items():
        clips = sorted((root / AUDIO[split]).iterdir())
        links = {f"{number}_{clip.name}": clip for number, clip in zip(range(len(clips), size), cycle(clips))}
        for name, clip in links.items():
            clip.with_name(name).hardlink_to(clip)
        originals = pd.DataFrame({"link": list(links), "filename": [clip.name for clip in links.values()]}, dtype=str)
        tables = [root / TABLES[key] for key in (f"{split}_tsv", f"{split}_dur") if key in TABLES]
        for path in filter(Path.exists, tables):
            table = pd.read_csv(path, sep="\t", dtype=str)
            added = table.merge(originals).assign(filename=lambda rows: rows["link"])[table.columns]
            pd.concat([table, added]).to_csv(path, sep="\t", index=False)
    return root


def plan_for(confs: list[str], data: Path, baseline: str | None, settings: dict[str, Any]) -> Plan:
    """No loader processes unless `settings` has them: on a busy CPU they only hide loading in the warm-up."""
    layers = [*conf_layers(confs), root_layer(data), *setting_layers({"training.num_workers": 0} | settings)]
    return Plan.make(resolve_hooks(merge(layers)), open_host(baseline))


def time_ours(
    confs: list[str], data: Path, baseline: str | None, settings: dict[str, Any], warmup: int, steps: int
) -> tuple[float, Task]:
    task, _ = plan_for(confs, data, baseline, settings | {"training.n_steps": warmup + steps}).assemble()
    stopwatch = Stopwatch(warmup)
    fit(task, Cluster(), [stopwatch])
    return stopwatch.seconds, task
