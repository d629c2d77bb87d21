"""A system as one module from a window's samples to its scores, in operations that ONNX Runtime is quick at."""

import math
import re
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dcase_lgc.config.schema import Config
from dcase_lgc.features.embeddings import Embeddings
from dcase_lgc.features.mel import Mel
from dcase_lgc.inference.detector import Detector
from dcase_lgc.networks.checkpoint import probe


class Transform:
    """The short-time Fourier transform as two small matrix products: the runtime's own operator is ten times as slow.

    A frame's `size` samples are `rows` of `columns`. The first product transforms down the columns, and the second
    along each row of the result, with the twiddle factors folded in. Real audio needs only half of those rows.
    """

    def __init__(self, window: Tensor, hop: int, samples: int) -> None:
        size = len(window)
        rows = min((n for n in range(1, size + 1) if not size % n), key=lambda n: n + 2 * size // n)
        self.window, self.hop, self.samples, self.rows = window[:, None], hop, samples, rows
        self.frames, self.spans = (samples - size % 2) // hop + 1, math.ceil(size / hop)
        kept, columns = np.arange(rows // 2 + 1), np.arange(size // rows)
        down = np.exp(-2j * np.pi * np.outer(kept, np.arange(rows)) / rows)
        bins = kept[:, None] + rows * columns
        along = np.exp(-2j * np.pi * bins[:, :, None] * columns / size)
        self.down = torch.tensor(np.stack([down.real, down.imag], axis=1).reshape(-1, rows)).float()
        self.along = torch.tensor(np.block([[along.real, -along.imag], [along.imag, along.real]])).float()
        self.bins = torch.tensor(np.minimum(bins, size - bins).ravel())
        """Which of the usual bins each of ours is, or mirrors. Some occur twice."""
        self.shares = 1 / self.bins.bincount()[self.bins]
        counts = torch.where((self.bins == 0) | (2 * self.bins == size), 1, 2)
        self.inverse_weights = (self.shares * counts / size)[:, None]
        self.envelope = self._overlapped(self.window.square().expand(-1, self.frames))

    def __call__(self, audio: Tensor) -> Tensor:
        """`[samples]` to `[kept rows, real and imaginary, columns, frames]`. Time stays last, so nothing is moved."""
        size, length = len(self.window), (self.frames + self.spans - 1) * self.hop
        padded = F.pad(audio[None], (size // 2, size // 2), "reflect")[0]
        hops = F.pad(padded, (0, length - len(padded))).view(-1, self.hop).T
        frames = torch.cat([hops[:, i : i + self.frames] for i in range(self.spans)])[:size] * self.window
        halfway = (self.down @ frames.view(self.rows, -1)).view(len(self.along), -1, self.frames)
        return (self.along @ halfway).unflatten(1, (2, -1))

    def inverse(self, spectrum: Tensor) -> Tensor:
        weighted = spectrum * self.inverse_weights.view(len(spectrum), 1, -1, 1)
        frames = self.down.T @ (self.along.mT @ weighted.flatten(1, 2)).view(len(self.down), -1)
        return self._overlapped(frames.view(-1, self.frames) * self.window) / self.envelope.clamp(min=1e-11)

    def _overlapped(self, frames: Tensor) -> Tensor:
        size = len(self.window)
        spans = F.pad(frames, (0, 0, 0, self.spans * self.hop - size)).view(self.spans, self.hop, -1)
        hops = torch.stack([F.pad(spans[i], (i, self.spans - 1 - i)) for i in range(self.spans)]).sum(0)
        return F.pad(hops.T.flatten(), (-(size // 2), size // 2 + self.samples - hops.numel()))


class MatrixMel(Mel):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.transform = Transform(self.window, self.feats.hop_length, config.clip_samples)
        self.reordered_filters = self.filters[:, self.transform.bins] * self.transform.shares
        _ = self.noise  # drawn now, so that the graph holds it as a constant

    def compute(self, audio: Tensor) -> Tensor:
        spectrum = self.transform(audio)
        return self.reordered_filters @ (spectrum * spectrum).sum(1).sqrt().flatten(0, 1)

    def filtered(self, audio: Tensor, gains: Tensor) -> Tensor:
        spectrum = self.transform(audio)
        return self.transform.inverse(spectrum * gains[self.transform.bins].view_as(spectrum[:, :1]))


class ConvGate(nn.Module):
    """A CNN's gate with its linear layer as a 1×1 convolution, so that the maps stay in the runtime's own layout."""

    def __init__(self, linear: nn.Linear, kind: str) -> None:
        super().__init__()
        self.weight, self.bias, self.kind = nn.Parameter(linear.weight.data[:, :, None, None]), linear.bias, kind

    def forward(self, x: Tensor) -> Tensor:
        mixed = F.conv2d(x, self.weight, self.bias)
        return mixed * x.sigmoid() if self.kind == "glu" else x * mixed.sigmoid()


class Portable(nn.Module):
    """It takes over plain `detectors`, which share their rate and window. The first sets the classes and frames."""

    def __init__(self, detectors: Sequence[Detector]) -> None:
        super().__init__()
        self.detectors, self.parts = detectors, nn.ModuleList()
        for detector in detectors:
            frontend, mel = detector.frontend, MatrixMel(detector.config)
            mel.load_state_dict(frontend.mel.state_dict())
            frontend.mel = frontend.kinds["mel"] = mel
            _convolve_gates(detector)
            encoders = [kind.encoder.cpu() for kind in frontend.kinds.values() if isinstance(kind, Embeddings)]
            self.parts.extend([frontend, detector.network, *encoders])
        self.eval().requires_grad_(False)

    def forward(self, mirrored: Tensor, length: Tensor) -> Tensor:
        """`length` samples, `mirrored` to those of a training clip, to `[frames, classes]`."""
        lead, each = self.detectors[0].config, []
        centres = (torch.arange(lead.window_samples // lead.frame_samples) * 2 + 1) * lead.frame_samples // 2
        for detector in self.detectors:
            config, size = detector.config, detector.config.clip_samples
            whole, end = mirrored[:size], torch.tensor(size)
            if config.pads_short_audio:
                whole, end = whole * (torch.arange(size) < length), length
            scores = detector.tensor_scores(detector.frontend.of_whole_windows([whole], [end]))[0][0]
            frames = (centres // config.frame_samples).clamp(max=config.window_samples // config.frame_samples - 1)
            each.append(scores[frames][:, [config.classes.index(name) for name in lead.classes]])
        return torch.stack(each).mean(0)


def _convolve_gates(detector: Detector) -> None:
    """Only if the network answers as before: a checkout's gates may have been edited."""
    network, kind = detector.network, detector.config.net.activation
    gates = {
        name: module
        for name, module in network.named_modules()
        if re.search(rf"\.{kind}\d+$", name) and isinstance(getattr(module, "linear", None), nn.Linear)
    }
    expected = probe(network, detector.config)
    for name, gate in gates.items():
        network.set_submodule(name, ConvGate(cast(nn.Linear, gate.linear), kind))
    if not torch.allclose(probe(network, detector.config), expected, rtol=0, atol=2e-5):
        for name, gate in gates.items():
            network.set_submodule(name, gate)
