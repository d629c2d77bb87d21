"""Tensor functions that several methods use. None of them makes the host wait for the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks.batch import Batch, beside


def bce(scores: Tensor, targets: Tensor) -> Tensor:
    """Element-wise. A NaN score gives a NaN loss, which the run reports, where PyTorch's own would crash."""
    return F.binary_cross_entropy(scores.nan_to_num().clamp(0, 1), targets, reduction="none") + 0 * scores.detach()


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Zero where nothing has weight."""
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def mix(x: Tensor, partners: Tensor, own_share: float) -> Tensor:
    return torch.lerp(x[partners], x, own_share)


def roll_clips(x: Tensor, shifts: NDArray[np.int64], length: int | None = None) -> Tensor:
    """Roll the first `length` steps of each clip's last axis by that clip's own shift."""
    steps, length = np.arange(x.shape[2]), length or x.shape[2]
    sources = np.where(steps < length, (steps - shifts[:, None]) % length, steps)
    return x.transpose(1, 2)[beside(x, np.arange(len(x))[:, None]), beside(x, sources)].transpose(1, 2)


def roll_time(batch: Batch, shifts: NDArray[np.int64], subsample: int) -> Batch:
    """Delay clips and labels by whole output frames. The few mel frames past the last output frame stay put."""
    mel = roll_clips(batch.mel, shifts * subsample, batch.frame_labels.shape[2] * subsample)
    return Batch(mel, roll_clips(batch.frame_labels, shifts), batch.clip_labels, batch.sizes)


def spans(starts: NDArray[np.int64], widths: NDArray[np.int64] | int, length: int) -> NDArray[np.bool_]:
    """`[clips, length]`: true inside any of a clip's `[clips, spans]` stretches."""
    steps = np.arange(length)
    return np.asarray(((steps >= starts[..., None]) & (steps < (starts + widths)[..., None])).any(1))


def random_spans(rng: np.random.Generator, widths: NDArray[np.int64], length: int) -> NDArray[np.bool_]:
    return spans(rng.integers(0, length - widths + 1), widths, length)


def neighbour_changes(batch: Batch) -> Tensor:
    """`[strong clips, frames - 1]`: 1 where the labels change from a frame to the next, 0 where they don't."""
    return batch.frame_labels[batch.strong].diff(dim=2).abs().amax(1)
