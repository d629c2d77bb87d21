"""Tensor functions that several methods use. None of them makes the host wait for the device."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from dcase_lgc.hooks.batch import Batch


def bce(scores: Tensor, targets: Tensor) -> Tensor:
    """Element-wise. A NaN score gives a NaN loss, which the run reports, where PyTorch's own would crash."""
    return F.binary_cross_entropy(scores.nan_to_num().clamp(0, 1), targets, reduction="none") + 0 * scores.detach()


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Zero where nothing has weight."""
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def random_spans(rng: np.random.Generator, widths: NDArray[np.int64], length: int) -> NDArray[np.bool_]:
    """`[clips, length]`: true inside any of a clip's stretches, whose `widths` are `[clips, stretches]`."""
    steps, starts = np.arange(length), rng.integers(0, length - widths + 1)[..., None]
    return np.asarray(((steps >= starts) & (steps < starts + widths[..., None])).any(1))


def neighbour_changes(batch: Batch) -> Tensor:
    """`[strong clips, frames - 1]`: 1 where a known label changes from a frame to the next, else 0."""
    return (batch.frame_labels * batch.known_frames)[batch.strong].diff(dim=2).abs().amax(1)
