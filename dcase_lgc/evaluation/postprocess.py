"""From raw frame scores to those that are thresholded. Each rule is one pass that serves all thresholds."""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import median_filter

from dcase_lgc.config.schema import Config, Rule
from dcase_lgc.errors import UserError, abridged
from dcase_lgc.evaluation.boxes import boxed
from dcase_lgc.evaluation.scores import Scores

Rules = Mapping[str, Rule]


def choose_rules(config: Config, scores: Scores, event_seconds: Mapping[str, float]) -> Rules:
    """Each class's rule. `event_seconds` has the median length of its training events."""
    classes, settings = scores.classes, config.postprocess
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
            frames_per_second = settings.event_share / scores.frame_seconds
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
    # All clips in one long row for each class, with each clip's mirror image as a margin on both sides.
    padded = [np.pad(values, ((margin, margin), (0, 0)), mode="symmetric") for _, values in scores.clips.values()]
    rows = np.concatenate(padded).T
    filtered = np.column_stack([median_filter(row, length) for row, length in zip(rows, lengths, strict=True)])
    pieces = np.split(filtered, np.cumsum([len(piece) for piece in padded])[:-1])
    return scores.with_values(piece[margin:-margin] for piece in pieces)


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
