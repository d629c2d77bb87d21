"""Settings that hold for the whole process, so that only training and the command line change them."""

import ctypes
import os
import platform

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


def configure_command() -> None:
    os.environ.update(waiting_settings())
    keep_freed_memory()
