"""Spreading work over devices. This is the only module that calls `jax.pmap`.

JAX never drops a function that `pmap` has compiled. So such a function takes weights as arguments, and holds no
encoder.
"""

import contextlib
import dataclasses
import functools
import importlib.util
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.errors import Fix, ResourceError, Setting
from mucil_jax.runtime import deferred, storage
from mucil_jax.runtime.deferred import Array, jax, jnp
from mucil_jax.runtime.progress import log

AXIS = "batch"

_ALIGNMENT = 64
_MOST_MEMORY_MAPS = 30_000
_MAPS_WORTH_FREEING = 5_000

_maps_not_freed = 0  # The maps that the last clearing left, which are the application's own.

PyTree = Any


def device_count() -> int:
    """Counts the devices of this host."""
    return jax.local_device_count()


def rows_per_device() -> int:
    """Returns how many images a device predicts at once. A CPU is fastest when their activations fit its caches."""
    return 8 if jax.default_backend() == "cpu" else 64


def has_only_cpus() -> bool:
    """Tells whether JAX runs on the CPU. It is imported for that only if a plug-in for another device is there."""
    has_plugin = any(importlib.util.find_spec(name) for name in ("jax_plugins", "libtpu"))
    return not has_plugin or jax.default_backend() == "cpu"


def describe_devices() -> list[str]:
    """Names the kind of each device, on all hosts."""
    return [device.device_kind for device in jax.devices()]


def keep_compiled_code() -> None:
    """Keeps compiled programs in our cache for the next process, unless the user has chosen another folder.

    If JAX is not imported yet, that is done when something first needs it.
    """
    deferred.when_jax_is_used(_keep_compiled_code)


