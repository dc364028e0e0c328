"""Keeping NumPy's matrix products to one thread while an encoder has the cores, or while they are small."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

_lock = threading.Lock()
_limits: list[Any] = []  # One for each call that is inside `one_thread`. The first knows the original number.


@functools.cache
def _libraries(_has_scipy: bool) -> Any:
    """Finds the libraries that are loaded. SciPy brings one of its own."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Limits the whole process. On busy cores, small products in several threads are tens of times slower."""
    with _lock:
        _limits.append(_libraries("scipy.linalg" in sys.modules).limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
