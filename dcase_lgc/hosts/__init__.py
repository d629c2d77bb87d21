"""Hosts supply the data sets, the sampler, the network and the Lightning base class."""

import os
from pathlib import Path

from dcase_lgc.files import PathLike
from dcase_lgc.hosts.base import Host
from dcase_lgc.hosts.builtin import BuiltInHost
from dcase_lgc.hosts.official import OfficialHost


def open_host(baseline: PathLike | None = None) -> Host:
    """The checkout at `baseline`, else the one at `$DESED_TASK_DIR`, else the built-in host."""
    checkout = baseline or os.environ.get("DESED_TASK_DIR")
    return OfficialHost(Path(checkout)) if checkout else BuiltInHost()
