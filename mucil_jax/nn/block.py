"""The one transformer block under every encoder, pretrained or ours."""

import dataclasses
import functools
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mucil_jax.config.schema import Precision
from mucil_jax.nn import fused

Tokens = Float[Array, "*batch token width"]
Heads = Float[Array, "*batch head token head_width"]
Mask = Bool[Array, "*#batch #head #query key"] | None  # True where a query may attend to a key.

WEIGHT_INIT = nn.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    width: int
    heads: int
    hidden: int
    norm: Literal["pre", "post"] = "pre"
    eps: float = 1e-12
    activation: Literal["gelu", "quick_gelu"] = "gelu"
    qkv_bias: bool = True
    layer_scale: bool = False


def layer_norm(eps: float, name: str | None = None) -> nn.LayerNorm:
    # Flax's one-pass variance loses digits on the large outlier channels of pretrained models.
    return nn.LayerNorm(epsilon=eps, use_fast_variance=False, name=name)


def gelu(x: Array) -> Array:
    """The exact GELU. JAX's own goes through erfc, which takes twice as long on a CPU."""
    wide = x.astype(jnp.float32)
    return (wide * (0.5 + 0.5 * jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


def similarities(queries: Heads, keys: Heads) -> Float[Array, "*batch head query key"]:
    """q k^T / sqrt(d), in single precision whatever the operands'."""
    scaled = queries * queries.shape[-1] ** -0.5
    return jnp.einsum("...qd,...kd->...qk", scaled, keys, preferred_element_type=jnp.float32)


def _exponentials(queries: Heads, keys: Heads, mask: Mask) -> Float[Array, "*batch head query key"]:
    logits = similarities(queries, keys)
    logits = logits if mask is None else jnp.where(mask, logits, jnp.finfo(logits.dtype).min)
    return jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))


def attention_weights(queries: Heads, keys: Heads, mask: Mask = None) -> Float[Array, "*batch head query key"]:
    weights = _exponentials(queries, keys, mask)
    return weights / weights.sum(axis=-1, keepdims=True)


def attention(queries: Heads, keys: Heads, values: Heads, mask: Mask = None) -> Heads:
    """By the device's fused kernel where one applies."""
    is_simple = queries.ndim == 4 and (mask is None or mask.shape[1:3] == (1, 1))
    if is_simple and (kernel := fused.kernel_for(queries, keys.shape[-2], mask is not None)):
        return kernel(queries, keys, values, None if mask is None else mask[:, 0, 0])
    weights = _exponentials(queries, keys, mask)  # Dividing after the product saves a pass over this large array.
    return weights.astype(values.dtype) @ values / weights.sum(axis=-1, keepdims=True)


class Block(nn.Module):
    """Self-attention and a feed-forward layer.

    `__call__` is `finish(x, attention(queries(x), *keys_and_values(x)))`. The parts are methods of their own so that
    a model can attend in another way, or update only some of its tokens.

    `precision` is that of the matrix products' operands. Parameters, norms, softmax and the residual stream stay in
    float32.
    """

    spec: BlockSpec
    precision: Precision = "float32"

    def setup(self) -> None:
        spec, dense = self.spec, functools.partial(nn.Dense, kernel_init=WEIGHT_INIT, dtype=self.precision)
        self.attention_norm = layer_norm(spec.eps)
        self.query = dense(spec.width, use_bias=spec.qkv_bias)
        self.key = dense(spec.width, use_bias=spec.qkv_bias)
        self.value = dense(spec.width, use_bias=spec.qkv_bias)
        self.attention_out = dense(spec.width)
        self.mlp_norm = layer_norm(spec.eps)
        self.mlp_in = dense(spec.hidden)
        self.mlp_out = dense(spec.width)
        if spec.layer_scale:
            self.attention_scale = self.param("attention_scale", nn.initializers.ones, (spec.width,))
            self.mlp_scale = self.param("mlp_scale", nn.initializers.ones, (spec.width,))

    def __call__(self, x: Tokens, mask: Mask = None) -> Tokens:
        return self.finish(x, attention(self.queries(x), *self.keys_and_values(x), mask))

    def after(self, name: str, x: Tokens) -> Tokens:
        """For a subclass that tunes the block: the output of each norm and linear layer passes through here."""
        return x

    def beside_mlp(self, x: Tokens) -> Tokens:
        """Likewise: the residual path around the feed-forward layer."""
        return x

    def queries(self, x: Tokens) -> Heads:
        return self.split_heads(self.after("query", self.query(self.attention_input(x))))

    def keys_and_values(self, x: Tokens) -> tuple[Heads, Heads]:
        x = self.attention_input(x)
        return self.split_heads(self.after("key", self.key(x))), self.split_heads(self.after("value", self.value(x)))

    def finish(self, x: Tokens, attended: Heads) -> Tokens:
        """Everything after attention: the output projection, both residuals and the feed-forward layer."""
        merged = attended.swapaxes(-3, -2)
        update = self.after("attention_out", self.attention_out(merged.reshape(*merged.shape[:-2], self.spec.width)))
        x = x + (update * self.attention_scale if self.spec.layer_scale else update)
        if self.spec.norm == "post":
            x = self.attention_norm(x)
            return self.mlp_norm(x + self._mlp(x))
        return self.beside_mlp(x) + self._mlp(self.after("mlp_norm", self.mlp_norm(x)))

    def split_heads(self, x: Tokens) -> Heads:
        return x.reshape(*x.shape[:-1], self.spec.heads, self.spec.width // self.spec.heads).swapaxes(-3, -2)

    def attention_input(self, x: Tokens) -> Tokens:
        return self.after("attention_norm", self.attention_norm(x)) if self.spec.norm == "pre" else x

    def _mlp(self, x: Tokens) -> Tokens:
        x = self.after("mlp_in", self.mlp_in(x))
        x = x * nn.sigmoid(1.702 * x) if self.spec.activation == "quick_gelu" else gelu(x)
        x = self.after("mlp_out", self.mlp_out(x))
        return x * self.mlp_scale if self.spec.layer_scale else x
