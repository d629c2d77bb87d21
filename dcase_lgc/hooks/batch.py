"""A training batch: named inputs with their targets, which its methods move together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from dcase_lgc.config.schema import PARTS, Part
from dcase_lgc.features import Input

_BY_PART = torch.empty(0)


def beside(tensor: Tensor, drawn: ArrayLike) -> Tensor:
    """Put numbers drawn on the host where `tensor` is, without waiting for the device."""
    values = torch.as_tensor(drawn)
    return (values.float() if values.is_floating_point() else values).to(tensor.device, non_blocking=True)


def mix(x: Tensor, partners: Tensor, own_shares: Tensor) -> Tensor:
    """Blend each clip of `x` with its partner. `own_shares` is one number, or one for each clip."""
    return torch.lerp(x[partners], x, own_shares.to(x.dtype).view(-1, *(1,) * (x.ndim - 1)))


def roll(x: Tensor, shifts: NDArray[np.int64], length: int | None = None) -> Tensor:
    """Roll the first `length` steps of `[clips, any, steps]` by each clip's own shift."""
    steps, length = torch.arange(x.shape[2], device=x.device), length or x.shape[2]
    sources = torch.where(steps < length, (steps - beside(x, shifts)[:, None]) % length, steps)
    return x.mT[torch.arange(len(x), device=x.device)[:, None], sources].mT


@dataclass(frozen=True)
class Cut:
    partners: Tensor  # [clips]
    pasted: Tensor  # [clips, frames]: true where a frame comes from the partner

    def __call__(self, x: Tensor, steps_per_frame: float = 1) -> Tensor:
        """Paste the partners' frames into `[clips, any, steps]`."""
        frames = (torch.arange(x.shape[2], device=x.device) // steps_per_frame).long()
        pasted = self.pasted[:, frames.clamp(max=self.pasted.shape[1] - 1), None]
        return torch.where(pasted, x.mT[self.partners], x.mT).mT


@dataclass
class Batch:
    """Strong clips, then weak ones, then unlabelled ones. Hooks make changed copies and never write into a batch.

    >>> delayed = batch.roll(np.full(len(batch), 5))  # every input, the labels and the mask, by five frames
    """

    mel: Tensor  # [clips, bands, mel frames] magnitudes
    frame_labels: Tensor  # [clips, classes, frames] from 0 to 1
    clip_labels: Tensor  # [clips, classes]
    sizes: tuple[int, int, int]
    known_frames: Tensor = _BY_PART  # true where a frame label counts; by default, on the strong part
    known_clips: Tensor = _BY_PART  # likewise, on the strong and the weak part
    others: Mapping[str, Tensor] = field(default_factory=dict)  # further inputs, each [clips, channels, steps]
    kinds: Mapping[str, Input] = field(default_factory=dict)
    coverage: tuple[int, ...] = ()  # for each clip, a number that those whose labels cover the same classes share

    def __post_init__(self) -> None:
        if self.known_frames is _BY_PART:
            clips = torch.arange(len(self), device=self.mel.device)[:, None]
            self.known_frames = (clips < self.strong.stop)[..., None].expand_as(self.frame_labels)
            self.known_clips = (clips < self.weak.stop).expand_as(self.clip_labels)

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def inputs(self) -> dict[str, Tensor]:
        return {"mel": self.mel, **self.others}

    def part(self, name: Part) -> slice:
        index = PARTS.index(name)
        return slice(sum(self.sizes[:index]), sum(self.sizes[: index + 1]))

    @property
    def strong(self) -> slice:
        return self.part("strong")

    @property
    def weak(self) -> slice:
        return self.part("weak")

    @property
    def unlabelled(self) -> slice:
        return self.part("unlabelled")

    def with_mel(self, mel: Tensor) -> Batch:
        return replace(self, mel=mel)

    def map_inputs(self, change: Callable[[Input, Tensor], Tensor], **fields: Any) -> Batch:
        """Apply `change(kind, x)` to every input, as in `batch.map_inputs(lambda kind, x: kind.equalise(x, gains))`."""
        inputs = {name: change(self.kinds[name], x) for name, x in self.inputs.items()}
        return replace(self, mel=inputs.pop("mel"), others=inputs, **fields)

    def scaled(self) -> Batch:
        """As a network reads it."""
        return self.map_inputs(lambda kind, x: kind(x))

    def only(self, name: Part) -> Batch:
        clips, sizes = self.part(name), sizes_of(name, self.sizes[PARTS.index(name)])
        return self.map_inputs(
            lambda _, x: x[clips], sizes=sizes, coverage=self.coverage[clips], **self._targets(lambda x: x[clips])
        )

    def to(self, device: torch.device) -> Batch:
        def moved(x: Tensor) -> Tensor:
            return x.to(device, non_blocking=True)

        return self.map_inputs(lambda _, x: moved(x), **self._targets(moved))

    def mix(self, partners: Tensor, own_shares: Tensor, *, hard: bool = False) -> Batch:
        """Blend each clip with its `[clips]` partner. `hard` labels are those of either. Both must know a label."""
        targets = self._targets(
            lambda labels: labels.maximum(labels[partners]) if hard else mix(labels, partners, own_shares),
            lambda known: known & known[partners],
        )
        return self.map_inputs(lambda _, x: mix(x, partners, own_shares), **targets)

    def add(self, sources: Tensor) -> Batch:
        """Let the clips in each column of `[sources, clips]` sound together."""
        targets = self._targets(lambda labels: labels[sources].amax(0), lambda known: known[sources].all(0))
        return self.map_inputs(lambda kind, x: kind.add(x[sources]), **targets)

    def roll(self, shifts: NDArray[np.int64]) -> Batch:
        """Delay each clip circularly by `[clips]` frames. An input's few steps past the last frame stay put."""

        def delayed(kind: Input, x: Tensor) -> Tensor:
            steps = np.rint(shifts * kind.steps_per_frame).astype(np.int64)
            return roll(x, steps, min(x.shape[2], round(self.frame_labels.shape[2] * kind.steps_per_frame)))

        return self.map_inputs(delayed, **self._targets(lambda x: roll(x, shifts) if x.ndim == 3 else x))

    def cut(self, cut: Cut) -> Batch:
        """Paste frames between clips. That may join any parts, so all count as unlabelled, and tags as unknown."""
        targets = self._targets(lambda x: cut(x) if x.ndim == 3 else torch.zeros_like(x))
        return self.map_inputs(lambda kind, x: cut(x, kind.steps_per_frame), sizes=(0, 0, len(self)), **targets)

    def _targets(
        self, change: Callable[[Tensor], Tensor], change_known: Callable[[Tensor], Tensor] | None = None
    ) -> dict[str, Tensor]:
        labels = {name: change(getattr(self, name)) for name in ("frame_labels", "clip_labels")}
        change_known = change_known or change
        return labels | {name: change_known(getattr(self, name)) for name in ("known_frames", "known_clips")}


def sizes_of(name: Part, clips: int) -> tuple[int, int, int]:
    """The sizes of a batch that has only this part."""
    strong, weak, unlabelled = (clips if part == name else 0 for part in PARTS)
    return strong, weak, unlabelled
