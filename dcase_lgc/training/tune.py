"""`tune`: fitting a finished run's post-processing on its validation split, and storing it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcase_lgc.config.documents import dump_yaml
from dcase_lgc.config.schema import Config
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.fitting import fit_rules
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import Scores, read_scores, write_scores
from dcase_lgc.files import PathLike, remove, replacing, write_text
from dcase_lgc.inference.system import Member, checkpoint_paths
from dcase_lgc.training.testing import load_system_and_split, predict_split, score_models


def save_validation_scores(raw: Scores, reference: Reference, folder: Path) -> None:
    remove(folder / results.VALIDATION)
    with replacing(folder / results.VALIDATION) as partial:
        reference.write(partial)
        write_scores(raw, partial / "scores")


def fit_and_store(members: Sequence[Member], folder: Path) -> Config:
    """Fit the folder's saved validation scores. The checkpoints carry the outcome, so that each alone can use it."""
    saved = folder / results.VALIDATION
    rules = fit_rules(read_scores(saved / "scores"), Reference.read(saved))
    settings = {"postprocess": {"filter": "tuned", "tuned": {name: rule.model_dump() for name, rule in rules.items()}}}
    tuned = [member.with_settings(settings) for member in members]
    for member in tuned:
        member.checkpoint.write(member.path)
    write_text(folder / results.TUNED, "# Fitted on the validation split.\n" + dump_yaml(settings))
    return tuned[0].config


def tune(run: PathLike, *, data: PathLike | None = None, baseline: PathLike | None = None) -> list[Result]:
    """Fit post-processing and thresholds for a run or result folder, each seed apart, and score its test split anew.

    The validation split is predicted only if the folder has no saved scores of it, or if `data` is given.
    """
    folders = results.seed_folders(Path(run)) or [Path(run)]
    earlier = [_before_tuning(folder) for folder in folders]
    return [_tune(result, data, baseline) for result in earlier]


def _before_tuning(folder: Path) -> Result:
    return Result.open(
        folder, results.UNTUNED_METRICS if (folder / results.UNTUNED_METRICS).exists() else results.METRICS
    )


def _tune(earlier: Result, data: PathLike | None, baseline: PathLike | None) -> Result:
    folder, metrics = earlier.folder, earlier.metrics
    members = [Member.load(path) for path in checkpoint_paths(folder)]
    kept = [
        model
        for model in metrics.get("models", ())
        if model == metrics["model"] or (folder / "scores" / model).exists()
    ]
    raw = {model: read_scores(results.scores_folder(folder, model, raw=True)) for model in kept}
    if data or not (folder / results.VALIDATION).is_dir():
        system, split = load_system_and_split([folder], "synth_val", data, baseline)
        if split.labels.empty:
            raise UserError(f"synth_val: {split.folder} has no event, so there is nothing to fit.")
        save_validation_scores(predict_split(system.detectors, split, system.host), Reference.of(split), folder)
    # Without metrics.json the folder counts as unfinished, so a half-tuned one is never taken as whole.
    if not (folder / results.UNTUNED_METRICS).exists():
        (folder / results.METRICS).replace(folder / results.UNTUNED_METRICS)
    remove(folder / results.METRICS)
    config = fit_and_store(members, folder)
    if raw:
        reference = replace(earlier.reference(), missing=metrics["clips"]["missing"])
        metrics = metrics | score_models(raw, reference, config, {}, folder)
    results.write_metrics(folder, metrics)
    return Result(folder, metrics)
