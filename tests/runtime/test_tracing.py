"""NumPy code gives the same in a graph, for any number of photos; and what cannot be exported is refused."""

import numpy as np
import onnx
import onnxruntime
import pytest

from mucil_jax.nn.squashing import sigmoid, softmax
from mucil_jax.runtime import tracing
from mucil_jax.runtime.graphs import Graph

X = np.random.RandomState(0).randn(5, 4, 6).astype(np.float32)
WEIGHTS = np.random.RandomState(1).randn(6, 3)

CODE = {
    "indexing": lambda x: x[:, 1, ::-2][:, None] + x[..., -1, None][:, 1:],
    "products": lambda x: WEIGHTS.T.astype(np.float16) @ x.swapaxes(-1, 1) + (x @ WEIGHTS[:, 0])[:, None],
    "masks as numbers": lambda x: (x > 0).sum(axis=1) / 4 @ (WEIGHTS > 0),
    "reductions": lambda x: x.max(axis=1, keepdims=True) - x.min(axis=-1)[..., None] * x.mean(axis=2, keepdims=True),
    "reshaping": lambda x: (x.reshape(-1, x.shape[2]) @ WEIGHTS).reshape(*x.shape[:2], 3),
    "positions": lambda x: np.stack([x.argmax(axis=1), x.argmin(axis=1)], axis=-1),
    "taking": lambda x: np.take_along_axis(x, x.sum(axis=2, keepdims=True).argmax(axis=1, keepdims=True), axis=1),
    "joining": lambda x: np.concatenate([np.pad(x, [(0, 0), (1, 2), (0, 0)]), np.full_like(x, 2), x > 0], axis=1),
    "choosing": lambda x: np.where(~(x < 0) & (x <= 1) | (x != x[:, :1]) & (x >= 2), 1, np.clip(x, -1, 0.5)),
    "sorting": lambda x: np.sort(x, axis=1)[:, -2:],
    "squashing": lambda x: softmax(200 * x) + sigmoid(200 * x) + np.log(np.sqrt(np.minimum(abs(x), 1)) ** 3),
    "half precision": lambda x: 1000 * (x - x.astype(np.float16)),
}


def written(code):
    graph = Graph()
    code(tracing.Traced(graph.input("x", np.float32, ["batch", *X.shape[1:]]), X[:1])).declare_output("y")
    return graph.to_bytes()


@pytest.mark.parametrize("name", CODE)
def test_the_graph_gives_what_numpy_does(name):
    graph = written(CODE[name])
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph)
    for x in (X, X[3:4]):
        (found,) = session.run(None, {"x": x})
        expected = CODE[name](x)
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    "code",
    [
        lambda x: x[0],
        lambda x: x.sum(axis=0),
        lambda x: x.swapaxes(0, 1),
        lambda x: x[:, np.array([0, 1])],
        lambda x: x if x.max(axis=1) else -x,
        np.asarray,
        np.tanh,
        np.cumsum,
    ],
)
def test_what_cannot_be_exported_is_refused(code):
    with pytest.raises(TypeError, match=r"export|tanh|cumsum"):
        written(code)


def test_the_file_holds_each_weight_once_as_it_is_stored_and_none_that_is_unused():
    half = np.ones((6, 10_000), np.float16)

    def code(x):
        _ = x @ (2 * half)
        return x @ half + (-x) @ half.copy()

    assert half.nbytes < len(written(code)) < 1.05 * half.nbytes