def _keep_compiled_code() -> None:
    explain_damaged_code()
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(storage.cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@functools.cache
def explain_damaged_code() -> None:
    """Adds the remedy to JAX's warning of a cached program that it cannot read, which it never writes again."""
    show_others = warnings.showwarning

    def show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not str(message).startswith("Error reading persistent compilation cache"):
            return show_others(message, *details, **named)
        folder = jax.config.jax_compilation_cache_dir  # type: ignore[attr-defined]
        return log.warning("%s. It is compiled again, which only costs time. To mend that, empty %s.", message, folder)

    warnings.showwarning = show


def memory_maps() -> int:
    """Counts this process's memory maps, or returns 0 where the system does not tell."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


def limit_compiled_code(gather: Callable[[bool], list[bool]] = lambda own: [own]) -> None:
    """Drops JAX's compiled programs if they have piled up. With `hosts.gather`, all hosts do so together.

    JAX keeps the programs for every number of classes so far. On a CPU each of their kernels holds memory maps, and
    the process aborts when those pass Linux's usual limit of 65,530.
    """
    global _maps_not_freed
    if any(gather(memory_maps() > max(_MOST_MEMORY_MAPS, _maps_not_freed + _MAPS_WORTH_FREEING))):
        jax.clear_caches()
        _maps_not_freed = memory_maps()


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Turns running out of device memory into a message that names the settings to lower."""
    batch = Fix("Set ", Setting("train.micro_batch_size"), " lower (try 4), which does not change the result.")
    replay = Fix("Or lower ", Setting("replay.size"), ".")
    try:
        yield
    except MemoryError as error:
        probes = Fix("Or lower ", Setting("eval.probe_per_class"), ", or set ", Setting("eval.concepts", "false"), ".")
        raise ResourceError("This machine ran out of memory.", batch, replay, probes) from error
    except (RuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise ResourceError("The device ran out of memory.", batch, replay) from error


def pmap(function: Callable[..., PyTree], donate: tuple[int, ...] = ()) -> Callable[..., PyTree]:
    """Compiles `function` for every device of every host.

    Each argument has a leading axis over this host's devices: see `replicate` and `split`. On a CPU nothing is
    donated, because XLA would then copy each array before updating it in place, which is slower than writing a new one.
    """
    return jax.pmap(function, axis_name=AXIS, donate_argnums=() if jax.default_backend() == "cpu" else donate)


def local_pmap(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Compiles `function` for this host's devices alone."""
    return jax.pmap(function, axis_name=AXIS, devices=jax.local_devices())


def total(tree: PyTree) -> PyTree:
    """Sums over devices. Call it inside `pmap`."""
    if jax.lax.axis_size(AXIS) == 1:  # XLA would still copy every array.
        return tree
    return jax.lax.psum(tree, AXIS)


@functools.cache
def _summing() -> Callable[..., PyTree]:
    return pmap(lambda rows: total(rows[0]))


def sum_over_hosts(array: np.ndarray) -> Array:
    """Starts summing an array over hosts, and returns without waiting for the result."""
    return _summing()(split(array[None], 1))


def own_part(size: int) -> tuple[slice, int]:
    """Returns the rows of a batch that this host's devices take, and how many those are with their padding."""
    count = -(-size // jax.device_count()) * device_count()
    return slice(jax.process_index() * count, (jax.process_index() + 1) * count), count


def own_rows(rows: Array) -> Array:
    """Takes this device's part, as `split` would deal it, of an array that all hold. Call it inside `pmap`."""
    devices = jax.lax.axis_size(AXIS)
    size = -(-len(rows) // devices)
    padded = jnp.pad(rows, [(0, size * devices - len(rows))] + [(0, 0)] * (rows.ndim - 1))
    return jax.lax.dynamic_slice_in_dim(padded, jax.lax.axis_index(AXIS) * size, size)


def _sharding() -> "jax.sharding.NamedSharding":
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(AXIS))


@dataclasses.dataclass(frozen=True, eq=False)
class OnDevices:
    """A tree that is replicated already. `replicate` hands it on, so that several functions can share one copy."""

    tree: PyTree


def replicate(tree: PyTree) -> PyTree:
    """Puts a fresh copy of `tree` on every device, so donating the result leaves `tree` valid."""
    sharding = _sharding()

    def copy(leaf: Any) -> PyTree:
        if isinstance(leaf, OnDevices):
            return leaf.tree
        row = leaf[None] if isinstance(leaf, jax.Array) else np.array(leaf)[None]
        copies = [jax.device_put(row, device, may_alias=False) for device in jax.local_devices()]
        return jax.make_array_from_single_device_arrays((len(copies), *row.shape[1:]), sharding, copies)

    return jax.tree.map(copy, tree)


def handed_over(tree: PyTree) -> OnDevices:
    """Replicates NumPy arrays that will be neither changed nor donated. A CPU uses one in place if it is `aligned`."""
    sharding = _sharding()

    def share(leaf: np.ndarray) -> Array:
        copies = [jax.device_put(leaf[None], device, may_alias=True) for device in jax.local_devices()]
        return jax.make_array_from_single_device_arrays((len(copies), *leaf.shape), sharding, copies)

    return OnDevices(jax.tree.map(share, tree))


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Returns an empty array that starts at an address which suits XLA."""
    size = math.prod(shape) * dtype.itemsize
    room = np.empty(size + _ALIGNMENT, np.uint8)
    start = -room.ctypes.data % _ALIGNMENT
    return room[start : start + size].view(dtype).reshape(shape)


def unreplicate(tree: PyTree) -> PyTree:
    """Fetches the first device's copy to the host."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_shards[0].data)[0], tree)


def split(tree: PyTree, size: int) -> PyTree:
    """Pads rows with zeros to `size` or just above, and deals them to this host's devices in equal parts."""
    devices = device_count()
    each = -(-size // devices)

    def deal(rows: np.ndarray) -> np.ndarray:
        if len(rows) < each * devices:
            rows = np.pad(rows, [(0, each * devices - len(rows))] + [(0, 0)] * (rows.ndim - 1))
        return rows.reshape(devices, each, *rows.shape[1:])

    return jax.device_put(jax.tree.map(deal, tree), _sharding())


class RowMap:
    """Runs `function(shared, rows)` on this host's devices, for any number of NumPy rows, and returns such rows.

    It always runs at one shape, `per_device` rows on each device. So it compiles once, and a row's result does not
    depend on how many rows came with it. `has_run` tells whether it has compiled by now.
    """

    def __init__(self, function: Callable[[PyTree, PyTree], PyTree], shared: PyTree, per_device: int) -> None:
        self.batch_size = per_device * device_count()
        self.has_run = False
        self._function = local_pmap(function)
        self._shared = replicate(shared)

    def __call__(self, rows: PyTree) -> PyTree:
        count = len(jax.tree.leaves(rows)[0])
        # With no rows, one batch of padding still gives the outputs their shapes.
        parts = [self._run(rows, start) for start in range(0, max(count, 1), self.batch_size)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:count], *parts)

    def _run(self, rows: PyTree, start: int) -> PyTree:
        batch = jax.tree.map(lambda leaf: np.asarray(leaf[start : start + self.batch_size]), rows)
        outputs = self._function(self._shared, split(batch, self.batch_size))
        self.has_run = True
        return jax.tree.map(lambda leaf: np.asarray(leaf).reshape(self.batch_size, *leaf.shape[2:]), outputs)
