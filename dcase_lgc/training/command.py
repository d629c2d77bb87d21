"""`train`: from what the user named to finished run folders."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcase_lgc.config.loading import Layer, Settings, conf_layers, merge, root_layer, setting_layers, updated
from dcase_lgc.config.schema import PATH_KEYS, Config
from dcase_lgc.console import say, set_voice
from dcase_lgc.data.demo import demo_layers, make_demo_once
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation.results import DEMO_NOTICE, Result, seed_folders
from dcase_lgc.files import PathLike
from dcase_lgc.hooks.registry import resolve_hooks
from dcase_lgc.hosts import Host, open_host
from dcase_lgc.training.cluster import Cluster
from dcase_lgc.training.device import describe_device, require_working_gpu
from dcase_lgc.training.folder import check_folder, check_other_seeds
from dcase_lgc.training.launch import Job, count_slots, run_side_by_side
from dcase_lgc.training.loggers import check_loggers
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.run import run


def train(
    *confs: PathLike,
    data: PathLike | None = None,
    baseline: PathLike | None = None,
    out: PathLike | None = None,
    seeds: Sequence[int] = (),
    settings: Settings = (),
    devices: int = 1,
) -> list[Result]:
    """Train and test the system that `confs` describe, or resume it. Returns one result for each seed.

    >>> results = train("lgc", "small", data="my-data", seeds=[1, 2], settings={"opt.lr": 2e-3})
    >>> [result.metrics["psds1"] for result in results]
    """
    layers, overrides = conf_layers(confs), setting_layers(settings)
    host, cluster = open_host(baseline), Cluster.detect()
    if cluster.world.rank:
        set_voice(quiet=True)
    layers, source = with_data(layers, overrides, data, host)
    config, demo = resolve_hooks(merge(layers), layers), source is None
    ranks = cluster.world.size if cluster.environment else devices
    origin = f"{source}." if source else f"none was found, so this is a {DEMO_NOTICE}"
    say(f"Host: {host.description}. Data: {origin} Device: {describe_device(ranks)}.")
    if demo:
        make_demo_once()
    name = "+".join(Path(conf).stem for conf in confs) or "baseline"
    destination = Path(out) if out else Path("runs", f"demo-{name}" if demo else name)
    folders = _folders(destination, config, seeds)
    check_loggers(config)
    plan = Plan.make(config, host, ranks)
    configs = {folder: updated(plan.config, {"training.seed": seed}) for seed, folder in folders.items()}
    plans = {folder: replace(plan, config=seeded) for folder, seeded in configs.items()}
    for folder, seeded in plans.items():
        check_folder(folder, seeded.config)
    check_other_seeds(destination, plan.config, plan.data_fingerprints)
    _describe(plan)
    if cluster.environment or (devices == 1 and min(len(plans), count_slots(devices)) == 1):
        require_working_gpu(cluster.local_rank)
        for folder, seeded in plans.items():
            run(seeded, folder, cluster, demo=demo)
    else:
        plan.assemble()  # refuses what it must, and fills the cache, once for all
        checkout = str(host.checkout) if host.checkout else None
        run_side_by_side([Job(p.config.as_dict(), str(f), checkout, demo, f.name) for f, p in plans.items()], devices)
    return [] if cluster.world.rank else [Result.open(folder) for folder in plans]


def with_data(
    confs: list[Layer], overrides: list[Layer], data: PathLike | None, host: Host
) -> tuple[list[Layer], str | None]:
    """All the layers, and where the data comes from. None stands for the demo."""
    if data is not None:
        return [*confs, root_layer(data), *overrides], str(data)
    named = merge(confs + overrides).data
    sources = ["the paths in the confs"] if any(getattr(named, key) for key in PATH_KEYS) else []
    if named.own_sources:
        return [*confs, *overrides], "the sources in the confs"
    beside_checkout = host.checkout and host.checkout / "data/dcase/dataset"
    root = os.environ.get("DESED_ROOT") or (beside_checkout if beside_checkout and beside_checkout.is_dir() else None)
    if root:
        return [root_layer(root, "$DESED_ROOT"), *confs, *overrides], ", and otherwise ".join([*sources, str(root)])
    return ([*confs, *overrides], sources[0]) if sources else ([*confs, *demo_layers(), *overrides], None)


def _folders(out: Path, config: Config, seeds: Sequence[int]) -> dict[int, Path]:
    """A lone seed runs in `out` itself, unless that already holds a folder for each of several."""
    chosen = list(dict.fromkeys(seeds)) or [config.training.seed]
    if len(chosen) == 1 and not seed_folders(out):
        return {chosen[0]: out}
    if out.is_file() or (any(out.glob("*")) and not seed_folders(out)):
        raise UserError(f"{out} is in use, and not as a folder of several seeds. Name another with --out.")
    return {seed: out / f"seed-{seed}" for seed in chosen}


def _describe(plan: Plan) -> None:
    hooks = [name for name, options in plan.config.hooks.items() if options is not None]
    sizes = ", ".join(
        f"{name} {len(split.files)}" + (f" in {split.seconds / 3600:.2f} h" if split.is_windowed else "")
        for name, split in plan.corpus.splits.items()
    )
    say(f"Hooks: {', '.join(hooks) or 'none'}. Classes: {len(plan.config.classes)}. Clips: {sizes}.")
    for note in plan.corpus.notes:
        say(note)
    if not plan.host.items_are_fixed:
        say("The checkout's data sets or encoder differ from the known ones, so they run on every step, uncached.")
