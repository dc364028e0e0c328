"""The gradient loop over one experience."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import optax

from mucil_jax.config.schema import TrainConfig
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.runtime import hosts, parallel, stopping
from mucil_jax.runtime.progress import Advance, progress
from mucil_jax.training.memory import fitting_micro_batch
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.step import Objective, Scalars, Step, TrainState, make_optimizer, shared

PyTree = Any

_WORTH_SAVING_SECONDS = 30
_STEPS_AHEAD = 2  # Scalars are read this late, so that the device never waits for the host.


@dataclasses.dataclass(frozen=True)
class Task:
    """What to minimise, and on what.

    Attributes:
        objective: The loss.
        constants: Arrays that the loss needs, and that do not train.
        size: The number of new images.
        rows: Reads some of them, as a dict with `inputs` and `labels`.
        seed: The run's seed, and the experience's index.
        buffer: The exemplars to replay, if any.
        agem: Whether exemplars only constrain the gradient.
        score: Rates parameters on held-out images, higher being better. With it, the best epoch is kept.
        replay_share: The exemplars' share of each batch.
        optimizer: Builds the optimiser for a number of steps, in place of the usual one.
    """

    objective: Objective
    constants: PyTree
    size: int
    rows: Callable[[np.ndarray], dict[str, Any]]
    seed: tuple[int, int]
    buffer: buffers.Buffer | None = None
    agem: bool = False
    score: Callable[[PyTree], float] | None = None
    replay_share: float = 0.5
    optimizer: Callable[[int], optax.GradientTransformation] | None = None


def plan(task: Task, config: TrainConfig, params: PyTree) -> tuple[Step, int]:
    """Sizes the batch, and returns the step function with the number of steps in an epoch."""
    replayed = 0
    if task.buffer:
        replayed = min(max(int(config.batch_size * task.replay_share), 1), config.batch_size - 1)
    # With fewer new images than a batch holds, both parts shrink in proportion.
    new = min(config.batch_size - replayed, task.size)
    replayed = math.ceil(replayed * new / (config.batch_size - replayed))
    per_epoch = math.ceil(task.size / new)
    micro_batch = config.micro_batch_size or fitting_micro_batch(
        task.objective, params, task.constants, task.rows(np.zeros(1, int))
    )
    steps = per_epoch * config.epochs
    optimizer = task.optimizer(steps) if task.optimizer else make_optimizer(config, steps)
    micro_batch = min(hosts.gather(micro_batch))  # All hosts must compile one program.
    step = Step(
        objective=task.objective,
        optimizer=optimizer,
        new=new,
        replayed=replayed,
        agem=task.agem,
        micro_batch=micro_batch,
    )
    return step, per_epoch


def batches(task: Task, size: int, first: int, last: int) -> Iterator[tuple[PyTree, PyTree, PyTree]]:
    """Yields the rows, mask and seed of steps `first` to `last - 1`, on the devices.

    The next batch is read during each step. A host reads only the rows that its own devices take.
    """
    per_epoch = math.ceil(task.size / size)
    part, padded = parallel.own_part(size)
    orders: dict[int, np.ndarray] = {}

    def read(step: int) -> tuple[PyTree, PyTree, PyTree]:
        epoch, position = divmod(step, per_epoch)
        if epoch not in orders:
            orders.clear()
            orders[epoch] = np.random.RandomState([*task.seed, epoch]).permutation(task.size)
        chosen = orders[epoch][position * size : (position + 1) * size][part]
        rows, mask = parallel.split((task.rows(chosen), np.ones(len(chosen), bool)), padded)
        return rows, mask, parallel.replicate(np.array([*task.seed, step], np.uint32))

    with ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(read, min(first, last - 1))
        for step in range(first, last):
            ready = upcoming
            upcoming = reader.submit(read, min(step + 1, last - 1))
            yield ready.result()


def fit(params: PyTree, task: Task, config: TrainConfig, monitor: Monitor) -> PyTree:
    """Trains `params` with a fresh optimiser, from the monitor's checkpoint if it has one."""
    step_function, per_epoch = plan(task, config, params)
    total = per_epoch * config.epochs
    # The best validation score so far, and the parameters that had it.
    best = (np.float64(-np.inf), params if task.score else None)
    first, (state, best) = monitor.restore((TrainState(params, step_function.optimizer.init(params)), best))
    state, constants, buffer = parallel.replicate((state, task.constants, task.buffer))
    run_step = parallel.pmap(shared(step_function), donate=(0,))
    saved_at = time.monotonic()
    vote = hosts.Vote()
    with progress(monitor.title, total, first) as advance:
        watch = _Watch(monitor, advance)
        for done, batch in enumerate(batches(task, step_function.new, first, total), first + 1):
            state, scalars = run_step(state, constants, buffer, *batch)
            watch.add(done, scalars)
            if task.score and done % per_epoch == 0:
                params = watch.checked(state.params)
                score = task.score(params)
                monitor.log(done, {"validation_accuracy": score})
                if score >= best[0]:
                    best = (np.float64(score), params)
            is_due, must_stop = vote(time.monotonic() - saved_at >= config.checkpoint_seconds, stopping.is_requested())
            if done < total and (is_due or must_stop):
                monitor.save(done, (watch.checked(state), best))
                saved_at = time.monotonic()
                vote = hosts.Vote()
                if must_stop:
                    raise stopping.Stopped
        params = watch.checked(state.params)
    # The method has more to do before its own checkpoint, and a long stage must not be lost with that.
    if any(hosts.gather(stopping.is_requested() or time.monotonic() - saved_at > _WORTH_SAVING_SECONDS)):
        monitor.save(total, (watch.checked(state), best))
        hosts.together(stopping.check)
    monitor.end_stage(total)
    return best[1] if task.score else params


class _Watch:
    """Logs each step's scalars, and stops the run when one is not finite."""

    def __init__(self, monitor: Monitor, advance: Advance) -> None:
        self._monitor = monitor
        self._advance = advance
        self._step = 0
        self._pending: collections.deque[tuple[int, Scalars]] = collections.deque()

    def add(self, step: int, scalars: Scalars) -> None:
        """Starts copying a step's scalars to the host, and logs those of earlier steps."""
        self._pending.append((step, jax.copy_to_host_async(scalars)))
        self._read(leave=_STEPS_AHEAD)

    def checked(self, replicated: PyTree) -> PyTree:
        """Returns a host copy of the state, after checking that it and every step so far are finite."""
        self._read(leave=0)
        tree = parallel.unreplicate(replicated)
        self._require_finite("A parameter", jax.tree.leaves(tree))
        return tree

    def _read(self, leave: int) -> None:
        """Checks and logs the waiting scalars, but for those of the last `leave` steps."""
        while len(self._pending) > leave:
            self._step, replicated = self._pending.popleft()
            scalars = {name: float(value) for name, value in parallel.unreplicate(replicated).items()}
            self._require_finite("The loss or its gradient", list(scalars.values()))
            self._monitor.log(self._step, scalars)
            self._advance(note=f"loss {scalars['loss']:.3f}")

    def _require_finite(self, what: str, values: list[Any]) -> None:
        if not all(np.isfinite(value).all() for value in values):
            fix = Fix(
                "Lower ", Setting("train.learning_rate"), " or set ", Setting("train.clip_norm"), ", in a new workdir."
            )
            raise ConfigError(
                f"{what} is NaN or infinite ({self._monitor.title}, step {self._step}). The run has stopped, and any "
                "earlier checkpoint is intact.",
                fix,
            )
