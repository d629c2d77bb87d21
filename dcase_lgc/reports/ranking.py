"""`sweep`: train a grid of settings, and rank them on the validation split."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dcase_lgc.config.documents import dump_yaml
from dcase_lgc.config.loading import Settings
from dcase_lgc.console import say
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import RunError, UserError, abridged
from dcase_lgc.evaluation.criteria import METRIC_TITLES
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.evaluation.results import DEMO_NOTICE, METRICS, Result
from dcase_lgc.files import PathLike, write_text
from dcase_lgc.reports.bootstrap import Difference, Weighable, differences_from_first, interval_notes
from dcase_lgc.reports.repeats import on_validation
from dcase_lgc.reports.summary import ABSENT, mean_and_spread, scoring_notes
from dcase_lgc.reports.systems import ScoredSystem
from dcase_lgc.reports.table import Table
from dcase_lgc.training.grid import Over, make_grid
from dcase_lgc.training.launch import Workers

if TYPE_CHECKING:
    from dcase_lgc.training.sweep import Trial

TABLE, WINNER = "sweep.csv", "winner.yaml"
RANKED_BY = ("psds1", "psds2", "event_f1", "event_f1_tuned", "intersection_f1")
# Enough for a spread within 5 %, and a sweep has many runs.
_DRAWS = 200


@dataclass(frozen=True)
class Ranking:
    """`rows` are those of `sweep.csv`, best first, and `winner` is the conf in `winner.yaml`.

    >>> ranking.rows[0]["opt.lr"], ranking.is_clear
    """

    rows: list[dict[str, Any]]
    winner: dict[str, Any]
    is_clear: bool
    """Whether several seeds set the leader apart from every other setting."""
    table: Table


def sweep(
    *confs: PathLike,
    over: Over,
    out: PathLike,
    by: str = "psds1+psds2",
    data: PathLike | None = None,
    baseline: PathLike | None = None,
    seeds: Sequence[int] = (),
    settings: Settings = (),
    devices: int = 1,
    shard: tuple[int, int] | None = None,
    overwrite: bool = False,
) -> Ranking | None:
    """Train each combination of the values in `over`, or resume that, and rank them by a sum of validation figures.

    The key `conf` sweeps confs. The test split is never scored. A setting that fails is listed last, with the cause.
    `shard=(2, 8)` trains the second eighth of the runs and returns None; a call without it then ranks them.

    >>> sweep("lgc", "small", over={"opt.lr": [1e-3, 3e-3]}, seeds=[1, 2], data="my-data", out="sweeps/lr").rows
    """
    grid, metrics, (part, parts) = make_grid(over), by.split("+"), shard or (1, 1)
    if not set(metrics) <= set(RANKED_BY):
        raise UserError(f"--by {by}: choose from {', '.join(RANKED_BY)}, or join several with +.")
    if not 1 <= part <= parts:
        raise UserError(f"--shard {part}/{parts}: shards count from 1 to {parts}.")
    destination = OutputFolder(Path(out), overwrite, confs, renews=True).check([TABLE, WINNER])
    with Workers(len(range(part - 1, len(grid) * max(1, len(set(seeds))), parts)), devices) as workers:
        from dcase_lgc.training.sweep import plan_trials  # late, so that the workers load Lightning meanwhile

        trials = plan_trials(
            grid, confs, Path(out), data=data, baseline=baseline, seeds=seeds, settings=settings, devices=devices,
            needs_tuning="event_f1_tuned" in metrics,
        )  # fmt: skip
        # Seed by seed, so that a sweep which is stopped early has something on every setting.
        jobs = [job for row in zip_longest(*(trial.jobs for trial in trials)) for job in row if job][part - 1 :: parts]
        waiting = [job for job in jobs if not Path(job.folder, METRICS).exists()]
        say(f"{len(trials)} settings. Runs: {len(waiting)} to train, {len(jobs) - len(waiting)} already finished.")
        failures = workers.run(waiting)
    if shard and failures:
        raise RunError(f"Not finished: {abridged(failures)}. The causes are printed above.")
    if shard:
        return None
    for trial in trials:
        causes = (
            f"{Path(job.folder).name}: {failures[job.folder].cause}" for job in trial.jobs if job.folder in failures
        )
        trial.failure = next(causes, trial.failure)
    if all(trial.failure for trial in trials):
        raise RunError("No setting finished, so there is nothing to rank. The causes are printed above.")
    ranking = rank(trials, metrics)
    with destination.writing() as folder:
        rows = [[_cell(value) for value in row.values()] for row in ranking.rows]
        write_text(folder / TABLE, Table("", list(ranking.rows[0]), rows).as_csv())
        write_text(folder / WINNER, f"# {' '.join(ranking.table.notes[0].split())}\n{dump_yaml(ranking.winner)}")
    return ranking


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.6f}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class _Sum:
    parts: list[Weighable]

    def value(self, weights: Floats) -> float:
        return sum(part.value(weights) for part in self.parts)


def _scored(trial: Trial, metrics: Sequence[str]) -> tuple[ScoredSystem, list[dict[str, Weighable]]]:
    """Its seeds, with `score` among their figures, and the per-clip counts of that."""
    repeats = [on_validation(Result.open(Path(job.folder)), measured=False) for job in trial.jobs]
    counts = [repeat.count() for repeat in repeats]
    for repeat, own in zip(repeats, counts, strict=True):
        repeat.metrics |= {name: each.value() for name, each in own.items()}
        repeat.metrics["score"] = sum(repeat.metrics[name] for name in metrics)
    return ScoredSystem(trial.setting.name, repeats), [{"score": _Sum([c[name] for name in metrics])} for c in counts]


def rank(trials: Sequence[Trial], metrics: Sequence[str]) -> Ranking:
    """Settings that were validated on other clips than the first are not ranked, since their figures mean otherwise."""
    by_name = {trial.setting.name: trial for trial in trials}
    scored = [_scored(trial, metrics) for trial in trials if not trial.failure]
    alike = [pair for pair in scored if pair[0].repeats[0].terms == scored[0][0].repeats[0].terms]
    ranked, counts = zip(*sorted(alike, key=lambda pair: -statistics.mean(pair[0].values("score"))), strict=True)
    gaps = {gap.system: gap for gap in differences_from_first(ranked, counts, _DRAWS)}
    systems = {system.name: system for system in (*ranked, *(system for system, _ in scored))}
    verdicts = {name: f"failed: {trial.failure}" for name, trial in by_name.items()}
    verdicts |= dict.fromkeys(systems, "not ranked: other validation clips or rules")
    verdicts |= {ranked[0].name: "leader"} | {name: gap.verdict for name, gap in gaps.items()}
    shown = [name for name in RANKED_BY if any(system.values(name) for system in systems.values())]
    rows, cells = [], []
    for place, name in enumerate(dict.fromkeys([*systems, *by_name]), start=1):
        trial, system, gap = by_name[name], systems.get(name, ScoredSystem(name, [])), gaps.get(name)
        figures = {metric: system.values(metric) for metric in ("score", *shown)}
        head = {"rank": place if place <= len(ranked) else None, **trial.setting.texts, "seeds": len(system.repeats)}
        rows.append(
            head
            | {metric: statistics.mean(values) if values else None for metric, values in figures.items()}
            | {"score_sd": statistics.stdev(figures["score"]) if len(system.repeats) > 1 else None}
            | {"gap_low": gap and gap.low, "gap_high": gap and gap.high, "verdict": verdicts[name]}
            | {"split": "validation", "folder": str(trial.folder)}
        )
        interval = f"{gap.low:+.3f} to {gap.high:+.3f}" if gap else ABSENT
        verdict = verdicts[name].partition(":")[0]
        cells.append([*map(_cell, head.values()), *map(mean_and_spread, figures.values()), interval, verdict])
    header = ["Rank", *trials[0].setting.texts, "Seeds", "Score", *map(METRIC_TITLES.__getitem__, shown)]
    notes = [_conclusion(ranked[0], list(gaps.values())), *scoring_notes(ranked[0].first), *interval_notes(ranked[0])]
    notes += [f"{name} {verdict}" for name, verdict in verdicts.items() if ":" in verdict]
    if 0 < len(tuned := [system.name for system in ranked if system.values("event_f1_tuned")]) < len(ranked):
        notes.append(f"Flattered, since their post-processing was fitted on these very clips: {abridged(tuned)}.")
    notes += [DEMO_NOTICE] if ranked[0].first.get("demo") else []
    title = f"Ranked on the validation split by {' + '.join(map(METRIC_TITLES.__getitem__, metrics))}"
    table = Table(title, [*header, "From the leader, 95 %", "Verdict"], cells, notes)
    is_clear = bool(gaps) and all(gap.verdict == "lower" for gap in gaps.values())
    return Ranking(rows, by_name[ranked[0].name].conf, is_clear, table)


def _conclusion(leader: ScoredSystem, gaps: Sequence[Difference]) -> str:
    if not gaps:
        return f"{leader.name} is the only setting that was ranked."
    if rivals := [str(place) for place, gap in enumerate(gaps, start=2) if gap.high >= 0]:
        return f"{leader.name} leads, but can't be told apart from rank {abridged(rivals, 20)}. More seeds may help."
    if len(leader.repeats) == 1:
        return f"{leader.name} leads in these runs, but one seed can't tell it apart from luck. Add seeds with --seed."
    return f"{leader.name} is clearly ahead of every other setting."
