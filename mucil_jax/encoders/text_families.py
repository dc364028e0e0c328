"""Loading BERT, sentence-transformers, FLAVA and CLIP checkpoints into the text transformer."""

from collections.abc import Callable
from typing import Any, Literal

from mucil_jax.config.schema import TextEncoderConfig
from mucil_jax.encoders import layouts
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.text import Pooling, PretrainedTextEncoder, TextSpec, Tokenizer, param_shapes
from mucil_jax.encoders.weights import Params, Tensors

CLIP_DEFAULTS = layouts.CLIP_DEFAULTS | {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}

_Model = tuple[TextSpec, Params]


def _bert_style(checkpoint: HubModel, config: dict[str, Any], layout: layouts.Layout, tensors: Tensors) -> _Model:
    if config.get("position_embedding_type") not in (None, "absolute") or config.get("is_decoder"):
        raise layouts.unsupported(checkpoint, "relative positions or a causal mask")
    block, depth = layout.spec(checkpoint, config), config["num_hidden_layers"]
    params = layout.blocks(tensors, block, depth) | {
        "words": tensors.take("embeddings.word_embeddings.weight"),
        "positions": tensors.take("embeddings.position_embeddings.weight"),
        "segment": tensors.take("embeddings.token_type_embeddings.weight")[0],
        "input_norm": tensors.norm("embeddings.LayerNorm"),
    }
    if block.norm == "pre":
        params["output_norm"] = tensors.norm("layernorm")
    spec = TextSpec(block, depth, len(params["words"]), len(params["positions"]))
    return spec, tensors.finish(params, param_shapes(spec))


def _bert(checkpoint: HubModel) -> _Model:
    tensors = Tensors(checkpoint, ["bert."], r"pooler\.|cls\.|classifier\.")
    return _bert_style(checkpoint, layouts.BASE_DEFAULTS | checkpoint.config, layouts.BERT, tensors)


def _flava(checkpoint: HubModel) -> _Model:
    tensors = Tensors(checkpoint, ["flava.", "text_model."], rf"image_model\.|{layouts.FLAVA_UNUSED}")
    config = layouts.tower_config(checkpoint, "text_config", layouts.BASE_DEFAULTS)
    return _bert_style(checkpoint, config, layouts.VIT, tensors)


def _clip(checkpoint: HubModel) -> _Model:
    config = layouts.tower_config(checkpoint, "text_config", CLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["text_model."], r"vision_model\.|visual_projection\.|logit_scale")
    block, depth = layouts.CLIP.spec(checkpoint, config), config["num_hidden_layers"]
    params: Params = layouts.CLIP.blocks(tensors, block, depth) | {
        "words": tensors.take("embeddings.token_embedding.weight"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "output_norm": tensors.norm("final_layer_norm"),
        "projection": tensors.dense("text_projection", bias=False),
    }
    projection = params["projection"]["kernel"].shape[1]
    spec = TextSpec(block, depth, len(params["words"]), len(params["positions"]), True, projection)
    return spec, tensors.finish(params, param_shapes(spec))


_FAMILIES: dict[str, Callable[[HubModel], _Model]] = {"bert": _bert, "flava": _flava, "clip": _clip}


def _sentence_pooling(checkpoint: HubModel, modules: list[dict[str, Any]], positions: int) -> Pooling:
    """A sentence-transformers model lists its steps in modules.json."""
    steps = {module["type"].rsplit(".", 1)[-1]: module["path"] for module in modules}
    if set(steps) - {"Normalize"} != {"Transformer", "Pooling"}:
        raise layouts.unsupported(checkpoint, f"the sentence-transformers steps {', '.join(steps)}")
    settings = checkpoint.read_json(checkpoint.require([f"{steps['Pooling']}/config.json"]))
    modes = [key.removeprefix("pooling_mode_") for key, on in settings.items() if "pooling_mode_" in key and on]
    mode = str(settings.get("pooling_mode") or "+".join(modes))
    if mode not in ("cls", "cls_token", "mean", "mean_tokens"):
        raise layouts.unsupported(checkpoint, f"{mode} pooling")
    token: Literal["first", "mean"] = "mean" if mode.startswith("mean") else "first"
    limit = (checkpoint.optional_json("sentence_bert_config.json") or {}).get("max_seq_length") or positions
    return Pooling(token, "Normalize" in steps, min(limit, positions))


def load_tokenizer(checkpoint: HubModel) -> Tokenizer:
    vocabulary = checkpoint.require(["tokenizer.json", "vocab.txt", "vocab.json"])
    merges = [checkpoint.require(["merges.txt"])] if vocabulary.name == "vocab.json" else []
    return Tokenizer([vocabulary, *merges, *filter(None, [checkpoint.optional("tokenizer_config.json")])])


def load(config: TextEncoderConfig) -> PretrainedTextEncoder:
    checkpoint = HubModel(config.name, config.revision, "text_encoder.name")
    family = checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise layouts.unsupported(checkpoint, f"the architecture {family!r} (not {', '.join(_FAMILIES)}) for text")
    tokenizer = load_tokenizer(checkpoint)
    spec, params = _FAMILIES[family](checkpoint)
    if family == "bert" and (modules := checkpoint.optional_json("modules.json")):
        pooling = _sentence_pooling(checkpoint, modules, spec.positions)
    else:
        pooling = Pooling("last" if spec.clip_style else "first", False, spec.positions)
    return PretrainedTextEncoder(spec, pooling, params, tokenizer, checkpoint.revision)
