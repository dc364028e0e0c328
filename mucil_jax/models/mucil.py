"""MuCIL's network (Agrawal et al., AAAI 2025)."""

import flax.linen as nn
import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, Float

from mucil_jax.config.schema import ModelConfig
from mucil_jax.encoders.block import WEIGHT_INIT, Block, BlockSpec, layer_norm
from mucil_jax.models.attention import linear_attention, softmax_attention


@flax.struct.dataclass
class MucilOutputs:
    """`jit` drops the work behind whichever of these a caller leaves unused."""

    class_logits: Float[Array, "batch class"]
    concept_logits: Float[Array, "batch concept"]
    embeddings: Float[Array, "batch concept width"]
    grounded: Float[Array, "batch concept text_width"]
    attention: Float[Array, "batch block head concept token"]


class MultimodalEncoder(nn.Module):
    """A transformer over [CLS, image tokens, concept anchors] that returns the concepts' rows.

    It computes what the plain transformer does, with less work. The anchors enter without a batch axis, so in the
    first block their norms, projections and attention to each other are computed once. In the last block, the image
    rows supply keys and values only.
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self, image: Float[Array, "batch token width"], concepts: Float[Array, "concept width"]
    ) -> tuple[Float[Array, "batch concept width"], Float[Array, "batch block head concept token"]]:
        config, tokens = self.config, image.shape[1]
        spec = BlockSpec(config.width, config.heads, config.hidden, config.norm)
        attend = softmax_attention if config.attention == "softmax" else linear_attention
        if config.cls_token:
            cls = self.param("cls", nn.initializers.zeros, (config.width,))
            image = jnp.concatenate([jnp.broadcast_to(cls, (len(image), 1, config.width)), image], axis=1)
        attention = []
        for index in range(config.depth):
            block = Block(spec, name=f"block_{index}")
            groups = [block.keys_and_values(image), block.keys_and_values(concepts)]
            if index < config.depth - 1:
                image = block.finish(image, attend(block.queries(image), groups)[0])
            attended, weights = attend(block.queries(concepts), groups)
            concepts = block.finish(concepts, attended)
            attention.append(weights[..., -tokens:])
        if config.norm == "pre":
            concepts = layer_norm(spec.eps, "output_norm")(concepts)
        return concepts, jnp.stack(attention, axis=1)


class Mucil(nn.Module):
    """The multimodal encoder, a concept neuron and a grounding layer that all concepts share, and the classifier.

    The classifier has no parameters: a class's logit is the mean, over concepts, of the product of their embeddings
    with the class's anchor. So nothing grows with the number of classes or concepts.
    """

    config: ModelConfig

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "batch token image_width"],
        concept_anchors: Float[Array, "concept text_width"],
        class_anchors: Float[Array, "class text_width"],
    ) -> MucilOutputs:
        config, text_width = self.config, concept_anchors.shape[-1]
        image, concepts, classes = tokens.astype(jnp.float32), concept_anchors, class_anchors
        if image.shape[-1] != config.width:
            image = nn.Dense(config.width, name="image_projection")(image)
        if text_width != config.width:
            project = nn.Dense(config.width, name="text_projection")
            concepts, classes = project(concepts), project(classes)
        embeddings, attention = MultimodalEncoder(config, name="encoder")(image, concepts)
        pooled = embeddings.mean(axis=1) if config.class_pooling == "mean" else embeddings.sum(axis=1)
        return MucilOutputs(
            class_logits=config.logit_scale * pooled @ classes.T,
            concept_logits=nn.Dense(1, kernel_init=WEIGHT_INIT, name="concept_neuron")(embeddings)[..., 0],
            embeddings=embeddings,
            grounded=nn.Dense(text_width, kernel_init=WEIGHT_INIT, name="grounding")(embeddings),
            attention=attention,
        )


def forward_flops(config: ModelConfig, tokens: int, concepts: int) -> float:
    """Roughly the arithmetic in one image's forward pass."""
    length = tokens + concepts
    attention = 2 * length if config.attention == "softmax" else 2 * config.width // config.heads
    rows = (config.depth - 1) * length + concepts
    return 2.0 * rows * config.width * (4 * config.width + 2 * config.hidden + attention)
