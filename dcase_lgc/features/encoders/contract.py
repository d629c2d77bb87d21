"""What an adapter supplies for one family of pretrained encoders."""

from pathlib import Path
from typing import Any, ClassVar

from safetensors.torch import load_file
from torch import Tensor, nn


class Encoder(nn.Module):
    """It is built from plain values, which checkpoints store, and so never needs its files again.

    `forward` takes `[clips, samples]` and returns each block's output as `[clips, steps, size]`, lowest first. The
    steps may have any rate, but must span the audio.
    """

    plugin_group: ClassVar[str] = "encoders"
    sample_rate: int = 16000
    longest_seconds: float = float("inf")

    @classmethod
    def describe(cls, folder: Path) -> dict[str, Any]:
        """The plain values that `__init__` needs, from the model's folder."""
        return {}

    def __init__(self, description: dict[str, Any]) -> None:
        super().__init__()

    def load(self, folder: Path) -> None:
        """Take the pretrained weights."""
        self.load_state_dict(load_file(folder / "model.safetensors"))

    def blocks(self) -> list[nn.Module]:
        """Lowest first. In fine-tuning lower ones get lower rates, and all other weights the lowest."""
        raise NotImplementedError

    def forward(self, audio: Tensor) -> list[Tensor]:
        raise NotImplementedError
