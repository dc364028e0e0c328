"""The one transformer block under every encoder, pretrained or ours."""

import dataclasses
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Tokens = Float[Array, "*batch token width"]
Heads = Float[Array, "*batch head token head_width"]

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


class Block(nn.Module):
    """Self-attention and a feed-forward layer.

    `__call__` is `finish(x, attention(queries(x), *keys_and_values(x)))`. The parts are methods of their own so that
    a model can attend in another way, or update only some of its tokens.
    """

    spec: BlockSpec

    def setup(self) -> None:
        spec = self.spec
        self.attention_norm = layer_norm(spec.eps)
        self.query = nn.Dense(spec.width, use_bias=spec.qkv_bias, kernel_init=WEIGHT_INIT)
        self.key = nn.Dense(spec.width, use_bias=spec.qkv_bias, kernel_init=WEIGHT_INIT)
        self.value = nn.Dense(spec.width, use_bias=spec.qkv_bias, kernel_init=WEIGHT_INIT)
        self.attention_out = nn.Dense(spec.width, kernel_init=WEIGHT_INIT)
        self.mlp_norm = layer_norm(spec.eps)
        self.mlp_in = nn.Dense(spec.hidden, kernel_init=WEIGHT_INIT)
        self.mlp_out = nn.Dense(spec.width, kernel_init=WEIGHT_INIT)
        if spec.layer_scale:
            self.attention_scale = self.param("attention_scale", nn.initializers.ones, (spec.width,))
            self.mlp_scale = self.param("mlp_scale", nn.initializers.ones, (spec.width,))

    def __call__(self, x: Tokens, mask: Bool[Array, "*#batch #head #token token"] | None = None) -> Tokens:
        """`mask` is true where a query (row) may attend to a key (column)."""
        queries, (keys, values) = self.queries(x), self.keys_and_values(x)
        logits = jnp.einsum("...qd,...kd->...qk", queries * queries.shape[-1] ** -0.5, keys)
        if mask is not None:
            logits = jnp.where(mask, logits, jnp.finfo(logits.dtype).min)
        return self.finish(x, jax.nn.softmax(logits) @ values)

    def queries(self, x: Tokens) -> Heads:
        return self._split_heads(self.query(self._attention_input(x)))

    def keys_and_values(self, x: Tokens) -> tuple[Heads, Heads]:
        x = self._attention_input(x)
        return self._split_heads(self.key(x)), self._split_heads(self.value(x))

    def finish(self, x: Tokens, attended: Heads) -> Tokens:
        """Everything after attention: the output projection, both residuals and the feed-forward layer."""
        merged = attended.swapaxes(-3, -2)
        update = self.attention_out(merged.reshape(*merged.shape[:-2], self.spec.width))
        x = x + (update * self.attention_scale if self.spec.layer_scale else update)
        if self.spec.norm == "post":
            x = self.attention_norm(x)
            return self.mlp_norm(x + self._mlp(x))
        return x + self._mlp(self.mlp_norm(x))

    def _attention_input(self, x: Tokens) -> Tokens:
        return self.attention_norm(x) if self.spec.norm == "pre" else x

    def _split_heads(self, x: Tokens) -> Heads:
        return x.reshape(*x.shape[:-1], self.spec.heads, self.spec.width // self.spec.heads).swapaxes(-3, -2)

    def _mlp(self, x: Tokens) -> Tokens:
        x = self.mlp_in(x)
        x = x * nn.sigmoid(1.702 * x) if self.spec.activation == "quick_gelu" else nn.gelu(x, approximate=False)
        x = self.mlp_out(x)
        return x * self.mlp_scale if self.spec.layer_scale else x
