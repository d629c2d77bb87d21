"""Recordings of any length as overlapping windows, joined again on the scores."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import Samples

OVERLAP = 0.2

Window = tuple[int, NDArray[np.float32]]
"""Its first frame, and its samples or its scores."""


def _hop(config: Config) -> int:
    frames = config.window_samples // config.frame_samples
    return (frames - int(OVERLAP * frames)) * config.frame_samples


def _last_start(samples: int, config: Config) -> int:
    return max(0, samples - config.window_samples) // config.frame_samples * config.frame_samples


def window_starts(samples: int, config: Config) -> list[int]:
    """The first frame of each window that `cut_windows` yields for a recording of this length."""
    last = _last_start(samples, config)
    return [start // config.frame_samples for start in (*range(0, last, _hop(config)), last)]


class Cutter:
    """Cuts windows, each with its first frame, from audio as it comes.

    The last one ends with the recording, so only a lone one can be short.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.held, self.held_from = config, list[Samples](), 0
        self.samples, self.start = 0, 0

    @property
    def settled(self) -> int:
        """The frames that no window still to come can reach, wherever the recording ends."""
        return _last_start(self.samples, self.config) // self.config.frame_samples

    def feed(self, block: Samples) -> list[Window]:
        self.held.append(block)
        self.samples += len(block)
        windows = []
        while self.samples >= self.start + self.config.window_samples:
            windows.append(self._window(self.start))
            self.start += _hop(self.config)
        return windows

    def finish(self) -> list[Window]:
        last = _last_start(self.samples, self.config)
        return [self._window(last)] if last > self.held_from or not self.start else []

    def _window(self, start: int) -> Window:
        audio = self.held[0] if len(self.held) == 1 else np.concatenate([np.zeros(0, np.float32), *self.held])
        self.held, self.held_from = [audio[start - self.held_from :]], start
        return start // self.config.frame_samples, self.held[0][: self.config.window_samples]


class Joiner:
    """Cross-fades `[frames, classes]` scores, trusting each window least at its edges, where it lacks context."""

    def __init__(self, classes: int, windows: Iterable[Window] = ()) -> None:
        self.classes, self.windows, self.taken = classes, list(windows), 0

    def take(self, until: int | None = None) -> NDArray[np.float32]:
        """The frames from the last call's `until` to this one's, or to the end."""
        start = self.taken
        self.taken = self.windows[-1][0] + len(self.windows[-1][1]) if until is None else until
        sums, trusts = np.zeros((self.taken - start, self.classes)), np.zeros((self.taken - start, 1))
        for first, scores in self.windows:
            frames = np.arange(max(0, start - first), min(len(scores), self.taken - first))
            trust = np.minimum(frames + 1, len(scores) - frames)[:, None]
            sums[first + frames - start] += trust * scores[frames]
            trusts[first + frames - start] += trust
        self.windows = [window for window in self.windows if window[0] + len(window[1]) >= self.taken]
        return (sums / trusts).astype(np.float32)


def cut_windows(blocks: Iterable[Samples], config: Config) -> Iterator[Window]:
    cutter = Cutter(config)
    for block in blocks:
        yield from cutter.feed(block)
    yield from cutter.finish()


def join_windows(windows: Sequence[Window]) -> NDArray[np.float32]:
    return windows[0][1] if len(windows) == 1 else Joiner(windows[0][1].shape[1], windows).take()
