"""From the settings of a sweep to the jobs that train them, with every mistake caught before the first starts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dcase_lgc.config.loading import Settings, merge, setting_layers, updated
from dcase_lgc.console import say
from dcase_lgc.data.demo import make_demo_once
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.results import DEMO_NOTICE
from dcase_lgc.files import PathLike
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import open_host
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.command import with_data
from dcase_lgc.training.device import describe_device
from dcase_lgc.training.folder import check_folder, check_other_seeds
from dcase_lgc.training.grid import Setting
from dcase_lgc.training.launch import Job
from dcase_lgc.training.loggers import check_loggers
from dcase_lgc.training.plan import Plan


@dataclass
class Trial:
    """One setting, with a job for each seed, or with the reason why it can't be trained."""

    setting: Setting
    folder: Path
    conf: dict[str, Any] = field(default_factory=dict)
    """All that the user set, which `train` needs to repeat it."""
    jobs: list[Job] = field(default_factory=list)
    failure: str = ""


def plan_trials(
    grid: Sequence[Setting],
    confs: Sequence[PathLike],
    out: Path,
    *,
    data: PathLike | None,
    baseline: PathLike | None,
    seeds: Sequence[int],
    settings: Settings,
    devices: int,
    needs_tuning: bool,
) -> list[Trial]:
    """A setting that is refused is only marked, unless all are. A folder that holds another run stops the sweep."""
    if Cluster.detect().environment:
        raise UserError("A sweep starts its own processes. Run it as one task; on a cluster, give each job a --shard.")
    host, overrides, refusals = open_host(baseline), setting_layers(settings), Problems()
    trials = [Trial(setting, out / setting.name) for setting in grid]
    notes: list[str] = []
    for trial in trials:
        given, keys = trial.setting.conf_layers(confs), overrides + trial.setting.key_layers()
        try:
            layers, source = with_data(given, keys, data, host)
            config = resolve_hooks(merge(layers + setting_layers({"training.test": False})), layers)
            check_loggers(config)
            if source is None:
                make_demo_once()
            plan = Plan.make(config, host, devices)
            if needs_tuning and plan.config.postprocess.filter != "tuned":
                raise UserError("--by event_f1_tuned needs tuned thresholds. Add --set postprocess.filter=tuned.")
            if "validation" not in plan.scored:
                raise UserError(
                    "A sweep ranks on strongly labelled validation clips, and this conf uses none. "
                    "Name some, and leave training.validation_interval above 0."
                )
        except UserError as error:
            trial.failure = " ".join(error.problems)
            refusals += error.problems
            continue
        origin = f"{source}." if source else f"none was found, so this is a {DEMO_NOTICE}"
        notes += [f"Host: {host.description}. Data: {origin} Device: {describe_device(devices)}.", *plan.corpus.notes]
        trial.conf = _as_set(merge(layers if source else given + keys).model_dump(mode="json", exclude_unset=True))
        check_other_seeds(trial.folder, plan.config, {"host": host.name, **plan.data_fingerprints})
        for seed in dict.fromkeys(seeds or [plan.config.training.seed]):
            folder, seeded = trial.folder / f"seed-{seed}", updated(plan.config, {"training.seed": seed})
            check_folder(folder, seeded)
            checkout, label = str(host.checkout) if host.checkout else None, f"{trial.setting.name}/{folder.name}"
            trial.jobs.append(Job(seeded.as_dict(), str(folder), checkout, source is None, label))
    if not any(trial.jobs for trial in trials):
        refusals.raise_any()
    notes += [f"Left out: {trial.setting.name}: {trial.failure}" for trial in trials if trial.failure]
    say("\n".join(dict.fromkeys(notes)))
    return trials


def _as_set(conf: dict[str, Any]) -> dict[str, Any]:
    """With the many paths of the data last, and without those that are empty."""
    paths = {key: value for key, value in conf.pop("data", {}).items() if value is not None}
    return conf | ({"data": paths} if paths else {})
