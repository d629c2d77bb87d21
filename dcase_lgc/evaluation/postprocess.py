"""Smoothing frame scores. A median commutes with any threshold, so one pass serves all thresholds."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.ndimage import median_filter

from dcase_lgc.config.schema import Config
from dcase_lgc.errors import UserError, some
from dcase_lgc.evaluation.scores import ClipScores, Scores


def median_windows(config: Config, scores: Scores, event_seconds: Mapping[str, float]) -> dict[str, int]:
    """Each class's filter length in frames. `event_seconds` has the median length of its training events."""
    classes, windows = scores.classes, config.training.median_window
    if config.postprocess.filter == "none":
        return dict.fromkeys(classes, 1)
    if config.postprocess.filter == "classwise_median":
        if lacking := [name for name in classes if name not in event_seconds]:
            raise UserError(
                f"postprocess.filter: classwise_median needs strongly labelled training events of {some(lacking)}. "
                "Name their table with --set data.synth_tsv=PATH."
            )
        frame_seconds = max(times[1] - times[0] for times, _ in scores.clips.values())
        return {name: int(config.postprocess.event_share * event_seconds[name] / frame_seconds) | 1 for name in classes}
    if isinstance(windows, int):
        return dict.fromkeys(classes, windows)
    order = config.classes if set(config.classes) == set(classes) else sorted(classes)
    if len(windows) != len(order):
        raise UserError(
            f"training.median_window lists {len(windows)} lengths, but the scores have {len(order)} classes."
        )
    return dict(zip(order, windows, strict=True))


def smooth(scores: Scores, windows: Mapping[str, int]) -> Scores:
    lengths = [windows[name] for name in scores.classes]
    if max(lengths) == 1 or not scores.clips:
        return scores
    # All clips in one long row for each class, with each clip's mirror image as a margin on both sides.
    margin = max(lengths) // 2
    padded = [np.pad(values, ((margin, margin), (0, 0)), mode="symmetric") for _, values in scores.clips.values()]
    rows = np.concatenate(padded).T
    filtered = np.column_stack([median_filter(row, length) for row, length in zip(rows, lengths, strict=True)])
    pieces = np.split(filtered, np.cumsum([len(piece) for piece in padded])[:-1])
    clips = zip(scores.clips.items(), pieces, strict=True)
    return Scores(
        scores.classes, {clip: ClipScores(times, piece[margin:-margin]) for (clip, (times, _)), piece in clips}
    )


def describe_windows(windows: Mapping[str, int]) -> str:
    lengths: Sequence[int] = list(windows.values())
    if len(set(lengths)) > 1:
        return f"medians of {some(lengths, 12)} frames"
    return "no filter" if lengths[0] == 1 else f"median of {lengths[0]} frames"
