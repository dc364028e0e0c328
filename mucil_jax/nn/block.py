"""The transformer block that all the models here are built from, pretrained or not."""

import dataclasses
import functools
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mucil_jax.config.schema import Precision
from mucil_jax.nn.layers import Dense, LayerNorm

Tokens = Float[Array, "*batch token width"]
Heads = Float[Array, "*batch head token head_width"]
Mask = Bool[Array, "*#batch #head #query key"] | None  # True where a query may attend to a key.
Bias = Float[Array, "*#batch #head #query key"] | None  # Added to the attention logits.
Activation = Literal["gelu", "quick_gelu", "gelu_pytorch_tanh"]  # As Hugging Face configs name them.


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    """The sizes and variant of a transformer block.

    Attributes:
        width: The length of a token.
        heads: The number of attention heads.
        hidden: The width inside the feed-forward layer.
        norm: Whether each LayerNorm comes before its layer, as in ViT, or after the residual sum, as in BERT.
        eps: The LayerNorms' epsilon.
        activation: The feed-forward layer's activation.
        qkv_bias: Whether the query, key and value projections have biases.
        layer_scale: Whether each layer's output is multiplied by a learned vector, as in DINOv2.
    """

    width: int
    heads: int
    hidden: int
    norm: Literal["pre", "post"] = "pre"
    eps: float = 1e-12
    activation: Activation = "gelu"
    qkv_bias: bool = True
    layer_scale: bool = False


def gelu(x: Array) -> Array:
    """Computes the exact GELU. JAX's own goes through erfc, which takes twice as long on a CPU."""
    wide = x.astype(jnp.float32)
    return (wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def activate(x: Array, activation: Activation) -> Array:
    """Applies the exact GELU, or its sigmoid or tanh approximation."""
    if activation == "quick_gelu":
        return x * nn.sigmoid(1.702 * x)
    if activation == "gelu_pytorch_tanh":
        return nn.gelu(x, approximate=True)
    return gelu(x)


def split_heads(x: Tokens, heads: int) -> Heads:
    """Cuts each token into one part for each attention head."""
    return x.reshape(*x.shape[:-1], heads, x.shape[-1] // heads).swapaxes(-3, -2)


def merge_heads(x: Heads) -> Tokens:
    """Joins the heads' parts of each token again."""
    *batch, heads, tokens, head_width = x.shape
    return x.swapaxes(-3, -2).reshape(*batch, tokens, heads * head_width)


def similarities(queries: Heads, keys: Heads) -> Float[Array, "*batch head query key"]:
    """Computes the attention logits q k^T / sqrt(d), in float32 whatever the operands' type."""
    scaled = queries * queries.shape[-1] ** -0.5
    return jnp.einsum("...qd,...kd->...qk", scaled, keys, preferred_element_type=jnp.float32)


def _exponentials(queries: Heads, keys: Heads, mask: Mask, bias: Bias) -> Float[Array, "*batch head query key"]:
    """Computes the attention weights before they are divided by their sum."""
    logits = similarities(queries, keys)
    logits = logits if bias is None else logits + bias
    logits = logits if mask is None else jnp.where(mask, logits, jnp.finfo(logits.dtype).min)
    return jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))


def attention_weights(
    queries: Heads, keys: Heads, mask: Mask = None, bias: Bias = None
) -> Float[Array, "*batch head query key"]:
    """Computes softmax(q k^T / sqrt(d) + bias) over the keys that `mask` allows."""
    weights = _exponentials(queries, keys, mask, bias)
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(queries: Heads, keys: Heads, values: Heads, mask: Mask = None, bias: Bias = None) -> Heads:
    """Computes softmax(q k^T / sqrt(d) + bias) v over the keys that `mask` allows."""
    weights = _exponentials(queries, keys, mask, bias)  # Dividing after the product saves a pass over this large array.
    return weights.astype(values.dtype) @ values / weights.sum(axis=-1, keepdims=True)


class Block(nn.Module):
    """Self-attention and a feed-forward layer.

    `__call__` is `finish(x, attention(*project(x)))`. The parts are methods of their own so that
    a model can attend in another way, or update only some of its tokens.

    `precision` is that of the matrix products' operands. Parameters, norms, softmax and the residual stream stay in
    float32.
    """

    spec: BlockSpec
    precision: Precision = "float32"

    def setup(self) -> None:
        spec = self.spec
        dense = functools.partial(Dense, precision=self.precision)
        self.attention_norm = LayerNorm(spec.eps)
        self.query = dense(spec.width, use_bias=spec.qkv_bias)
        self.key = dense(spec.width, use_bias=spec.qkv_bias)
        self.value = dense(spec.width, use_bias=spec.qkv_bias)
        self.attention_out = dense(spec.width)
        self.mlp_norm = LayerNorm(spec.eps)
        self.mlp_in = dense(spec.hidden)
        self.mlp_out = dense(spec.width)
        if spec.layer_scale:
            self.attention_scale = self.param("attention_scale", nn.initializers.ones, (spec.width,))
            self.mlp_scale = self.param("mlp_scale", nn.initializers.ones, (spec.width,))

    def __call__(self, x: Tokens, mask: Mask = None) -> Tokens:
        return self.finish(x, attention(*self.project(x), mask))

    def after(self, name: str, x: Tokens) -> Tokens:
        """Returns the output of the norm or linear layer `name`. A subclass that tunes the block changes it here."""
        return x

    def beside_mlp(self, x: Tokens) -> Tokens:
        """Returns the residual path around the feed-forward layer. A subclass may add an adapter to it here."""
        return x

    def project(self, x: Tokens) -> tuple[Heads, Heads, Heads]:
        """Projects the block's input to each head's queries, keys and values. `jit` drops those that go unused."""
        x = self.attention_input(x)
        layers = {"query": self.query, "key": self.key, "value": self.value}
        queries, keys, values = (self.split_heads(self.after(name, layer(x))) for name, layer in layers.items())
        return queries, keys, values

    def finish(self, x: Tokens, attended: Heads) -> Tokens:
        """Applies all that follows attention: the output projection, both residuals and the feed-forward layer."""
        update = self.after("attention_out", self.attention_out(merge_heads(attended)))
        x = x + (update * self.attention_scale if self.spec.layer_scale else update)
        if self.spec.norm == "post":
            x = self.attention_norm(x)
            return self.mlp_norm(x + self._mlp(x))
        return self.beside_mlp(x) + self._mlp(self.after("mlp_norm", self.mlp_norm(x)))

    def split_heads(self, x: Tokens) -> Heads:
        return split_heads(x, self.spec.heads)

    def attention_input(self, x: Tokens) -> Tokens:
        """Normalises the block's input if the block is pre-norm."""
        return self.after("attention_norm", self.attention_norm(x)) if self.spec.norm == "pre" else x

    def _mlp(self, x: Tokens) -> Tokens:
        x = self.after("mlp_in", self.mlp_in(x))
        x = activate(x, self.spec.activation)
        x = self.after("mlp_out", self.mlp_out(x))
        return x * self.mlp_scale if self.spec.layer_scale else x
