"""From raw frame scores to those that are thresholded. Each rule is one pass that serves all thresholds."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dcase_lgc.config.schema import Config, Rule
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation.boxes import Row, boxed
from dcase_lgc.evaluation.scores import Scores

Rules = Mapping[str, Rule]
_SORTED_AT_ONCE = 2**16


def choose_rules(config: Config, scores: Scores | None, event_seconds: Mapping[str, float]) -> Rules:
    """Each class's rule, for these scores or else the conf's own. `event_seconds` has its events' median length."""
    classes, settings = (scores or config).classes, config.postprocess
    match settings.filter:
        case "none":
            return dict.fromkeys(classes, Rule())
        case "tuned" if settings.tuned:
            if lacking := [name for name in classes if name not in settings.tuned]:
                raise UserError(f"postprocess.tuned has no rule for {abridged(lacking)}. Were other classes tuned?")
            return {name: settings.tuned[name] for name in classes}
        case "boxes" | "tuned":
            return dict.fromkeys(classes, Rule(boxes=settings.boxes))
        case "classwise_median":
            if lacking := [name for name in classes if name not in event_seconds]:
                raise UserError(
                    f"postprocess.filter: classwise_median needs strong training events of {abridged(lacking)}. "
                    "Name their table with --set data.synth_tsv=PATH."
                )
            frames_per_second = settings.event_share / (scores or config).frame_seconds
            return {name: Rule(median=round(event_seconds[name] * frames_per_second) | 1) for name in classes}
    windows = config.training.median_window
    if isinstance(windows, int):
        return dict.fromkeys(classes, Rule(median=windows))
    order = config.classes if set(config.classes) == set(classes) else sorted(classes)
    if len(windows) != len(order):
        raise UserError(
            f"training.median_window lists {len(windows)} lengths, but the scores have {len(order)} classes."
        )
    return {name: Rule(median=window) for name, window in zip(order, windows, strict=True)}


def postprocess(scores: Scores, rules: Rules) -> Scores:
    ordered = [rules[name] for name in scores.classes]
    if not scores.clips:
        return scores
    scores = _with_medians(scores, [rule.median for rule in ordered])
    return boxed(scores, [rule.boxes for rule in ordered])


def _with_medians(scores: Scores, lengths: list[int]) -> Scores:
    if not (margin := max(lengths) // 2):
        return scores
    # One long row for each length, in which each clip and class has its mirror image as a margin on both sides.
    padded = [np.pad(values, ((margin, margin), (0, 0)), mode="symmetric") for _, values in scores.clips.values()]
    filtered = np.concatenate(padded)
    for length in set(lengths):
        rows = filtered.T[chosen := np.equal(lengths, length)]
        filtered.T[chosen] = running_median(rows.ravel(), length).reshape(rows.shape)
    pieces = np.split(filtered, np.cumsum([len(piece) for piece in padded])[:-1])
    return scores.with_values(piece[margin:-margin] for piece in pieces)


def running_median(row: Row, length: int) -> Row:
    """With mirrored ends; of an even length, the upper middle. SciPy's takes longer to import than a clip to score."""
    if length == 1 or not len(row):
        return row
    spans = sliding_window_view(np.pad(row, length // 2, mode="symmetric"), length)[: len(row)]
    step = _SORTED_AT_ONCE // length
    return np.concatenate([np.sort(spans[i : i + step])[:, length // 2].copy() for i in range(0, len(row), step)])


def thresholds_of(rules: Rules) -> dict[str, float]:
    return {name: rule.threshold for name, rule in rules.items()}


def describe_rule(rule: Rule) -> str:
    steps = [f"median of {rule.median} frames"] if rule.median > 1 else []
    if boxes := rule.boxes:
        steps.append(f"boxes of {boxes.seconds:g} s")
        if boxes.difference > 0:
            steps.append(f"difference {boxes.difference:g}")
        if boxes.ratio > 1:
            steps.append(f"ratio {boxes.ratio:g}")
    return ", ".join(steps) or "no filter"


def describe_rules(rules: Rules, config: Config) -> str:
    if config.postprocess.is_tuned:
        return "tuned for each class on the validation split"
    first, *others = rules.values()
    if all(rule == first for rule in others):
        return describe_rule(first)
    return f"medians of {abridged((rule.median for rule in rules.values()), 12)} frames"
