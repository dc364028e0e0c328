"""How each Hugging Face family configures and names the parts of the shared block."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.weights import Params, Tensors
from mucil_jax.errors import MucilError
from mucil_jax.nn.block import BlockSpec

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
    """The tensor names of a block. `layer` is the name of block `{}`, and `attention` that of q, k or v."""

    layer: str
    attention: str
    qkv: tuple[str, str, str]
    attention_out: str
    mlp: tuple[str, str]
    norms: tuple[str, str]
    norm: Literal["pre", "post"] = "pre"
    scales: tuple[str, str] | None = None

    def spec(self, checkpoint: HubModel, config: Mapping[str, Any]) -> BlockSpec:
        if config["hidden_act"] not in ("gelu", "quick_gelu"):
            raise unsupported(checkpoint, f"the activation {config['hidden_act']}")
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
        return {f"block_{i}": self._block(tensors, spec, prefix + self.layer.format(i)) for i in range(depth)}

    def _block(self, tensors: Tensors, spec: BlockSpec, layer: str) -> Params:
        params: Params = {
            ours: tensors.dense(f"{layer}.{self.attention}.{theirs}", spec.qkv_bias)
            for ours, theirs in zip(("query", "key", "value"), self.qkv, strict=True)
        }
        params["attention_out"] = tensors.dense(f"{layer}.{self.attention_out}")
        params["mlp_in"], params["mlp_out"] = (tensors.dense(f"{layer}.{name}") for name in self.mlp)
        params["attention_norm"], params["mlp_norm"] = (tensors.norm(f"{layer}.{name}") for name in self.norms)
        if self.scales:
            params["attention_scale"], params["mlp_scale"] = (tensors.take(f"{layer}.{name}") for name in self.scales)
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
CLIP = Layout(
    layer="encoder.layers.{}",
    attention="self_attn",
    qkv=("q_proj", "k_proj", "v_proj"),
    attention_out="self_attn.out_proj",
    mlp=("mlp.fc1", "mlp.fc2"),
    norms=("layer_norm1", "layer_norm2"),
)

CLIP_DEFAULTS = BASE_DEFAULTS | {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
FLAVA_UNUSED = r"multimodal_model\.|image_codebook\.|\w+_head\.|\w+_projection\.|logit_scale|pooler\."


def tower_config(checkpoint: HubModel, key: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of one tower of a two-tower model. Old files hold them under `<key>_dict`, which then wins."""
    config = checkpoint.config
    return {**defaults, **(config.get(f"{key}_dict") or config.get(key) or {})}


def unsupported(checkpoint: HubModel, feature: str) -> MucilError:
    return MucilError(
        f"{checkpoint.name} uses {feature}, which is not supported. Set `{checkpoint.key}` to another model."
    )
