"""MuCIL's network (Agrawal et al., AAAI 2025)."""

import math

import flax.linen as nn
import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mucil_jax.config.schema import ModelConfig, Precision
from mucil_jax.nn.attention import linear_attention, softmax_attention
from mucil_jax.nn.block import Block, BlockSpec, Heads
from mucil_jax.nn.blocked_attention import Part, attend
from mucil_jax.nn.layers import WEIGHT_INIT, Dense, LayerNorm
from mucil_jax.nn.outputs import Prediction

SHARED = "shared"


@flax.struct.dataclass
class MucilOutputs:
    """All that the network computes. `jit` drops the work behind whichever of these a caller leaves unused.

    Attributes:
        class_logits: The classifier's output.
        concept_logits: The concept neurons, before the sigmoid.
        embeddings: The encoder's output for each concept.
        grounded: Those embeddings, mapped back to the space of the text anchors.
        attention: Each concept's attention to the image's tokens.
    """

    class_logits: Float[Array, "batch class"]
    concept_logits: Float[Array, "batch concept"]
    embeddings: Float[Array, "batch concept width"]
    grounded: Float[Array, "batch concept text_width"]
    attention: Float[Array, "batch block head concept token"]

    def prediction(self) -> Prediction:
        """Returns the class logits and the concept neurons, as a `Prediction`."""
        return Prediction(self.class_logits, nn.sigmoid(self.concept_logits), self.concept_logits)


class MultimodalEncoder(nn.Module):
    """A transformer over [CLS, image tokens, concept anchors] that returns the concepts' rows.

    It computes what the plain transformer does, with less work. The anchors enter without a batch axis, so in the
    first block their norms, projections and attention to each other are computed once. In the last block, the image
    rows supply keys and values only. That work on the anchors is put in the collection `SHARED` if that is mutable, and
    is taken from there if it is given, so that micro-batches need not repeat it.

    If `decoupled`, a concept attends to the image tokens alone, and those are not updated. The patches' logits
    then lose log(number of patches), so that their share stays the same whether a few are given or all.
    """

    config: ModelConfig
    decoupled: bool = False
    precision: Precision = "float32"

    @nn.compact
    def __call__(
        self, image: Float[Array, "batch token width"], concepts: Float[Array, "*batch concept width"]
    ) -> tuple[Float[Array, "batch concept width"], Float[Array, "batch block head concept token"]]:
        """Returns each concept's embedding, and its attention to the image's tokens."""
        config = self.config
        tokens = image.shape[1]
        spec = BlockSpec(config.width, config.heads, config.hidden, config.norm)
        attention_to = softmax_attention if config.attention == "softmax" else linear_attention
        if config.cls_token:
            cls = self.param("cls", nn.initializers.zeros, (config.width,))
            image = jnp.concatenate([jnp.broadcast_to(cls, (len(image), 1, config.width)), image], axis=1)
        is_patch = jnp.arange(image.shape[1]) > image.shape[1] - tokens
        bias = -math.log(tokens - 1) * is_patch if self.decoupled else None
        attention = []
        for index in range(config.depth):
            block = Block(spec, self.precision, name=f"block_{index}")
            image_queries, image_keys, image_values = block.project(image)
            groups = [(image_keys, image_values, bias)]
            queries, keys, values, among = self._of_concepts(block, concepts, is_first=index == 0)
            if not self.decoupled:
                groups.append((keys, values, None))
            if not self.decoupled and index < config.depth - 1:
                image = block.finish(image, attention_to(image_queries, groups)[0])
            if among is not None:
                attended, weights = softmax_attention(queries, groups[:1], [among])
            else:
                attended, weights = attention_to(queries, groups)
            concepts = block.finish(concepts, attended)
            attention.append(weights[..., -tokens:])
        if config.norm == "pre":
            concepts = LayerNorm(spec.eps, name="output_norm")(concepts)
        return concepts, jnp.stack(attention, axis=1)

    def _of_concepts(self, block: Block, concepts: Array, is_first: bool) -> tuple[Heads, Heads, Heads, Part | None]:
        """Returns the concepts' queries, keys and values, and what they get from any softmax over each other."""
        if is_first and self.has_variable(SHARED, "anchors"):
            return self.get_variable(SHARED, "anchors")
        queries, keys, values = block.project(concepts)
        is_needed = self.config.attention == "softmax" and not self.decoupled  # `jit` cannot drop what is shared.
        found = queries, keys, values, attend(queries, keys, values) if is_needed else None
        if is_first and self.is_mutable_collection(SHARED) and not self.is_initializing():
            self.put_variable(SHARED, "anchors", found)
        return found


