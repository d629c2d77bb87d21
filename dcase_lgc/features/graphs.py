"""What lets one front end both run in PyTorch and be exported as a graph."""

import numpy as np
import torch
from torch import Tensor


def may_hold(condition: Tensor) -> bool:
    """Guards work that changes nothing unless `condition` holds. A graph has no branches, and so always does it."""
    return torch.compiler.is_compiling() or bool(condition)


def power_spectrum(frames: Tensor, size: int) -> Tensor:
    """`[..., samples]`, padded to `size`, to `[..., size // 2 + 1]`. ONNX Runtime's own transform is slow."""
    if not torch.compiler.is_compiling():
        return torch.view_as_real(torch.fft.rfft(frames, size)).square().sum(-1)
    basis = np.fft.rfft(np.eye(frames.shape[-1]), size)
    real, imaginary = (frames @ torch.tensor(part, dtype=torch.float32) for part in (basis.real, basis.imag))
    return real * real + imaginary * imaginary
