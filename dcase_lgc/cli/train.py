"""`dcase-lgc train` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import Baseline, Data, Plugins, Settings
from dcase_lgc.console import say, stopping_cleanly

if TYPE_CHECKING:
    from dcase_lgc.evaluation.results import Result


def train(
    confs: Annotated[
        list[str], Argument(metavar="CONF...", help="Conf files, or shipped confs by name. Later ones win.")
    ],
    data: Data = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    out: Annotated[Path | None, Option(metavar="RUN", help="The run folder. Default: runs/<confs>.")] = None,
    seed: Annotated[
        list[int] | None, Option(metavar="N", help="Repeat it to train several seeds side by side.")
    ] = None,
    settings: Settings = None,
    devices: Annotated[int, Option(metavar="N", min=1, help="GPUs, or CPU processes, that share each batch.")] = 1,
) -> None:
    """Train and test a system, or resume it.

    With no data to be found, this runs a short demo on sounds that it synthesises.
    """
    with stopping_cleanly("Repeat the same command to go on from the last finished epoch."):
        results = dcase_lgc.train(
            *confs, data=data, baseline=baseline, out=out, seeds=seed or (), settings=settings or (), devices=devices
        )
        show_results(results)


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


def show_results(results: list["Result"]) -> None:
    from dcase_lgc.reports.summary import main_table, published_table
    from dcase_lgc.reports.systems import ScoredSystem

    if not results:
        return
    folder = results[0].folder.parent if len(results) > 1 else results[0].folder
    if "reference" in results[0].metrics:
        system = ScoredSystem.of(folder.absolute().name, results)
        main_table([system]).print()
        published_table([system]).print()
    say(f"Finished: {folder}")
