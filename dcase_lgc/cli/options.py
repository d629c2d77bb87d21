"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

import dcase_lgc

Baseline = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="A checkout of DESED_task to run on. Default: $DESED_TASK_DIR, else the built-in host."
    ),
]
Data = Annotated[
    Path | None, typer.Option(metavar="ROOT", help="A folder in DESED's layout, with audio/ and metadata/.")
]
Confs = Annotated[
    list[str] | None, typer.Option("--conf", metavar="CONF", help="A conf to apply, such as no_median. Repeatable.")
]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set one conf key. Repeatable.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing files. Nothing else is deleted.")]
Reference = Annotated[
    Path | None, typer.Option(metavar="TSV", help="The true events: filename, onset, offset, event_label.")
]
Durations = Annotated[Path | None, typer.Option(metavar="TSV", help="The clips' lengths: filename, duration.")]


def _load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        dcase_lgc.load_plugin(file)


Plugins = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin", metavar="FILE.py", callback=_load_plugins, help="Your own hooks, networks or inputs. Repeatable."
    ),
]
