"""The C allocator's settings. They hold for the whole process, so only training and the command line change them."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it returns them, and every batch faults its pages in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
