"""What happens between epochs: validation, logs, the choice of the best epoch, and checkpoints."""

import math
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from dcase_lgc.console import progress_bar
from dcase_lgc.errors import RunError
from dcase_lgc.evaluation.results import BEST, LAST
from dcase_lgc.networks.checkpoint import Checkpoint, probe, weights_of
from dcase_lgc.training.energy import Energy, EnergyMeter
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.task import Progress, Task
from dcase_lgc.training.validation import Validator


def restore(task: Task, last: Checkpoint) -> None:
    for role, network in task.networks.items():
        network.load_state_dict(last.networks[role])
    task.frontend.load_state_dict(last.frontend)
    task.hook_modules.load_state_dict(last.hooks)
    task.progress, task.optimizer_state = Progress(**last.training["progress"]), last.training["optimizer"]


class EpochManager(pl.Callback):
    def __init__(self, plan: Plan, task: Task, validator: Validator, folder: Path, start: Checkpoint) -> None:
        """`start` is the checkpoint that the run goes on from; for a new run, one without weights."""
        self.task, self.validator, self.folder, self.start = task, validator, folder, start
        # Probes come from a CPU network, since a GPU's arithmetic differs by more than they may.
        self.prober = plan.network()
        self.logged: dict[str, list[Tensor]] = defaultdict(list)
        self.note, self.resources = "", ExitStack()
        self.writer: ThreadPoolExecutor | None = None
        self.writing: Future[None] | None = None

    def on_train_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self.began = time.monotonic()
        self.meter = self.resources.enter_context(EnergyMeter(trainer.world_size, trainer.num_nodes))
        batches = self.task.config.training.accumulate_batches
        bar = progress_bar("Training", self.task.schedule.steps * batches, self.task.progress.step * batches)
        is_shown = self.task.config.training.enable_progress_bar
        self.advance = self.resources.enter_context(bar) if is_shown else lambda note="": None
        # A GPU needn't wait for the disk. Loader processes are forked each epoch, which is unsafe beside a thread.
        if self.task.device.type == "cuda" and self.task.loader.is_cached:
            self.write_in_background()

    def write_in_background(self) -> None:
        self.writer = self.resources.enter_context(ThreadPoolExecutor(1))
        self.resources.callback(self._finish_writing)

    def on_train_batch_start(self, *_: Any) -> None:
        if self.task.compiler.will_check:  # while torch compiles, no other thread may run a network
            self._finish_writing()

    def on_train_batch_end(self, *_: Any) -> None:
        for name, value in self.task.step.logged.items():
            self.logged[name].append(value)
        self.advance(f"epoch {self.task.progress.epoch + 1}/{self.task.schedule.epochs}{self.note}")

    def on_train_epoch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        task, progress, training = self.task, self.task.progress, self.task.config.training
        figures = self._mean_figures(trainer)
        progress.epoch += 1
        progress.is_finished = progress.step >= task.schedule.steps
        task.share_buffers()
        is_best = not self.validator
        if self.validator and (progress.is_finished or progress.epoch % training.validation_interval == 0):
            for role in dict.fromkeys([training.select_by, training.report]):
                found = self.validator.figures(task.detector(role), task.loader.world)
                figures |= {f"validation/{role}/{name}": value for name, value in found.items()}
            is_best = self._judge(figures[f"validation/{training.select_by}/objective"])
        if is_best:
            progress.best_epoch = progress.epoch
        progress.history.append({"epoch": progress.epoch, "step": progress.step, **figures})
        best = f", best objective {progress.best_objective:.3f}" if progress.best_objective >= 0 else ""
        self.note = f", loss {figures['loss/total']:.3f}{best}"
        trainer.should_stop = progress.is_finished
        energy = self.meter.read()
        if trainer.is_global_zero:
            for logger in trainer.loggers:
                logger.log_metrics(figures, progress.step)
            self._save(is_best, energy)

    def _mean_figures(self, trainer: pl.Trainer) -> dict[str, float]:
        task = self.task
        means = {
            name: float(trainer.strategy.reduce(torch.stack(values).mean())) for name, values in self.logged.items()
        }
        self.logged.clear()
        weights = torch.stack([parameter.detach().sum() for parameter in task.sed_student.parameters()])
        if not math.isfinite(means["loss/total"]) or not weights.isfinite().all():
            epoch = task.progress.epoch
            kept = f"{self.folder / LAST} holds epoch {epoch}" if epoch else "nothing was saved"
            raise RunError(
                f"The loss or the weights turned NaN in epoch {epoch + 1}; {kept}. "
                "Start a new run with a lower opt.lr, or with training.gradient_clip."
            )
        return means | {"learning_rate": task.opt.param_groups[0]["lr"]}

    def _judge(self, objective: float) -> bool:
        progress = self.task.progress
        is_best = objective > progress.best_objective
        progress.best_objective = max(objective, progress.best_objective)
        progress.validations_since_best = 0 if is_best else progress.validations_since_best + 1
        progress.is_finished |= progress.validations_since_best >= self.task.config.training.early_stop_patience
        return is_best

    def _save(self, is_best: bool, energy: Energy) -> None:
        task, earlier = self.task, self.start.cost
        optimizer = move_data_to_device(task.opt.state_dict(), "cpu")
        checkpoint = replace(
            self.start,
            networks={role: weights_of(network) for role, network in task.networks.items()},
            frontend=weights_of(task.frontend),
            hooks=weights_of(task.hook_modules),
            cost={
                "seconds": earlier.get("seconds", 0) + time.monotonic() - self.began,
                "energy": (energy + Energy(**earlier["energy"]) if earlier else energy).as_dict(),
            },
            training=self.start.training | {"progress": asdict(task.progress), "optimizer": optimizer},
        )
        self._finish_writing()
        if self.writer:
            self.writing = self.writer.submit(self._write, checkpoint, is_best)
        else:
            self._write(checkpoint, is_best)

    def _finish_writing(self) -> None:
        """Wait for the checkpoint that is being written, and raise whatever that raised."""
        writing, self.writing = self.writing, None
        if writing:
            writing.result()

    def _write(self, checkpoint: Checkpoint, is_best: bool) -> None:
        probes = {}
        for role, weights in checkpoint.networks.items():
            self.prober.load_state_dict(weights)
            probes[role] = probe(self.prober, self.task.config)
        checkpoint = replace(checkpoint, probes=probes)
        # The best goes first: if the run dies between the two, the epoch is repeated and writes it again.
        if is_best:
            replace(checkpoint, training={}).write(self.folder / BEST)
        checkpoint.write(self.folder / LAST)
