"""Telling a detector that has learned something from one that hasn't, whatever its thresholds."""

import numpy as np

from dcase_lgc.errors import abridged
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores

# How far average precision must have come, on its way from a guess's to 1.
_LEAST_PROGRESS = 0.15


def progress_by_class(raw: Scores, reference: Reference) -> dict[str, float]:
    """Average precision over frames, scaled so that guessing gives 0 and a perfect ranking 1."""
    from sklearn.metrics import average_precision_score  # slow to import

    true = {clip: np.zeros(raw.clips[clip].values.shape, bool) for clip in reference.durations}
    for clip, events in reference.by_clip(reference.events).items():
        times = raw.clips[clip].times
        for onset, offset, label in events:
            true[clip][
                np.searchsorted(times[1:], onset, "right") : np.searchsorted(times, offset), raw.classes.index(label)
            ] = True
    truths, scores = np.concatenate(list(true.values())), np.concatenate([raw.clips[clip].values for clip in true])
    return {
        name: float((average_precision_score(truth, column) - truth.mean()) / (1 - truth.mean()))
        for name, truth, column in zip(raw.classes, truths.T, scores.T, strict=True)
        if 0 < truth.mean() < 1
    }


def learning_notes(raw: Scores, reference: Reference) -> list[str]:
    progress = progress_by_class(raw, reference)
    failed = [name for name, value in progress.items() if value < _LEAST_PROGRESS]
    remedy = "Check the labels against the audio, label more events, or train for longer."
    if failed and len(failed) == len(progress):
        return [f"THIS RUN HAS LEARNED NOTHING: on validation it finds no class much better than a guess. {remedy}"]
    return [f"Not learned, to judge by validation: {abridged(failed)}. {remedy}"] if failed else []
