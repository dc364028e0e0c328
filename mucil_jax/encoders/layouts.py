"""How each Hugging Face family configures and names the parts of a transformer block."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, get_args

from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.weights import Params, Tensors
from mucil_jax.nn.block import Activation, BlockSpec

# A config.json may leave out a value that equals its class's default. Each family lists where it differs from these.
BASE_DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
}


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names that a family of checkpoints gives to a block's tensors.

    Attributes:
        layer: The name of a block, with `{}` for its index. The other names are relative to it.
        attention: The module that holds the query, key and value projections.
        qkv: Those three projections.
        attention_out: The projection after attention.
        mlp: The feed-forward layer's two linear layers.
        norms: The LayerNorms of attention and of the feed-forward layer.
        norm: Whether the block is pre-norm or post-norm.
        scales: The layer scales of attention and of the feed-forward layer, if it has them.
    """

    layer: str
    attention: str
    qkv: tuple[str, str, str]
    attention_out: str
    mlp: tuple[str, str]
    norms: tuple[str, str]
    norm: Literal["pre", "post"] = "pre"
    scales: tuple[str, str] | None = None

    def spec(self, checkpoint: HubModel, config: Mapping[str, Any]) -> BlockSpec:
        """Reads a block's sizes and variant from a Hugging Face config."""
        if config["hidden_act"] not in get_args(Activation):
            raise checkpoint.unsupported(f"the activation {config['hidden_act']}")
        return BlockSpec(
            width=config["hidden_size"],
            heads=config["num_attention_heads"],
            hidden=config["intermediate_size"],
            norm=self.norm,
            eps=config["layer_norm_eps"],
            activation=config["hidden_act"],
            qkv_bias=config.get("qkv_bias") is not False,
            layer_scale=self.scales is not None,
        )

    def blocks(self, tensors: Tensors, spec: BlockSpec, depth: int, prefix: str = "") -> Params:
        """Takes the parameters of all the blocks."""
        return {f"block_{i}": self._block(tensors, spec, prefix + self.layer.format(i)) for i in range(depth)}

    def _block(self, tensors: Tensors, spec: BlockSpec, layer: str) -> Params:
        """Takes the parameters of the block named `layer`."""
        params: Params = {
            ours: tensors.dense(f"{layer}.{self.attention}.{theirs}", spec.qkv_bias)
            for ours, theirs in zip(("query", "key", "value"), self.qkv, strict=True)
        }
        params["attention_out"] = tensors.dense(f"{layer}.{self.attention_out}")
        for ours, theirs in zip(("mlp_in", "mlp_out"), self.mlp, strict=True):
            params[ours] = tensors.dense(f"{layer}.{theirs}")
        for ours, theirs in zip(("attention_norm", "mlp_norm"), self.norms, strict=True):
            params[ours] = tensors.norm(f"{layer}.{theirs}")
        if self.scales:
            for ours, theirs in zip(("attention_scale", "mlp_scale"), self.scales, strict=True):
                params[ours] = tensors.take(f"{layer}.{theirs}")
        return params


VIT = Layout(
    layer="encoder.layer.{}",
    attention="attention.attention",
    qkv=("query", "key", "value"),
    attention_out="attention.output.dense",
    mlp=("intermediate.dense", "output.dense"),
    norms=("layernorm_before", "layernorm_after"),
)
DINOV2 = dataclasses.replace(
    VIT, mlp=("mlp.fc1", "mlp.fc2"), norms=("norm1", "norm2"), scales=("layer_scale1.lambda1", "layer_scale2.lambda1")
)
BERT = dataclasses.replace(
    VIT, attention="attention.self", norms=("attention.output.LayerNorm", "output.LayerNorm"), norm="post"
)
# SigLIP names its blocks in the same way.
CLIP = Layout(
    layer="encoder.layers.{}",
    attention="self_attn",
    qkv=("q_proj", "k_proj", "v_proj"),
    attention_out="self_attn.out_proj",
    mlp=("mlp.fc1", "mlp.fc2"),
    norms=("layer_norm1", "layer_norm2"),
)

CLIP_DEFAULTS = BASE_DEFAULTS | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
SIGLIP_DEFAULTS = BASE_DEFAULTS | {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
FLAVA_UNUSED = r"multimodal_model\.|image_codebook\.|\w+_head\.|\w+_projection\.|logit_scale|pooler\."


def tower_config(checkpoint: HubModel, key: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Reads the settings of one tower of a two-tower model. Old files hold them under `<key>_dict`, which then wins."""
    config = checkpoint.config
    return {**defaults, **(config.get(f"{key}_dict") or config.get(key) or {})}
