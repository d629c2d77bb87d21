"""`dcase-lgc data check`, `download` and `mix`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import dcase_lgc
from dcase_lgc.cli.options import Confs, Overwrite
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.errors import Problems, abridged

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Check, download or mix a data set.")
Root = Annotated[Path, Argument(metavar="ROOT", help="A folder in DESED's layout.")]


@app.command()
def check(
    root: Annotated[Path, Argument(metavar="ROOT", help="A folder of recordings, or one in DESED's layout.")],
    confs: Confs = None,
) -> None:
    """Report counts, hours, class balance and every fault."""
    from dcase_lgc.reports.table import Table

    report = dcase_lgc.check_data(root, confs=confs or ())
    tables = [("Splits", "split", report.splits), ("Classes", "class", report.classes)]
    for title, corner, frame in [*tables, ("Events, or weak tags, by split", "class", report.balance)]:
        if len(frame):
            Table(title, [corner, *frame.columns], [list(map(str, row)) for row in frame.itertuples()]).print()
    for note in report.notes:
        say(note)
    Problems(report.faults).raise_any()
    say("No faults.")


@app.command()
def download(
    root: Root,
    strong_real: Annotated[bool, Option("--strong-real", help="Also get AudioSet's strongly labelled clips.")] = False,
    jobs: Annotated[int, Option(metavar="N", min=1, help="Downloads at a time.")] = 3,
) -> None:
    """Download DESED, or what ROOT still lacks of it."""
    from dcase_lgc.data.download import MISSING_LIST

    with stopping_cleanly("Repeat the same command to go on."):
        missing = dcase_lgc.download_data(root, strong_real=strong_real, jobs=jobs)
    for split, names in missing.items():
        say(f"{split}: {f'{len(names)} clips could not be had: {abridged(names, 3)}' if names else 'complete'}.")
    if any(missing.values()):
        say(f"{root / MISSING_LIST} lists them. The same command tries them again, and training goes on without them.")


@app.command()
def mix(
    bank: Annotated[Path, Argument(metavar="BANK", help="A folder of recordings for each class.")],
    root: Root,
    clips: Annotated[int, Option(metavar="N", help="Strong training clips. The other splits scale with it.")] = 600,
    seed: Annotated[int, Option(metavar="N", help="Another seed deals the recordings anew.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Mix your own sounds into a training set."""
    with stopping_cleanly("Nothing was written."):
        sizes = dcase_lgc.mix_data(bank, root, clips=clips, seed=seed, overwrite=overwrite)
    say(f"Wrote {root}: {', '.join(f'{split} {size}' for split, size in sizes.items())} clips.")
