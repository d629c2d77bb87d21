"""The hook contract, and one file for each method."""

from dcase_lgc.config.schema import Section
from dcase_lgc.hooks.batch import Batch
from dcase_lgc.hooks.contract import Epoch, Hook, Setup
from dcase_lgc.hooks.step import Step, View

__all__ = ["Batch", "Epoch", "Hook", "Section", "Setup", "Step", "View"]
