"""Epochs that cover all the audio, for data that DESED's layout doesn't describe."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dcase_lgc.config.schema import Config, Part
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.inference.windows import window_starts

# Each class is in at least this share of a split's draws. With many classes less, so that repeats stay a third at most.
_RAREST_SHARE = 0.15
# Or a few recordings would spend their time on validating and saving.
_FEWEST_STEPS = 10


class Pool(NamedTuple):
    """Windows that fill some `places` in each batch. A rare class's are listed several times."""

    windows: NDArray[np.int64]
    places: int


def pools_of(part: Part, splits: Sequence[Split], windows: Sequence[NDArray[np.int64]], places: int) -> list[Pool]:
    """A split with a share has a pool of its own, and the others take the places left by their sizes."""
    own = [(split.share, each) for split, each in zip(splits, windows, strict=True) if split.share]
    if rest := [each for split, each in zip(splits, windows, strict=True) if not split.share]:
        own.append((1 - sum(share for share, _ in own), np.concatenate(rest)))
    shares = np.array([share for share, _ in own])
    if len(own) > places or shares.min() < 1e-9:
        raise UserError(
            f"data.sources: {abridged(split.name for split in splits)} can't all have a place among the batch's "
            f"{places} {part} windows. Lower their shares, or raise training.batch_size."
        )
    counts = np.ones(len(own), int)
    for _ in range(places - len(own)):
        counts[(shares / shares.sum() * places - counts).argmax()] += 1
    return [Pool(each, count) for (_, each), count in zip(own, counts.tolist(), strict=True)]


def repeats_of(split: Split, config: Config) -> NDArray[np.int64]:
    """How often each of the split's windows is drawn in one pass over it."""
    if not split.is_windowed:
        return np.ones(len(split.files), np.int64)
    starts = {clip: window_starts(file.samples_at(config.data.fs), config) for clip, file in split.files.items()}
    first_of = dict(zip(starts, np.cumsum([0, *map(len, starts.values())]).tolist(), strict=False))
    repeats = np.ones(sum(map(len, starts.values())), np.int64)
    wanted = min(_RAREST_SHARE, 0.5 / len(config.classes)) * len(repeats)
    times = {clip: np.array(firsts) * config.frame_seconds for clip, firsts in starts.items()}
    for _, events in split.labels.groupby("event_label") if split.is_strong else ():
        holds = np.zeros(len(repeats), bool)
        for clip, onset, offset in events[["clip", "onset", "offset"]].itertuples(index=False):
            low, high = first_of[clip] + np.searchsorted(times[clip], [onset - config.data.audio_max_len, offset])
            holds[low:high] = True
        repeats[holds] = np.maximum(repeats[holds], round(wanted / max(1, holds.sum())))
    return repeats


class CoveringSampler:
    """In an epoch the largest pool is gone through once, and each smaller one as often as fits."""

    def __init__(self, parts: Mapping[Part, Sequence[tuple[Split, Sequence[int]]]], config: Config) -> None:
        """`parts` has each split with the windows of it that are trained on. Batches index them all, in that order."""
        self.pools: list[Pool] = []
        start = 0
        for (part, members), places in zip(parts.items(), filter(None, config.training.batch_size), strict=True):
            windows = []
            for split, kept in members:
                windows.append(np.repeat(start + np.arange(len(kept)), repeats_of(split, config)[list(kept)]))
                start += len(kept)
            self.pools += pools_of(part, [split for split, _ in members], windows, places)
        batches = config.training.accumulate_batches
        self.steps = max(_FEWEST_STEPS, *(math.ceil(len(each) / places / batches) for each, places in self.pools))
        self.batches = self.steps * batches

    def epoch(self, seed: int) -> list[list[int]]:
        rng, columns = np.random.default_rng(seed), []
        for windows, places in self.pools:
            passes = [rng.permutation(windows) for _ in range(math.ceil(self.batches * places / len(windows)))]
            columns.append(np.concatenate(passes)[: self.batches * places].reshape(-1, places))
        return np.hstack(columns).tolist()
