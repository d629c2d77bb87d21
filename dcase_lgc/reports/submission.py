"""`submit`: a challenge package from finished runs."""

import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from dcase_lgc.config.documents import dump_yaml, read_yaml
from dcase_lgc.config.loading import overlay
from dcase_lgc.console import say
from dcase_lgc.destinations import OutputFile, is_stream
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.evaluation.outputs import Outputs, write_operating_points
from dcase_lgc.evaluation.results import DEMO_NOTICE, Result
from dcase_lgc.evaluation.scores import write_scores
from dcase_lgc.files import PathLike, files_under, write_text
from dcase_lgc.inference.predict import Prediction, Predictor
from dcase_lgc.reports import package
from dcase_lgc.reports.facts import known_facts
from dcase_lgc.reports.meta import for_system
from dcase_lgc.reports.package_check import check_submission, meta_problems
from dcase_lgc.training.energy import Energy, EnergyMeter


def submit(
    *runs: PathLike,
    meta: PathLike,
    audio: PathLike,
    report: PathLike,
    out: PathLike,
    form: int = 2022,
    baseline: PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Predict the evaluation clips in `audio` with each system, and write the checked package to `out`.

    Returns nothing: a fault is a `UserError`, and leaves no package.

    >>> submit("runs/lgc", meta="meta.yaml", audio="eval21", report="report.pdf", out="package.zip")
    """
    problems = _argument_problems(len(runs), Path(audio), Path(report), Path(out), form)
    destination, systems = OutputFile(Path(out), overwrite, [meta, report]), []
    with problems.gather():
        destination.check()
    for run in runs:
        with problems.gather():
            systems.append(_seeds(Path(run), form))
    with problems.gather():
        given = read_yaml(Path(meta))
    problems.raise_any()
    predictors = [[Predictor(result.folder, baseline=baseline) for result in seeds] for seeds in systems]
    metas = [
        overlay(known_facts(seeds, loaded[0].system), for_system(given, number, len(runs), meta))
        for number, (seeds, loaded) in enumerate(zip(systems, predictors, strict=True), start=1)
    ]
    for each in metas:
        problems += meta_problems(each, str(meta), each["submission"]["label"], form)
    problems.raise_any()
    if any(loaded[0].system.demo for loaded in predictors):
        say(DEMO_NOTICE)

    with tempfile.TemporaryDirectory() as scratch, destination.writing() as archive:
        for each, loaded in zip(metas, predictors, strict=True):
            folder = Path(scratch, package.TOP, each["submission"]["label"])
            energy = _write_outputs(folder, loaded, Path(audio), form)
            evaluation = {"system": {"energy_kwh": {"evaluation": energy.kwh, "evaluation_kind": energy.kind}}}
            write_text(package.meta_path(folder), dump_yaml(overlay(each, evaluation)))
        shutil.copyfile(report, package.report_path(Path(scratch), folder.name))
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
            for path in files_under(Path(scratch)):
                opened.write(path, path.relative_to(scratch))
        Problems(check_submission(archive, audio=audio, form=form)).raise_any()


def _argument_problems(systems: int, audio: Path, report: Path, out: Path, form: int) -> Problems:
    most = package.RULES.get(form, package.RULES[2022]).most_systems
    checks = {
        f"A package holds 1 to {most} systems, not {systems}.": 0 < systems <= most,
        f"--form {form}: choose 2022 or 2023. That of 2024 can only be checked.": form in (2022, 2023),
        f"--audio {audio}: not a folder.": audio.is_dir(),
        f"--report {report}: missing, or not a PDF.": package.is_pdf(report),
        f"--out {out}: the name must end in .zip.": out.suffix.lower() == ".zip" or is_stream(out),
    }
    return Problems(message for message, holds in checks.items() if not holds)


def _seeds(run: Path, form: int) -> list[Result]:
    seeds, needed = Result.open_seeds(run), 1 if form == 2022 else package.RUNS_PER_SYSTEM
    for seed in seeds:
        seed.require_test_figures()
    if len(seeds) < needed:
        raise UserError(
            f"{run} has {len(seeds)} of the {needed} trainings that this form needs. Train with --seed thrice."
        )
    if len(seeds) > needed:
        say(f"{run}: submitting {', '.join(seed.folder.name for seed in seeds[:needed])}.")
    return seeds[:needed]


def _write_outputs(folder: Path, predictors: Sequence[Predictor], audio: Path, form: int) -> Energy:
    """Returns the energy of one pass over the evaluation set."""
    for run, predictor in enumerate(predictors, start=1):
        with EnergyMeter() as meter:
            prediction = predictor.predict(audio, padded=True)
            energy = meter.read()
        Problems(prediction.unreadable).raise_any()
        if form == 2022:
            _write_detections(folder, prediction)
        else:
            write_scores(prediction.scores, package.scores_folder(folder, run, raw=False))
            write_scores(prediction.raw_scores, package.scores_folder(folder, run, raw=True))
    return energy


def _write_detections(folder: Path, prediction: Prediction) -> None:
    outputs = Outputs.from_scores(prediction.scores, package.THRESHOLD_COUNT)
    write_text(package.decisions_path(folder), prediction.as_tsv())
    write_operating_points(outputs, package.operating_points_folder(folder), prediction.filenames)
