"""Running seeds, and the ranks of one seed, in processes side by side."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from dcase_lgc.errors import RunError, UserError
from dcase_lgc.plugins import LOADED
from dcase_lgc.process import waiting_settings

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    folder: str
    baseline: str | None
    demo: bool
    label: str
    plugins: list[str] = field(default_factory=lambda: list(map(str, LOADED)))


def count_slots(devices: int) -> int:
    """How many runs of `devices` processes fit this machine at once."""
    gpus = torch.cuda.device_count()
    if 0 < gpus < devices:
        raise UserError(f"--devices {devices}: this machine has {gpus} GPUs.")
    return max(1, (gpus or torch.get_num_threads()) // devices)


def run_side_by_side(jobs: Sequence[Job], devices: int) -> None:
    slots = min(count_slots(devices), len(jobs))
    threads = max(1, torch.get_num_threads() // (slots * devices))
    waiting, failed = list(jobs), dict[str, int]()
    running: dict[int, tuple[Job, list[subprocess.Popen[str]]]] = {}
    with ExitStack() as started:
        while waiting or running:
            for slot in range(slots):
                if slot not in running and waiting:
                    job, environments = waiting.pop(0), _environments(slot, devices, threads)
                    running[slot] = job, [started.enter_context(_start(job, each)) for each in environments]
            time.sleep(_POLL_SECONDS)
            for slot, (job, ranks) in list(running.items()):
                statuses = [rank.poll() for rank in ranks]
                if any(statuses):
                    failed[job.folder] = next(filter(None, statuses))
                if any(statuses) or None not in statuses:
                    for rank in ranks:
                        rank.kill()
                    del running[slot]
    if failed:
        kind = UserError if set(failed.values()) == {2} else RunError
        raise kind(f"Not finished: {', '.join(failed)}. The cause is printed above.")


def _start(job: Job, environment: dict[str, str]) -> subprocess.Popen[str]:
    # A worker ends when its standard input closes, so none outlives us, however we end.
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "dcase_lgc.training.worker"],
        stdin=subprocess.PIPE, text=True, start_new_session=True,
        env=os.environ | waiting_settings() | environment,
    )  # fmt: skip
    print(json.dumps(asdict(job)), file=worker.stdin, flush=True)
    return worker


def _environments(slot: int, devices: int, threads: int) -> list[dict[str, str]]:
    """One for each rank, with the variables that torchrun would set."""
    shared = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    if gpus := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        shared["CUDA_VISIBLE_DEVICES"] = ",".join(visible[slot * devices : (slot + 1) * devices])
    if devices == 1:
        return [shared]
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "GROUP_RANK": "0"}
    shared |= {"WORLD_SIZE": str(devices), "LOCAL_WORLD_SIZE": str(devices)}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(devices)]
