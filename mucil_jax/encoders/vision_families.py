"""Loading ViT, DINOv2, FLAVA and CLIP checkpoints into the vision transformer."""

from collections.abc import Callable
from typing import Any, NamedTuple

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import layouts
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.preprocessing import read_preprocessing
from mucil_jax.encoders.vision import PretrainedImageEncoder, VisionSpec, param_shapes
from mucil_jax.encoders.weights import Params, Tensors
from mucil_jax.errors import MucilError

VIT_DEFAULTS = layouts.BASE_DEFAULTS | {"image_size": 224, "patch_size": 16}
DINOV2_DEFAULTS = VIT_DEFAULTS | {"layer_norm_eps": 1e-6, "mlp_ratio": 4, "patch_size": 14}
CLIP_DEFAULTS = layouts.CLIP_DEFAULTS | {"image_size": 224, "patch_size": 32}


class _Model(NamedTuple):
    spec: VisionSpec
    params: Params
    tensors: Tensors
    processor: str
    size: int


def _vit_style(
    checkpoint: HubModel, config: dict[str, Any], layout: layouts.Layout, tensors: Tensors, processor: str
) -> _Model:
    spec = VisionSpec(layout.spec(checkpoint, config), config["num_hidden_layers"], config["patch_size"])
    params = layout.blocks(tensors, spec.block, spec.depth) | {
        "patches": tensors.dense("embeddings.patch_embeddings.projection"),
        "cls": tensors.take("embeddings.cls_token").reshape(-1),
        "positions": tensors.take("embeddings.position_embeddings")[0],
        "output_norm": tensors.norm("layernorm"),
    }
    return _Model(spec, params, tensors, processor, config["image_size"])


def _vit(checkpoint: HubModel) -> _Model:
    tensors = Tensors(checkpoint, ["vit."], r"pooler\.|classifier\.|decoder\.|embeddings\.mask_token")
    return _vit_style(checkpoint, VIT_DEFAULTS | checkpoint.config, layouts.VIT, tensors, "vit")


def _dinov2(checkpoint: HubModel) -> _Model:
    config: dict[str, Any] = DINOV2_DEFAULTS | checkpoint.config
    if config.get("use_swiglu_ffn"):
        raise layouts.unsupported(checkpoint, "SwiGLU")
    config["intermediate_size"] = int(config["hidden_size"] * config["mlp_ratio"])
    tensors = Tensors(checkpoint, ["dinov2."], r"classifier\.|embeddings\.mask_token")
    return _vit_style(checkpoint, config, layouts.DINOV2, tensors, "bit")


def _flava(checkpoint: HubModel) -> _Model:
    unused = rf"text_model\.|embeddings\.mask_token|{layouts.FLAVA_UNUSED}"
    config = layouts.tower_config(checkpoint, "image_config", VIT_DEFAULTS)
    return _vit_style(checkpoint, config, layouts.VIT, Tensors(checkpoint, ["flava.", "image_model."], unused), "flava")


def _clip(checkpoint: HubModel) -> _Model:
    """Every token goes through the last LayerNorm and the projection, so that CLS is CLIP's image embedding."""
    config = layouts.tower_config(checkpoint, "vision_config", CLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["vision_model."], r"text_model\.|text_projection\.|logit_scale")
    block, depth = layouts.CLIP.spec(checkpoint, config), config["num_hidden_layers"]
    params: Params = layouts.CLIP.blocks(tensors, block, depth) | {
        "patches": tensors.dense("embeddings.patch_embedding", bias=False),
        "cls": tensors.take("embeddings.class_embedding"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "input_norm": tensors.norm("pre_layrnorm"),  # The checkpoints spell it so.
        "output_norm": tensors.norm("post_layernorm"),
        "projection": tensors.dense("visual_projection", bias=False),
    }
    projection = params["projection"]["kernel"].shape[1]
    spec = VisionSpec(block, depth, config["patch_size"], clip_style=True, projection=projection)
    return _Model(spec, params, tensors, "clip", config["image_size"])


_FAMILIES: dict[str, Callable[[HubModel], _Model]] = {"vit": _vit, "dinov2": _dinov2, "flava": _flava, "clip": _clip}


def load(config: ImageEncoderConfig) -> PretrainedImageEncoder:
    checkpoint = HubModel(config.name, config.revision, "image_encoder.name")
    family = checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise layouts.unsupported(checkpoint, f"the architecture {family!r} (not {', '.join(_FAMILIES)}) for images")
    spec, params, tensors, processor, size = _FAMILIES[family](checkpoint)
    weights = dict(tensors.finish(params, param_shapes(spec, size // spec.patch * spec.patch)))
    preprocessing = read_preprocessing(checkpoint, processor, size)
    preprocessing = preprocessing.at_size(config.size or preprocessing.size)
    if config.resize == "bicubic":
        preprocessing = preprocessing.plain_bicubic()
    if preprocessing.size % spec.patch:
        raise MucilError(
            f"{config.name} cuts images into {spec.patch}-pixel patches, which do not tile {preprocessing.size} "
            f"pixels. Set `image_encoder.size` to a multiple of {spec.patch}."
        )
    positions = weights.pop("positions")
    return PretrainedImageEncoder(spec, preprocessing, weights, positions, checkpoint.revision, config.precision)
