"""What each ingredient that needs no training adds to finished runs, on top of those before it.

The same command resumes. `tune` is fitted on `synth_val`, so only the test split can judge it.
"""

import argparse
import tempfile
from itertools import pairwise
from pathlib import Path

import dcase_lgc
from dcase_lgc.data.corpus import load_corpus
from dcase_lgc.evaluation import results
from dcase_lgc.hosts import open_host
from dcase_lgc.inference.system import Member
from dcase_lgc.reports.summary import mean_and_spread
from dcase_lgc.training.predicting import with_refitted_norms

INGREDIENTS = ("teacher", "refit", "mask", "tune")
REFIT_CLIPS = 240


def score(run: Path, ingredients: list[str], split: str, out: Path) -> None:
    member = Member.load(run / results.BEST)
    paths = member.config.data.model_dump()
    settings = {
        "data": {f"test_{key}": paths[f"{split}_{key}"] for key in ("folder", "folder_44k", "tsv", "dur")},
        "training.report": "teacher" if "teacher" in ingredients else "student",
        "postprocess.clip_mask": "mask" in ingredients,
    }
    if "refit" in ingredients:
        unlabelled = load_corpus(member.config, ["unlabeled"]).splits["unlabeled"]
        member = with_refitted_norms(member, unlabelled, open_host(None), REFIT_CLIPS)
    with tempfile.TemporaryDirectory() as scratch:
        member.checkpoint.write(Path(scratch, results.BEST))
        dcase_lgc.evaluate(scratch, settings=settings, out=out)


def print_gain(before: Path, after: Path) -> None:
    print(after.name)
    for found in dcase_lgc.compare(before, after).differences:
        old, new = ([seed.metrics[found.metric] for seed in results.Result.open_seeds(s)] for s in (before, after))
        print(
            f"  {found.metric:<17}{mean_and_spread(old)} to {mean_and_spread(new)}   "
            f"{found.value:+.3f} ({found.low:+.3f}, {found.high:+.3f})   "
            f"higher in {sum(a < b for a, b in zip(old, new, strict=True))} of {len(new)} seeds"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="a folder of seed-N runs")
    parser.add_argument("out", type=Path, help="a folder for this split's results")
    parser.add_argument("ingredients", nargs="+", choices=INGREDIENTS)
    parser.add_argument("--split", choices=["synth_val", "test"], default="synth_val", help="choose on the first only")
    arguments, systems = parser.parse_args(), []
    for count in range(len(arguments.ingredients) + 1):
        chosen = arguments.ingredients[:count]
        systems.append(arguments.out / "+".join([arguments.runs.name, *chosen]))
        for run in results.seed_folders(arguments.runs):
            if not (out := systems[-1] / run.name).exists():
                score(run, chosen, arguments.split, out)
            if "tune" in chosen and not (out / results.TUNED).exists():
                dcase_lgc.tune(out)
    for before, after in pairwise(systems):
        print_gain(before, after)


if __name__ == "__main__":
    main()
