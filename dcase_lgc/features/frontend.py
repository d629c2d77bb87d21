"""From a window of audio to all the inputs that a network reads."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcase_lgc.config.schema import Config
from dcase_lgc.data.audio import Samples
from dcase_lgc.features.embeddings import Embeddings
from dcase_lgc.features.extracted import Extracted
from dcase_lgc.features.graphs import may_hold
from dcase_lgc.features.inputs import Input
from dcase_lgc.features.mel import Mel
from dcase_lgc.features.repair import Repair
from dcase_lgc.plugins import Registry

INPUTS = Registry(
    "inputs", {name: f"{__package__}.{name}:{name.title()}" for name in ("embeddings", "mel", "waveform")}
)


class Windows(NamedTuple):
    inputs: dict[str, Tensor]  # each [windows, channels, steps]
    labels: Tensor  # [windows, classes, frames]; a weak clip's tags are in its first frame
    audible: Tensor  # [windows, frames]: false in a long silence

    @classmethod
    def join(cls, parts: Sequence[Windows]) -> Windows:
        """Time stays the outer axis in memory, which is how the convolutions read it."""
        inputs = {name: torch.cat([part.inputs[name].mT for part in parts]).mT for name in parts[0].inputs}
        return cls(inputs, torch.cat([part.labels for part in parts]), torch.cat([part.audible for part in parts]))


class FrontEnd(nn.Module):
    """The mel, which hooks and the repairs go by, and each further input that the network `reads`."""

    mel: Mel

    def __init__(self, config: Config, reads: Iterable[str] = (), encoder: Mapping[str, Tensor] | None = None) -> None:
        """`encoder` has the weights of a frozen pretrained one."""
        super().__init__()
        self.kinds: dict[str, Input] = {name: INPUTS.find(name, "net.name")(config) for name in ("mel", *reads)}
        if "embeddings" in self.kinds and config.pretrained.is_extracted:
            self.kinds["embeddings"] = Extracted(config)
        for name, kind in self.kinds.items():
            self.add_module(name, kind)
        if isinstance(embeddings := self.kinds.get("embeddings"), Embeddings):
            embeddings.weights = encoder or {}
        self.extracted = {name: kind for name, kind in self.kinds.items() if isinstance(kind, Extracted)}
        self.computed = [name for name in self.kinds if name not in self.extracted]
        self.config, self.repair = config, Repair(config, self.mel.centres)

    def window(
        self, audio: Samples, labels: Tensor | None = None, *, padded: bool, only: Collection[str] = ()
    ) -> Windows:
        """As `windows`, for one."""
        return self.windows([audio], None if labels is None else [labels], padded=padded, only=only)

    def windows(
        self,
        audios: Sequence[Samples],
        labels: Sequence[Tensor] | None = None,
        *,
        padded: bool,
        only: Collection[str] = (),
    ) -> Windows:
        """The windows' computed inputs, unscaled. Short audio is mirrored to length, or officially zero-`padded`.

        The other inputs get what the repairs added to the mel as noise. They and each window's `[classes, frames]`
        `labels` follow the sound that is mirrored into a silence. With `only`, no input but those and the mel is made.
        On a GPU, an encoder takes all the windows in one pass.

        >>> frontend.windows([first, second], padded=False).inputs["mel"]  # [2, bands, mel frames]
        """
        size = self.config.clip_samples
        wholes = [
            torch.from_numpy(
                np.pad(audio, (0, size - len(audio)), "reflect" if len(audio) and not padded else "constant")
            )
            for audio in audios
        ]
        lengths = [torch.tensor(max(1, len(audio)) if padded else size) for audio in audios]
        return self.of_whole_windows(wholes, lengths, labels, only)

    def of_whole_windows(
        self,
        wholes: Sequence[Tensor],
        lengths: Sequence[Tensor],
        labels: Sequence[Tensor] | None = None,
        only: Collection[str] = (),
    ) -> Windows:
        """As `windows`, for audio of full length, whose zero padding starts at `lengths`."""
        recorded = [self.mel.compute(whole) for whole in wholes]
        mels, sources, audible = zip(*map(self.repair, recorded, wholes, lengths, strict=True), strict=True)
        inputs = {"mel": _stacked(mels)}
        if names := [name for name in only or self.computed if name != "mel"]:
            filled = torch.stack(list(map(self._with_noise, wholes, recorded, mels, strict=True)))
            for name, kind in ((name, self.kinds[name]) for name in names):
                made = zip(kind.compute_batch(filled), sources, strict=True)
                inputs[name] = _stacked([_moved(kind, *each) for each in made])
        moved = [] if labels is None else [own[:, order] for own, order in zip(labels, sources, strict=True)]
        return Windows(inputs, torch.stack(moved) if moved else torch.empty(0), torch.stack(audible))

    def _with_noise(self, audio: Tensor, recorded: Tensor, repaired: Tensor) -> Tensor:
        if not may_hold((repaired != recorded).any()):
            return audio
        return audio + self.mel.noise_like((repaired**2 - recorded**2).relu().sqrt())

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Scale each input."""
        return {name: self.kinds[name](x) for name, x in inputs.items()}


def _stacked(inputs: Sequence[Tensor]) -> Tensor:
    """In the layout that `Windows.join` gives."""
    return torch.stack([x.T for x in inputs]).mT


def _moved(kind: Input, x: Tensor, sources: Tensor) -> Tensor:
    steps = torch.arange(x.shape[1])
    frames = (steps // kind.steps_per_frame).long().clamp(max=len(sources) - 1)
    shifts = ((sources[frames] - frames).double() * kind.steps_per_frame).round().long()
    return x.T[(steps + shifts).clamp(0, len(steps) - 1)].T
