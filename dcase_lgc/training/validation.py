"""Validation on strongly labelled recordings, and on held-out weak ones."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from torch import distributed

from dcase_lgc.config.schema import Config
from dcase_lgc.evaluation.counts import Counter
from dcase_lgc.evaluation.decoding import DECISION_THRESHOLD, decode
from dcase_lgc.evaluation.postprocess import choose_rules, postprocess
from dcase_lgc.evaluation.reference import Reference
from dcase_lgc.hosts.clips import Clips
from dcase_lgc.inference.detector import ClipOutput, Detector
from dcase_lgc.training.loader import Entry, World
from dcase_lgc.training.predicting import predict_clips


def tagging_f1(found: NDArray[np.bool_], true: NDArray[np.bool_]) -> float:
    """Macro F1 of `[clips, classes]` decisions, over the classes that occur on either side."""
    hits, occurrences = (found & true).sum(0), found.sum(0) + true.sum(0)
    return float(np.mean(2 * hits[occurrences > 0] / occurrences[occurrences > 0])) if occurrences.any() else 0.0


class Validator:
    def __init__(
        self, config: Config, strong: Clips | None, weak: Sequence[Entry], event_seconds: Mapping[str, float]
    ) -> None:
        self.config, self.strong, self.weak, self.event_seconds = config, strong, weak, event_seconds
        self.counter = Counter(Reference.of(strong.split)) if strong else None

    def __bool__(self) -> bool:
        return bool(self.config.training.validation_interval and (self.strong or self.weak))

    def figures(self, detector: Detector, world: World) -> dict[str, float]:
        """The figures by name. `objective`, which chooses the best epoch, is the weak F1 plus one on frames."""
        figures = self._on_weak_clips(detector, world) | self._on_strong_clips(detector, world)
        on_frames = f"{self.config.training.obj_metric_synth_type or 'intersection'}_f1"
        counted = [on_frames, "weak_f1"] if self.config.training.obj_metric_weak or not self.strong else [on_frames]
        return figures | {"objective": sum(figures.get(name, 0) for name in counted)}

    def _on_weak_clips(self, detector: Detector, world: World) -> dict[str, float]:
        if not self.weak:
            return {}
        found, true = [], []
        for clips, entries in groupby(self.weak, key=lambda entry: entry[0]):
            tags = clips.split.rows_by_clip()
            for clip, output in _predict(detector, clips, [index for _, index in entries], world).items():
                found.append(output.tags > DECISION_THRESHOLD)
                true.append([(name,) in tags[clip] for name in self.config.classes])
        return {"weak_f1": tagging_f1(np.array(found), np.array(true))}

    def _on_strong_clips(self, detector: Detector, world: World) -> dict[str, float]:
        if not self.strong or not self.counter:
            return {}
        raw = detector.scores(_predict(detector, self.strong, range(len(self.strong.split.files)), world))
        scores = postprocess(raw, choose_rules(self.config, raw, self.event_seconds))
        decisions, *points = decode(scores, [DECISION_THRESHOLD, *self.config.training.val_thresholds])
        return {
            "intersection_f1": float(np.mean([self.counter.intersection_f1(events).value() for events in points])),
            "event_f1": self.counter.event_f1(decisions).value(),
        }


def _predict(detector: Detector, clips: Clips, indices: Sequence[int], world: World) -> dict[str, ClipOutput]:
    """Each rank predicts its own slice, and all get the whole."""
    predicted = predict_clips(detector, clips, indices[world.rank :: world.size])
    slices = [predicted] * world.size
    if world.size > 1:
        distributed.all_gather_object(slices, predicted)
    return {clip: one for part in slices for clip, one in part.items()}
