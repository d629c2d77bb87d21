"""The official recipe's command line, to which the optional patch of `train_sed.py` hands over."""

import argparse
import itertools
import os
from pathlib import Path

import dcase_lgc
from dcase_lgc.cli.train import show_results
from dcase_lgc.console import reporting_failures, say, stopping_cleanly
from dcase_lgc.destinations import OutputFolder
from dcase_lgc.errors import Problems, UserError
from dcase_lgc.files import write_text
from dcase_lgc.process import configure_command


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="The DCASE 2022 Task 4 recipe, with dcase-lgc's hooks.")
    option = parser.add_argument
    option("--conf_file", nargs="+", action="extend", help="one or more; default ./confs/default.yaml")
    option("--log_dir", type=Path, default=Path("exp/2022_baseline"), help="each run gets a version_N in it")
    option("--strong_real", action="store_true", help="add the real strong clips, less those in the test set")
    option("--resume_from_checkpoint", type=Path, help="a run's last.ckpt")
    option("--test_from_checkpoint", type=Path, help="only score this on the test split")
    option("--eval_from_checkpoint", type=Path, help="only write this one's detections on the evaluation set")
    option("--gpus", default="1", help="a count, with 0 for the CPU, or ids such as 0,1")
    option("--fast_dev_run", action="store_true", help="train for six steps")
    option("--set", action="append", default=[], metavar="KEY=VALUE", help="set one conf key")
    option("--overwrite", action="store_true", help="let a test or an evaluation replace existing files")
    option("--plugin", action="append", default=[], metavar="FILE.py", help="your own hooks or networks")
    return parser.parse_args()


def _choose_gpus(gpus: str) -> int:
    ids = [part.strip() for part in gpus.split(",") if part.strip()]
    if not ids or not all(map(str.isdigit, ids)):
        raise UserError(f"--gpus {gpus}: give a count, or ids such as 0,1.")
    if "," in gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        known = dict(enumerate(filter(None, visible)))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(known.get(int(number), number) for number in ids)
        return len(ids)
    if not int(gpus):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return max(1, int(gpus))


def _run_folder(arguments: argparse.Namespace) -> Path:
    if (checkpoint := arguments.resume_from_checkpoint) is None:
        versions = (arguments.log_dir / f"version_{number}" for number in itertools.count())
        return next(folder for folder in versions if not folder.exists())
    if checkpoint.name != "last.ckpt" or not checkpoint.is_file() or not (checkpoint.parent / "config.yaml").is_file():
        raise UserError(
            f"--resume_from_checkpoint {checkpoint}: name the last.ckpt in a dcase-lgc run folder. "
            "To start from any other checkpoint's weights, use --set training.init_from=PATH."
        )
    return checkpoint.parent


def _detect_evaluation_set(predictor: dcase_lgc.Predictor, folder: Path, overwrite: bool) -> None:
    from dcase_lgc.data.desed import choose_folder
    from dcase_lgc.evaluation.decoding import psds_thresholds
    from dcase_lgc.evaluation.outputs import Outputs, operating_point_name, write_operating_points

    config, model = predictor.system.config, predictor.system.name
    folder, count = folder / "metrics_test" / model, config.training.n_test_thresholds
    decisions = f"predictions_05_{model}.tsv"
    destination = OutputFolder(folder, overwrite).check([decisions, *map(operating_point_name, psds_thresholds(count))])
    prediction = predictor.predict(choose_folder(config.data, "eval", None)[0])
    with destination.writing() as staged:
        write_text(staged / decisions, prediction.as_tsv())
        write_operating_points(Outputs.from_scores(prediction.scores, count), staged, prediction.filenames)
    say(f"Wrote {folder}")
    Problems(prediction.unreadable).raise_any()


def main(script: str) -> None:
    configure_command()
    arguments, checkout = _parse(), Path(script).resolve().parent
    confs = arguments.conf_file or ["confs/default.yaml"]
    flags = {"data.strong_real=true": arguments.strong_real, "training.n_steps=6": arguments.fast_dev_run}
    settings = [setting for setting, is_given in flags.items() if is_given] + arguments.set
    with reporting_failures():
        for file in arguments.plugin:
            dcase_lgc.load_plugin(file)
        devices, folder = _choose_gpus(arguments.gpus), _run_folder(arguments)
        system = {"baseline": checkout, "confs": confs, "settings": settings}
        if model := arguments.eval_from_checkpoint:
            _detect_evaluation_set(dcase_lgc.Predictor(model, **system), folder, arguments.overwrite)
        elif model := arguments.test_from_checkpoint:
            from dcase_lgc.reports.summary import result_table

            result_table(dcase_lgc.evaluate(model, **system, out=folder, overwrite=arguments.overwrite)).print()
        else:
            with stopping_cleanly(f"To go on, add --resume_from_checkpoint {folder / 'last.ckpt'}"):
                show_results(dcase_lgc.train(*confs, baseline=checkout, out=folder, settings=settings, devices=devices))
