"""LGC's global consistency (Li et al., equations 4 to 6).

Frames are rows: features are `[frames, size]`, scores `[frames, classes]`, prototypes `[classes, C, size]`.
Selections are masks, never indices, so that no shape depends on the data.
"""

import warnings
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.cluster.vq import kmeans2
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from dcase_lgc.config.schema import Fraction, Size
from dcase_lgc.hooks import Batch, Epoch, Hook, Section, Setup, Step
from dcase_lgc.hooks.functional import weighted_mean
from dcase_lgc.hooks.methods.cutmix import CutMixConsistency

MOST_FRAMES_TO_CLUSTER = 20_000


def similarities(features: Tensor, prototypes: Tensor) -> Tensor:
    return (features @ prototypes.flatten(0, 1).T).unflatten(1, prototypes.shape[:2])


def attracted(features: Tensor, confident: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 5's numerator and denominator: the sum and the count of the frames nearest to each prototype."""
    choices = torch.arange(prototypes.shape[1], device=features.device)
    members = ((similarities(features, prototypes).argmax(2, keepdim=True) == choices) & confident[..., None]).float()
    return (members.flatten(1).T @ features).view_as(prototypes), members.sum(0)


def moved(prototypes: Tensor, sums: Tensor, counts: Tensor, momentum: float) -> Tensor:
    """Equation 4. A prototype that attracted no frame stays."""
    centroids = sums / counts.clamp(min=1)[..., None]
    return torch.where(counts[..., None] > 0, F.normalize(centroids.lerp(prototypes, momentum), dim=2), prototypes)


def select_anchors(confident: Tensor, student: Tensor, known: Tensor, doubt: float) -> Tensor:
    """Selective anchor sampling: frames without strong labels where the student doubts what the teacher is sure of."""
    return (confident & ~known & (student < doubt)).any(1)


def global_consistency(
    features: Tensor, prototypes: Tensor, ready: Tensor, confident: Tensor, anchors: Tensor, temperature: float
) -> Tensor:
    """L_PGC, equation 6, as a mean over each anchor's confident classes and then over anchors."""
    logits = (similarities(features, prototypes).amax(2) / temperature).masked_fill(~ready, -1e9)
    per_frame = -(logits.log_softmax(1) * confident).sum(1) / confident.sum(1).clamp(min=1)
    return weighted_mean(per_frame, anchors)


def cluster(features: Tensor, count: int, rng: np.random.Generator) -> Tensor:
    # Identical frames leave a cluster empty, which then keeps its starting point.
    with warnings.catch_warnings(action="ignore"):
        centres, _ = kmeans2(features.cpu().double().numpy(), count, iter=30, minit="++", rng=rng)
    return F.normalize(torch.from_numpy(centres).float(), dim=1)


class PrototypeContrast(Hook):
    class Options(Section):
        weight: NonNegativeFloat = 0.1  # α
        per_class: Annotated[int, Field(ge=1, le=100)] = 3  # C
        momentum: Fraction = 0.99  # β
        confident: Fraction = 0.9  # τ₊
        doubt: Fraction = 0.5  # τ₋
        temperature: PositiveFloat = 0.1  # γ
        start: Annotated[float, Field(ge=0, lt=1)] = 0.5
        size: Size = 128
        selective: bool = True
        fewest_anchors: Annotated[float, Field(gt=0, le=1)] | None = None
        background: bool = False
        true_labels: bool = False

    options: Options
    order = 60
    needs_teacher = uses_unlabelled = True
    needs_hooks = ("cutmix",)
    prototypes: Tensor
    ready: Tensor
    frames_seen: Tensor

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        classes = len(setup.config.classes) + options.background
        self.projector = nn.Sequential(nn.Linear(setup.feature_size, options.size), nn.LeakyReLU(0.2))
        self.teacher_projector = self.averaged(self.projector)
        self.register_buffer("prototypes", torch.zeros(classes, options.per_class, options.size))
        self.register_buffer("ready", torch.zeros(classes, dtype=torch.bool))
        self.register_buffer("frames_seen", torch.zeros(classes))
        self.is_active, self._attracted = False, list[tuple[Tensor, Tensor]]()

    def project(self, features: Tensor, *, teacher: bool) -> Tensor:
        return F.normalize((self.teacher_projector if teacher else self.projector)(features.flatten(0, 1)), dim=1)

    def start_epoch(self, epoch: Epoch) -> None:
        first = int(self.options.start * epoch.count)
        self.is_active = epoch.index >= first
        # A class that had too few confident frames gets another try once an epoch has shown enough of them.
        waiting = ~self.ready & ((self.frames_seen >= self.options.per_class) | (epoch.index == first))
        self.frames_seen.zero_()
        if self.is_active and waiting.any():
            self._initialise(epoch, waiting.nonzero().flatten().tolist())

    @torch.no_grad()
    def _initialise(self, epoch: Epoch, classes: list[int]) -> None:
        samples = {index: _Sample(self.rng) for index in classes}
        for batch, teacher in epoch.survey("teacher"):
            features, feeds = self.project(teacher.features, teacher=True), self._feeds(batch, teacher.frames)
            for index, sample in samples.items():
                sample.add(features[feeds[:, index]])
        for index, sample in samples.items():
            if len(frames := sample.frames()) >= self.options.per_class:
                self.prototypes[index] = cluster(frames, self.options.per_class, self.rng)
                self.ready[index] = True

    def _rows(self, scores: Tensor) -> Tensor:
        rows = scores.detach().transpose(1, 2).flatten(0, 1)
        return torch.cat([rows, 1 - rows.amax(1, keepdim=True)], dim=1) if self.options.background else rows

    def _feeds(self, batch: Batch, teacher: Tensor) -> Tensor:
        """Which frames feed which class's prototypes."""
        if self.options.true_labels:
            teacher = torch.where(batch.known_frames, batch.frame_labels, teacher)
        return self._rows(teacher) > self.options.confident

    def losses(self, step: Step) -> dict[str, Tensor]:
        if not self.is_active:
            return {}
        cutmix, options = step.hooks["cutmix"], self.options
        assert isinstance(cutmix, CutMixConsistency)
        cut, view = step.once(cutmix.mixed)
        confident = (self._rows(cut(step.main.teacher.frames)) > options.confident) & self.ready
        anchors = confident.any(1)
        if options.selective:
            known = view.batch.known_frames.transpose(1, 2).flatten(0, 1)
            known = torch.cat([known, known.all(1, keepdim=True)], dim=1) if options.background else known
            anchors = select_anchors(confident, self._rows(view.student.frames), known, options.doubt)
        step.log("prototypes/anchor_share", anchors.float().mean())
        step.log("prototypes/classes_ready", self.ready.sum().float())
        features = self.project(view.student.features, teacher=False)
        loss = global_consistency(features, self.prototypes, self.ready, confident, anchors, options.temperature)
        if options.fewest_anchors:  # in a mean over a handful of frames, each would outweigh the whole supervised loss
            loss = loss * (anchors.float().mean() / options.fewest_anchors).clamp(max=1)
        self._gather(step)
        return {"contrast": options.weight * loss}

    @torch.no_grad()
    def _gather(self, step: Step) -> None:
        """A step may span several batches, and all their frames count."""
        teacher = step.main.teacher
        features, feeds = self.project(teacher.features, teacher=True), self._feeds(step.batch, teacher.frames)
        self._attracted.append(attracted(features, feeds, self.prototypes))

    def before_optimizer_step(self, step: Step) -> None:
        if not self.is_active:
            return
        sums, counts = (torch.stack(each).sum(0) for each in zip(*self._attracted, strict=True))
        self._attracted.clear()
        if distributed.is_initialized():
            distributed.all_reduce(sums)
            distributed.all_reduce(counts)
        self.frames_seen += counts.sum(1)
        self.prototypes.copy_(moved(self.prototypes, sums, counts * self.ready[:, None], self.options.momentum))


class _Sample:
    """A uniform sample of bounded size from a stream of frames: those that drew the lowest random keys."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.size = rng, 0
        self.pieces: list[tuple[Tensor, Tensor]] = []

    def add(self, frames: Tensor) -> None:
        self.pieces.append((torch.from_numpy(self.rng.random(len(frames))), frames.cpu()))
        self.size += len(frames)
        if self.size > 2 * MOST_FRAMES_TO_CLUSTER:
            self.frames()

    def frames(self) -> Tensor:
        keys, frames = map(torch.cat, zip(*self.pieces, strict=True))
        kept = keys.argsort()[:MOST_FRAMES_TO_CLUSTER]
        self.pieces, self.size = [(keys[kept], frames[kept])], len(kept)
        return self.pieces[0][1]
