"""A recording's spectrogram above its reference and each system's scores."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import AudioFile, pad_to
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD
from dcase_lgc.evaluation.scores import Scores
from dcase_lgc.features.mel import Mel, decibels
from dcase_lgc.inference.windows import cut_windows
from dcase_lgc.reports.figures import colour, drawing, write_png

MOST_COLUMNS = 1000
MOST_CLASSES_SHOWN = 20
PAGE_SECONDS, LONGEST_UNPAGED_SECONDS = 60, 90


def draw_timeline(
    path: Path,
    clip: str,
    file: AudioFile,
    config: Config,
    systems: Mapping[str, Scores],
    reference: pd.DataFrame | None = None,
) -> None:
    """Draw the whole recording at `path`. A long one also gets a page for each minute, as `NAME.page-01.png` and on."""
    timeline = _Timeline(clip, file, config, systems, reference)
    hop_seconds = config.feats.hop_length / config.data.fs
    frames = file.samples_at(config.data.fs) // config.feats.hop_length + 1
    pages = math.ceil(round(file.seconds / PAGE_SECONDS, 3)) if file.seconds > LONGEST_UNPAGED_SECONDS else 0
    edges = [round(page * PAGE_SECONDS / hop_seconds) for page in range(pages + 1)]
    overview = _Spectrogram(0, frames, config.feats.n_mels)
    page, held = 0, list[tuple[int, np.ndarray]]()
    for start, levels in chain(_levels(file, config, frames), [(math.inf, None)]):
        while page < pages and start >= edges[page + 1]:
            picture = _Spectrogram(edges[page], edges[page + 1], config.feats.n_mels)
            for piece in held:
                picture.add(*piece)
            page += 1
            target = path.with_suffix(f".page-{page:0{max(2, len(str(pages)))}}.png")
            timeline.draw(target, f"{clip}, page {page} of {pages}", picture, hop_seconds)
            held = [(first, piece) for first, piece in held if first + len(piece) > edges[page]]
        if levels is not None:
            overview.add(int(start), levels)
            held += [(int(start), levels)] * bool(pages)
    title = f"{clip}, all {pages} pages" if pages else clip
    timeline.draw(path, title, overview, file.seconds / frames)


def _levels(file: AudioFile, config: Config, frames: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each window's first frame, and its `[frames, bands]` in decibels."""
    mel = Mel(config)
    for first, audio in cut_windows(file.stream(config.data.fs), config):
        start = first * config.data.net_subsample
        magnitudes = mel.compute(torch.from_numpy(pad_to(audio, config.feats.n_window)))
        yield start, decibels(magnitudes).T.numpy()[: frames - start]


