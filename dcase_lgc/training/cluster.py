"""Finding this process's place among several, as torchrun, SLURM or our own launcher set it."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment

from dcase_lgc.errors import UserError
from dcase_lgc.training.loader import World


@dataclass(frozen=True)
class Cluster:
    environment: ClusterEnvironment | None = None
    world: World = field(default_factory=World)
    local_rank: int = 0
    devices: int = 1
    """On this machine."""

    @classmethod
    def detect(cls) -> Cluster:
        environment: ClusterEnvironment
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in os.environ:
            environment, devices = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        # Only srun sets a step's task count; a batch script that merely reserves several tasks is one process.
        elif (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
            nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
            environment, devices = _slurm(tasks, nodes), tasks // nodes
        else:
            return cls()
        world = World(environment.global_rank(), environment.world_size())
        return cls(environment, world, environment.local_rank(), devices)


def _slurm(tasks: int, nodes: int) -> SLURMEnvironment:
    with suppress(RuntimeError, ValueError):  # how Lightning refuses a layout that isn't stated, or is another
        environment = SLURMEnvironment(auto_requeue=False)
        environment.validate_settings(tasks // nodes, nodes)
        if tasks % nodes == 0:
            return environment
    raise UserError(
        f"srun started {tasks} tasks, but training must be told how many there are on each node, and as many on all. "
        f"Use: srun --nodes={nodes} --ntasks-per-node={max(1, tasks // nodes)}"
    )
