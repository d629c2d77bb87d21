"""A training batch and its named parts."""

from dataclasses import dataclass, replace

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from dcase_lgc.config.schema import PARTS, Part


@dataclass
class Batch:
    """Strong clips, then weak ones, then unlabelled ones. Hooks make changed copies and never write into a batch."""

    mel: Tensor  # [clips, bands, mel frames] magnitudes
    frame_labels: Tensor  # [clips, classes, frames], meaningful on the strong part
    clip_labels: Tensor  # [clips, classes], meaningful on the strong and weak parts
    sizes: tuple[int, int, int]

    def __len__(self) -> int:
        return sum(self.sizes)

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

    def only(self, name: Part) -> "Batch":
        clips = self.part(name)
        strong, weak, unlabelled = (size * (part == name) for part, size in zip(PARTS, self.sizes, strict=True))
        return Batch(self.mel[clips], self.frame_labels[clips], self.clip_labels[clips], (strong, weak, unlabelled))

    def with_mel(self, mel: Tensor) -> "Batch":
        return replace(self, mel=mel)

    def to(self, device: torch.device) -> "Batch":
        mel, frames, clips = (t.to(device, non_blocking=True) for t in (self.mel, self.frame_labels, self.clip_labels))
        return Batch(mel, frames, clips, self.sizes)


def beside(tensor: Tensor, drawn: ArrayLike) -> Tensor:
    """Put numbers drawn on the host where `tensor` is, without waiting for the device."""
    values = torch.as_tensor(drawn)
    return (values.float() if values.is_floating_point() else values).to(tensor.device, non_blocking=True)
