"""What Label-Free CBM and LaBo need: image and text encoders with one embedding space, as CLIP and SigLIP have."""

from typing import Any

from jaxtyping import Float

from mucil_jax.config.schema import Config
from mucil_jax.encoders.registry import has_joint_space
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.nn.vectors import unit_length


def require_joint_space(config: Config) -> None:
    """Refuses encoders whose image and text embeddings cannot be compared."""
    if not has_joint_space(config.image_encoder, config.text_encoder):
        fix = Fix(
            "Set ",
            Setting("image_encoder.name"),
            " and ",
            Setting("text_encoder.name"),
            " to google/siglip2-base-patch16-224, say.",
        )
        raise ConfigError(
            f"{config.method} compares images with text, so both must go through one CLIP or SigLIP model.", fix
        )


def concept_cosines(pooled: Float[Any, "*image pooled width"], anchors: Float[Any, "concept width"]) -> Any:
    """Returns the cosine between each image's embedding (its CLS) and each concept's, for NumPy or JAX arrays."""
    if pooled.shape[-1] != anchors.shape[-1]:
        raise ConfigError(
            f"The image encoder's embeddings have {pooled.shape[-1]} numbers and the text encoder's "
            f"{anchors.shape[-1]}, so they share no space. Choose a pair that does."
        )
    return unit_length(pooled[..., 0, :]) @ unit_length(anchors).T
