"""Paired bootstrap intervals over clips and seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dcase_lgc.evaluation.counts import Counter, F1Counts, PsdsCounts
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.reports.systems import Repeat, ScoredSystem

RESAMPLES = 1000
CONFIDENCE = 0.95

Counts = dict[str, F1Counts | PsdsCounts]


@dataclass(frozen=True)
class Difference:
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


def count(repeat: Repeat) -> Counts:
    outputs, counter = (
        repeat.read_outputs().within(repeat.reference, repeat.metrics["eventless_clips"]),
        Counter(repeat.reference),
    )
    counts: Counts = {}
    if points := list(outputs.operating_points.values()):
        counts |= counter.psds(points)
    if outputs.decisions is not None:
        counts |= {
            "event_f1": counter.event_f1(outputs.decisions),
            "intersection_f1": counter.intersection_f1(outputs.decisions),
        }
    return counts


def resample(seeds: Sequence[Counts], rng: np.random.Generator) -> dict[str, Floats]:
    """Each metric's mean over redrawn seeds, on redrawn clips. Every system meets the same draws of clips."""
    clips, clip_rng = len(next(iter(seeds[0].values())).counter.clips), np.random.default_rng(0)
    values = {metric: np.zeros(RESAMPLES) for metric in seeds[0]}
    for draw in range(RESAMPLES):
        weights = np.bincount(clip_rng.integers(clips, size=clips), minlength=clips).astype(float)
        for seed, times in zip(*np.unique(rng.integers(len(seeds), size=len(seeds)), return_counts=True), strict=True):
            for metric, counts in seeds[seed].items():
                values[metric][draw] += counts.value(weights) * times / len(seeds)
    return values


def differences_from_first(group: Sequence[ScoredSystem], counts: Sequence[Sequence[Counts]]) -> list[Difference]:
    if len(group) < 2:
        return []
    (yardstick, *others), trainings, found = group, [system.trainings for system in group], []
    # Two scorings of the same runs share their luck in training, so they also meet the same draws of seeds.
    base, *rest = (
        resample(seeds, np.random.default_rng([1, trainings.index(system.trainings)]))
        for system, seeds in zip(group, counts, strict=True)
    )
    for system, drawn in zip(others, rest, strict=True):
        for metric in (name for name in drawn if name in base):
            low, high = np.quantile(drawn[metric] - base[metric], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
            value = float(np.mean(system.values(metric)) - np.mean(yardstick.values(metric)))
            covers_seeds = min(len(system.repeats), len(yardstick.repeats)) > 1
            found.append(Difference(system.name, yardstick.name, metric, value, float(low), float(high), covers_seeds))
    return found
