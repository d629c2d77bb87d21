"""`dcase-lgc predict`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcase_lgc
from dcase_lgc.cli.options import Baseline, Confs, Settings
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.errors import UserError

if TYPE_CHECKING:
    from dcase_lgc.inference.predict import Prediction


class Form(StrEnum):
    TSV = "tsv"
    JSON = "json"
    AUDACITY = "audacity"


def predict(
    models: Annotated[
        list[Path], typer.Argument(metavar="MODEL...", help="Runs or checkpoints. Several make an ensemble.")
    ],
    audio: Annotated[list[Path], typer.Option(metavar="FILE_OR_DIR", help="Recordings of any length. Repeatable.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Default: standard output. For Audacity labels of several recordings, a folder."
        ),
    ] = None,
    form: Annotated[
        Form | None, typer.Option("--format", help="Default: json if --out ends in .json, else tsv.")
    ] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add that column to the TSV. The other formats always have it.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(help="The score above which a frame counts. Default: as tuned, else 0.5.")
    ] = None,
    scores: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write post-processed frame scores.")] = None,
    pictures: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also draw each recording with its scores.")
    ] = None,
    confs: Confs = None,
    settings: Settings = None,
    baseline: Baseline = None,
) -> None:
    """Detect events in recordings."""
    from dcase_lgc.data.audio import SUFFIXES
    from dcase_lgc.evaluation.results import DEMO_NOTICE

    if out and out.suffix.lower() in (*SUFFIXES, ".ckpt"):
        raise UserError(f"--out {out}: that names audio or a checkpoint. Name a file for the events.")
    with stopping_cleanly("Repeat the command to start again."):
        predictor = dcase_lgc.Predictor(*models, baseline=baseline, confs=confs or (), settings=settings or ())
        if predictor.system.demo:
            say(DEMO_NOTICE)
        prediction = predictor.predict(*audio, threshold=threshold)
        form = form or (Form.JSON if out and out.suffix.lower() == ".json" else Form.TSV)
        _write_events(prediction, form, out, confidence)
        if scores:
            prediction.write_scores(scores)
        if pictures:
            from dcase_lgc.reports.timeline import draw_timeline

            for clip, file in prediction.files.items():
                draw_timeline(
                    pictures / f"{clip}.png",
                    clip,
                    file,
                    predictor.system.config,
                    {predictor.system.name: prediction.scores},
                )
    if prediction.unreadable:
        raise UserError(*prediction.unreadable)


def _write_events(prediction: "Prediction", form: Form, out: Path | None, confidence: bool) -> None:
    from dcase_lgc.files import write_text

    if form is Form.AUDACITY:
        tracks = prediction.as_audacity()
        if len(tracks) > 1 or (out and out.is_dir()):
            if out is None:
                raise UserError("Audacity takes one label file for each recording. Name a folder for them with --out.")
            for clip, track in tracks.items():
                write_text(out / f"{clip}.txt", track, durable=False)
            return
        (text,) = tracks.values()
    else:
        text = prediction.as_json() if form is Form.JSON else prediction.as_tsv(confidence=confidence)
    if out:
        write_text(out, text)
    else:
        print(text, end="")
