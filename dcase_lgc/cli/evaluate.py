"""`dcase-lgc evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import MODELS_HELP, Baseline, Confs, Data, Durations, Overwrite, Plugins, Reference, Settings
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.errors import UserError


def evaluate(
    models: Annotated[list[Path] | None, Argument(metavar="[MODEL...]", help=MODELS_HELP)] = None,
    data: Data = None,
    scores: Annotated[Path | None, Option(metavar="DIR", help="Frame scores, a file for each clip.")] = None,
    detections: Annotated[
        Path | None,
        Option(metavar="DIR_OR_TABLE", help="A folder of predictions_th_*.tsv, a label file, or a folder of those."),
    ] = None,
    reference: Reference = None,
    durations: Durations = None,
    confs: Confs = None,
    settings: Settings = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a result folder for compare and submit.")] = None,
    overwrite: Overwrite = False,
    official: Annotated[
        bool, Option("--official", help="Take every figure from the official scorers as they are. Slow.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of a table.")] = False,
) -> None:
    """Score models on a test split, or saved scores or detections against a reference."""
    if sum(map(bool, (models, scores, detections))) != 1:
        raise UserError("Give exactly one of: MODEL..., --scores DIR, --detections DIR_OR_TABLE.")
    if bool(models) == bool(reference) or (durations if models else data):
        raise UserError(
            "Models go with --data ROOT. --scores and --detections go with --reference TSV and --durations TSV."
        )
    scoring: dict[str, Any] = {"confs": confs or (), "settings": settings or (), "official": official}
    writing: dict[str, Any] = {"out": out, "overwrite": overwrite}
    with stopping_cleanly("Nothing was written."):
        if scores and reference:
            metrics = dcase_lgc.evaluate_scores(scores, reference, durations, **scoring, **writing)
        elif detections and reference:
            metrics = dcase_lgc.evaluate_detections(detections, reference, durations, **scoring, **writing)
        else:
            metrics = dcase_lgc.evaluate(*models or (), data=data, baseline=baseline, **scoring, **writing)

    from dcase_lgc.reports.summary import result_table

    table = result_table(metrics)
    if as_json:
        say("\n".join(table.notes))
        print(json.dumps(metrics, indent=2))
    else:
        table.print()
