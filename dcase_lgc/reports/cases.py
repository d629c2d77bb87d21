"""The worst mistakes, each with its stretch of audio, its spectrogram, the truth and the scores."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import matplotlib.image
import numpy as np
import pandas as pd
import soundfile
import soxr
import torch

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import AudioFile, Samples, pad_to, stream_audio
from dcase_lgc.evaluation.criteria import COLLAR_SECONDS
from dcase_lgc.features.mel import Mel, decibels
from dcase_lgc.reports.diagnosis import Diagnosis

SHORTEST_SECONDS, LONGEST_SECONDS, CONTEXT_SECONDS = 10, 30, 2
MOST_OTHER_CLASSES = 4
_SHOWN_DECIBELS = 70


class Lane(NamedTuple):
    """One class over the case's time: the truth, or one run's detections above its scores."""

    title: str
    label: str
    events: list[tuple[float, float]]
    scores: list[tuple[float, float]]
    """The corners of their steps."""
    threshold: float = 0


@dataclass
class Case:
    """Times count from the start of the clip, which lies `shift` seconds into the recording called `name`."""

    caption: str
    clip: str
    labels: list[str]
    marked: tuple[float, float]
    start: float
    end: float
    name: str
    shift: float = 0
    lanes: list[Lane] = field(default_factory=list)
    picture: bytes = b""
    sound: bytes = b""


def worst_cases(run: Diagnosis, rows: pd.DataFrame, count: int, runs: Sequence[Diagnosis]) -> list[Case]:
    """Of these rows of `run.wrong`, the mistakes that are wrong for longest; no class twice before each once."""
    sizes = rows.groupby("mistake").agg(seconds=("wrong_seconds", "sum"), label=("event_label", "first"))
    sizes = sizes.sort_values("seconds", ascending=False, kind="stable")
    chosen = sizes.groupby("label").cumcount().sort_values(kind="stable").index[:count]
    return [_case(run, rows[rows["mistake"] == number], runs) for number in chosen]


def _case(run: Diagnosis, rows: pd.DataFrame, runs: Sequence[Diagnosis]) -> Case:
    row, onset, offset = rows.sort_values("is_true").iloc[0], rows["onset"].min(), rows["offset"].max()
    seconds = run.reference.durations[row["clip"]]
    length = min(np.clip(offset - onset + 2 * CONTEXT_SECONDS, SHORTEST_SECONDS, LONGEST_SECONDS), seconds)
    start = (onset + offset - length) / 2
    if offset - onset + 2 * CONTEXT_SECONDS > LONGEST_SECONDS:  # too long to show whole, so show the end that is wrong
        is_onset_right = abs(row["onset_error"]) <= COLLAR_SECONDS
        start = offset + CONTEXT_SECONDS - length if is_onset_right else onset - CONTEXT_SECONDS
    start = float(np.clip(start, 0, seconds - length))
    labels = list(filter(None, [row["other_label"], row["event_label"]]))
    case = Case(_caption(row), row["clip"], labels, (onset, offset), start, start + length, row["clip"])
    case.lanes = list(_lanes(case, runs))
    return case


def _caption(row: pd.Series) -> str:
    label, kind = row["event_label"], row["kind"]
    if kind == "confused":
        return f"{row['other_label']} taken for {label}"
    if kind in ("early", "late"):
        at_onset = abs(row["onset_error"]) > COLLAR_SECONDS
        edge, error = ("starts", row["onset_error"]) if at_onset else ("ends", row["offset_error"])
        return f"{label} {edge} {abs(error):.2f} s {kind}"
    return f"{label} {kind}"


def _lanes(case: Case, runs: Sequence[Diagnosis]) -> Iterator[Lane]:
    def shown(run: Diagnosis, is_true: bool) -> dict[str, list[tuple[float, float]]]:
        rows, found = run.judged, defaultdict(list)
        here = (rows["is_true"] == is_true) & (rows["onset"] < case.end) & (rows["offset"] > case.start)
        for event in rows[here & (rows["clip"] == case.clip)].itertuples():
            found[event.event_label].append((event.onset, event.offset))
        return found

    truth = shown(runs[0], True)
    for label in [*sorted(truth.keys() - case.labels)[:MOST_OTHER_CLASSES], *case.labels]:
        yield Lane("true" if truth[label] else "not in the reference here", label, truth[label], [])
    for run in runs:
        detections = shown(run, False)
        for label in case.labels:
            corners = []
            if scores := run.outputs.scores:
                times, values = scores.clips[case.clip]
                frames = np.flatnonzero((times[1:] > case.start) & (times[:-1] < case.end))
                edges, levels = times[np.c_[frames, frames + 1]], values[frames, scores.classes.index(label)]
                corners = list(zip(edges.ravel().tolist(), levels.repeat(2).tolist(), strict=True))
            yield Lane(run.name, label, detections[label], corners, run.threshold(label))


def add_audio(cases: Sequence[Case], files: Mapping[str, AudioFile], config: Config) -> None:
    """Each recording is decoded once, as far as its last case."""
    by_path, rate, mel = defaultdict(list), config.data.fs, Mel(config)
    for case in cases:
        file = files[case.clip]
        case.name, case.shift = file.path.name if file.is_excerpt else case.name, file.start
        by_path[file.path].append(case)
    for path, own in by_path.items():
        spans = [(round((case.shift + case.start) * rate), round((case.shift + case.end) * rate)) for case in own]
        for case, audio in zip(own, _excerpts(path, rate, spans), strict=True):
            levels = decibels(mel.compute(torch.from_numpy(pad_to(audio, config.feats.n_window)))).numpy()
            picture, sound, top = io.BytesIO(), io.BytesIO(), levels.max()
            low = max(top - _SHOWN_DECIBELS, np.percentile(levels, 5))
            matplotlib.image.imsave(picture, levels, low, max(top, low + 20), "magma", "jpeg", "lower")
            played = 16000 if rate <= 16000 else 44100  # MP3 has only some rates
            audio = soxr.resample(audio, rate, played)
            soundfile.write(sound, audio * 0.8 / abs(audio).max(initial=0.01), played, format="MP3")
            case.picture, case.sound = picture.getvalue(), sound.getvalue()


def _excerpts(path: Path, rate: int, spans: Sequence[tuple[int, int]]) -> list[Samples]:
    """The spans may overlap. Zeros stand in for what lies past the end."""
    excerpts, place = [np.zeros(last - first, np.float32) for first, last in spans], 0
    for block in stream_audio(path, rate):
        for excerpt, (first, last) in zip(excerpts, spans, strict=True):
            piece = block[max(0, first - place) : max(0, last - place)]
            excerpt[max(0, place - first) :][: len(piece)] = piece
        if (place := place + len(block)) >= max(last for _, last in spans):
            break
    return excerpts
