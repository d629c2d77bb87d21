"""Refusing outputs, references and durations that contradict each other, since their figures would mislead."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import pandas as pd

from dcase_lgc.data.splits import falling_short
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.evaluation.scores import Scores, find_score_files, read_scores

_OVERSHOOT_SECONDS = 1
# If, in this many clips, nothing ever happens after this share of the clip, then the units differ.
_ENOUGH_CLIPS, _EARLY_SHARE = 20, 1 / 8
_UNITS = "Give all times and durations in seconds, not milliseconds or frames"


def check_scores(scores: Scores, reference: Reference, source: object, window: float) -> None:
    """Scores must last as long as their clips. They may be padded to whole windows, or to the longest clip."""
    durations, true, ends = reference.durations, _last_offsets([reference.events]), scores.ends
    longest = max(durations.values())

    def is_too_long(clip: str) -> bool:
        is_padded = ends[clip] <= max(math.ceil(durations[clip] / window - 0.01) * window, longest) + _OVERSHOOT_SECONDS
        return not is_padded or min(ends[clip], true.get(clip, 0)) > durations[clip] + _OVERSHOOT_SECONDS

    def describe(clip: str) -> str:
        return f"the scores of {clip} end at {ends[clip]:g} s, but it lasts {durations[clip]:g} s"

    short, long = falling_short(ends, durations, scores.frame_seconds), list(filter(is_too_long, durations))
    _refuse(source, short, describe, f"{_UNITS}, and write any file that was cut short anew.")
    remedy = f"{_UNITS}. For scores padded to another window than {window:g} s, set data.audio_max_len."
    _refuse(source, long, describe, remedy)


def check_scores_as_durations(scores: Scores, reference: Reference, source: object) -> None:
    """Without durations, only the true events can show that the scores have the wrong length."""
    true, ends = _last_offsets([reference.events]), scores.ends
    clips = falling_short(ends, {clip: true.get(clip, 0) for clip in reference.durations}, scores.frame_seconds)
    _refuse(
        source,
        clips or _all_early(true, reference, 1 if scores.frame_seconds == 1 else _ENOUGH_CLIPS),
        lambda clip: f"the scores of {clip} end at {ends[clip]:g} s, but its true events at {true[clip]:g} s",
        f"{_UNITS}, write any file that was cut short anew, or name the --durations.",
    )


def check_detections(found: Sequence[pd.DataFrame], reference: Reference, source: object) -> None:
    """The durations are wrong where both the true and the detected events say so."""
    durations, true, ends = reference.durations, _last_offsets([reference.events]), _last_offsets(found)
    both = {clip: max(seconds, ends.get(clip, 0)) for clip, seconds in true.items()}
    late = [clip for clip in true if min(true[clip], ends.get(clip, 0)) > durations[clip] + _OVERSHOOT_SECONDS]
    _refuse(
        source,
        late or _all_early(both, reference, _ENOUGH_CLIPS),
        lambda clip: f"{clip} is given {durations[clip]:g} s, but its true and detected events end at {both[clip]:g} s",
        f"{_UNITS}.",
    )


def check_same_unit(found: pd.DataFrame, reference: Reference, source: object) -> None:
    """Without durations, milliseconds show only as events that are both far later and far longer than the others."""
    detected, true = (
        pd.Series({"end": events["offset"].max(), "length": (events["offset"] - events["onset"]).median()}, dtype=float)
        for events in (found, reference.events)
    )
    if (detected > 100 * true).all() or (true > 100 * detected).all():
        raise UserError(
            f"{source}: its events end by {detected['end']:g} s, and the reference's by {true['end']:g} s. "
            f"{_UNITS}, or name the --durations."
        )


def _last_offsets(tables: Iterable[pd.DataFrame]) -> dict[str, float]:
    return dict(pd.concat(tables).groupby("clip")["offset"].max().items())


def _all_early(ends: dict[str, float], reference: Reference, enough: int) -> list[str]:
    early = [clip for clip, end in ends.items() if end < _EARLY_SHARE * reference.durations[clip]]
    return early if len(early) == len(ends) >= enough else []


def _refuse(source: object, clips: Sequence[str], describe: Callable[[str], str], remedy: str) -> None:
    if clips:
        others = f" So too for {abridged(clips[1:], 3)}." if clips[1:] else ""
        raise UserError(f"{source}: {describe(clips[0])}.{others} {remedy}")


def read_own_scores(folder: Path, reference: Reference) -> Scores:
    """Scores that were saved beside their reference, and so must still cover all of it."""
    if lacking := sorted(reference.durations.keys() - find_score_files(folder).keys()):
        raise UserError(
            f"{folder}: no scores for {abridged(lacking)}. Put the files back, or run tune with --data ROOT."
        )
    scores = read_scores(folder).only(reference.durations)
    check_scores(scores, reference, folder, window=max(scores.ends.values()))
    return scores
