"""One run, in one process: fit, then test."""

import logging
import signal
import threading
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy

from dcase_lgc.console import say
from dcase_lgc.evaluation import results
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.networks import NETWORKS
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.epochs import EpochManager, restore
from dcase_lgc.training.finish import finish
from dcase_lgc.training.folder import claimed, read_last
from dcase_lgc.training.loggers import make_loggers
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.speed import SpeedUps
from dcase_lgc.training.task import Task
from dcase_lgc.training.transfer import inherited_data


def run(plan: Plan, folder: Path, cluster: Cluster, *, demo: bool = False) -> None:
    """Start, resume or leave alone the run in `folder`. Only the first rank writes."""
    writes = cluster.world.rank == 0
    with claimed(folder, plan.config) if writes else nullcontext():
        identity = {"host": plan.host.name, **plan.data_fingerprints, "number of devices": cluster.world.size}
        last = read_last(folder, identity | {"data.repair": plan.config.data.repair})
        if (folder / results.METRICS).exists() or (folder / results.UNTUNED_METRICS).exists():
            say(f"{folder} is already finished.")
            return
        if writes:
            results.write_config(folder, plan.config)  # anew, in case the data has moved
        if last is None or not last.training["progress"]["is_finished"]:
            task, validator = plan.assemble(is_fresh=last is None)
            if last:
                restore(task, last)
                say(f"Resuming {folder} after epoch {task.progress.epoch} of {task.schedule.epochs}.")
            start = replace(
                last or Checkpoint({}, {}, event_seconds=plan.event_seconds, demo=demo, identity=uuid.uuid4().hex),
                config=plan.config.as_dict(),
                training={"identity": identity},
                encoder=plan.frozen_encoder,
                inherited=last.inherited if last else inherited_data(plan.config),
                plugin=NETWORKS.file_of(plan.config.net.name),
            )
            validation = [validator.strong] if validator and validator.strong else []
            manager = EpochManager(plan, task, validator, folder, start)
            with manager.resources:
                fit(task, cluster, [manager], make_loggers(plan.config, folder), validation)
        if writes:
            finish(plan, folder)


def fit(
    task: Task,
    cluster: Cluster,
    callbacks: Sequence[pl.Callback],
    loggers: Sequence[Logger] = (),
    validation: Sequence[Clips] = (),
) -> None:
    training, on_gpu, task.loader.world = task.config.training, torch.cuda.is_available(), cluster.world
    # A hook's parameters may sit out some steps, and an encoder's last norm all, which DDP has to be told.
    has_idle_parameters = any(parameter.requires_grad for parameter in task.hook_modules.parameters())
    has_idle_parameters |= not task.config.pretrained.freezed
    with _lightning_tamed(), ExitStack() as resources:
        pl.Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            devices=cluster.devices,
            num_nodes=cluster.world.size // cluster.devices,
            strategy=DDPStrategy(broadcast_buffers=False, find_unused_parameters=has_idle_parameters)
            if cluster.environment
            else "auto",
            plugins=[cluster.environment or LightningEnvironment()],
            sync_batchnorm=on_gpu and cluster.world.size > 1,
            use_distributed_sampler=False,
            benchmark=None,  # cuDNN's autotuning stays off: its workspace took 12 GB, and with FDY 70
            deterministic="warn" if training.deterministic else None,
            max_epochs=-1,
            max_steps=task.schedule.steps - task.progress.step,
            accumulate_grad_batches=training.accumulate_batches,
            gradient_clip_val=training.gradient_clip,
            callbacks=[SpeedUps(task, validation, resources), *callbacks],
            logger=list(loggers) or False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        ).fit(task)


@contextmanager
def _lightning_tamed() -> Iterator[None]:
    """Silence its advice, and let Ctrl-C stay a KeyboardInterrupt: it exits instead, and leaves SIGINT ignored."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    handler = signal.getsignal(signal.SIGINT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
