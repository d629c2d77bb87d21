"""Fitting each class's post-processing and threshold to a validation split."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from dcase_lgc.config.schema import Boxes, Rule
from dcase_lgc.console import progress_bar
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD, decode, psds_thresholds
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.evaluation.postprocess import postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores

BOX_SECONDS = (0.32, 0.64)
JOINS = ((0.15, 1), (0.3, 1), (0, 1.5), (0, 3), (0, 6))  # difference, ratio
MEDIAN_SECONDS = (0.2, 0.45, 0.8, 1.2, 1.8, 2.6)
THRESHOLDS = np.arange(1, 20) / 20
# A class is judged as if it had this many more events, which behaved like the average class's.
BORROWED_EVENTS = 10


def candidates(frame_seconds: float) -> list[Rule]:
    boxes = [Rule(boxes=Boxes(seconds=s, difference=d, ratio=r)) for s in BOX_SECONDS for d, r in JOINS]
    return boxes + [Rule(median=int(seconds / frame_seconds) | 1) for seconds in MEDIAN_SECONDS]


def fit_rules(raw: Scores, reference: Reference) -> dict[str, Rule]:
    """The candidate with the best PSDS1 + PSDS2 for each class, and then the threshold with its best event F1."""
    counter, raw = Counter(reference), raw.only(reference.durations)
    tried, merits = candidates(raw.frame_seconds), []
    with progress_bar("Tuning", len(tried)) as advance:
        for rule in tried:
            points = decode(postprocess(raw, dict.fromkeys(raw.classes, rule)), psds_thresholds())
            merits.append(sum(counts.by_class() for counts in counter.psds(points).values()))
            advance()
    rules = {name: tried[best] for name, best in _best(np.array(merits), counter, raw.classes).items()}
    f1 = np.array([counter.event_f1(found).by_class() for found in decode(postprocess(raw, rules), list(THRESHOLDS))])
    # Smoothed, so that a plateau beats a lucky spike; a tie goes to the usual threshold.
    f1 = uniform_filter1d(f1, 3, axis=0, mode="constant") - 1e-9 * abs(THRESHOLDS - DECISION_THRESHOLD)[:, None]
    return {
        name: rules[name].model_copy(update={"threshold": float(THRESHOLDS[best])})
        for name, best in _best(f1, counter, raw.classes).items()
    }


def _best(merits: Floats, counter: Counter, classes: Sequence[str]) -> dict[str, int]:
    """For each class, the best row of `[choices, the reference's classes]`. One without events takes the average's."""
    events, average = counter.true_counts.sum(0), merits.mean(1, keepdims=True)
    own = dict(zip(counter.classes, (events * merits + BORROWED_EVENTS * average).argmax(0).tolist(), strict=True))
    return {name: own.get(name, int(average.argmax())) for name in classes}
