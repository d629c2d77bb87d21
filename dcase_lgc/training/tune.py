"""`tune`: fitting a finished run's post-processing on its validation split, and storing it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcase_lgc.config.documents import dump_yaml
from dcase_lgc.config.schema import Config
from dcase_lgc.errors import UserError
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.consistency import read_own_scores
from dcase_lgc.evaluation.fitting import fit_rules
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.results import Result
from dcase_lgc.evaluation.scores import Scores, find_score_files, write_scores
from dcase_lgc.files import PathLike, remove, replacing, updating, write_json, write_text
from dcase_lgc.inference.system import Member, checkpoint_paths
from dcase_lgc.training.testing import load_system_and_split, predict_split, score_models


def save_validation_scores(raw: Scores, reference: Reference, folder: Path) -> None:
    remove(folder / results.VALIDATION)
    with replacing(folder / results.VALIDATION) as partial:
        reference.write(partial)
        write_scores(raw, partial / "scores")


def fit_and_store(members: Sequence[Member], folder: Path, staged: Path | None = None) -> Config:
    """Fit the folder's saved validation scores. The checkpoints carry the outcome, so that each alone can use it.

    With `staged`, all is written there in place of `folder`, and validation scores there count first.
    """
    into = staged or folder
    saved = (into if (into / results.VALIDATION).is_dir() else folder) / results.VALIDATION
    reference = Reference.read(saved)
    rules = fit_rules(read_own_scores(saved / "scores", reference), reference)
    settings = {"postprocess": {"filter": "tuned", "tuned": {name: rule.model_dump() for name, rule in rules.items()}}}
    tuned = [member.with_settings(settings) for member in members]
    for member in tuned:
        member.checkpoint.write(into / member.path.relative_to(folder))
    write_text(into / results.TUNED, "# Fitted on the validation split.\n" + dump_yaml(settings))
    return tuned[0].config


def tune(run: PathLike, *, data: PathLike | None = None, baseline: PathLike | None = None) -> list[Result]:
    """Fit post-processing and thresholds for a run or result folder, each seed apart, and score its test split anew.

    The validation split is predicted only if the folder has no saved scores of it, or if `data` is given.
    With `data`, test scores that have gone missing are predicted again too. A failure leaves every seed as it was.
    Returns the new result of each seed.

    >>> tune("runs/lgc")[0].metrics["event_f1_tuned"]
    """
    top = Path(run)
    earlier = {folder.relative_to(top): _before_tuning(folder) for folder in results.seed_folders(top) or [top]}
    withdrawn = [results.METRICS, results.VALIDATION] if data else [results.METRICS]
    with updating(top, [str(seed / name) for seed in earlier for name in withdrawn]) as staged:
        return [_tune(result, staged / seed, data, baseline) for seed, result in earlier.items()]


def _before_tuning(folder: Path) -> Result:
    was_tuned = (folder / results.UNTUNED_METRICS).exists()
    return Result.open(folder, results.UNTUNED_METRICS if was_tuned else results.METRICS)


def _tune(earlier: Result, staged: Path, data: PathLike | None, baseline: PathLike | None) -> Result:
    """Write what is to change in one seed's folder to `staged`."""
    folder, metrics = earlier.folder, earlier.metrics
    members = [Member.load(path) for path in checkpoint_paths(folder)]
    raw = {
        model: _test_scores(earlier, model, staged, data, baseline)
        for model in metrics.get("models", ())
        if model == metrics["model"] or (folder / "scores" / model).exists()
    }
    if data or not (folder / results.VALIDATION).is_dir():
        system, split = load_system_and_split([folder], "validation", data, baseline)
        if split.labels.empty:
            raise UserError(f"{split.name}: {split.folder} has no event, so there is nothing to fit.")
        save_validation_scores(predict_split(system.detectors, split, system.host), Reference.of(split), staged)
    write_json(staged / results.UNTUNED_METRICS, metrics)
    config = fit_and_store(members, folder, staged)
    if raw:
        reference = replace(earlier.reference(), missing=metrics["clips"]["missing"])
        metrics = metrics | score_models(raw, reference, config, {}, staged) | {"notes": metrics["notes"]}
    results.write_metrics(staged, metrics)
    return Result(folder, metrics)


def _test_scores(earlier: Result, model: str, staged: Path, data: PathLike | None, baseline: PathLike | None) -> Scores:
    saved, reference = results.scores_folder(earlier.folder, model, raw=True), earlier.reference()
    if not data or reference.durations.keys() <= find_score_files(saved).keys():
        return read_own_scores(saved, reference)
    role = {} if model == "ensemble" else {"training.report": model}
    system, split = load_system_and_split(
        [earlier.folder], earlier.metrics.get("split", "test"), data, baseline, settings=role
    )
    if Reference.of(split).fingerprint != reference.fingerprint:
        raise UserError(f"{saved} lacks scores, and {data} has another test split than the one that was scored.")
    raw = predict_split(system.detectors, split, system.host)
    write_scores(raw, results.scores_folder(staged, model, raw=True))
    return raw
