"""An ordered map on Ray Data, which does the scheduling, and repeats the work of a worker or a node that dies.

Work, items and results travel as pickles, in a column of bytes. So a worker can compare its software with the driver's
before it runs any of them.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import itertools
import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import ray
from ray import cloudpickle

from mucil_jax.errors import ConfigError, MucilError, ResourceError, UnsupportedError
from mucil_jax.runtime import cluster, parallel, progress
from mucil_jax.runtime.cluster import Item, Result
from mucil_jax.runtime.progress import Progress, log

# Ray Data needs its input at the start, so a long map is run in rounds. Workers idle only at a round's end.
_ROUND_ITEMS_A_WORKER = 64
_ROUND_BYTES = 2**28
_LIBRARIES = ("numpy", "pillow", "pillow-heif", "simplejpeg", "jaxlib", "flax", "onnx", "onnxruntime")


class _Job(NamedTuple):
    """What all the items of one map share.

    Attributes:
        key: The same for maps with the same work, which a worker then loads once.
        software: The driver's.
        folder: The driver's working folder, where relative paths start.
        work: The pickled function, in Ray's object store.
        on_gpus: Whether each worker has a GPU, and not one core.
    """

    key: str
    software: dict[str, str]
    folder: Path
    work: Any
    on_gpus: bool


class _Outcome(NamedTuple):
    result: Any = None
    error: MucilError | None = None
    notices: tuple[Progress, ...] = ()


def mapped(
    work: Callable[[Item], Result], items: Iterable[Item], suits_gpus: bool, connect: Callable[[], None]
) -> Generator[Result, None, None]:
    """Does what `cluster.mapped` says. It calls `connect` once it has an item."""
    pickles = map(_pickled, items)
    job = None
    told: set[Progress] = set()  # Each worker says the same as it loads the encoder.
    for first in pickles:
        connect()
        resources = ray.cluster_resources()
        if job is None:
            on_gpus = suits_gpus and resources.get("GPU", 0) >= 1
            code = _pickled(work)
            key = hashlib.sha256(code + bytes(Path.cwd())).hexdigest()
            job = _Job(key, software(), Path.cwd(), ray.put(code), on_gpus)
        if not (workers := int(resources.get("GPU" if job.on_gpus else "CPU", 0))):
            log.warning("The cluster has no worker yet. Waiting for one.")
            workers = 1
        with contextlib.closing(_run(job, _round(itertools.chain([first], pickles), workers), workers)) as outcomes:
            for outcome in outcomes:
                for it in itertools.filterfalse(told.__contains__, outcome.notices):
                    told.add(it)
                    log.log(logging.WARNING if it.is_warning else logging.INFO, it.notice)
                if outcome.error:
                    raise outcome.error
                yield outcome.result


def _pickled(value: object) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise UnsupportedError(f"An image or a plug-in cannot be sent to Ray's workers: {error}.") from error


def _round(pickles: Iterator[bytes], workers: int) -> list[bytes]:
    taken = []
    size = 0
    for item in itertools.islice(pickles, _ROUND_ITEMS_A_WORKER * max(workers, 8)):
        taken.append(item)
        if (size := size + len(item)) > _ROUND_BYTES:
            break
    return taken


def _run(job: _Job, pickles: list[bytes], workers: int) -> Generator[_Outcome, None, None]:
    """Runs one round, with a block for each item."""
    import ray.data
    from ray.data.exceptions import ExecutionTimeoutError

    with _quiet():
        items = ray.data.from_items([{"pickle": it} for it in pickles], override_num_blocks=len(pickles))
        items.context.execution_options.preserve_order = True
        items.context.enable_progress_bars = False
        options: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow"}  # On GPUs, Ray needs a size.
        if job.on_gpus:  # JAX keeps its GPU for as long as its process lives, so that must be an actor's.
            pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=min(workers, len(pickles)))
            results = items.map_batches(_Worker, fn_constructor_args=[job], compute=pool, num_gpus=1, **options)
        else:  # A dead node's tasks move to the other nodes, while its actors would wait for a free core.
            results = items.map_batches(_work_on, fn_args=[job], num_cpus=1, **options)
        try:
            for block in results.iter_batches(prefetch_batches=0, **options):
                yield from map(pickle.loads, block["pickle"].to_pylist())
        except ExecutionTimeoutError as error:
            raise ResourceError("No worker of Ray has finished anything for a long time. Check its nodes.") from error
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ResourceError(f"A worker of Ray has failed: {cause} Every node needs the same packages.") from error


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Keeps Ray Data's plans, advice and tracebacks off the terminal. They are still in its log files."""
    handlers = [it for it in logging.getLogger("ray.data").handlers if isinstance(it, logging.StreamHandler)]
    levels = [it.level for it in handlers]
    for handler in handlers:
        handler.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for handler, level in zip(handlers, levels, strict=True):
            handler.setLevel(level)


@functools.cache
def software() -> dict[str, str]:
    """Returns the version of all that decides a worker's results. Ours is a digest, so an edited copy differs too."""
    package = Path(__file__).parents[1]
    code = hashlib.sha256()
    for file in sorted(package.rglob("*.py")):
        if file.parent != package / "configs":  # Only a wheel has them there.
            code.update(file.read_bytes())
    versions = {"mucil-jax": code.hexdigest()[:12]} | dict.fromkeys(_LIBRARIES, "none")
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


_loaded: dict[str, Callable[[Any], Any]] = {}  # In a worker: the work of the latest job, by its key.


def _work_of(job: _Job) -> Callable[[Any], Any]:
    """Returns this process's copy of a job's work, or raises if its results might not be the driver's."""
    if job.key not in _loaded:
        own = software()
        if other := [f"{name} {own.get(name)}, not {it}" for name, it in job.software.items() if own.get(name) != it]:
            raise ResourceError(
                f"The worker on {ray.util.get_node_ip_address()} has {'; '.join(other)}, so its results might differ. "
                "Install the same packages on every node."
            )
        try:
            os.chdir(job.folder)
        except OSError:  # Photos in a store need no shared folder. But a relative path must not find another photo.
            os.chdir(Path(__file__).parent)
        if not job.on_gpus:
            os.environ[cluster.CORES] = "1"
            os.environ["JAX_PLATFORMS"] = "cpu"
        parallel.keep_compiled_code()
        _loaded.clear()
        _loaded[job.key] = pickle.loads(ray.get(job.work))
    return _loaded[job.key]


def _work_on(block: pa.Table, job: _Job) -> pa.Table:
    """Works on a block's items. Our own errors are returned, since Ray would wrap them in a traceback."""
    outcomes = []
    for item in block["pickle"].to_pylist():
        reports: list[Progress] = []
        try:
            with progress.listening(reports.append), parallel.memory_errors():
                outcome = _Outcome(result=_work_of(job)(pickle.loads(item)))
        except ConfigError as error:  # The driver has passed the same checks, so this node differs.
            outcome = _Outcome(error=ConfigError(f"On the worker at {ray.util.get_node_ip_address()}: ", error))
        except MucilError as error:
            outcome = _Outcome(error=error)
        outcomes.append(outcome._replace(notices=tuple(it for it in reports if it.notice)))
    return pa.table({"pickle": pa.array(map(cloudpickle.dumps, outcomes), pa.large_binary())})


class _Worker:
    """`_work_on` as an actor."""

    def __init__(self, job: _Job) -> None:
        self._job = job

    def __call__(self, block: pa.Table) -> pa.Table:
        return _work_on(block, self._job)
