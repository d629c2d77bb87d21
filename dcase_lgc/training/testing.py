"""Scoring models on the test split: the last stage of `train`, and `evaluate MODEL…`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from dcase_lgc.config.loading import Layer, Settings, conf_layers, find_conf, root_layer, setting_layers
from dcase_lgc.config.schema import Config, Purpose
from dcase_lgc.console import say
from dcase_lgc.data.corpus import load_scored
from dcase_lgc.data.splits import Split
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.outputs import Outputs, measure
from dcase_lgc.evaluation.postprocess import choose_rules, describe_rules
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Metrics
from dcase_lgc.evaluation.saved import unscored_classes
from dcase_lgc.evaluation.scores import Scores, average, write_scores
from dcase_lgc.features.cache import audio_checksums
from dcase_lgc.files import PathLike, remove
from dcase_lgc.hosts import Host, open_host
from dcase_lgc.inference.detector import Detector
from dcase_lgc.inference.system import System
from dcase_lgc.training.energy import Energy, EnergyMeter
from dcase_lgc.training.predicting import predict_clips
from dcase_lgc.training.windows import open_clips


def predict_split(detectors: Sequence[Detector], split: Split, host: Host) -> Scores:
    """DESED's test split keeps the official padding. Any other is taken as `predict` would."""
    padded = split.role == "test" and not split.is_windowed
    return average([d.scores(predict_clips(d, open_clips(split, d.frontend, host), padded=padded)) for d in detectors])


def save_test_scores(raw: Mapping[str, Scores], reference: Reference, folder: Path) -> None:
    """Done before anything is scored, so that a scorer's failure loses nothing."""
    remove(folder / "scores")
    reference.write(folder)
    for model, scores in raw.items():
        write_scores(scores, results.scores_folder(folder, model, raw=True))


def score_models(
    raw: Mapping[str, Scores],
    reference: Reference,
    config: Config,
    event_seconds: Mapping[str, float],
    folder: Path | None,
    official: bool = False,
) -> Metrics:
    """Post-process and score each model; the first is the reported one."""
    reported = next(iter(raw))
    rules = choose_rules(config, raw[reported], event_seconds)
    outputs, models = {model: Outputs.from_raw(scores, rules, config) for model, scores in raw.items()}, {}
    for model, found in outputs.items():
        if folder and found.scores:
            write_scores(found.scores, results.scores_folder(folder, model, raw=False))
    for model, found in outputs.items():
        models[model] = measure(found, reference, config.data.eventless_clips, official=official)
    scoring = results.describe_scoring(reported, describe_rules(rules, config), reference, outputs[reported], config)
    notes = unscored_classes(config.classes, reference) + reference.notes
    return models[reported] | scoring | {"notes": notes, "models": models}


def load_system_and_split(
    models: Sequence[PathLike],
    role: Purpose,
    data: PathLike | None,
    baseline: PathLike | None,
    confs: Sequence[PathLike] = (),
    settings: Settings = (),
) -> tuple[System, Split]:
    """The split is that of `data`, else the one that the confs or the checkpoint name, else `$DESED_ROOT`'s."""
    layers = conf_layers(confs) + (data_layers(data, role) if data else []) + setting_layers(settings)
    system = System(models, open_host(baseline), layers)
    if (split := load_scored(system.config, role)) is None:
        if data or system.config.data.own_sources or not (root := os.environ.get("DESED_ROOT")):
            raise UserError(
                f"{f'{data} has no {role} split' if data else f'No {role} data is named'}. Give --data ROOT."
            )
        return load_system_and_split(models, role, root, baseline, confs, settings)
    for note in split.notes:
        say(note)
    return system, split


def data_layers(root: PathLike, role: Purpose) -> list[Layer]:
    """`root` in place of all the data that was trained on. A plain folder is tested whole."""
    layers = [
        Layer("--data", {"data": {"sources": None}}),
        Layer("--data", {"data": {"sources": {}}}),
        root_layer(root),
    ]
    if role == "test" and (folder := layers[-1].values["data"]["folder"]):
        layers += setting_layers({"data.folder": None, "data.sources.recordings": {"audio": folder, "role": role}})
    return layers


def _trained_on(system: System, split: Split) -> list[str]:
    learned = {checksum for member in system.members for checksum in member.checkpoint.recordings}
    checksums = zip(split.files, audio_checksums(split), strict=True) if learned else ()
    seen = [clip for clip, checksum in checksums if checksum in learned]
    return (
        [f"NOT A TEST: the model was trained on {len(seen)} of these recordings: {abridged(seen, 3)}."] if seen else []
    )


def _destination(out: Path, overwrite: bool, system: System, split: Split, confs: Sequence[PathLike]) -> OutputFolder:
    names = [results.CONFIG, results.DURATIONS]
    names += [f"{results.MEMBERS}/{number + 1:03}.ckpt" for number in range(len(system.members))]
    for raw in (True, False):
        names += [f"{results.scores_folder(Path(), system.name, raw=raw)}/{clip}.tsv" for clip in split.files]
    data = system.config.data
    inputs = [*(member.path for member in system.members), *map(find_conf, confs), split.table, data.test_dur]
    return results.result_destination(out, system.name, names, overwrite, inputs)


def evaluate(
    *models: PathLike,
    data: PathLike | None = None,
    baseline: PathLike | None = None,
    confs: Sequence[PathLike] = (),
    settings: Settings = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    official: bool = False,
) -> Metrics:
    """Score a run, a checkpoint or an ensemble of them on a test split. `out` becomes a result folder.

    Returns the metrics: fractions such as `psds1`, `psds2` and `event_f1`, each also by class under `per_class`.

    >>> evaluate("runs/lgc/seed-1", "runs/lgc/seed-2", data="my-data")["psds1"]
    """
    system, split = load_system_and_split(models, "test", data, baseline, confs, settings)
    destination = _destination(Path(out), overwrite, system, split, confs) if out else None
    with EnergyMeter() as meter:
        raw = {system.name: predict_split(system.detectors, split, system.host)}
        trainings = (Energy(**member.checkpoint.cost.get("energy", {})) for member in system.members)
        energy = {"train": reduce(Energy.__add__, trainings).as_dict(), "test": meter.read().as_dict()}
    about = {"demo": system.demo, "host": system.host.name, "members": [str(m.path) for m in system.members]}
    about["trainings"] = [member.checkpoint.identity or str(member.path.resolve()) for member in system.members]
    about |= {"train_seconds": system.training_seconds, "energy": energy, "outside_data": system.outside_data}
    reference = replace(Reference.of(split), notes=_trained_on(system, split))
    if not destination:
        return score_models(raw, reference, system.config, system.event_seconds, None, official) | about
    with destination.writing() as folder:
        save_test_scores(raw, reference, folder)
        metrics = score_models(raw, reference, system.config, system.event_seconds, folder, official) | about
        system.write_members(folder)
        results.write_config(folder, system.config)
        results.write_metrics(folder, metrics)
    return metrics
