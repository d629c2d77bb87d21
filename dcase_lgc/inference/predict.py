"""Predictions on any recording."""

import os
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dcase_lgc.config.loading import Layer, Settings, conf_layers, setting_layers
from dcase_lgc.config.schema import Rule
from dcase_lgc.data.audio import AudioFile, Block, array_block, clip_id, find_audio
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.online import Decider, Event
from dcase_lgc.evaluation.postprocess import Rules, postprocess, thresholds_of
from dcase_lgc.evaluation.scores import ClipScores, Scores, write_scores
from dcase_lgc.files import PathLike
from dcase_lgc.inference.exported import ExportedSystem, is_exported
from dcase_lgc.inference.layout import Layout
from dcase_lgc.inference.scoring import score_recordings
from dcase_lgc.inference.stream import Stream

if TYPE_CHECKING:
    import pandas as pd

    from dcase_lgc.inference.system import System


class Detections(NamedTuple):
    """Of one recording."""

    file: AudioFile
    raw_scores: ClipScores
    scores: ClipScores
    events: list[Event]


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
        return self._document(Layout("tsv", self.thresholds, confidence, list_empty))

    def as_json(self) -> str:
        return self._document(Layout("json", self.thresholds))

    def as_audacity(self, *, confidence: bool = False) -> dict[str, str]:
        """A label track for each clip. With `confidence`, labels read like `Dog (0.89)`."""
        return self._entries(Layout("audacity", self.thresholds, confidence))

    def as_raven(self) -> dict[str, str]:
        """A Raven selection table for each clip."""
        return self._entries(Layout("raven", self.thresholds))

    def write_scores(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Write `CLIP.tsv` for each clip. If any exists, none is written, unless with `overwrite`."""
        destination = OutputFolder(Path(folder), overwrite, [file.path for file in self.files.values()])
        with destination.writing() as staged:
            write_scores(self.scores, staged)

    def _document(self, layout: Layout) -> str:
        return layout.document(self._entries(layout).values())

    def _entries(self, layout: Layout) -> dict[str, str]:
        by_file: dict[str, list[Event]] = {name: [] for name in self.filenames.values()}
        for name, *event in self.events[["filename", *Event._fields]].itertuples(index=False):
            by_file[name].append(Event(*event))
        rates = {clip: file.rate for clip, file in self.files.items()}
        return {clip: layout.entry(name, by_file[name], rates.get(clip, 0)) for clip, name in self.filenames.items()}


class Predictor:
    """Loads an exported file, or a run, a checkpoint or an ensemble of them, once, and then predicts many times.

    >>> Predictor("runs/lgc").predict("kitchen.wav").events  # a row for each event
    >>> Predictor("lgc.onnx").predict(samples, rate=44100).events  # without torch
    """

    def __init__(
        self,
        *models: PathLike,
        baseline: PathLike | None = None,
        confs: Sequence[PathLike] = (),
        settings: Settings = (),
    ) -> None:
        self.system: Any = _load(models, baseline, conf_layers(confs) + setting_layers(settings))
        """A `System`, or an `ExportedSystem`, which has no members."""

    def predict(
        self,
        *audio: PathLike | np.ndarray,
        rate: int | None = None,
        threshold: float | None = None,
        padded: bool = False,
    ) -> Prediction:
        """Detect events in files, in all the audio at or below folders, and in arrays. By default, at 0.5 or as tuned.

        An array is `[frames]` or `[frames, channels]` at `rate`, and goes by the name `array-1`, `array-2` and so on.
        With `padded`, short files get the official recipe's zeros, as in the test stage.
        """
        import pandas as pd

        paths = [given for given in audio if isinstance(given, str | os.PathLike)]
        arrays = [given for given in audio if not isinstance(given, str | os.PathLike)]
        sources: dict[str, Path | Block] = {**name_recordings(paths)} if paths or not arrays else {}
        sources |= {f"array-{i}": array_block(f"array-{i}", array, rate) for i, array in enumerate(arrays, start=1)}
        names, unreadable, found = dict(sorted(name_clips(sources).items())), Problems(), {}
        with closing(self.each({clip: sources[name] for clip, name in names.items()}, threshold, padded)) as results:
            for clip, result in zip(names, results, strict=True):
                if isinstance(result, UserError):
                    unreadable += result.problems
                else:
                    found[clip] = result
        if not found:
            unreadable.raise_any()
        rows = [(names[clip], *event) for clip, own in found.items() for event in own.events]
        events = pd.DataFrame(rows, columns=["filename", *Event._fields])
        classes = self.system.config.classes
        return Prediction(
            events.astype(dict.fromkeys(["onset", "offset", "confidence"], float)),
            Scores(classes, {clip: own.scores for clip, own in found.items()}),
            Scores(classes, {clip: own.raw_scores for clip, own in found.items()}),
            {clip: names[clip] for clip in found},
            {clip: own.file for clip, own in found.items()},
            unreadable,
            thresholds_of(self.rules(threshold)),
        )

    def stream(self, rate: int, *, threshold: float | None = None) -> Stream:
        """Begin a recording at `rate`, to be fed chunk by chunk."""
        return Stream(self.system.scorers(), self.rules(threshold), rate)

    def rules(self, threshold: float | None = None) -> Rules:
        """Each class's post-processing, with this `threshold` in place of its own."""
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"--threshold {threshold}: scores lie between 0 and 1.")
        changes = {} if threshold is None else {"threshold": threshold}
        return {name: rule.model_copy(update=changes) for name, rule in self.system.rules().items()}

    def each(
        self, sources: Mapping[str, Path | Block], threshold: float | None = None, padded: bool = False
    ) -> Generator[Detections | UserError]:
        """For each clip in turn, as soon as it is done: what was found, or why it can't be read."""
        config, rules = self.system.config, self.rules(threshold)
        bare = {name: Rule(threshold=rule.threshold) for name, rule in rules.items()}
        with closing(score_recordings(self.system.scorers(padded), sources)) as results:
            for result in results:
                if isinstance(result, UserError):
                    yield result
                    continue
                file, raw = result
                scores = postprocess(Scores(config.classes, {"": raw}), rules).clips[""]
                yield Detections(file, raw, scores, Decider(bare, config.frame_seconds).feed(scores, last=True))


def _load(models: Sequence[PathLike], baseline: PathLike | None, layers: Sequence[Layer]) -> System | ExportedSystem:
    if files := [Path(model) for model in models if is_exported(Path(model))]:
        if len(models) > 1:
            raise UserError(f"{files[0]} can't join an ensemble. Export all the members together, as one file.")
        return ExportedSystem(files[0], layers)
    from dcase_lgc.hosts import open_host
    from dcase_lgc.inference.system import System

    system = System(models, open_host(baseline), layers)
    system.require_own_inputs()
    return system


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
