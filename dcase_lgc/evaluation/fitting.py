"""Fitting each class's post-processing and threshold to a validation split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from dcase_lgc.config.schema import Boxes, Rule
from dcase_lgc.console import progress_bar
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import decode, psds_thresholds
from dcase_lgc.evaluation.intervals import Floats
from dcase_lgc.evaluation.postprocess import postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores

BOX_SECONDS = (0.32, 0.64)
JOINS = ((0.15, 1), (0.3, 1), (0, 1.5), (0, 3), (0, 6))  # difference, ratio
MEDIAN_SECONDS = (0.2, 0.45, 0.8, 1.2, 1.8, 2.6)
# Thresholds from 0.011 to 0.989, even in log-odds, since that is where a badly calibrated model's scores are shifted.
LOG_ODDS = np.arange(-18, 19) / 4
# A class is judged as if it had this many more events, which behaved like the average class's.
BORROWED_FOR_RULE, BORROWED_FOR_THRESHOLD = 10, 5
# Before any event is seen, the best threshold's log-odds are expected to lie about this far from 0.
PRIOR_SPREAD = 2
# The chance error of an F1 over n events, as a share of it, is taken as this over the root of n.
F1_NOISE = 0.5


def candidates(frame_seconds: float) -> list[Rule]:
    boxes = [Rule(boxes=Boxes(seconds=s, difference=d, ratio=r)) for s in BOX_SECONDS for d, r in JOINS]
    return boxes + [Rule(median=int(seconds / frame_seconds) | 1) for seconds in MEDIAN_SECONDS]


def fit_rules(raw: Scores, reference: Reference) -> dict[str, Rule]:
    """The candidate with the best PSDS1 + PSDS2 for each class, and then a threshold for its event F1."""
    counter, raw = Counter(reference), raw.only(reference.durations)
    tried, merits = candidates(raw.frame_seconds), []
    with progress_bar("Tuning", len(tried)) as advance:
        for rule in tried:
            points = decode(postprocess(raw, dict.fromkeys(raw.classes, rule)), psds_thresholds())
            merits.append(sum(counts.by_class() for counts in counter.psds(points).values()))
            advance()
    shrunk, _ = _with_borrowed_events(np.array(merits), counter, raw.classes, BORROWED_FOR_RULE)
    rules = {name: tried[best] for name, best in zip(raw.classes, shrunk.argmax(0), strict=True)}
    found = decode(postprocess(raw, rules), expit(LOG_ODDS).tolist())
    f1 = np.array([counter.event_f1(events).by_class() for events in found])
    thresholds = expected_best_thresholds(*_with_borrowed_events(f1, counter, raw.classes, BORROWED_FOR_THRESHOLD))
    return {
        name: rules[name].model_copy(update={"threshold": round(float(threshold), 3)})
        for name, threshold in zip(raw.classes, thresholds, strict=True)
    }


def expected_best_thresholds(f1: Floats, events: Floats) -> Floats:
    """For each class, a mean of the thresholds, weighted by how likely each is to be the best on new audio.

    `f1` is `[LOG_ODDS, classes]`, measured on `[classes]` events. With few events its peak is mostly luck, so all
    that come near it count, and 0.5 is preferred. With many, this is the peak.

    >>> expected_best_thresholds(np.ones((len(LOG_ODDS), 1)), np.array([8])).round(3)
    array([0.5])
    """
    shortfall = 1 - f1 / np.maximum(f1.max(0), 1e-9)
    log_weights = -shortfall * np.sqrt(events) / F1_NOISE - (LOG_ODDS[:, None] / PRIOR_SPREAD) ** 2 / 2
    return expit(LOG_ODDS @ softmax(log_weights, axis=0))


def _with_borrowed_events(
    merits: Floats, counter: Counter, classes: Sequence[str], borrowed: int
) -> tuple[Floats, Floats]:
    """From `[choices, the reference's classes]` to `[choices, classes]`, and the number of events behind each class."""
    columns = counter.classes.get_indexer(pd.Index(classes))
    events = np.where(columns < 0, 0, counter.true_counts.sum(0)[columns])
    pooled = events * merits[:, columns] + borrowed * merits.mean(1, keepdims=True)
    return pooled / (events + borrowed), events + borrowed
