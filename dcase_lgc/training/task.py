"""The Lightning module. On the official host it is mixed into the checkout's `SEDTask4`."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Sampler

from dcase_lgc.config.schema import Config, Role
from dcase_lgc.features.frontend import FrontEnd
from dcase_lgc.hooks import Batch, Epoch, Hook, Step
from dcase_lgc.hooks.loss import step_loss
from dcase_lgc.hooks.registry import name_seed
from dcase_lgc.inference.detector import Detector
from dcase_lgc.networks import Network, Output
from dcase_lgc.networks.cuda.compiler import Compiler
from dcase_lgc.training.loader import BatchLoader, derive_seed
from dcase_lgc.training.schedule import Schedule

_STEP_DRAWS, _EPOCH_DRAWS = 1, 2


@dataclass
class Progress:
    """How far the run has come. It lives in `last.ckpt`; Lightning's own counters restart on each resume."""

    epoch: int = 0
    step: int = 0
    best_epoch: int = 0
    best_objective: float = -1
    validations_since_best: int = 0
    is_finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)


class Task(pl.LightningModule):
    sed_teacher: Network | None

    def __init__(
        self, config: Config, student: Network, frontend: FrontEnd, hooks: Mapping[str, Hook], loader: BatchLoader
    ) -> None:
        self.init_base(config, student)
        self.config, self.loader, self.methods = config, loader, dict(hooks)
        self.schedule, self.progress = Schedule(config, loader.steps_per_epoch), Progress()
        roles = (config.training.report, config.training.select_by)
        has_teacher = "teacher" in roles or any(hook.needs_teacher for hook in hooks.values())
        self.sed_student = student
        self.sed_teacher = copy.deepcopy(student).requires_grad_(False) if has_teacher else None
        self.frontend, self.hook_modules = frontend, nn.ModuleDict(hooks)
        self.optimizer_state: dict[str, Any] | None = None
        self.compiler = Compiler()

    def init_base(self, config: Config, student: Network) -> None:
        pl.LightningModule.__init__(self)

    @property
    def networks(self) -> dict[Role, Network]:
        return {"student": self.sed_student} | ({"teacher": self.sed_teacher} if self.sed_teacher else {})  # type: ignore[return-value]

    def detector(self, role: Role) -> Detector:
        return Detector(self.config, self.frontend, self.networks[role])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.config.opt
        kind = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
        shares = self.sed_student.pretrained.rate_shares() if self.config.pretrained.is_computed else {}
        by_share = defaultdict(list)
        for parameter in filter(lambda parameter: parameter.requires_grad, self.parameters()):
            by_share[shares.get(parameter, 1)].append(parameter)
        groups = [{"params": parameters, "share": share} for share, parameters in by_share.items()]
        self.opt = kind(groups, settings.lr, weight_decay=settings.weight_decay, fused=self.config.training.tuned)
        if self.optimizer_state:
            self.opt.load_state_dict(self.optimizer_state)
        return self.opt

    def train_dataloader(self) -> DataLoader[Batch]:
        workers = 0 if self.loader.is_cached else min(self.config.training.num_workers, torch.get_num_threads() - 1)
        # A checkout's data sets can't be pickled into a fresh process, and an encoder on a GPU can't be forked.
        if "fork" not in torch.multiprocessing.get_all_start_methods() or self.config.pretrained.is_computed:
            workers = 0
        return DataLoader(
            self.loader,
            None,
            sampler=_ThisEpoch(self),
            collate_fn=partial(replace, kinds={}),  # or a loader process would send them with each batch
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
        )

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        return replace(batch, kinds=self.frontend.kinds).to(device)

    def on_train_epoch_start(self) -> None:
        self._seed(self.methods, _EPOCH_DRAWS, self.progress.epoch)
        for hook in self.methods.values():
            hook.start_epoch(Epoch(self.progress.epoch, self.schedule.epochs, self._survey))
        self.share_buffers()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        def rehearse() -> tuple[str, ...]:
            self._loss(batch, batch_idx, copy.deepcopy(self.methods))
            self.step.release()
            return tuple(self.step.logged)

        with self.compiler.step(rehearse, adds_to_gradients=batch_idx % self.config.training.accumulate_batches > 0):
            loss = self._loss(batch, batch_idx, self.methods)
        self.compiler.phase = tuple(self.step.logged)
        return loss

    def _loss(self, batch: Batch, batch_idx: int, hooks: Mapping[str, Hook]) -> Tensor:
        self._seed(hooks, _STEP_DRAWS, self.progress.epoch * self.loader.batches_per_epoch + batch_idx)
        ramp = self.schedule.ramp(self.progress.step + 1)
        self.step = Step(batch, self.frontend, self.networks, hooks, ramp, self.config.training.const_max * ramp)
        return step_loss(self.step, hooks)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.progress.step += 1
        for group in optimizer.param_groups:
            group["lr"] = self.schedule.learning_rate(self.progress.step) * group.get("share", 1)
        for hook in self.methods.values():
            hook.before_optimizer_step(self.step)
        self._update_teacher()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        for hook in self.methods.values():
            hook.after_optimizer_step(self.step)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        super().on_train_batch_end(*args, **kwargs)
        self.step.release()

    def share_buffers(self) -> None:
        """Give every rank the first one's buffers: on CPUs each gathers its own batch-norm statistics."""
        if self.loader.world.size > 1:
            for buffer in self.buffers():
                shared = buffer.contiguous()
                distributed.broadcast(shared, 0)
                buffer.copy_(shared)

    @cached_property
    def _averaged(self) -> list[list[Tensor]]:
        """The averages, and the weights that they follow."""
        pairs = [pair for hook in self.methods.values() for pair in hook.averaged_pairs]
        pairs += [(self.sed_teacher, self.sed_student)] if self.sed_teacher else []
        return [[p for module in side for p in module.parameters()] for side in zip(*pairs, strict=True)]

    @torch.no_grad()
    def _update_teacher(self) -> None:
        if self._averaged:
            averages, currents = self._averaged
            torch._foreach_lerp_(averages, currents, 1 - self.schedule.teacher_momentum(self.progress.step))

    def _seed(self, hooks: Mapping[str, Hook], purpose: int, number: int) -> None:
        """No draw depends on an earlier one, so neither validation nor a restart can change the run."""
        keys = (self.config.training.seed, purpose, number, self.loader.world.rank)
        # Not torch.manual_seed, which queues a call and its whole traceback for each kind of device that isn't in use.
        torch.default_generator.manual_seed(seed := derive_seed(*keys))
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        for name, hook in hooks.items():
            hook.rng = np.random.default_rng([*keys, name_seed(name)])

    def _survey(self, role: Role) -> Iterator[tuple[Batch, Output]]:
        detector = self.detector(role)
        for batch in self.loader.every_clip():
            yield batch.to(self.device), detector.run(batch.inputs)


class _ThisEpoch(Sampler[int]):
    def __init__(self, task: Task) -> None:
        self.progress, self.length = task.progress, task.loader.batches_per_epoch

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.progress.epoch * self.length, (self.progress.epoch + 1) * self.length))
