"""`dcase-lgc predict`."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import MODELS_HELP, Baseline, Confs, Overwrite, Plugins, Settings
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.destinations import OutputFile
from dcase_lgc.errors import UserError


class Form(StrEnum):
    TSV = "tsv"
    JSON = "json"
    AUDACITY = "audacity"
    RAVEN = "raven"


_PIPE_BLOCKS = 512
_DEMO_NOTICE = "DEMO: this model was trained on synthesised tones and noises, and knows nothing of real audio."


def predict(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help=f"{MODELS_HELP} Or one exported FILE.onnx.")],
    audio: Annotated[
        list[Path],
        Option(metavar="FILE_OR_DIR", help="Recordings of any length. Repeatable. - reads a pipe as it comes."),
    ],
    destination: Annotated[
        str | None,
        Option("--out", metavar="FILE", help="Default: standard output. For Audacity or Raven files, also a folder."),
    ] = None,
    form: Annotated[Form | None, Option("--format", help="Default: json if --out ends in .json, else tsv.")] = None,
    confidence: Annotated[
        bool, Option("--confidence", help="Add each event's mean score. JSON and Raven tables always have it.")
    ] = False,
    list_empty: Annotated[
        bool, Option("--list-empty", help="Name the recordings in which nothing was found, also as rows of the TSV.")
    ] = False,
    threshold: Annotated[
        float | None, Option(help="The score above which a frame counts. Default: as tuned, else 0.5.")
    ] = None,
    scores: Annotated[Path | None, Option(metavar="DIR", help="Also write post-processed frame scores.")] = None,
    pictures: Annotated[Path | None, Option(metavar="DIR", help="Also draw each recording with its scores.")] = None,
    overwrite: Overwrite = False,
    confs: Confs = None,
    settings: Settings = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
) -> None:
    """Detect events in recordings."""
    from dcase_lgc.config.loading import find_conf
    from dcase_lgc.data.audio import SUFFIXES
    from dcase_lgc.data.pipe import pipe_blocks
    from dcase_lgc.evaluation.postprocess import thresholds_of
    from dcase_lgc.inference import writing
    from dcase_lgc.inference.layout import TRACK_SUFFIXES, Layout
    from dcase_lgc.inference.predict import name_recordings
    from dcase_lgc.inference.threads import ReadAhead

    out = Path(destination) if destination else None
    if out and out.suffix.lower() in (*SUFFIXES, ".ckpt", ".onnx"):
        raise UserError(f"--out {out}: that names audio or a model. Name a file for the events.")
    form = form or (Form.JSON if out and out.suffix.lower() == ".json" else Form.TSV)
    is_piped = Path("-") in audio
    if is_piped:
        _check_pipe(audio, form, scores or pictures)
    # Read from the start, so that a recorder isn't kept waiting while the model loads.
    blocks = ReadAhead(pipe_blocks(sys.stdin.fileno(), "standard input"), _PIPE_BLOCKS) if is_piped else None
    recordings = {} if is_piped else name_recordings(audio)
    has_tracks = form in TRACK_SUFFIXES and not is_piped and (len(recordings) > 1 or _means_folder(destination, audio))
    if has_tracks and out is None:
        raise UserError(f"{form.title()} takes one label file for each recording. Name a folder for them with --out.")

    is_kept = out or scores or pictures
    advice = (
        "The events so far are kept." if is_piped else f"Repeat the command to {'go on' if is_kept else 'start again'}."
    )
    with stopping_cleanly(advice):
        predictor = dcase_lgc.Predictor(*models, baseline=baseline, confs=confs or (), settings=settings or ())
        if predictor.system.demo:
            say(_DEMO_NOTICE)
        layout = Layout(form, thresholds_of(predictor.rules(threshold)), confidence, list_empty)
        inputs = [*recordings.values(), *predictor.system.paths, *map(find_conf, confs or ())]
        if blocks:
            checked = OutputFile(out, overwrite, [*inputs, "/dev/stdin"]).check().path if out else None
            writing.write_pipe(predictor, blocks, layout, threshold, checked)
            return
        draw = None
        if pictures:
            from dcase_lgc.reports.timeline import draw_timeline

            draw = draw_timeline
        places = {TRACK_SUFFIXES[form]: out} if has_tracks else {}
        places |= {writing.SCORES: scores, writing.PICTURES: pictures}
        table, folders = None if has_tracks else out, {suffix: place for suffix, place in places.items() if place}
        collection = writing.Collection(
            predictor, recordings, layout, threshold, table, folders, draw, overwrite, inputs
        )
        unreadable = collection.write()
    if list_empty and collection.done:
        count = f"Nothing was found in {len(collection.empty)} of {collection.done} recordings"
        say("\n  ".join([count + (":" if collection.empty else "."), *collection.empty]))
    unreadable.raise_any()


def export(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help=MODELS_HELP)],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    overwrite: Overwrite = False,
    confs: Confs = None,
    settings: Settings = None,
    baseline: Baseline = None,
    plugins: Plugins = None,
) -> None:
    """Write a detector as one ONNX file, which runs without PyTorch."""
    with stopping_cleanly("Nothing was written."):
        difference = dcase_lgc.export(
            *models, out=out, baseline=baseline, confs=confs or (), settings=settings or (), overwrite=overwrite
        )
    say(f"Wrote {out}. Its scores are within {difference:.1e} of the model's.")


def _check_pipe(audio: list[Path], form: Form, folder: Path | None) -> None:
    if len(audio) > 1:
        raise UserError("--audio -: a pipe is read alone. Give the other recordings to another command.")
    if folder or form not in (Form.TSV, Form.AUDACITY):
        raise UserError(
            "--audio - writes events one by one, as tsv or audacity. For scores, pictures or other formats, "
            "name --audio /dev/stdin, which waits for the end."
        )
    if sys.stdin.isatty():
        raise UserError("--audio -: nothing is piped in. Try: ffmpeg -i SOURCE -f wav - | dcase-lgc predict ...")


def _means_folder(out: str | None, audio: list[Path]) -> bool:
    """A folder of recordings gives a folder of label files even if it holds only one, unless `out` names a file."""
    if not out or Path(out).exists():
        return bool(out and Path(out).is_dir())
    return out.endswith(("/", os.sep)) or (not Path(out).suffix and any(map(Path.is_dir, audio)))
