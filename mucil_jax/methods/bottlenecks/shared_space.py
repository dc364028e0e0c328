"""What Label-Free CBM and LaBo need: image and text encoders with one embedding space, as CLIP has."""

from typing import Any

from jaxtyping import Float

from mucil_jax.config.schema import Config
from mucil_jax.encoders.registry import has_joint_space
from mucil_jax.errors import ConfigError
from mucil_jax.nn.vectors import unit_length


def require_one_model(config: Config) -> None:
    """Refuses encoders whose image and text embeddings cannot be compared."""
    if config.image_encoder.name != config.text_encoder.name or not has_joint_space(config.image_encoder):
        raise ConfigError(
            f"{config.method} compares images with text, so both must go through one CLIP model. Set "
            "`image_encoder.name` and `text_encoder.name` to openai/clip-vit-base-patch16, say."
        )


def concept_cosines(pooled: Float[Any, "*image pooled width"], anchors: Float[Any, "concept width"]) -> Any:
    """Returns the cosine between each image's embedding (its CLS) and each concept's, for NumPy or JAX arrays."""
    return unit_length(pooled[..., 0, :]) @ unit_length(anchors).T
