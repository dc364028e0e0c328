"""What Label-Free CBM and LaBo need: image and text encoders with one embedding space, as CLIP has."""

from typing import Any

from jaxtyping import Float

from mucil_jax.config.schema import Config
from mucil_jax.encoders.registry import has_joint_space
from mucil_jax.errors import MucilError


def require_one_model(config: Config) -> None:
    if config.image_encoder.name != config.text_encoder.name or not has_joint_space(config.image_encoder):
        raise MucilError(
            f"{config.method} compares images with text, so both must go through one CLIP model. Set "
            "`image_encoder.name` and `text_encoder.name` to openai/clip-vit-base-patch16, say."
        )


def concept_cosines(pooled: Float[Any, "*image 2 width"], anchors: Float[Any, "concept width"]) -> Any:
    """The cosine between each image's embedding (its CLS) and each concept's. It takes NumPy and JAX arrays."""
    image, text = (x / ((x * x).sum(axis=-1, keepdims=True) + 1e-12) ** 0.5 for x in (pooled[..., 0, :], anchors))
    return image @ text.T
