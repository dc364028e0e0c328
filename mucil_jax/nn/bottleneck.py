"""The parts of concept bottleneck models on pooled features (Koh et al., 2020)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime.deferred import Array, jax, jnp

Layer = dict[str, Any]  # A linear layer's `kernel` and `bias`.


def unit_features(pooled: Float[Any, "*image pooled width"]) -> Float[Any, "*image features"]:
    """Scales each of an image's pooled vectors to unit length, and joins them. It takes NumPy and JAX arrays."""
    *images, vectors, width = pooled.shape
    return unit_length(pooled, epsilon=1e-12).reshape(*images, vectors * width)


def linear(layer: Layer, x: Any) -> Any:
    """Applies a linear layer to a NumPy or JAX array.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import linear
        >>> linear({"kernel": np.array([[2], [3]]), "bias": np.array([1])}, np.array([[1, 1]])).tolist()
        [[6]]
    """
    return x @ layer["kernel"] + layer["bias"]


def grown(layer: Layer | None, inputs: int, outputs: int, random: np.random.RandomState) -> Layer:
    """Returns a linear layer of that size which keeps what `layer` has learned. Old outputs ignore new inputs.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import grown
        >>> random = np.random.RandomState(0)
        >>> first = grown(None, 4, 2, random)
        >>> grown(first, 6, 3, random)["kernel"].shape
        (6, 3)
    """
    kernel = random.normal(0, 0.01, (inputs, outputs)).astype(np.float32)
    bias = np.zeros(outputs, np.float32)
    if layer is not None:
        old_inputs, old_outputs = layer["kernel"].shape
        kernel[:, :old_outputs] = 0
        kernel[:old_inputs, :old_outputs] = layer["kernel"]
        bias[:old_outputs] = layer["bias"]
    return {"kernel": kernel, "bias": bias}


def patch_evidence(
    outputs: Callable[[Float[Array, "2 width"]], Float[Array, " output"]], tokens: Float[Array, "image token width"]
) -> Float[Array, "image output patch"]:
    """Measures how much each patch adds to each output. Its ReLU is Grad-CAM (Selvaraju et al., 2017).

    Args:
        outputs: A function of one image's CLS and mean patch token.
        tokens: CLS and then the patches. Each patch is multiplied by the function's gradient there.
    """

    def of_image(tokens: Array) -> Array:
        patches = tokens[1:]
        gradient = jax.jacrev(lambda mean: outputs(jnp.stack([tokens[0], mean])))(patches.mean(axis=0))
        return gradient @ patches.T / len(patches)

    return jax.vmap(of_image)(tokens.astype(jnp.float32))


def grad_cam(
    outputs: Callable[[Float[Array, "2 width"]], Float[Array, " output"]], tokens: Float[Any, "image token width"]
) -> Float[Array, "image output patch"]:
    """Draws a Grad-CAM map (Selvaraju et al., 2017) of each output of a model on pooled features.

    Args:
        outputs: A JAX function from one image's CLS and mean patch token to its concept logits, say.
        tokens: All of some images' tokens: CLS and then the patches.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import grad_cam
        >>> tokens = np.array([[[0, 0], [4, 0], [0, 2]]])
        >>> grad_cam(lambda pooled: pooled[1], tokens).tolist()
        [[[2.0, 0.0], [0.0, 1.0]]]
    """
    return jax.nn.relu(patch_evidence(outputs, tokens))
