"""The systems in a comparison, and which of them may be compared."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dcase_lgc.config.loading import differences
from dcase_lgc.config.schema import Config
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.label_sets import listed_clips
from dcase_lgc.evaluation.outputs import find_operating_points
from dcase_lgc.evaluation.results import Metrics, Result
from dcase_lgc.evaluation.saved import load_detections, load_scores
from dcase_lgc.reports.repeats import Ground, Repeat, shares_clips


@dataclass(frozen=True)
class ScoredSystem:
    name: str
    repeats: list[Repeat]
    config: Config | None = None

    @classmethod
    def of(cls, name: str, found: Sequence[Result], score: Callable[[Result], Repeat] = Repeat.of) -> ScoredSystem:
        repeats = [score(result) for result in found]
        configs = [result.config() for result in found if (result.folder / results.CONFIG).exists()]
        unlike = any(differences(configs[0], config).keys() - {"training.seed"} for config in configs)
        if unlike or len({repeat.terms for repeat in repeats}) > 1:
            raise UserError(
                f"{name}: its seeds differ in their confs or scored clips, so they aren't repeats. Name each apart."
            )
        return cls(name, repeats, configs[0] if configs else None)

    @property
    def first(self) -> Metrics:
        return self.repeats[0].metrics

    @property
    def is_on_validation(self) -> bool:
        return results.split_of(self.first) == "validation"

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


def load_systems(paths: Sequence[Path], ground: Ground, names: Sequence[str] = ()) -> list[ScoredSystem]:
    short = short_names(paths)
    if names and not len(paths) == len(names) == len(set(names)):
        raise UserError(f"--name: give each of the {len(paths)} systems a name of its own, in their order.")
    ours = {path: Result.open_seeds(path) for path in paths if _is_ours(path) or not path.exists()}
    ground, durations = ground.suiting([result for seeds in ours.values() for result in seeds]), ground.durations

    def score(result: Result) -> Repeat:
        # Beside others' outputs, --reference may be for those alone.
        is_apart = (
            len(ours) < len(paths)
            and ground.reference
            and not ground.audio
            and not shares_clips(result, ground.reference)
        )
        return Repeat.of(result) if is_apart else ground.score(result)

    titles = dict(zip(paths, names or short, strict=True))
    systems = {path: ScoredSystem.of(titles[path], seeds, score) for path, seeds in ours.items()}
    with tempfile.TemporaryDirectory() as scratch:
        if ground.reference and systems and durations is None:
            # On the same clips, the runs' own durations keep all systems in one table.
            lender, lent = next(iter(systems.values())).repeats[0].reference, Path(scratch, results.DURATIONS)
            lender.write(Path(scratch))
            if lent.exists() and set(listed_clips(ground.reference)) <= lender.durations.keys():
                durations = lent
        return [systems.get(path) or _foreign(titles[path], path, ground.reference, durations) for path in paths]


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
