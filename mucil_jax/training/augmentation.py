"""Random crops and flips, inside the compiled step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt8

from mucil_jax.errors import ConfigError

_STREAM = 0xA06  # Folded into each key, so that a loss can use the same keys for something else, such as dropout.


def augment(
    pixels: UInt8[Array, "row height width 3"], keys: Array, shortest: float = 0.6, flip: bool = True
) -> UInt8[Array, "row height width 3"]:
    """Crops each image at random, stretches the crop back to the image's size, and mirrors half of the images.

    A row's result depends only on its own pixels and key. So with a `TrainingBatch`'s keys it differs in every step,
    is the same on any devices and micro-batches, and is repeated by a resumed run.

    Args:
        pixels: The images.
        keys: A random key for each.
        shortest: Each side of a crop is between this share of the image's side and all of it. 1 does not crop.
        flip: Whether to mirror. Turn it off where left and right matter, as in writing.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> from mucil_jax import augment
        >>> pixels = np.zeros((2, 8, 8, 3), np.uint8)
        >>> augment(pixels, jax.random.split(jax.random.key(0), 2)).shape
        (2, 8, 8, 3)
    """
    if not 0 < shortest <= 1:
        raise ConfigError(f"'augment' needs 'shortest' to be above 0 and at most 1, not {shortest}.")
    if pixels.ndim != 4 or pixels.dtype != jnp.uint8:
        raise ConfigError(
            f"'augment' takes images as bytes, not {pixels.dtype} of shape {pixels.shape}. "
            "A method gets those if its input is 'pixels'."
        )

    def one(image: Array, key: Array) -> Array:
        draws = jax.random.uniform(jax.random.fold_in(key, _STREAM), (5,))
        sides = shortest + (1 - shortest) * draws[:2]
        corner = (1 - sides) * draws[2:4] * jnp.array(image.shape[:2])
        crop = jax.image.scale_and_translate(
            image.astype(jnp.float32), image.shape, (0, 1), 1 / sides, -corner / sides, "linear"
        )
        return jnp.where(flip & (draws[4] < 0.5), crop[:, ::-1], crop).round().astype(jnp.uint8)

    return jax.vmap(one)(pixels, keys)
