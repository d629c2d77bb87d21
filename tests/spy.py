"""A hook that saves what its rank holds after each step."""

import os

import torch

from dcase_lgc.hooks import Hook, Section


class Spy(Hook):
    class Options(Section):
        folder: str

    def after_optimizer_step(self, step):
        held = {role: list(network.parameters()) for role, network in step.networks.items()}
        prototypes = step.hooks["prototypes"]
        held |= {
            "prototypes": prototypes.prototypes,
            "projectors": list(prototypes.parameters()),
            "batch": step.batch.mel,
        }
        torch.save(held, f"{self.options.folder}/rank-{os.environ['RANK']}.pt")
