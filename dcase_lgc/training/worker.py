"""A process that `launch` starts. It reads its job from standard input, and ends when that closes."""

import json
import os
import sys
import threading
from pathlib import Path

from dcase_lgc.config.schema import Config
from dcase_lgc.console import reporting_failures, set_voice
from dcase_lgc.hosts import open_host
from dcase_lgc.plugins import load_plugin
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.device import require_working_gpu
from dcase_lgc.training.launch import Job
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import run


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    job, cluster = Job(**json.loads(sys.stdin.readline())), Cluster.detect()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    set_voice(f"[{job.label}] ", quiet=cluster.world.rank > 0)
    with reporting_failures():
        for file in job.plugins:
            load_plugin(file)
        require_working_gpu(cluster.local_rank)
        plan = Plan.make(Config.model_validate(job.config), open_host(job.baseline), cluster.world.size)
        run(plan, Path(job.folder), cluster, demo=job.demo)


if __name__ == "__main__":
    main()
