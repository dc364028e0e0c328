"""Several processes working on one run. With one process, everything here simply calls through.

All hosts run the same code and must make these calls in the same order. Host 0 leads: it alone needs the workdir.
Whatever touches the workdir is `leading`.
Values pass between the job's own processes as pickles, and are never stored so.
"""

import atexit
import collections
import contextlib
import contextvars
import functools
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy as np

from mucil_jax.errors import ConfigError, MucilError, ResourceError
from mucil_jax.runtime import parallel
from mucil_jax.runtime.deferred import jax
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.stopping import Stopped

P = ParamSpec("P")
T = TypeVar("T")

_VARIABLES = ("MUCIL_COORDINATOR", "MUCIL_NUM_PROCESSES", "MUCIL_PROCESS_ID")
_CHUNK_BYTES = (2**12, 2**18, 2**24)  # Few sizes, because each one is compiled.
_VOTES_AHEAD = 2

_is_alone = contextvars.ContextVar("is_alone", default=False)


class _SharedError(MucilError):
    """One host's error, which every host raises."""


def count() -> int:
    """Returns the number of hosts; or 1 inside `on_each` and `leading`, where a host works by itself."""
    return 1 if _is_alone.get() else jax.process_count()


def index() -> int:
    """Returns this host's number; or 0 where it works by itself."""
    return 0 if _is_alone.get() else jax.process_index()


def share(items: int) -> range:
    """Returns this host's part of `range(items)`. The parts follow each other in the hosts' order."""
    return range(items * index() // count(), items * (index() + 1) // count())


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Joins the job's other processes: as the `MUCIL_*` variables say, or else as JAX detects (Cloud TPU, MPI)."""
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM for itself.
    try:
        heartbeat = int(os.environ.get("MUCIL_HEARTBEAT_SECONDS", "100"))
        jax.distributed.initialize(heartbeat_timeout_seconds=heartbeat, **_cluster())
    except (ValueError, TypeError, RuntimeError) as error:
        raise ResourceError(
            f"Cannot join the other processes ({str(error).splitlines()[0]}). Start each with a script from launch/, "
            f"or set {', '.join(_VARIABLES)}."
        ) from error
    if len(set(collections.Counter(device.process_index for device in jax.devices()).values())) > 1:
        raise ConfigError("The hosts have different numbers of devices. Give each the same number.")
    if index():
        log.setLevel(logging.ERROR)
    try:
        gather(None)  # A CPU's first collective waits only briefly for the others, so it comes while all are in step.
        yield
    except (_SharedError, Stopped):
        raise
    except BaseException as error:
        atexit.register(_leave_at_once)
        if isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "gloo" in str(error).lower():
            raise ResourceError(
                "Another process of this job has stopped. Start the job again: it goes on from its last checkpoint."
            ) from error
        raise


def _cluster() -> dict[str, Any]:
    """Returns the arguments with which JAX joins the processes that the `MUCIL_*` variables describe."""
    given = [os.environ.get(name, "") for name in _VARIABLES]
    address, processes, process = given
    if not any(given):
        return {}
    if ":" not in address or not processes.isdecimal() or not process.isdecimal():
        raise ValueError(f"they are {given}, and must be HOST:PORT and two numbers")
    is_loopback = address.startswith(("127.", "localhost:", "[::1]:"))
    return {
        "coordinator_address": address,
        "num_processes": int(processes),
        "process_id": int(process),
        "cluster_detection_method": "deactivate",  # Under Slurm it would give each process only one GPU.
        "coordinator_bind_address": address if is_loopback else None,
    }


def _leave_at_once() -> None:
    """Ends the process now. JAX's own exit would wait minutes for hosts that are waiting for this one."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)


def gather(value: T) -> list[T]:
    """Every host's value, on every host. Each writes its bytes into its own part of an array of zeros, to be summed."""
    if count() == 1:
        return [value]
    data = np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)
    sizes = np.zeros(count(), np.int64)
    sizes[index()] = len(data)
    edges = np.concatenate([[0], _summed(sizes).cumsum()])
    chunk = next((size for size in _CHUNK_BYTES if 8 * size >= edges[-1]), _CHUNK_BYTES[-1])
    chunks = np.zeros((-(-edges[-1] // chunk), chunk), np.uint8)
    whole = chunks.reshape(-1)
    whole[edges[index()] : edges[index() + 1]] = data
    for part in chunks:
        part[:] = _summed(part)
    return [value if at == index() else pickle.loads(whole[edges[at] : edges[at + 1]].data) for at in range(count())]


def _summed(array: np.ndarray) -> np.ndarray:
    return parallel.unreplicate(parallel.sum_over_hosts(array.view(np.int32))).view(array.dtype)


def on_each(function: Callable[[], T]) -> list[T]:
    """Calls `function` on each host by itself, and returns all the results. If one host fails, all do."""
    if count() == 1:
        return [function()]
    result = None
    token = _is_alone.set(True)
    failure: BaseException | None = None
    try:
        result = function()
    except MucilError as error:
        failure = _SharedError(f"On host {jax.process_index()}: " if jax.process_index() else "", error)
    except (OSError, Stopped) as error:
        failure = error
    finally:
        _is_alone.reset(token)
    outcomes: list[tuple[Any, BaseException | None]] = gather((result, failure))
    for _, failure in outcomes:
        if failure is not None:
            raise failure
    return [result for result, _ in outcomes]


def together(function: Callable[[], T]) -> T:
    """Calls `function` as `on_each` does, but each host keeps its own result, which is not sent anywhere."""
    kept: list[T] = []
    on_each(lambda: kept.append(function()))
    return kept[0]


def leading(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function run on host 0 only, and return its result on all."""

    @functools.wraps(function)
    def led(*arguments: P.args, **named: P.kwargs) -> T:
        is_leader = not index()
        results: list[Any] = on_each(lambda: function(*arguments, **named) if is_leader else None)
        return results[0]

    return led


class Vote:
    """Lets all hosts act at the same step on what any of them wishes. Votes are read late, so that no device waits."""

    def __init__(self) -> None:
        self._pending: collections.deque[jax.Array] = collections.deque()

    def __call__(self, *wishes: bool) -> list[bool]:
        if count() == 1:
            return list(wishes)
        self._pending.append(parallel.sum_over_hosts(np.array(wishes, np.int32)))
        if len(self._pending) <= _VOTES_AHEAD:
            return [False] * len(wishes)
        return (parallel.unreplicate(self._pending.popleft()) > 0).tolist()
