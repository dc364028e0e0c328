"""The paths that only an accelerator takes, as far as a CPU can check them."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.pallas import tpu as pallas_tpu

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.nn import block, fused
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import batches, fit, plan
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import Batch, TrainState
from tests.training import steps

BACKEND = jax.default_backend()
# On a CPU, XLA stands in behind the same call as cuDNN, and the TPU's kernel is interpreted.
KERNELS = {
    "cudnn": fused.cudnn if BACKEND == "gpu" else functools.partial(fused.cudnn, implementation="xla"),
    "pallas": fused.pallas,
}
LOWERED = {"train.precision": "bfloat16", "model.depth": 2}


def interpreted():
    return contextlib.nullcontext() if BACKEND == "tpu" else pallas_tpu.force_tpu_interpret_mode()


def relative_error(ours, true):
    return np.linalg.norm(np.float32(ours) - true) / np.linalg.norm(true)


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


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("is_masked", [False, True])
def test_a_kernel_has_plain_attentions_outputs_and_gradients(name, is_masked):
    random = np.random.RandomState(0)
    operands = [random.randn(2, 1, length, 64).astype(np.float32) for length in (9, 131, 131)]
    mask = jnp.asarray(random.rand(2, 131) < 0.5) if is_masked else None
    dtype, tolerance = (np.float32, 1e-5) if BACKEND == "cpu" else (jnp.bfloat16, 2e-2)

    def results(attend, dtype):
        output, pull = jax.vjp(attend, *(x.astype(dtype) for x in operands))
        return output, *pull(jnp.sin(output))

    true = results(lambda *x: block.attention(*x, mask[:, None, None] if is_masked else None), np.float32)
    with interpreted():
        ours = results(lambda *x: KERNELS[name](*x, mask), dtype)
    assert max(map(relative_error, ours, true)) < tolerance


@pytest.mark.skipif(BACKEND != "cpu", reason="the kernels need bfloat16 there")
@pytest.mark.parametrize("name", KERNELS)
def test_mucils_gradient_is_the_same_through_a_kernel(name, monkeypatch):
    true, calls = gradient({"model.depth": 2}), []
    monkeypatch.setattr(fused, "kernel_for", lambda *_, **__: calls.append(1) or KERNELS[name])
    with interpreted():
        assert_same_gradient(gradient({"model.depth": 2}), true, 1e-4)
    assert calls


@pytest.mark.parametrize("values", [{}, {"model.attention": "linear"}, steps.CASES["plus"]])
def test_bfloat16_gives_float32_gradients_that_are_close(values):
    ours, true = gradient(values | LOWERED, rows=16), gradient(values | {"model.depth": 2}, rows=16)
    assert_same_gradient(ours, true, 0.1)
    assert relative_error(ours["grounding"]["kernel"], true["grounding"]["kernel"]) > 1e-4


def unsupported(*_):
    raise NotImplementedError("The head dim must be a multiple of 8")


def forgetful(queries, keys, values, mask):
    return KERNELS["cudnn"](queries, jax.lax.stop_gradient(keys), values, mask)


@pytest.mark.parametrize(
    ("kernel", "notice"), [(KERNELS["cudnn"], ""), (unsupported, "head dim"), (forgetful, "off by")]
)
def test_a_kernel_is_used_only_where_it_proves_right(kernel, notice, monkeypatch, log):
    monkeypatch.setitem(fused.KERNELS, BACKEND, kernel)
    found = []
    jax.eval_shape(lambda x: found.append(fused.kernel_for(x, 70, True)), jnp.zeros((2, 2, 5, 64), jnp.bfloat16))
    assert found == [None if notice else kernel]
    assert notice in log.text
    assert fused.kernel_for(jnp.zeros((2, 2, 5, 64)), 70, True) is None


def program(values):
    config, task, params = steps.setup(values, tokens=65)
    step, _ = plan(task, config.train, params)
    shared = parallel.replicate((TrainState(params, step.optimizer.init(params)), task.constants, task.buffer))
    (batch,) = batches(task, step.new, 0, 1)
    return parallel.pmap(step, donate=(0,)), (*shared, *batch)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("case", ["agem", "plus"])
def test_the_step_lowers_for_accelerators(case, platform, monkeypatch):
    kernel = fused.pallas if platform == "tpu" else None  # cuDNN's cannot be traced without the library.
    monkeypatch.setattr(fused, "kernel_for", lambda *_, **__: kernel)
    run, arguments = program(steps.CASES[case] | LOWERED)
    text = jax.export.export(jax.jit(run), platforms=[platform])(*arguments).mlir_module()
    assert "bf16" in text
    assert ("tpu_custom_call" in text) == (platform == "tpu" and case != "plus")


def test_a_step_reuses_its_states_memory_and_moves_nothing_to_or_from_the_host():
    run, (state, *rest) = program({})
    with jax.transfer_guard("disallow"):
        jax.block_until_ready(run(state, *rest))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state))


class Awaited:
    """Stands for a step's output, and tells when the host does anything with it that would wait for the device."""

    def __init__(self, array, tell):
        self.array, self.tell, self.copy_to_host_async = array, tell, array.copy_to_host_async

    def __getattr__(self, name):
        self.tell()
        return getattr(self.array, name)


def test_the_loop_waits_for_no_step_until_two_more_are_on_their_way(monkeypatch):
    started, waits, pmap = [], set(), parallel.pmap

    def watched_pmap(function, donate):
        run = pmap(function, donate)

        def watched(*arguments):
            started.append(step := len(started) + 1)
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
