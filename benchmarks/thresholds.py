"""Event F1 at 0.5 and at thresholds that were tuned on only a few of a run's validation events.

Usage: thresholds.py RUN... [--events 6] [--draws 8] [--test RESULT]
Each draw is judged on the run's test scores, or on those of a result folder from `evaluate RUN --out`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dcase_lgc.console import set_voice
from dcase_lgc.evaluation import results
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD, decide
from dcase_lgc.evaluation.fitting import fit_rules
from dcase_lgc.evaluation.parts import Part, cut_events, cut_scores
from dcase_lgc.evaluation.postprocess import postprocess, thresholds_of
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, read_scores

PIECE_SECONDS = 30


def few_events(run: Path, events: int, draws: int) -> Iterator[tuple[Scores, Reference]]:
    """Random pieces of the validation split, which together have about so many `events` a class."""
    whole = Reference.read(run / results.VALIDATION)
    pieces = [
        Part(clip, start, min(start + PIECE_SECONDS, seconds))
        for clip, seconds in whole.durations.items()
        for start in range(0, int(seconds), PIECE_SECONDS)
    ]
    parts = {piece.name: piece for piece in pieces}
    raw, true = cut_scores(read_scores(run / results.VALIDATION / "scores"), parts), cut_events(whole.events, parts)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(list(parts))
        counts = true["clip"].value_counts().reindex(order, fill_value=0).cumsum()
        chosen = order[: np.searchsorted(counts, events * len(whole.classes)) + 1].tolist()
        yield raw, Reference(true[true["clip"].isin(chosen)], {name: parts[name].seconds for name in chosen})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--events", type=int, default=6)
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--test", type=Path)
    args = parser.parse_args()
    set_voice(quiet=True)
    print("| Run | At 0.5 | Tuned | Worst gain |\n|---|---|---|---|")
    for run in args.runs:
        result = results.Result.open(args.test or run)
        test = read_scores(results.scores_folder(result.folder, result.metrics["model"], raw=True))
        counter, figures = Counter(result.reference()), []
        for raw, reference in few_events(run, args.events, args.draws):
            rules = fit_rules(raw, reference)
            scores, both = postprocess(test, rules), (dict.fromkeys(rules, DECISION_THRESHOLD), thresholds_of(rules))
            figures.append([counter.event_f1(decide(scores, thresholds)).value() for thresholds in both])
        plain, tuned = np.transpose(figures)
        print(f"| {run} | {plain.mean():.3f} | {tuned.mean():.3f} | {(tuned - plain).min():+.3f} |")


if __name__ == "__main__":
    main()
