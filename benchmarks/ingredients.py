"""What each ingredient of `best` that needs no training adds to finished runs, each on top of those before it.

On `--split synth_val` it stops before `tune`, which is fitted there. The same command resumes.
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import dcase_lgc
from dcase_lgc.data.corpus import load_corpus
from dcase_lgc.evaluation import results
from dcase_lgc.hosts import open_host
from dcase_lgc.inference.system import Member
from dcase_lgc.reports.summary import mean_and_spread

REFIT_CLIPS = 240
TEACHER = {"training.report": "teacher"}
MASKED = TEACHER | {"postprocess.clip_mask": True}
STAGES: dict[str, dict[str, Any]] = {
    "student": {},
    "teacher": TEACHER,
    "refit": TEACHER,
    "mask": MASKED,
    "tune": MASKED,
}


def score_stages(run: Path, split: str, folders: dict[str, Path]) -> None:
    member, host = Member.load(run / results.BEST), open_host(None)
    data = member.config.data.model_dump()
    scored = {"data": {f"test_{key}": data[f"{split}_{key}"] for key in ("folder", "folder_44k", "tsv", "dur")}}
    unlabelled = load_corpus(member.config, ["unlabeled"]).splits["unlabeled"]
    with tempfile.TemporaryDirectory() as scratch:
        refitted = Path(scratch, results.BEST)
        member.with_refitted_norms(unlabelled, host, REFIT_CLIPS).checkpoint.write(refitted)
        for stage, folder in folders.items():
            if not folder.exists():
                model = run if stage in ("student", "teacher") else refitted
                dcase_lgc.evaluate(model, settings=scored | STAGES[stage], out=folder)
            if stage == "tune" and not (folder / results.TUNED).exists():
                dcase_lgc.tune(folder)


def print_gain(before: Path, after: Path) -> None:
    for found in dcase_lgc.compare(before, after).differences:
        earlier, later = (
            [r.metrics[found.metric] for r in results.Result.open_seeds(each)] for each in (before, after)
        )
        wins = sum(new > old for old, new in zip(earlier, later, strict=True))
        print(
            f"{after.name:<32}{found.metric:<17}{mean_and_spread(earlier)} to {mean_and_spread(later)}   "
            f"{found.value:+.3f} ({found.low:+.3f}, {found.high:+.3f})   higher in {wins} of {len(later)} seeds"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="a folder of seed-N runs")
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", choices=["synth_val", "test"], default="synth_val", help="choose on the first only")
    arguments = parser.parse_args()
    systems = {
        stage: arguments.out / f"{arguments.runs.name}+{stage}"
        for stage in STAGES
        if stage != "tune" or arguments.split == "test"
    }
    for run in results.seed_folders(arguments.runs):
        score_stages(run, arguments.split, {stage: folder / run.name for stage, folder in systems.items()})
    for before, after in pairwise(systems.values()):
        print_gain(before, after)


if __name__ == "__main__":
    main()
