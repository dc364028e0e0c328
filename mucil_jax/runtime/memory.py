"""Handing memory that is no longer used back to the system."""

import ctypes
import gc
import platform


def give_back() -> None:
    """Returns freed memory to the system. Linux's C library would keep most of it for this process to use again."""
    gc.collect(0)  # JAX lets go of the NumPy arrays behind its deleted buffers at a collection.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
