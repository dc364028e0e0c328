"""Spreading a call's work on photos over a Ray cluster, if the call has one. Without one, the same work is done here.

This module never imports Ray. `ray_start.py` connects to it, and `ray_map.py` gives the work to Ray Data.
"""

import contextlib
import contextvars
import functools
import importlib.util
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from mucil_jax.errors import Argument, InputError, ResourceError

Item = TypeVar("Item")
Result = TypeVar("Result")

LOCAL = "local"
CORES = "PJRT_NPROC"  # The variable by which a worker tells JAX, and `cores`, its share of the machine.


class _Cluster(NamedTuple):
    """A call's cluster. `connect` may be repeated, and `maps` stops the unfinished ones before the call disconnects."""

    connect: Callable[[], None]
    maps: contextlib.ExitStack


_cluster = contextvars.ContextVar[_Cluster | None]("cluster", default=None)


@contextlib.contextmanager
def using(address: str | None) -> Iterator[None]:
    """Gives this thread's work a cluster: `local`, `auto` or HOST:PORT. None changes nothing.

    It connects only when there is work, so that a mistake in another argument is found first.
    """
    if address is None:
        yield
        return
    if not (isinstance(address, str) and address) or "://" in address:
        raise InputError(
            Argument("ray"), " must be local, auto, or the HOST:PORT of a cluster that this machine is a node of."
        )
    if not all(map(importlib.util.find_spec, ("ray", "pandas"))):
        raise ResourceError(Argument("ray"), ' needs Ray Data. Install it: pip install "mucil-jax[ray]"')
    from mucil_jax.runtime import ray_start

    with contextlib.ExitStack() as stack, contextlib.ExitStack() as maps:
        connect = functools.cache(lambda: stack.enter_context(ray_start.connected(address)))
        stack.callback(_cluster.reset, _cluster.set(_Cluster(connect, maps)))
        yield


def is_on() -> bool:
    """Tells whether the present call has a cluster."""
    return _cluster.get() is not None


def mapped(work: Callable[[Item], Result], items: Iterable[Item], suits_gpus: bool = False) -> Iterator[Result]:
    """Yields `work` of each item, in order, as `map` does. An item should be some seconds of work.

    On a cluster, each worker gets its own copy of `work`, and keeps it from one item to the next. An item may be
    worked on twice, so `work` must change nothing. Its notices and errors come out here, at their item's turn.

    Args:
        work: Anything that cloudpickle can copy.
        items: Likewise. They are read ahead.
        suits_gpus: Whether to take the cluster's GPUs, if it has any, and not its CPUs.
    """
    if (own := _cluster.get()) is None:
        return map(work, items)
    from mucil_jax.runtime import ray_map

    return own.maps.enter_context(contextlib.closing(ray_map.mapped(work, items, suits_gpus, own.connect)))


def cores() -> int:
    """Returns how many cores this process may keep busy."""
    if share := os.environ.get(CORES):
        return int(share)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
