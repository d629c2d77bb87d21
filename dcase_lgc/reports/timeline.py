"""A recording's spectrogram above its reference and each system's scores."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import AudioFile, pad_to, stream_audio
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD
from dcase_lgc.evaluation.scores import Scores
from dcase_lgc.features.mel import Mel, decibels
from dcase_lgc.inference.windows import cut_windows
from dcase_lgc.reports.figures import colour, drawing, write_png

MOST_COLUMNS = 3000
MOST_CLASSES_SHOWN = 20


def _spectrogram(file: AudioFile, config: Config) -> np.ndarray:
    """In decibels, with the loudest of neighbouring frames standing for them where a recording is long."""
    frames = file.samples_at(config.data.fs) // config.feats.hop_length + 1
    step, mel = math.ceil(frames / MOST_COLUMNS), Mel(config)
    picture = np.full((math.ceil(frames / step), config.feats.n_mels), np.nan, np.float32)
    for first, audio in cut_windows(stream_audio(file.path, config.data.fs), config):
        start = first * config.data.net_subsample
        magnitudes = mel.compute(torch.from_numpy(pad_to(audio, config.feats.n_window)))
        levels = decibels(magnitudes).T.numpy()[: frames - start]
        np.fmax.at(picture, (start + np.arange(len(levels))) // step, levels)
    return picture.T


def draw_timeline(
    path: Path,
    clip: str,
    file: AudioFile,
    config: Config,
    systems: Mapping[str, Scores],
    reference: pd.DataFrame | None = None,
) -> None:
    classes = sorted({name for scores in systems.values() for name in scores.classes})
    by_system = (pd.Series(scores.clips[clip].values.max(0), scores.classes) for scores in systems.values())
    peaks = pd.concat(by_system).groupby(level=0).max()
    true = set() if reference is None else set(reference["event_label"])
    shown = sorted(true | set(peaks[peaks > 0.1].nlargest(MOST_CLASSES_SHOWN).index))
    colours = {name: colour(classes.index(name)) for name in shown}
    heights = [2.0] + ([] if reference is None else [0.4 + 0.25 * len(true)]) + [1.3] * len(systems)
    with drawing(11, sum(heights) + 1) as figure:
        top, *panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        extent = (0, file.seconds, 0, config.feats.n_mels)
        top.imshow(_spectrogram(file, config), origin="lower", aspect="auto", cmap="magma", extent=extent)
        top.set(title=clip, ylabel="Mel band")
        if reference is not None:
            _draw_reference(panels.pop(0), reference, colours)
        lines = {}
        for axes, (title, scores) in zip(panels, systems.items(), strict=True):
            times, values = scores.clips[clip]
            for name in (name for name in shown if name in scores.classes):
                (lines[name],) = axes.step(times, np.r_[0, values[:, scores.classes.index(name)]], color=colours[name])
            axes.axhline(DECISION_THRESHOLD, color="grey", linewidth=0.6, linestyle="--")
            axes.set_title(title, loc="left")
            axes.set(ylabel="Score", ylim=(0, 1.02), xlim=(0, file.seconds))
        panels[-1].set_xlabel("Seconds")
        if lines:
            figure.legend(lines.values(), lines.keys(), loc="outside right center")
        write_png(figure, path)


def _draw_reference(axes: Axes, events: pd.DataFrame, colours: Mapping[str, object]) -> None:
    labels = sorted(set(events["event_label"]))
    for onset, offset, label in zip(events["onset"], events["offset"], events["event_label"], strict=True):
        axes.barh(labels.index(label), offset - onset, left=onset, height=0.7, color=colours[label])
    axes.set_yticks(range(len(labels)), labels)
    axes.set_title("Reference", loc="left")
