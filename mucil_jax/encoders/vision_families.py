"""Loading ViT, DINOv2, FLAVA, CLIP, SigLIP, SmolVLM and timm checkpoints into the vision transformer.

SigLIP has no CLS token, so its image embedding takes that place, and each patch goes through its pooling head alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import layouts, timm_vit
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.preprocessing import Preprocessing, read_preprocessing
from mucil_jax.encoders.vision import PretrainedImageEncoder, VisionSpec, param_shapes
from mucil_jax.encoders.weights import Params, Tensors, dense_params
from mucil_jax.errors import ConfigError, Fix, Setting

VIT_DEFAULTS = layouts.BASE_DEFAULTS | {"image_size": 224, "patch_size": 16}
DINOV2_DEFAULTS = VIT_DEFAULTS | {"layer_norm_eps": 1e-6, "mlp_ratio": 4, "patch_size": 14}
CLIP_DEFAULTS = layouts.CLIP_DEFAULTS | {"image_size": 224, "patch_size": 32}
SIGLIP_DEFAULTS = layouts.SIGLIP_DEFAULTS | {"image_size": 224, "patch_size": 16}


class _Tower(NamedTuple):
    """What a family's loader read from a checkpoint.

    Attributes:
        spec: The architecture.
        params: The parameters, with their shapes not yet checked.
        tensors: Where they were taken from.
        processor: The family's usual image processor; or the preprocessing itself, if config.json has it.
        size: The side of the images that it was trained on.
    """

    spec: VisionSpec
    params: Params
    tensors: Tensors
    processor: str | Preprocessing
    size: int


def _vit_style(
    checkpoint: HubModel, config: dict[str, Any], layout: layouts.Layout, tensors: Tensors, processor: str
) -> _Tower:
    """Reads a transformer that has ViT's embeddings and last LayerNorm."""
    block = layout.spec(checkpoint, config)
    spec = VisionSpec(block=block, depth=config["num_hidden_layers"], patch=config["patch_size"])
    params = layout.blocks(tensors, spec.block, spec.depth) | {
        "patches": tensors.dense("embeddings.patch_embeddings.projection"),
        "cls": tensors.take("embeddings.cls_token").reshape(-1),
        "positions": tensors.take("embeddings.position_embeddings")[0],
        "output_norm": tensors.norm("layernorm"),
    }
    return _Tower(spec=spec, params=params, tensors=tensors, processor=processor, size=config["image_size"])


def _vit(checkpoint: HubModel) -> _Tower:
    """Reads a ViT, without any task head."""
    tensors = Tensors(checkpoint, ["vit."], r"pooler\.|classifier\.|decoder\.|embeddings\.mask_token")
    return _vit_style(checkpoint, VIT_DEFAULTS | checkpoint.config, layouts.VIT, tensors, "vit")


def _dinov2(checkpoint: HubModel) -> _Tower:
    """Reads a DINOv2, which is a ViT with layer scale."""
    config: dict[str, Any] = DINOV2_DEFAULTS | checkpoint.config
    if config.get("use_swiglu_ffn"):
        raise checkpoint.unsupported("SwiGLU")
    config["intermediate_size"] = int(config["hidden_size"] * config["mlp_ratio"])
    tensors = Tensors(checkpoint, ["dinov2."], r"classifier\.|embeddings\.mask_token")
    return _vit_style(checkpoint, config, layouts.DINOV2, tensors, "bit")


def _flava(checkpoint: HubModel) -> _Tower:
    """Reads FLAVA's image tower."""
    unused = rf"text_model\.|embeddings\.mask_token|{layouts.FLAVA_UNUSED}"
    config = layouts.tower_config(checkpoint, "image_config", VIT_DEFAULTS)
    return _vit_style(checkpoint, config, layouts.VIT, Tensors(checkpoint, ["flava.", "image_model."], unused), "flava")


