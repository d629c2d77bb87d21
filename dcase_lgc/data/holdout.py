"""Setting labelled audio aside for validation. The choice follows from the data alone, so all seeds share it."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dcase_lgc.data.annotations import confident
from dcase_lgc.data.audio import AudioFile
from dcase_lgc.data.excerpts import Labelled, excerpts
from dcase_lgc.data.spans import merged, without

MOST_HOURS = 3
_BLOCKS = 20

Unit = list[tuple[str, float, float]]
"""What is held out together, as clips with a start and an end."""


def hold_out(whole: Labelled, share: float, window_seconds: float) -> tuple[Labelled, Labelled]:
    """Training and validation: whole recordings if any can be spared, else stretches of time."""
    events = confident(whole.rows)
    chosen = _choose(_recordings(whole.files), events, share)
    chosen = chosen or _choose(_blocks(whole.files, events, window_seconds), events, share)
    held = defaultdict(list)
    for clip, start, end in chain(*chosen):
        held[clip].append((start, end))
    kept = {clip: without([(0, file.seconds)], held[clip]) for clip, file in whole.files.items()}
    return excerpts(whole, kept), excerpts(whole, {clip: merged(held[clip]) for clip in whole.files})


def _recordings(files: Mapping[str, AudioFile]) -> list[Unit]:
    by_path = defaultdict(list)
    for clip, file in files.items():
        by_path[file.path].append((clip, 0.0, file.seconds))
    return list(by_path.values())


def _blocks(files: Mapping[str, AudioFile], events: pd.DataFrame, window_seconds: float) -> list[Unit]:
    """Stretches of at least a window, each ending between events if that is near."""
    length = max(window_seconds, sum(file.seconds for file in files.values()) / _BLOCKS)
    blocks, by_clip = [], events.groupby("clip").indices
    for clip, file in files.items():
        onsets, offsets = events[["onset", "offset"]].iloc[by_clip.get(clip, [])].to_numpy(float).T
        edges = [0.0]
        for edge in np.linspace(0, file.seconds, int(file.seconds / length) + 1)[1:-1]:
            near = edge + length * np.array(sorted(np.linspace(-0.25, 0.25, 21), key=abs))
            cut_events = ((onsets < near[:, None]) & (near[:, None] < offsets)).sum(1)
            edges.append(round(float(near[cut_events.argmin()]), 1))
        blocks += [[(clip, start, end)] for start, end in zip(edges, [*edges[1:], file.seconds], strict=True)]
    return blocks


def _choose(units: Sequence[Unit], events: pd.DataFrame, share: float) -> list[Unit]:
    """About `share` of the audio, with every class if it can be. Training keeps half of the audio and of each class."""
    units = sorted(units, key=lambda unit: zlib.crc32(repr(unit[0][:2]).encode()))
    counts, seconds = _count(units, events), np.array([sum(end - start for _, start, end in unit) for unit in units])
    wanted = min(share * seconds.sum(), MOST_HOURS * 3600)
    chosen, spare_seconds, spare = np.zeros(len(units), bool), seconds.sum() / 2 + 1e-6, counts.sum(0) // 2

    def take(index: int) -> bool:
        nonlocal spare, spare_seconds
        if fits := not chosen[index] and seconds[index] <= spare_seconds and (counts[index] <= spare).all():
            chosen[index], spare, spare_seconds = True, spare - counts[index], spare_seconds - seconds[index]
        return bool(fits)

    for column in counts[:, counts.sum(0).argsort(kind="stable")].T:
        if not column[chosen].any():
            any(map(take, np.flatnonzero(column).tolist()))
    held = seconds[chosen].sum()
    for index, length in enumerate(seconds):
        if held + length / 2 <= wanted and take(index):
            held += length
    return [unit for unit, is_held in zip(units, chosen, strict=True) if is_held] if counts[chosen].any() else []


def _count(units: Sequence[Unit], events: pd.DataFrame) -> NDArray[np.int32]:
    """`[units, classes]` events that start in each."""
    labels, names = pd.factorize(events["event_label"], sort=True)
    counts, onsets = np.zeros((len(units), len(names)), np.int32), events["onset"].to_numpy()
    by_clip = events.groupby("clip").indices
    for number, unit in enumerate(units):
        for clip, start, end in unit:
            rows = by_clip.get(clip, np.zeros(0, int))
            np.add.at(counts[number], labels[rows[(start <= onsets[rows]) & (onsets[rows] < end)]], 1)
    return counts
