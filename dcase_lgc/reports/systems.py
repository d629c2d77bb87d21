"""The systems in a comparison, and which of them may be compared."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dcase_lgc.config.loading import differences
from dcase_lgc.config.schema import Config
from dcase_lgc.data.annotations import read_events
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.outputs import Outputs, find_operating_points
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Metrics, Result
from dcase_lgc.evaluation.saved import load_detections, load_scores


@dataclass
class Repeat:
    """One seed of a system."""

    metrics: Metrics
    reference: Reference
    read_outputs: Callable[[], Outputs]

    @cached_property
    def terms(self) -> tuple[object, ...]:
        """Equal for two repeats only if their figures mean the same."""
        seconds = round(sum(self.reference.durations.values()), 1)
        return self.reference.fingerprint, seconds, self.metrics["eventless_clips"], self.metrics["thresholds"] or 50


@dataclass(frozen=True)
class ScoredSystem:
    name: str
    repeats: list[Repeat]
    config: Config | None = None

    @classmethod
    def of(cls, name: str, found: Sequence[Result]) -> "ScoredSystem":
        repeats = [Repeat(result.metrics, result.reference(), result.outputs) for result in found]
        configs = [result.config() for result in found if (result.folder / results.CONFIG).exists()]
        unlike = any(differences(configs[0], config).keys() - {"training.seed"} for config in configs)
        if unlike or len({repeat.terms for repeat in repeats}) > 1:
            raise UserError(
                f"{name}: its seeds differ in their confs or test clips, so they aren't repeats. Name each apart."
            )
        return cls(name, repeats, configs[0] if configs else None)

    @property
    def first(self) -> Metrics:
        return self.repeats[0].metrics

    @property
    def trainings(self) -> list[set[str]]:
        """For each repeat, the ids of the trained models that it scores: none for another system's outputs."""
        return [_trainings(repeat.metrics) for repeat in self.repeats]

    def values(self, metric: str) -> list[float]:
        return [repeat.metrics[metric] for repeat in self.repeats if metric in repeat.metrics]


def _trainings(metrics: Metrics) -> set[str]:
    # Format 1 stored no ids, so there a run goes by its exact training time.
    seconds = metrics.get("train_seconds")
    return set(metrics.get("trainings", [repr(seconds)] if seconds else []))


def load_systems(paths: Sequence[Path], reference: Path | None, durations: Path | None) -> list[ScoredSystem]:
    names = short_names(paths)
    ours = {path: Result.open_seeds(path) for path in paths if _is_ours(path) or not path.exists()}
    if reference and ours and durations is None:
        # On the same clips, the runs' own durations keep all systems in one table.
        lender = next(iter(ours.values()))[0]
        lent = lender.folder / results.DURATIONS
        if lent.exists() and set(read_events(reference).clips) <= lender.reference().durations.keys():
            durations = lent
    return [
        ScoredSystem.of(name, ours[path]) if path in ours else _foreign(name, path, reference, durations)
        for name, path in zip(names, paths, strict=True)
    ]


def _is_ours(path: Path) -> bool:
    return (path / results.METRICS).exists() or (path / results.CONFIG).exists() or bool(results.seed_folders(path))


def _foreign(name: str, path: Path, reference: Path | None, durations: Path | None) -> ScoredSystem:
    if reference is None:
        raise UserError(
            f"{path} is not a run folder. If it holds another system's scores or detections, add --reference TSV."
        )
    if path.is_file() or find_operating_points(path):
        saved = load_detections(path, reference, durations)
    else:
        saved = load_scores(path, reference, durations, Config(), filtered=False)
    return ScoredSystem(name, [Repeat(saved.metrics(Config()), saved.reference, lambda: saved.outputs)])


def short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest trailing folders that tell the systems apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(each[-depth:]) for each in parts]
        if len(set(names)) == len(names):
            return names
    raise UserError("The same system is named twice.")


def comparable_groups(systems: Sequence[ScoredSystem]) -> list[list[ScoredSystem]]:
    """Each group starts with its yardstick: the first system that has the baseline's hooks, else the first."""
    groups = defaultdict(list)
    for system in systems:
        groups[system.repeats[0].terms].append(system)
    for group in groups.values():
        group.insert(0, group.pop(next((i for i, system in enumerate(group) if _has_baseline_hooks(system)), 0)))
    return list(groups.values())


def _has_baseline_hooks(system: ScoredSystem) -> bool:
    hooks = system.config.hooks if system.config else {}
    return {name for name, options in hooks.items() if options is not None} == Config().hooks.keys()