class _Spectrogram:
    """Some frames of a recording. Where they are many, the loudest of neighbours stands for them."""

    def __init__(self, first: int, end: int, bands: int) -> None:
        self.first, self.end, self.step = first, end, math.ceil((end - first) / MOST_COLUMNS)
        self.columns = np.full((math.ceil((end - first) / self.step), bands), np.nan, np.float32)

    def add(self, start: int, levels: np.ndarray) -> None:
        places = start + np.arange(len(levels))
        inside = (self.first <= places) & (places < self.end)
        np.fmax.at(self.columns, (places[inside] - self.first) // self.step, levels[inside])


class _Timeline:
    """What the pages of one recording share, so that a class has the same colour and row on each."""

    def __init__(
        self, clip: str, file: AudioFile, config: Config, systems: Mapping[str, Scores], reference: pd.DataFrame | None
    ) -> None:
        self.clip, self.file, self.systems, self.reference = clip, file, systems, reference
        # `config` is the first system's, so its thresholds hold for no other.
        rules = config.postprocess.tuned if config.postprocess.is_tuned and len(systems) == 1 else {}
        self.thresholds = {name: rule.threshold for name, rule in rules.items()}
        classes = sorted({name for scores in systems.values() for name in scores.classes})
        by_system = (pd.Series(scores.clips[clip].values.max(0), scores.classes) for scores in systems.values())
        peaks = pd.concat(by_system).groupby(level=0).max()
        self.true = [] if reference is None else sorted(set(reference["event_label"]))
        faintest = min([0.1, *self.thresholds.values()])
        shown = sorted({*self.true, *peaks[peaks > faintest].nlargest(MOST_CLASSES_SHOWN).index})
        classes += [name for name in self.true if name not in classes]
        self.colours = {name: colour(classes.index(name)) for name in shown}

    def draw(self, path: Path, title: str, picture: _Spectrogram, hop_seconds: float) -> None:
        start, end = picture.first * hop_seconds, picture.end * hop_seconds
        heights = [2.0] + ([] if self.reference is None else [0.4 + 0.25 * len(self.true)]) + [1.3] * len(self.systems)
        with drawing(11, sum(heights) + 1) as figure:
            top, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
            # An excerpt is shown at its time in the recording.
            left, right = self.file.start + start, self.file.start + end
            drawn = left + len(picture.columns) * picture.step * hop_seconds
            extent = (left, drawn, 0, picture.columns.shape[1])
            top.imshow(picture.columns.T, origin="lower", aspect="auto", cmap="magma", extent=extent)
            top.set(title=title, ylabel="Mel band", xlim=(left, right))
            if self.reference is not None:
                self._draw_reference(panels.pop(0), self.reference, start, end)
            lines: dict[str, Artist] = {}
            for axes, (name, scores) in zip(panels, self.systems.items(), strict=True):
                lines |= self._draw_scores(axes, scores, start, end)
                axes.set_title(name, loc="left")
            panels[-1].set_xlabel("Seconds")
            if self.file.start + self.file.seconds > LONGEST_UNPAGED_SECONDS:
                _show_clock_times(panels[-1], left, right)
            if lines:
                figure.legend(lines.values(), lines.keys(), loc="outside right center")
            write_png(figure, path)
        # A figure is a web of cycles around megabytes of pixels, which the collector's counts take no note of.
        figure.clear()

    def _draw_scores(self, axes: Axes, scores: Scores, start: float, end: float) -> dict[str, Artist]:
        times, values = scores.clips[self.clip]
        first = min(int(np.searchsorted(times[1:], start, "right")), len(values) - 1)
        last = max(int(np.searchsorted(times[:-1], end)), first + 1)
        starts = np.arange(first, last, math.ceil((last - first) / MOST_COLUMNS))
        peaks, edges = np.maximum.reduceat(values[:last], starts), self.file.start + times[[*starts, last]]
        lines: dict[str, Artist] = {}
        for name in (name for name in self.colours if name in scores.classes):
            own = peaks[:, scores.classes.index(name)]
            (lines[name],) = axes.step(edges, np.r_[own[0], own], color=self.colours[name], linewidth=1.2)
            if name in self.thresholds:
                axes.axhline(self.thresholds[name], color=self.colours[name], linewidth=0.6, linestyle="--")
        if not self.thresholds:
            axes.axhline(DECISION_THRESHOLD, color="grey", linewidth=0.6, linestyle="--")
        axes.set(ylabel="Score", ylim=(0, 1.02))
        return lines

    def _draw_reference(self, axes: Axes, events: pd.DataFrame, start: float, end: float) -> None:
        events = events[(events["offset"] > start) & (events["onset"] < end)]
        for row, name in enumerate(self.true):
            own = events[events["event_label"] == name]
            bars = list(zip(self.file.start + own["onset"], own["offset"] - own["onset"], strict=True))
            axes.broken_barh(bars, (row - 0.35, 0.7), color=self.colours[name], linewidth=0.5)
        axes.set_yticks(range(len(self.true)), self.true)
        axes.set_ylim(-0.6, max(len(self.true), 1) - 0.4)
        axes.set_title("Reference", loc="left")


def _show_clock_times(axes: Axes, start: float, end: float) -> None:
    steps = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200)
    step = next((step for step in steps if end - start <= 12.5 * step), 3600 * math.ceil((end - start) / 36000))
    ticks = range(math.ceil(start / step - 0.01) * step, math.floor(end + 0.01 * step) + 1, step)
    axes.set_xticks(ticks, [f"{tick // 3600}:{tick // 60 % 60:02}:{tick % 60:02}" for tick in ticks])
    axes.set_xlabel("Hours, minutes and seconds")