class Whitening(nn.Module):
    """An affine map whose parameters are set from statistics, and not by gradients."""

    @nn.compact
    def __call__(self, x: Float[Array, "batch width"]) -> Float[Array, "batch width"]:
        mean = self.param("mean", nn.initializers.zeros, x.shape[-1:])
        return (x - mean) @ self.param("matrix", lambda _: jnp.eye(x.shape[-1]))


class Mucil(nn.Module):
    """The multimodal encoder, a concept neuron and a grounding layer that all concepts share, and the classifier.

    The classifier has no parameters: a class's logit is the mean, over concepts, of the product of their embeddings
    with the class's anchor. So nothing grows with the number of classes or concepts.

    `Mucil(config.model).apply({"params": params}, tokens, concept_anchors, class_anchors)` returns `MucilOutputs`.

    Attributes:
        config: The config's `model` section.
        decoupled: Whether a concept attends to the image alone, as in `mucil_plus`.
        whitened: Whether the image's CLS is whitened, and then has a projection of its own.
        precision: Of the large matrix products. Parameters and outputs are always in float32.
    """

    config: ModelConfig
    decoupled: bool = False
    whitened: bool = False
    precision: Precision = "float32"

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "batch token image_width"],
        concept_anchors: Float[Array, "concept text_width"],
        class_anchors: Float[Array, "class text_width"],
        chosen: Int[Array, "*batch drawn"] | None = None,
        weights: Float[Array, "*batch drawn"] | None = None,
    ) -> MucilOutputs:
        """Runs the network.

        Args:
            tokens: The frozen image encoder's output: CLS and then the patches.
            concept_anchors: The text embedding of each concept.
            class_anchors: The text embedding of each class's name.
            chosen: The only concepts to compute; all if None.
            weights: How many concepts each chosen one stands for in the class logits.
        """
        config = self.config
        total, text_width = concept_anchors.shape
        image = tokens.astype(jnp.float32)
        classes = class_anchors
        concepts = concept_anchors if chosen is None else concept_anchors[chosen]
        cls = None
        if self.whitened:
            cls = nn.Dense(config.width, name="cls_projection")(Whitening(name="whitening")(image[:, 0]))
        if image.shape[-1] != config.width:
            image = nn.Dense(config.width, name="image_projection")(image)
        if cls is not None:
            image = jnp.concatenate([cls[:, None], image[:, 1:]], axis=1)
        if text_width != config.width:
            project = nn.Dense(config.width, name="text_projection")
            concepts = project(concepts)
            classes = project(classes)
        encoder = MultimodalEncoder(config, self.decoupled, self.precision, name="encoder")
        embeddings, attention = encoder(image, concepts)
        ground = Dense(text_width, self.precision, name="grounding")
        summed = (embeddings if weights is None else embeddings * weights[..., None]).sum(axis=1)
        pooled = summed / total if config.class_pooling == "mean" else summed
        return MucilOutputs(
            class_logits=config.logit_scale * pooled @ classes.T,
            concept_logits=nn.Dense(1, kernel_init=WEIGHT_INIT, name="concept_neuron")(embeddings)[..., 0],
            embeddings=embeddings,
            grounded=ground(embeddings).astype(jnp.float32),
            attention=attention,
        )

    @nn.nowrap
    def forward_flops(self, tokens: int, concepts: int) -> float:
        """Estimates the floating-point operations in one image's forward pass."""
        config = self.config
        keys = tokens if self.decoupled else tokens + concepts
        attention = 2 * keys if config.attention == "softmax" else 2 * config.width // config.heads
        rows = config.depth * concepts + (0 if self.decoupled else (config.depth - 1) * tokens)
        return 2.0 * rows * config.width * (4 * config.width + 2 * config.hidden + attention)
