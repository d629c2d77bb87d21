"""What a network can read, and how each kind of input answers the augmentations."""

import inspect
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config


def stretched(values: Tensor, length: int) -> Tensor:
    """`[clips, any]` to `[clips, length]`, by taking the nearest."""
    return values[:, torch.arange(length, device=values.device) * values.shape[1] // length]


class Input(nn.Module):
    """One kind of input, which a batch holds as `[clips, channels, steps]`.

    Hooks draw their augmentations for the mel, and each kind applies them in its own terms. By default its channels
    stand for the mel's bands, and what would move bands leaves it alone.

    >>> class Loudness(Input):
    ...     def compute(self, audio):
    ...         return audio.unfold(0, self.config.frame_samples, self.config.frame_samples).std(1)[None]
    """

    plugin_group: ClassVar[str] = "inputs"
    steps_per_frame: float = 1
    """Steps to one frame of the labels."""
    dtype: torch.dtype = torch.float32
    """Of what `compute` returns."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config

    @cached_property
    def shape(self) -> torch.Size:
        """`[channels, steps]`."""
        return self.compute(torch.zeros(self.config.clip_samples)).shape

    @property
    def version(self) -> object:
        """What `compute` depends on besides the audio, so that the cache notices a change. By default, its own file."""
        return Path(inspect.getfile(self.compute)).read_bytes(), self.config.feats.model_dump()

    def compute(self, audio: Tensor) -> Tensor:
        """One window's `[samples]` to `[channels, steps]`, on the CPU. It is cached, so it must draw nothing."""
        raise NotImplementedError

    def compute_batch(self, audio: Tensor) -> Sequence[Tensor]:
        """`compute` for each of `[windows, samples]`, for a kind that does several faster together."""
        return [self.compute(window) for window in audio]

    def forward(self, x: Tensor) -> Tensor:
        """Scale a batch for the network, after all augmentation."""
        return x

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Measure, before training, whatever the scaling needs of the training set, and keep it in buffers."""

    def add(self, sources: Tensor) -> Tensor:
        """`[sources, clips, channels, steps]` as if the sources sounded together."""
        return sources.sum(0)

    def equalise(self, x: Tensor, gains: Tensor) -> Tensor:
        """Multiply each mel band by its `[clips, bands]` gain."""
        return x * stretched(gains, x.shape[1])[:, :, None]

    def silence(self, x: Tensor, times: Tensor) -> Tensor:
        """Silence the mel frames at which `[clips, mel frames]` is true."""
        return x * ~stretched(times, x.shape[2])[:, None]

    def mask(self, x: Tensor, bands: Tensor, times: Tensor) -> Tensor:
        """Hide the bands at which `[clips, bands]` is true, and likewise the mel frames."""
        return self.silence(self.equalise(x, (~bands).float()), times)

    def roll_bands(self, x: Tensor, shifts: Tensor) -> Tensor:
        """Roll each clip up by `[clips]` mel bands."""
        return x

    def shift_pitch(self, x: Tensor, cents: float) -> Tensor:
        return x
