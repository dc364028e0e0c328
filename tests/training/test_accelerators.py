"""The paths that only an accelerator takes, as far as a CPU can check them."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.nn.gradients import written_out
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import batches, fit, plan
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import Batch, TrainState
from tests.training import steps

BFLOAT16 = {"train.precision": "bfloat16", "model.depth": 2}


def relative_error(ours, true):
    return np.linalg.norm(np.float32(ours) - true) / np.linalg.norm(true)


@written_out()
def gradient(values, rows=2):
    _, task, params = steps.setup(values, tokens=65)
    # Larger weights, or attention is nearly uniform and a wrong gradient through it would not show.
    params = jax.tree.map(lambda leaf: 20 * leaf if leaf.ndim == 2 else leaf, params)
    seeds = jax.random.key_data(jax.random.split(jax.random.key(0), rows))
    batch = Batch(task.rows(np.arange(rows)), np.ones(rows, bool), np.zeros(rows, bool), seeds)
    constants = jax.tree.map(jnp.asarray, task.constants)
    totals = task.objective.totals(constants, batch)
    return jax.jit(jax.grad(lambda params: task.objective.losses(params, constants, batch, totals)["loss"]))(params)


def assert_same_gradient(ours, true, tolerance):
    for (path, leaf), expected in zip(jax.tree.leaves_with_path(ours), jax.tree.leaves(true), strict=True):
        assert leaf.dtype == np.float32
        if leaf.ndim == 2:
            assert relative_error(leaf, expected) < tolerance, path


@pytest.mark.parametrize("values", [{}, {"model.attention": "linear"}, steps.CASES["plus"]])
def test_bfloat16_gives_float32_gradients_that_are_close(values):
    ours = gradient(values | BFLOAT16, rows=16)
    true = gradient(values | {"model.depth": 2}, rows=16)
    assert_same_gradient(ours, true, 0.1)
    assert relative_error(ours["grounding"]["kernel"], true["grounding"]["kernel"]) > 1e-4


def program(values):
    config, task, params = steps.setup(values, tokens=65)
    step, _ = plan(task, config.train, params)
    shared = parallel.replicate((TrainState(params, step.optimizer.init(params)), task.constants, task.buffer))
    (batch,) = batches(task, step.new, 0, 1)
    with mock.patch("jax.default_backend", return_value="gpu"):  # A CPU's step donates nothing.
        return parallel.pmap(step, donate=(0,)), (*shared, *batch)


@pytest.mark.parametrize("case", ["agem", "plus"])
def test_the_step_lowers_for_accelerators(case):
    run, arguments = program(steps.CASES[case] | BFLOAT16)
    with mock.patch("jax.default_backend", return_value="gpu"):
        exported = jax.export.export(jax.jit(run), platforms=["cuda", "tpu"])(*arguments)
    assert "bf16" in exported.mlir_module()


def test_a_step_reuses_its_states_memory_and_moves_nothing_to_or_from_the_host():
    run, (state, *rest) = program({})
    with jax.transfer_guard("disallow"):
        jax.block_until_ready(run(state, *rest))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


class Awaited:
    """Stands for a step's output, and tells when the host does anything with it that would wait for the device."""

    def __init__(self, array, tell):
        self.array = array
        self.tell = tell
        self.copy_to_host_async = array.copy_to_host_async

    def __getattr__(self, name):
        self.tell()
        return getattr(self.array, name)


def test_the_loop_waits_for_no_step_until_two_more_are_on_their_way(monkeypatch):
    started = []
    waits = set()
    pmap = parallel.pmap

    def watched_pmap(function, donate):
        run = pmap(function, donate)

        def watched(*arguments):
            step = len(started) + 1
            started.append(step)
            outputs = run(*jax.tree.map(lambda it: it.array if isinstance(it, Awaited) else it, arguments))
            return jax.tree.map(lambda it: Awaited(it, lambda: waits.add((step, len(started)))), outputs)

        return watched

    monkeypatch.setattr(parallel, "pmap", watched_pmap)
    config, task, params = steps.setup({"train.epochs": 3})
    fit(params, task, config.train, Monitor())
    last = len(started)
    assert last > 4
    assert waits == {(step, min(step + 2, last)) for step in range(1, last + 1)}


def test_an_encoder_in_bfloat16_is_close_and_has_a_cache_of_its_own(encoders):
    true, ours = (
        load_image_encoder(ImageEncoderConfig(name=str(encoders / "vit"), precision=it))
        for it in ("float32", "bfloat16")
    )
    pixels = np.random.RandomState(0).randint(0, 256, (3, 8, 8, 3), np.uint8)
    assert 1e-4 < relative_error(ours.apply(ours.params, pixels), true.apply(true.params, pixels)) < 0.02
    assert ours.fingerprint != true.fingerprint
