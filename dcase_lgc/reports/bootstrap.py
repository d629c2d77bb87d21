"""Intervals for the difference of two systems: a paired bootstrap over clips, and Student's t over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.reports.systems import ScoredSystem

RESAMPLES = 1000
CONFIDENCE = 0.95
FEW_CLIPS = 10


class Weighable(Protocol):
    def value(self, weights: Floats) -> float:
        """A figure, with each clip counted `weights` times."""


@dataclass(frozen=True)
class Difference:
    """`system`'s mean of `metric` less that of `against`, with a 95 % interval from `low` to `high`.

    >>> f"{difference.value:+.3f}, {difference.verdict}"
    """

    system: str
    against: str
    metric: str
    value: float
    low: float
    high: float
    covers_seeds: bool
    """Whether both systems have several seeds. If not, the interval leaves out the luck of training."""

    @property
    def verdict(self) -> str:
        if self.low <= 0 <= self.high:
            return "no clear difference"
        direction = "higher" if self.low > 0 else "lower"
        return direction if self.covers_seeds else f"{direction} in these runs; needs more seeds"


def resample(seeds: Sequence[Mapping[str, Weighable]], clips: int, draws: int) -> dict[str, Floats]:
    """Each metric's mean over the seeds, on redrawn clips. Every system meets the same draws."""
    rng = np.random.default_rng(0)
    values = {metric: np.zeros(draws) for metric in seeds[0]}
    for draw in range(draws):
        weights = np.bincount(rng.integers(clips, size=clips), minlength=clips).astype(float)
        for metric, drawn in values.items():
            drawn[draw] = np.mean([seed[metric].value(weights) for seed in seeds])
    return values


def _margin(variance: float, freedom: float) -> float:
    """Half the interval's width, for an estimate whose variance has so many degrees of freedom."""
    return float(special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)) if variance and freedom else 0.0


def seed_margin(first: Sequence[float], second: Sequence[float], *, paired: bool = False) -> float:
    """How far the luck of training may move the difference of the means. `paired` values are of the same runs."""
    sides = [np.subtract(first, second)] if paired else [np.array(first), np.array(second)]
    sizes, squares = np.array([(len(side), len(side) * side.var()) for side in sides]).T
    freedoms = np.maximum(sizes - 1, 1)
    pooled = _margin(squares.sum() / max((sizes - 1).sum(), 1) * (1 / sizes).sum(), (sizes - 1).sum())
    shares = squares / freedoms / sizes
    if not shares.any():
        return 0.0
    # Welch's interval is too narrow for few seeds against many, and the pooled one if the spreads differ.
    return max(pooled, _margin(shares.sum(), shares.sum() ** 2 / (shares**2 / freedoms).sum()))


def interval_notes(system: ScoredSystem) -> list[str]:
    clips = len(system.repeats[0].reference.durations)
    few = f"Intervals resample whole recordings, and with {clips} they are wide. Score more recordings to narrow them."
    return [few] if clips < FEW_CLIPS else []


def differences_from_first(
    group: Sequence[ScoredSystem], counts: Sequence[Sequence[Mapping[str, Weighable]]], draws: int | None = None
) -> list[Difference]:
    """Each other system against the first, in every metric that has per-clip counts."""
    if len(group) < 2:
        return []
    (yardstick, *others), clips, found = group, len(group[0].repeats[0].reference.durations), []
    base, *rest = (resample(seeds, clips, draws or RESAMPLES) for seeds in counts)
    for system, drawn in zip(others, rest, strict=True):
        paired = all(system.trainings) and system.trainings == yardstick.trainings
        covers_seeds = min(len(system.repeats), len(yardstick.repeats)) > 1
        for metric in (name for name in drawn if name in base):
            ours, theirs = system.values(metric), yardstick.values(metric)
            spread = np.var(drawn[metric] - base[metric])
            of_clips = _margin(spread * clips / (clips - 1), clips - 1) if clips > 1 else np.inf
            value = float(np.mean(ours) - np.mean(theirs))
            margin = float(np.hypot(of_clips, seed_margin(ours, theirs, paired=paired)))
            low, high = value - margin, value + margin
            found.append(Difference(system.name, yardstick.name, metric, value, low, high, covers_seeds))
    return found
