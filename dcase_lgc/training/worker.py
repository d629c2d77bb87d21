"""A process that `launch` starts. It reads jobs from standard input, answers each, and ends when that closes."""

import gc
import json
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

import torch

from dcase_lgc.config.schema import Config
from dcase_lgc.console import reporting_failures, set_voice
from dcase_lgc.errors import RunError, UserError
from dcase_lgc.hosts import open_host
from dcase_lgc.plugins import LOADED, load_plugin
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.device import require_working_gpu
from dcase_lgc.training.launch import Job
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import run


def _listen(jobs: SimpleQueue[Job]) -> None:
    # Unbuffered, since a loader process that is forked meanwhile would inherit a buffer's lock as held.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            if line.endswith(b"\n"):
                jobs.put(Job(**json.loads(line)))
    os._exit(1)


def work(job: Job, cluster: Cluster) -> None:
    set_voice(f"[{job.label}] ", quiet=cluster.world.rank > 0)
    for file in job.plugins:
        if Path(file) not in LOADED:
            load_plugin(file)
    require_working_gpu(cluster.local_rank)
    torch.use_deterministic_algorithms(False)  # Lightning leaves it on after a run that asked for it
    plan = Plan.make(Config.model_validate(job.config), open_host(job.baseline), cluster.world.size)
    run(plan, Path(job.folder), cluster, demo=job.demo)


def main() -> None:
    jobs, cluster = SimpleQueue[Job](), Cluster.detect()
    threading.Thread(target=_listen, args=[jobs], daemon=True).start()
    with os.fdopen(os.dup(1), "w", buffering=1) as answers, reporting_failures():
        os.dup2(2, 1)  # so that nothing which a hook prints is taken for an answer
        gc.freeze()  # each collection would otherwise walk through all that was imported
        while True:
            try:
                work(jobs.get(), cluster)
            except Exception as error:
                cause = str(error) if isinstance(error, UserError | RunError) else repr(error)
                print(json.dumps({"cause": cause}), file=answers)
                raise
            sys.stdout.flush()
            print(json.dumps({"cause": None}), file=answers)
            gc.collect()


if __name__ == "__main__":
    main()
