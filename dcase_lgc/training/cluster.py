"""Finding this process's place among several, as torchrun, SLURM or our own launcher set it."""

import os
from dataclasses import dataclass, field

from pytorch_lightning.plugins.environments import ClusterEnvironment, SLURMEnvironment, TorchElasticEnvironment

from dcase_lgc.training.loader import World


@dataclass(frozen=True)
class Cluster:
    environment: ClusterEnvironment | None = None
    world: World = field(default_factory=World)
    local_rank: int = 0
    devices: int = 1
    """On this machine."""

    @classmethod
    def detect(cls) -> "Cluster":
        environment: ClusterEnvironment
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_WORLD_SIZE" in os.environ:
            environment, devices = TorchElasticEnvironment(), int(os.environ["LOCAL_WORLD_SIZE"])
        # Only srun sets a step's task count; a batch script that merely reserves several tasks is one process.
        elif (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
            environment, devices = (
                SLURMEnvironment(auto_requeue=False),
                tasks // int(os.environ["SLURM_STEP_NUM_NODES"]),
            )
        else:
            return cls()
        return cls(
            environment, World(environment.global_rank(), environment.world_size()), environment.local_rank(), devices
        )
