"""What follows the last step: refitting batch norm, tuning and the test stage. All of it may be repeated."""

from dataclasses import replace
from pathlib import Path

from dcase_lgc.config.format import FORMAT
from dcase_lgc.config.schema import Config
from dcase_lgc.console import say
from dcase_lgc.data.splits import Split
from dcase_lgc.errors import RunError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.learning import learning_notes
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Metrics
from dcase_lgc.files import write_json
from dcase_lgc.inference.system import Member
from dcase_lgc.networks.checkpoint import Checkpoint
from dcase_lgc.training.energy import Energy, EnergyMeter
from dcase_lgc.training.plan import Plan
from dcase_lgc.training.predicting import with_refitted_norms
from dcase_lgc.training.testing import predict_split, save_test_scores, score_models
from dcase_lgc.training.tune import fit_and_store, save_validation_scores


def finish(plan: Plan, folder: Path) -> None:
    last, best = Checkpoint.read(folder / results.LAST), Member.load(folder / results.BEST)
    best = Member(
        best.path,
        replace(best.checkpoint, config=plan.config.as_dict(), cost=last.cost, recordings=plan.labelled_recordings),
        plan.config,
    )
    if count := plan.config.training.refit_norms:
        best = with_refitted_norms(best, plan.most_real_split, plan.host, count)
    best.checkpoint.write(best.path)
    config, remarks = _validate(plan, best, folder)
    progress, energy = last.training["progress"], {"train": last.cost["energy"]}
    metrics: Metrics = {"format": FORMAT, "model": config.training.report}
    if config.training.test and (split := plan.scored.get("test") or plan.scored.get("validation")):
        action = "Testing" if split.role == "test" else "With no test split, scoring the validation split with"
        say(f"{action} the best epoch, {progress['best_epoch']} of {progress['epoch']}.")
        metrics, used = _test(plan, best, config, split, folder)
        energy["test"] = used.as_dict()
        if split.role == "validation":
            metrics["split"] = split.role
    else:
        if config.training.test:
            remarks.append("No labelled audio could be spared for validation, so this run has no figures.")
        for remark in remarks:
            say(remark)
    metrics["notes"] = metrics.get("notes", []) + remarks
    write_json(folder / results.ENERGY, energy)
    about = {"demo": last.demo, "host": plan.host.name, "seed": config.training.seed, "trainings": [last.identity]}
    about |= {"best_epoch": progress["best_epoch"], "train_seconds": last.cost["seconds"], "energy": energy}
    about["outside_data"] = best.checkpoint.outside_data
    results.write_metrics(folder, metrics | about | {"history": progress["history"]})


def _validate(plan: Plan, best: Member, folder: Path) -> tuple[Config, list[str]]:
    """Save the scores that `tune` works from, and tune if the conf asks. Returns the conf to test with, and notes."""
    if not (split := plan.scored.get("validation")):
        return plan.config, []
    raw, reference = predict_split([best.detector(plan.host)], split, plan.host), Reference.of(split)
    save_validation_scores(raw, reference, folder)
    config = fit_and_store([best], folder) if plan.config.postprocess.awaits_tuning else plan.config
    return config, learning_notes(raw, reference)


def _test(plan: Plan, best: Member, config: Config, split: Split, folder: Path) -> tuple[Metrics, Energy]:
    host = plan.host
    reported, *others = dict.fromkeys([config.training.report, *best.checkpoint.networks])
    with EnergyMeter() as meter:
        raw = {str(reported): predict_split([best.detector(host, reported)], split, host)}
        energy = meter.read()
    raw |= {role: predict_split([best.detector(host, role)], split, host) for role in others}
    save_test_scores(raw, Reference.of(split), folder)
    try:
        return score_models(raw, Reference.of(split), config, plan.event_seconds, folder), energy
    except Exception as error:
        raise RunError(
            f"Scoring failed: {error!r}. The checkpoints and scores in {folder} are kept, "
            "and the same command goes straight to this stage."
        ) from error
