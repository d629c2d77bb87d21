"""Recordings of any length as overlapping windows, joined again on the scores."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import Samples

OVERLAP = 0.2


def _hop(config: Config) -> int:
    frames = config.window_samples // config.frame_samples
    return (frames - int(OVERLAP * frames)) * config.frame_samples


def _last_start(samples: int, config: Config) -> int:
    return max(0, samples - config.window_samples) // config.frame_samples * config.frame_samples


def window_starts(samples: int, config: Config) -> list[int]:
    """The first frame of each window that `cut_windows` yields for a recording of this length."""
    last = _last_start(samples, config)
    return [start // config.frame_samples for start in (*range(0, last, _hop(config)), last)]


def cut_windows(blocks: Iterable[Samples], config: Config) -> Iterator[tuple[int, Samples]]:
    """Each window with its first frame. The last one ends with the recording, so only a lone one can be short."""
    size, frame = config.window_samples, config.frame_samples
    held, held_from, start = np.zeros(0, np.float32), 0, 0
    for block in blocks:
        held = np.concatenate([held, block])
        while held_from + len(held) >= start + size:
            held, held_from = held[start - held_from :], start
            yield start // frame, held[:size]
            start += _hop(config)
    last = _last_start(held_from + len(held), config)
    if last > held_from or not start:
        yield last // frame, held[last - held_from :][:size]


def join_windows(windows: Sequence[tuple[int, NDArray[np.float32]]]) -> NDArray[np.float32]:
    """Cross-fade `[frames, classes]` scores, trusting each window least at its edges, where it lacks context."""
    if len(windows) == 1:
        return windows[0][1]
    frames, classes = windows[0][1].shape
    trust = np.minimum(np.arange(1, frames + 1), np.arange(frames, 0, -1))[:, None]
    sums, trusts = np.zeros((windows[-1][0] + frames, classes)), np.zeros((windows[-1][0] + frames, 1))
    for first, scores in windows:
        sums[first : first + frames] += trust * scores
        trusts[first : first + frames] += trust
    return (sums / trusts).astype(np.float32)
