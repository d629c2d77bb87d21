"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dcase_lgc

MODELS_HELP = "Runs or checkpoints. Several make an ensemble."
_BASELINE_HELP = "A checkout of DESED_task to run on. Default: $DESED_TASK_DIR, else the built-in host."
_PLUGINS_HELP = "Your own hooks, networks or inputs. Repeatable."

Baseline = Annotated[Path | None, Option(metavar="DIR", help=_BASELINE_HELP)]
Data = Annotated[Path | None, Option(metavar="ROOT", help="A folder in DESED's layout, with audio/ and metadata/.")]
Confs = Annotated[
    list[str] | None, Option("--conf", metavar="CONF", help="A conf to apply, such as no_median. Repeatable.")
]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set one conf key. Repeatable.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files. Nothing else is deleted.")]
Reference = Annotated[Path | None, Option(metavar="TSV", help="The true events: filename, onset, offset, event_label.")]
Durations = Annotated[Path | None, Option(metavar="TSV", help="The clips' lengths: filename, duration.")]
Split = Annotated[
    str | None, Option(metavar="test|validation", help="Default: test, or validation if no run has test figures.")
]


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        dcase_lgc.load_plugin(file)


Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE.py", callback=_load_plugins, help=_PLUGINS_HELP)
]
