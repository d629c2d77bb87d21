"""Settings that hold for the whole process, so that only training and the command line change them."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns them, and every batch faults its pages in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def waiting_settings() -> dict[str, str]:
    """How idle OpenMP threads should wait, as variables to set before torch loads. A user's own choice stands.

    Spinning keeps the awaited thread off a busy machine's processors, and sleeping doubles a small step on a quiet one.
    """
    if {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        return {}
    is_busy = sum(psutil.cpu_percent(0.05, percpu=True)) > 60
    return {"OMP_WAIT_POLICY": "PASSIVE"} if is_busy else {"GOMP_SPINCOUNT": "3000"}


@contextmanager
def compiled_code_in(folder: Path) -> Iterator[None]:
    """Have torch keep compiled code there for a while, unless the user has named a folder."""
    earlier = {name: os.environ.get(name) for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
    named = earlier["TORCHINDUCTOR_CACHE_DIR"]
    # torch writes its own choice, in the temporary folder, into both variables.
    if not named or Path(named).name.startswith("torchinductor_"):
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    try:
        yield
    finally:
        for name, value in earlier.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@contextmanager
def tf32_products() -> Iterator[None]:
    """Let a GPU's matrix products use TF32 for a while, as its convolutions do by default."""
    import torch  # late, since `configure_command` must come first

    products = torch.backends.cuda.matmul
    earlier, products.allow_tf32 = products.allow_tf32, True
    try:
        yield
    finally:
        products.allow_tf32 = earlier


def configure_command() -> None:
    os.environ.update(waiting_settings())
    keep_freed_memory()