def _clip(checkpoint: HubModel) -> _Tower:
    """Reads CLIP's image tower. Every token is projected into the text space, so CLS is the image embedding."""
    config = layouts.tower_config(checkpoint, "vision_config", CLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["vision_model."], r"text_model\.|text_projection\.|logit_scale")
    block = layouts.CLIP.spec(checkpoint, config)
    depth = config["num_hidden_layers"]
    params: Params = layouts.CLIP.blocks(tensors, block, depth) | {
        "patches": tensors.dense("embeddings.patch_embedding", bias=False),
        "cls": tensors.take("embeddings.class_embedding"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "input_norm": tensors.norm("pre_layrnorm"),  # The checkpoints spell it so.
        "output_norm": tensors.norm("post_layernorm"),
        "projection": tensors.dense("visual_projection", bias=False),
    }
    spec = VisionSpec(
        block=block,
        depth=depth,
        patch=config["patch_size"],
        patch_bias=False,
        input_norm=True,
        projection=params["projection"]["kernel"].shape[1],
    )
    return _Tower(spec=spec, params=params, tensors=tensors, processor="clip", size=config["image_size"])


def _siglip_head(tensors: Tensors) -> Params:
    """Reads SigLIP's pooling head, whose query, key and value projections are stored as one tensor."""
    weights = np.array_split(tensors.take("head.attention.in_proj_weight"), 3)
    biases = np.array_split(tensors.take("head.attention.in_proj_bias"), 3)
    projections = zip(("query", "key", "value"), weights, biases, strict=True)
    params: Params = {name: dense_params(weight, bias) for name, weight, bias in projections}
    return params | {
        "probe": tensors.take("head.probe"),
        "attention_out": tensors.dense("head.attention.out_proj"),
        "mlp_norm": tensors.norm("head.layernorm"),
        "mlp_in": tensors.dense("head.mlp.fc1"),
        "mlp_out": tensors.dense("head.mlp.fc2"),
    }


def _siglip(checkpoint: HubModel) -> _Tower:
    """Reads the image tower of a SigLIP, or of a SigLIP 2 with a fixed resolution."""
    config = layouts.tower_config(checkpoint, "vision_config", SIGLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["vision_model."], r"text_model\.|logit_scale|logit_bias", defers_kernels=True)
    spec = VisionSpec(
        block=layouts.CLIP.spec(checkpoint, config),
        depth=config["num_hidden_layers"],
        patch=config["patch_size"],
        pool_type="attention",
    )
    params: Params = layouts.CLIP.blocks(tensors, spec.block, spec.depth) | {
        "patches": tensors.dense("embeddings.patch_embedding"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "output_norm": tensors.norm("post_layernorm"),
        "head": _siglip_head(tensors),
    }
    return _Tower(spec=spec, params=params, tensors=tensors, processor="siglip", size=config["image_size"])


def _smolvlm(checkpoint: HubModel) -> _Tower:
    """Reads SmolVLM's image tower, a SigLIP without its head. It sees the whole photo at once, and no tiles of it."""
    config = layouts.tower_config(checkpoint, "vision_config", SIGLIP_DEFAULTS)
    checkpoint.optional("tokenizer.json")  # So that fetching the encoder fetches all that its language model needs.
    tensors = Tensors(checkpoint, ["model.", "vision_model."], r"text_model\.|connector\.|lm_head\.")
    block = layouts.CLIP.spec(checkpoint, config)
    spec = VisionSpec(block=block, depth=config["num_hidden_layers"], patch=config["patch_size"], pool_type="mean")
    params: Params = layouts.CLIP.blocks(tensors, spec.block, spec.depth) | {
        "patches": tensors.dense("embeddings.patch_embedding"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "output_norm": tensors.norm("post_layernorm"),
    }
    size = config["image_size"]
    stated = checkpoint.optional_json("preprocessor_config.json") or {}
    preprocessing = Preprocessing(
        size=size,
        resize=size,
        short_side=False,
        resample=stated.get("resample", int(Image.Resampling.LANCZOS)),
        scale=stated.get("rescale_factor", 1 / 255),
        mean=tuple(stated.get("image_mean", [0.5] * 3)),
        std=tuple(stated.get("image_std", [0.5] * 3)),
    )
    return _Tower(spec=spec, params=params, tensors=tensors, processor=preprocessing, size=size)


def _timm(checkpoint: HubModel) -> _Tower:
    """Reads a plain ViT that timm saved, without its classifier."""
    spec = timm_vit.read_spec(checkpoint)
    preprocessing = timm_vit.read_preprocessing(checkpoint)
    tensors = Tensors(checkpoint, [], r"head\.")
    params = timm_vit.read_params(tensors, spec.depth)
    return _Tower(spec=spec, params=params, tensors=tensors, processor=preprocessing, size=preprocessing.size)


_FAMILIES: dict[str, Callable[[HubModel], _Tower]] = {
    "vit": _vit,
    "dinov2": _dinov2,
    "flava": _flava,
    "clip": _clip,
    "siglip": _siglip,
    "idefics3": _smolvlm,
    "timm": _timm,
}


def load(config: ImageEncoderConfig) -> PretrainedImageEncoder:
    """Loads the image encoder of a Hugging Face name or folder, by the architecture that its config.json names."""
    checkpoint = HubModel(config.name, config.revision, "image_encoder.name")
    family = "timm" if timm_vit.is_timm(checkpoint) else checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise checkpoint.unsupported(f"the architecture {family!r} (not {', '.join(_FAMILIES)}) for images")
    spec, params, tensors, processor, size = _FAMILIES[family](checkpoint)
    weights = dict(tensors.finish(params, param_shapes(spec, size // spec.patch * spec.patch)))
    preprocessing = read_preprocessing(checkpoint, processor, size) if isinstance(processor, str) else processor
    own_size = preprocessing.size // spec.patch * spec.patch
    preprocessing = preprocessing.at_size(config.size or preprocessing.size)
    if config.resize != "checkpoint":
        preprocessing = preprocessing.plain_bicubic(drafts=config.resize == "draft")
    if preprocessing.size % spec.patch:
        raise ConfigError(
            f"{config.name} cuts images into {spec.patch}-pixel patches, which do not tile "
            f"{preprocessing.size} pixels.",
            Fix("Set ", Setting("image_encoder.size"), f" to a multiple of {spec.patch}."),
        )
    positions = weights.pop("positions")
    return PretrainedImageEncoder(
        spec=spec,
        preprocessing=preprocessing,
        weights=weights,
        stored_positions=positions,
        revision=checkpoint.revision,
        precision=config.precision,
        # For the other families, saved models hold a digest of the tensors themselves.
        weight_files=tensors.paths if family in ("siglip", "idefics3") else (),
        own_size=own_size,
    )
