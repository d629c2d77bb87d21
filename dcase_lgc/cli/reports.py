"""`dcase-lgc compare`, `errors`, `inspect` and `submit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import Baseline, Data, Durations, Overwrite, Plugins, Reference, Split
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.errors import Problems, UserError

_PageFolder = Annotated[Path, Option(metavar="DIR", help="For the page, and the tables as Markdown, CSV and LaTeX.")]
_FORM_HELP = (
    "2022 (default): detections. 2023: frame scores of three seeds. "
    "--check also takes 2024, and by default goes by the package's content."
)


def compare(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs or, with --reference, others' scores or detections.")
    ],
    out: _PageFolder = Path("comparison"),
    split: Split = None,
    reference: Reference = None,
    durations: Durations = None,
    audio: Annotated[
        Path | None, Option(metavar="DIR", help="The clips of --reference, if the runs have yet to predict them.")
    ] = None,
    data: Annotated[Path | None, Option(metavar="ROOT", help="Score the runs on this data, as evaluate would.")] = None,
    names: Annotated[
        list[str] | None, Option("--name", metavar="NAME", help="What to call a system. Give one for each, in order.")
    ] = None,
    columns: Annotated[str, Option(metavar="A,B...", help="The main table's, such as psds1,psds2,event_f1.")] = "",
    baseline: Baseline = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Put systems side by side, with intervals on their differences."""
    from dcase_lgc.reports.compare import PAGE

    with stopping_cleanly("Nothing was written."):
        found = dcase_lgc.compare(
            *runs, out=out, split=split, reference=reference, durations=durations, audio=audio, data=data,
            baseline=baseline, names=names or (), columns=columns.replace(",", " ").split(), overwrite=overwrite,
        )  # fmt: skip
    for table in found.tables:
        table.print()
    say(f"Wrote {out / PAGE}")


def errors(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs or result folders. Each is set against the first.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="For errors.html and errors.tsv.")],
    split: Split = None,
    data: Annotated[
        Path | None, Option(metavar="ROOT", help="Where the runs' audio lies now, or other data to judge them on.")
    ] = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Sort a run's mistakes by kind, with the worst to look at and listen to."""
    from dcase_lgc.reports.error_analysis import PAGE, ROWS

    with stopping_cleanly("Nothing was written."):
        found = dcase_lgc.analyse_errors(*runs, out=out, split=split, data=data, baseline=baseline, overwrite=overwrite)
    for table in found.tables:
        table.print()
    say(f"Wrote {out / PAGE} and {ROWS}")


def inspect(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs or checkpoints.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the pictures.")],
    data: Data = None,
    clip: Annotated[
        list[str] | None, Option(metavar="NAME", help="A test clip to draw. Repeatable. Default: the three busiest.")
    ] = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw runs' frame features by class, and their scores on test clips."""
    with stopping_cleanly("Nothing was written."):
        ratios = dcase_lgc.inspect(*runs, data=data, out=out, clips=clip or (), baseline=baseline, overwrite=overwrite)
    for space, ratio in ratios.items():
        print(f"{space}\ttr(Sb)/tr(Sw) = {ratio:.3f}")
    say(f"Wrote the pictures to {out}")


def submit(
    runs: Annotated[list[Path] | None, Argument(metavar="[RUN...]", help="One for each system.")] = None,
    meta: Annotated[Path | None, Option(metavar="YAML", help="Names and authors; see --template.")] = None,
    audio: Annotated[Path | None, Option(metavar="DIR", help="The evaluation clips.")] = None,
    report: Annotated[Path | None, Option(metavar="PDF", help="The technical report.")] = None,
    out: Annotated[Path | None, Option(metavar="ZIP", help="The package to write.")] = None,
    form: Annotated[int | None, Option(metavar="YEAR", help=_FORM_HELP)] = None,
    template: Annotated[Path | None, Option(metavar="YAML", help="Only write a template for --meta.")] = None,
    check: Annotated[
        Path | None, Option(metavar="ZIP", help="Only check a package; with --audio, its clips too.")
    ] = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Build a challenge package, or check one."""
    if template:
        from dcase_lgc.reports.meta import write_template

        write_template(template, overwrite=overwrite)
        say(f"Wrote {template}. Fill it in, and name it with --meta.")
    elif check:
        Problems(dcase_lgc.check_submission(check, audio=audio, form=form)).raise_any()
        say(f"{check} follows the published conventions.")
    elif runs and meta and audio and report and out:
        paths = {"meta": meta, "audio": audio, "report": report, "out": out}
        with stopping_cleanly("No package was written."):
            dcase_lgc.submit(*runs, **paths, form=form or 2022, baseline=baseline, overwrite=overwrite)
        say(f"Wrote and checked {out}")
    else:
        given = {"RUN...": runs, "--meta": meta, "--audio": audio, "--report": report, "--out": out}
        raise UserError(f"Missing: {', '.join(name for name, value in given.items() if not value)}. See submit --help.")
