"""The layers whose gradients are written out give what JAX derives from the plain formulas."""

from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mucil_jax.nn import blocked_attention
from mucil_jax.nn.gradients import written_out
from mucil_jax.nn.layers import WEIGHT_INIT, Dense, LayerNorm

RANDOM = np.random.RandomState(0)
ROWS = (3 + 2 * RANDOM.randn(2, 7, 6)).astype(np.float32)


@pytest.fixture(params=["cpu", "gpu"])
def backend(request):
    """Each has its own way to the same results."""
    with mock.patch("jax.default_backend", return_value=request.param):
        yield request.param


@written_out()
def with_gradients(function, *arguments):
    def loss(arguments):
        outputs = function(*arguments)
        return sum(jnp.sin(it.astype(jnp.float32)).sum() for it in jax.tree.leaves(outputs)), outputs

    return jax.jit(jax.grad(loss, has_aux=True))(arguments)


def assert_close(ours, plain, tolerance):
    for own, true in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
        assert own.shape == true.shape
        assert np.linalg.norm(np.float32(own) - true) <= tolerance * np.linalg.norm(true)


@pytest.mark.parametrize(
    ("ours", "flax", "tolerance"),
    [
        (Dense(9), nn.Dense(9, kernel_init=WEIGHT_INIT), 1e-5),
        (Dense(4, use_bias=False), nn.Dense(4, kernel_init=WEIGHT_INIT, use_bias=False), 1e-5),
        (Dense(9, "bfloat16"), nn.Dense(9, kernel_init=WEIGHT_INIT), 0.03),
        (LayerNorm(1e-2), nn.LayerNorm(1e-2), 1e-5),
    ],
)
def test_a_layer_has_the_parameters_results_and_gradients_of_flaxs(ours, flax, tolerance, backend):
    params = ours.init(jax.random.key(0), ROWS)
    jax.tree.map(np.testing.assert_array_equal, params, flax.init(jax.random.key(0), ROWS))
    random = np.random.RandomState(1)
    params = jax.tree.map(lambda it: it + 0.2 * random.randn(*it.shape), params)
    assert_close(with_gradients(ours.apply, params, ROWS), with_gradients(flax.apply, params, ROWS), tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03)])
@pytest.mark.parametrize("weights_at_once", [1, 4 * 35, 10**6])
def test_attention_in_blocks_equals_plain_attention(precision, tolerance, weights_at_once, backend, monkeypatch):
    limit = "_WEIGHTS_FOR_A_CORE" if backend == "cpu" else "_WEIGHTS_FOR_AN_ACCELERATOR"
    monkeypatch.setattr(blocked_attention, limit, weights_at_once)
    monkeypatch.setattr(blocked_attention, "cores", lambda: 1)
    random = np.random.RandomState(2)
    arrays = [random.randn(*shape).astype(np.float32) for shape in ((3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 4))]
    bias = random.randn(7).astype(np.float32)

    def plain(queries, keys, values):
        logits = queries @ keys.mT / 2 + bias
        return jax.nn.softmax(logits) @ values, jax.nn.logsumexp(logits, axis=-1, keepdims=True)

    def ours(*arrays):
        return blocked_attention.attend(*(it.astype(precision) for it in arrays), bias)

    assert_close(with_gradients(ours, *arrays), with_gradients(plain, *arrays), tolerance)
    assert ("scan" in str(jax.make_jaxpr(ours)(*arrays))) == (weights_at_once < 6 * 35)
