"""`dcase-lgc predict`."""

import os
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dcase_lgc
from dcase_lgc.cli.options import MODELS_HELP, Baseline, Confs, Overwrite, Plugins, Settings
from dcase_lgc.console import say, stopping_cleanly
from dcase_lgc.destinations import OutputFile, OutputFolder, require_distinct
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import write_text

if TYPE_CHECKING:
    from dcase_lgc.inference.predict import Prediction


class Form(StrEnum):
    TSV = "tsv"
    JSON = "json"
    AUDACITY = "audacity"
    RAVEN = "raven"


_TRACK_SUFFIXES = {Form.AUDACITY: "txt", Form.RAVEN: "Table.1.selections.txt"}


def predict(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help=MODELS_HELP)],
    audio: Annotated[list[Path], Option(metavar="FILE_OR_DIR", help="Recordings of any length. Repeatable.")],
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
    from dcase_lgc.evaluation.results import DEMO_NOTICE
    from dcase_lgc.evaluation.scores import write_scores
    from dcase_lgc.inference.predict import name_clips, name_recordings
    from dcase_lgc.inference.system import checkpoint_paths

    out = Path(destination) if destination else None
    if out and out.suffix.lower() in (*SUFFIXES, ".ckpt"):
        raise UserError(f"--out {out}: that names audio or a checkpoint. Name a file for the events.")
    form = form or (Form.JSON if out and out.suffix.lower() == ".json" else Form.TSV)
    recordings = name_recordings(audio)
    has_tracks = form in _TRACK_SUFFIXES and (len(recordings) > 1 or _means_folder(destination, audio))
    track = _TRACK_SUFFIXES.get(form, "txt")
    if has_tracks and out is None:
        raise UserError(f"{form.title()} takes one label file for each recording. Name a folder for them with --out.")
    checkpoints = [path for model in models for path in checkpoint_paths(model)]
    inputs = [*recordings.values(), *checkpoints, *map(find_conf, confs or ())]
    file = OutputFile(out, overwrite, inputs).check() if out and not has_tracks else None
    folders, targets = {}, [file.path] if file else []
    for suffix, folder in {track: out if has_tracks else None, "tsv": scores, "png": pictures}.items():
        if folder:
            names = [f"{clip}.{suffix}" for clip in name_clips(recordings)]
            folders[suffix] = OutputFolder(folder, overwrite, inputs).check(names)
            targets += [folder / name for name in names]
    require_distinct(targets)

    # Nothing takes its place until all is made, so that a command which failed can be repeated as it was.
    with stopping_cleanly("Repeat the command to start again."), ExitStack() as outputs:
        predictor = dcase_lgc.Predictor(*models, baseline=baseline, confs=confs or (), settings=settings or ())
        if predictor.system.demo:
            say(DEMO_NOTICE)
        prediction = predictor.predict(*audio, threshold=threshold)
        if file:
            write_text(outputs.enter_context(file.writing()), _events_text(prediction, form, confidence, list_empty))
        elif not has_tracks:
            print(_events_text(prediction, form, confidence, list_empty), end="")
        staged = {suffix: outputs.enter_context(folder.writing()) for suffix, folder in folders.items()}
        if has_tracks:
            for clip, text in _tracks(prediction, form, confidence).items():
                write_text(staged[track] / f"{clip}.{track}", text, durable=False)
        if scores:
            write_scores(prediction.scores, staged["tsv"])
        if pictures:
            from dcase_lgc.reports.timeline import draw_timeline

            config, shown = predictor.system.config, {predictor.system.name: prediction.scores}
            for clip, recording in prediction.files.items():
                draw_timeline(staged["png"] / f"{clip}.png", clip, recording, config, shown)
    if list_empty:
        count = f"Nothing was found in {len(prediction.empty)} of {len(prediction.files)} recordings"
        say("\n  ".join([count + (":" if prediction.empty else "."), *prediction.empty]))
    Problems(prediction.unreadable).raise_any()


def _means_folder(out: str | None, audio: list[Path]) -> bool:
    """A folder of recordings gives a folder of label files even if it holds only one, unless `out` names a file."""
    if not out or Path(out).exists():
        return bool(out and Path(out).is_dir())
    return out.endswith(("/", os.sep)) or (not Path(out).suffix and any(map(Path.is_dir, audio)))


def _tracks(prediction: "Prediction", form: Form, confidence: bool) -> dict[str, str]:
    return prediction.as_raven() if form is Form.RAVEN else prediction.as_audacity(confidence=confidence)


def _events_text(prediction: "Prediction", form: Form, confidence: bool, list_empty: bool) -> str:
    if form in _TRACK_SUFFIXES:
        (track,) = _tracks(prediction, form, confidence).values()
        return track
    if form is Form.JSON:
        return prediction.as_json()
    return prediction.as_tsv(confidence=confidence, list_empty=list_empty)
