"""Thin commands over the public functions. Each imports what it needs when it runs, so that `--help` is quick."""

from typing import Annotated

import typer

from dcase_lgc import __version__
from dcase_lgc.cli import data, evaluate, predict, reports, train
from dcase_lgc.console import reporting_failures
from dcase_lgc.process import configure_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(train.train)
app.command()(train.sweep)
app.command()(train.tune)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(predict.export)
app.command()(reports.compare)
app.command()(reports.errors)
app.command()(reports.inspect)
app.command()(reports.submit)
app.add_typer(data.app, name="data")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dcase-lgc {__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Train, score and compare sound event detectors on the DCASE 2022 Task 4 baseline."""


def main() -> None:
    configure_command()
    with reporting_failures():
        app(prog_name="dcase-lgc")
