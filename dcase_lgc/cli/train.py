"""`dcase-lgc train`, `sweep` and `tune`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import Baseline, Data, Overwrite, Plugins, Settings
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.errors import UserError

if TYPE_CHECKING:
    from dcase_lgc.evaluation.results import Result

_Confs = Annotated[list[str], Argument(metavar="CONF...", help="Conf files, or shipped confs by name. Later ones win.")]
_Seeds = Annotated[list[int] | None, Option(metavar="N", help="Repeat it to train several seeds side by side.")]
_Devices = Annotated[int, Option(metavar="N", min=1, help="GPUs, or CPU processes, that share each batch.")]
_OVER_HELP = "A key and its values, or conf=A,B for confs. Repeat it for a grid."
_GO_ON = "Repeat the same command to go on from the last finished epoch."


def train(
    confs: _Confs,
    data: Data = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run folder. Default: runs/<confs>.")] = None,
    seed: _Seeds = None,
    settings: Settings = None,
    devices: _Devices = 1,
) -> None:
    """Train and test a system, or resume it.

    With no data to be found, this runs a short demo on sounds that it synthesises.
    """
    with stopping_cleanly(_GO_ON):
        results = dcase_lgc.train(
            *confs, data=data, baseline=baseline, out=out, seeds=seed or (), settings=settings or (), devices=devices
        )
        show_results(results)


def sweep(
    confs: _Confs,
    over: Annotated[list[str], Option(metavar="KEY=A,B...", help=_OVER_HELP)],
    out: Annotated[Path, Option(metavar="DIR", help="For the runs, sweep.csv and winner.yaml.")],
    by: Annotated[str, Option(metavar="METRIC", help="What to rank by; + adds several.")] = "psds1+psds2",
    data: Data = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    seed: _Seeds = None,
    settings: Settings = None,
    devices: _Devices = 1,
    shard: Annotated[str, Option(metavar="I/N", help="Train only this part, as one job of an array.")] = "",
    overwrite: Overwrite = False,
) -> None:
    """Train a grid of settings, or resume it, and rank them on the validation split."""
    if not (part := re.fullmatch(r"(\d+)/(\d+)|", shard)):
        raise UserError(f"--shard {shard}: expected I/N, as in --shard 2/8.")
    with stopping_cleanly(_GO_ON):
        ranking = dcase_lgc.sweep(
            *confs, over=over, out=out, by=by, data=data, baseline=baseline, seeds=seed or (), settings=settings or (),
            devices=devices, shard=(int(part[1]), int(part[2])) if shard else None, overwrite=overwrite,
        )  # fmt: skip
    if ranking:
        ranking.table.print()
        say(f"Wrote sweep.csv and winner.yaml in {out}")
    else:
        say("This shard has ended. Once all have, the same command without --shard ranks them.")


def tune(
    run: Annotated[Path, Argument(metavar="RUN", help="A finished run, or a result folder of evaluate.")],
    data: Data = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
) -> None:
    """Fit post-processing and thresholds on the validation split.

    They are stored in RUN, where evaluate, predict and submit find them.
    """
    from dcase_lgc.reports.summary import rules_table

    with stopping_cleanly("The run is as it was."):
        results = dcase_lgc.tune(run, data=data, baseline=baseline)
    for result in results:
        rules_table(result.folder).print()
    show_results(results)


def show_results(results: list[Result]) -> None:
    from dcase_lgc.reports.summary import main_table, published_tables
    from dcase_lgc.reports.systems import ScoredSystem

    if not results:
        return
    folder = results[0].folder.parent if len(results) > 1 else results[0].folder
    if "reference" in results[0].metrics:
        system = ScoredSystem.of(folder.absolute().name, results)
        for table in (main_table([system]), *published_tables([system])):
            table.print()
    say(f"Finished: {folder}")
