"""Predictions on any recording."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from dcase_lgc.config.loading import Settings, conf_layers, setting_layers
from dcase_lgc.data.audio import AudioFile, clip_id, find_audio, probe_all
from dcase_lgc.data.label_writers import audacity_track, raven_table, tsv_header, tsv_rows
from dcase_lgc.data.tables import format_table
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.decoding import confidences, decide
from dcase_lgc.evaluation.postprocess import postprocess, thresholds_of
from dcase_lgc.evaluation.scores import Scores, write_scores
from dcase_lgc.files import PathLike
from dcase_lgc.hosts import open_host
from dcase_lgc.inference.system import System


@dataclass(frozen=True)
class Prediction:
    """What was found. `scores.clips[name]` has the `[frames + 1]` edges in seconds and `[frames, classes]` values."""

    events: pd.DataFrame
    """filename, onset, offset, event_label and confidence, which is the event's mean score."""
    scores: Scores
    """Post-processed, by clip."""
    raw_scores: Scores
    filenames: dict[str, str]
    """Each clip's file name."""
    files: dict[str, AudioFile]
    unreadable: list[str]
    """A message for each file that was passed over."""
    thresholds: Mapping[str, float] = field(default_factory=dict)
    """The score above which a frame counted, by class."""

    @property
    def empty(self) -> list[str]:
        """The file names of the recordings in which nothing was found."""
        found = set(self.events["filename"])
        return [name for name in self.filenames.values() if name not in found]

    def as_tsv(self, *, confidence: bool = False, list_empty: bool = False) -> str:
        """One table. With `list_empty`, a recording without events has a row of only its name."""
        header = tsv_header(self.thresholds, confidence=confidence)
        shown = (item for item in self._by_file().items() if list_empty or len(item[1]))
        rows = (row for name, events in shown for row in tsv_rows(name, events, header, self.thresholds))
        return format_table([header, *rows])

    def as_json(self) -> str:
        by_file = {name: events.to_dict("records") for name, events in self._by_file().items()}
        return json.dumps(by_file, indent=2, ensure_ascii=False) + "\n"

    def as_audacity(self, *, confidence: bool = False) -> dict[str, str]:
        """A label track for each clip. With `confidence`, labels read like `Dog (0.89)`."""
        by_file = self._by_file()
        return {clip: audacity_track(by_file[name], confidence=confidence) for clip, name in self.filenames.items()}

    def as_raven(self) -> dict[str, str]:
        """A Raven selection table for each clip."""
        by_file = self._by_file()
        return {clip: raven_table(by_file[name], self.files[clip].rate) for clip, name in self.filenames.items()}

    def write_scores(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `CLIP.tsv` for each clip. If any exists, none is written, unless with `overwrite`."""
        destination = OutputFolder(Path(folder), overwrite, [file.path for file in self.files.values()])
        with destination.writing() as staged:
            write_scores(self.scores, staged)

    def _by_file(self) -> dict[str, pd.DataFrame]:
        events = self.events.drop(columns="filename")
        found = dict(iter(events.groupby(self.events["filename"])))
        return {name: found.get(name, events[:0]) for name in self.filenames.values()}


class Predictor:
    """Loads a run, a checkpoint or an ensemble of them once, and then predicts any number of times.

    >>> Predictor("runs/lgc").predict("kitchen.wav").events  # a row for each event
    """

    def __init__(
        self,
        *models: PathLike,
        baseline: PathLike | None = None,
        confs: Sequence[PathLike] = (),
        settings: Settings = (),
    ) -> None:
        self.system = System(models, open_host(baseline), conf_layers(confs) + setting_layers(settings))
        for member in self.system.members:
            if member.config.pretrained.is_extracted:
                raise UserError(
                    f"{member.path} can't predict on new audio: it reads {member.config.pretrained.model} embeddings "
                    "that the official script extracted, and they can't be computed here. `evaluate` scores it on a "
                    "test split that has them. For new audio, train with a Hugging Face model as pretrained.model."
                )

    def predict(self, *audio: PathLike, threshold: float | None = None, padded: bool = False) -> Prediction:
        """Detect events in files, and in all the audio at or below folders. By default, at 0.5 or as tuned.

        With `padded`, short files get the official recipe's zeros, as in the test stage.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"--threshold {threshold}: scores lie between 0 and 1.")
        paths, unreadable = name_recordings(audio), Problems()
        names = name_clips(paths)
        files = probe_all({clip: paths[name] for clip, name in names.items()}, unreadable)
        if not files:
            unreadable.raise_any()
        raw = self.system.raw_scores(files, padded=padded)
        rules = self.system.rules(raw)
        scores = postprocess(raw, rules)
        thresholds = thresholds_of(rules) if threshold is None else dict.fromkeys(rules, threshold)
        events = decide(scores, thresholds).sort_values(["clip", "onset", "event_label"], ignore_index=True)
        events["confidence"] = pd.Series(confidences(scores, events), dtype=float).round(4)
        events.insert(0, "filename", events.pop("clip").map(names))
        return Prediction(events, scores, raw, {clip: names[clip] for clip in files}, files, unreadable, thresholds)


def name_clips(filenames: Collection[str]) -> dict[str, str]:
    """Each clip's file name. Where a.wav and a.flac meet, the suffix has to stay in every clip's name."""
    ids = [clip_id(name) for name in filenames]
    return dict(zip(ids if len(set(ids)) == len(ids) else filenames, filenames, strict=True))


def name_recordings(audio: Sequence[PathLike]) -> dict[str, Path]:
    """Files go by their own names and a folder's by their names within it. If two clash, all go by longer paths."""
    found: dict[Path, str] = {}
    for given in map(Path, audio):
        names = find_audio(given) if given.is_dir() else [given.name]
        if not names:
            raise UserError(f"{given}: holds no audio files.")
        found |= {Path(os.path.abspath(given / name if given.is_dir() else given)): name for name in names}
    if not found:
        raise UserError("Name an audio file or a folder.")
    if len(set(found.values())) < len(found):
        shared = os.path.commonpath(list(found))
        return {path.relative_to(shared).as_posix(): path for path in found}
    return {name: path for path, name in found.items()}
