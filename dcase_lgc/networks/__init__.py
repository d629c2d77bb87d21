"""The network contract, the shipped networks, their speed-ups, and checkpoints."""

from dcase_lgc.networks.contract import Network, Output
from dcase_lgc.plugins import Registry

__all__ = ["NETWORKS", "Network", "Output"]

NETWORKS = Registry(
    "networks", {"conformer": "dcase_lgc.networks.conformer:Conformer", "crnn": "dcase_lgc.networks.crnn:CRNN"}
)
