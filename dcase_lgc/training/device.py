"""The device that a run trains on. It never falls back from a GPU to the CPU unasked."""

import os
import shutil
import subprocess
import warnings

import torch

from dcase_lgc.errors import UserError

# The values of CUDA_VISIBLE_DEVICES with which users and SLURM hide every GPU.
_NO_GPU = ("", "-1", "NoDevFiles")


def describe_device(processes: int) -> str:
    """Name the device, or refuse if this machine has a GPU that torch can't reach."""
    with warnings.catch_warnings(action="ignore"):  # the refusal gives the same cause
        if torch.cuda.is_available():
            name = torch.cuda.get_device_name()
            return f"{processes} GPUs ({name})" if processes > 1 else f"GPU ({name})"
        if os.environ.get("CUDA_VISIBLE_DEVICES") not in _NO_GPU and _has_gpu():
            _compute_on(0)
    return f"CPU, {processes} processes" if processes > 1 else "CPU"


def require_working_gpu(index: int) -> None:
    """torch also lists a GPU that it has no kernels for. Trying takes memory there, so only its own process does."""
    if torch.cuda.is_available():
        _compute_on(index)


def _has_gpu() -> bool:
    if torch.cuda.device_count():
        return True
    # A torch without CUDA sees none, and neither does any torch after a driver update without a reboot.
    if tool := shutil.which("nvidia-smi"):
        listing = subprocess.run([tool, "-L"], capture_output=True, text=True, check=False).stdout
        return listing.startswith("GPU ") or "version mismatch" in listing
    return False


def _compute_on(index: int) -> None:
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except (RuntimeError, AssertionError) as error:  # the second is what a torch without CUDA raises
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"torch {torch.__version__} can't use GPU {index} of this machine: {cause}. Install a torch built for the "
            "CUDA version that nvidia-smi shows (pytorch.org/get-started), or update the driver. "
            "To train on the CPU, put CUDA_VISIBLE_DEVICES= before the command."
        ) from None
