"""Runs, and the ranks of one run, in processes side by side."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from queue import SimpleQueue
from typing import IO, Any, NamedTuple, Self, cast

import torch

from dcase_lgc.console import say
from dcase_lgc.errors import RunError, UserError
from dcase_lgc.plugins import LOADED
from dcase_lgc.process import waiting_settings

_WORKER = [sys.executable, "-P", "-m", "dcase_lgc.training.worker"]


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


class Failure(NamedTuple):
    status: int
    cause: str


Process = subprocess.Popen[str]


class Workers:
    """A slot for each run that fits this machine at once, up to `runs`. They start loading their libraries at once.

    A worker takes one job after another. It is replaced after a failure, and after a job that several ranks shared.
    """

    def __init__(self, runs: int, devices: int) -> None:
        self.devices, self.count = devices, min(count_slots(devices), runs)
        self.waiting = waiting_settings()  # asked once, before the workers themselves make the machine busy
        self.slots: dict[int, list[Process]] = {}
        self.answers = SimpleQueue[tuple[Process, Failure | None]]()

    def __enter__(self) -> Self:
        for slot in range(self.count):
            self._fill(slot)
        return self

    def __exit__(self, *_: object) -> None:
        for slot in list(self.slots):
            self._clear(slot)

    def run(self, jobs: Sequence[Job]) -> dict[str, Failure]:
        """Returns what went wrong, by folder."""
        waiting, failures = list(jobs), {}
        busy: dict[Process, tuple[int, Job]] = {}
        while waiting or busy:
            idle = sorted(set(range(self.count)) - {slot for slot, _ in busy.values()})
            for slot in idle:
                if waiting:
                    job = waiting.pop(0)
                    busy |= dict.fromkeys(self._send(job, slot), (slot, job))
                else:
                    self._clear(slot)
            worker, failure = self.answers.get()
            if worker not in busy:
                continue
            slot, job = busy.pop(worker)
            if failure:
                failures[job.folder] = failure
                busy = {other: task for other, task in busy.items() if task[0] != slot}
            if busy.keys().isdisjoint(self.slots[slot]):
                left = len(waiting) + len({slot for slot, _ in busy.values()})
                say(f"[{job.label}] {'Failed' if failure else 'Finished'}; {left} of {len(jobs)} runs to go.")
                if failure or self.devices > 1:
                    self._clear(slot)
        return failures

    def _send(self, job: Job, slot: int) -> list[Process]:
        if slot not in self.slots or any(worker.poll() is not None for worker in self.slots[slot]):
            self._fill(slot)
        for worker in self.slots[slot]:
            with suppress(BrokenPipeError):  # its end is on its way as an answer
                print(json.dumps(asdict(job)), file=worker.stdin, flush=True)
        return self.slots[slot]

    def _fill(self, slot: int) -> None:
        self._clear(slot)
        threads = max(1, torch.get_num_threads() // (self.count * self.devices))
        for environment in _environments(slot, self.devices, threads):
            # A worker ends when its standard input closes, so none outlives us, however we end.
            worker = subprocess.Popen(
                _WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True,
                env=os.environ | self.waiting | environment,
            )  # fmt: skip
            self.slots.setdefault(slot, []).append(worker)
            threading.Thread(target=self._listen, args=[worker], daemon=True).start()

    def _clear(self, slot: int) -> None:
        for worker in self.slots.pop(slot, []):
            worker.kill()
            worker.wait()
            with suppress(BrokenPipeError):
                cast(IO[str], worker.stdin).close()

    def _listen(self, worker: Process) -> None:
        cause = None
        with cast(IO[str], worker.stdout) as lines:
            for line in lines:
                if line.startswith('{"cause"') and not (cause := json.loads(line)["cause"]):
                    self.answers.put((worker, None))
        status = worker.wait()
        self.answers.put((worker, Failure(status, cause or f"its process ended with status {status}.")))


def run_side_by_side(jobs: Sequence[Job], devices: int) -> None:
    with Workers(len(jobs), devices) as workers:
        failures = workers.run(jobs)
    if failures:
        kind = UserError if {failure.status for failure in failures.values()} == {2} else RunError
        raise kind(f"Not finished: {', '.join(failures)}. The cause is printed above.")


def _environments(slot: int, devices: int, threads: int) -> list[dict[str, str]]:
    """One for each rank, with the variables that torchrun would set."""
    shared = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    if gpus := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
        shared["CUDA_VISIBLE_DEVICES"] = ",".join(visible[slot * devices : (slot + 1) * devices])
    if devices == 1:
        return [shared]
    # Late, so that single workers start before Lightning has loaded here.
    from lightning_fabric.plugins.environments.lightning import find_free_network_port

    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "GROUP_RANK": "0"}
    shared |= {"WORLD_SIZE": str(devices), "LOCAL_WORLD_SIZE": str(devices)}
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(devices)]
