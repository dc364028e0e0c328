"""Loading BERT, sentence-transformers, FLAVA, CLIP and SigLIP checkpoints into the text transformer."""

from collections.abc import Callable
from typing import Any

from mucil_jax.config.schema import TextEncoderConfig
from mucil_jax.encoders import layouts
from mucil_jax.encoders.hub import VOCABULARY_FILES, HubModel
from mucil_jax.encoders.text import Pooling, PretrainedTextEncoder, SiglipTextEncoder, TextSpec, param_shapes
from mucil_jax.encoders.tokenizing import SiglipTokenizer, Tokenizer
from mucil_jax.encoders.weights import Params, Tensors

CLIP_DEFAULTS = layouts.CLIP_DEFAULTS | {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}


def load_tokenizer(checkpoint: HubModel) -> Tokenizer:
    """Finds or downloads a checkpoint's tokenizer files."""
    files = [checkpoint.require(VOCABULARY_FILES)]
    if files[0].name == "vocab.json":
        files.append(checkpoint.require(["merges.txt"]))
    if settings := checkpoint.optional("tokenizer_config.json"):
        files.append(settings)
    return Tokenizer(files)


def _bert_style(
    checkpoint: HubModel, config: dict[str, Any], layout: layouts.Layout, tensors: Tensors
) -> tuple[TextSpec, Params]:
    """Reads a transformer that has BERT's embeddings."""
    if config.get("position_embedding_type") not in (None, "absolute") or config.get("is_decoder"):
        raise checkpoint.unsupported("relative positions or a causal mask")
    block = layout.spec(checkpoint, config)
    depth = config["num_hidden_layers"]
    params = layout.blocks(tensors, block, depth) | {
        "words": tensors.take("embeddings.word_embeddings.weight"),
        "positions": tensors.take("embeddings.position_embeddings.weight"),
        "segment": tensors.take("embeddings.token_type_embeddings.weight")[0],
        "input_norm": tensors.norm("embeddings.LayerNorm"),
    }
    if block.norm == "pre":
        params["output_norm"] = tensors.norm("layernorm")
    spec = TextSpec(block=block, depth=depth, vocabulary=len(params["words"]), positions=len(params["positions"]))
    return spec, tensors.finish(params, param_shapes(spec))


def _sentence_pooling(checkpoint: HubModel, modules: list[dict[str, Any]], positions: int) -> Pooling:
    """Reads the pooling of a sentence-transformers model from the steps that its modules.json lists."""
    steps = {module["type"].rsplit(".", 1)[-1]: module["path"] for module in modules}
    if set(steps) - {"Normalize"} != {"Transformer", "Pooling"}:
        raise checkpoint.unsupported(f"the sentence-transformers steps {', '.join(steps)}")
    settings = checkpoint.read_json(checkpoint.require([f"{steps['Pooling']}/config.json"]))
    modes = [key.removeprefix("pooling_mode_") for key, on in settings.items() if "pooling_mode_" in key and on]
    mode = str(settings.get("pooling_mode") or "+".join(modes))
    if mode not in ("cls", "cls_token", "mean", "mean_tokens"):
        raise checkpoint.unsupported(f"{mode} pooling")
    limit = (checkpoint.optional_json("sentence_bert_config.json") or {}).get("max_seq_length") or positions
    return Pooling(
        token="mean" if mode.startswith("mean") else "first",
        unit_length="Normalize" in steps,
        max_tokens=min(limit, positions),
    )


def _bert(checkpoint: HubModel) -> PretrainedTextEncoder:
    """Loads a BERT, which is read at its first token unless it is a sentence-transformers model."""
    tokenizer = load_tokenizer(checkpoint)
    tensors = Tensors(checkpoint, ["bert."], r"pooler\.|cls\.|classifier\.")
    spec, params = _bert_style(checkpoint, layouts.BASE_DEFAULTS | checkpoint.config, layouts.BERT, tensors)
    if modules := checkpoint.optional_json("modules.json"):
        pooling = _sentence_pooling(checkpoint, modules, spec.positions)
    else:
        pooling = Pooling(token="first", unit_length=False, max_tokens=spec.positions)
    return PretrainedTextEncoder(
        spec=spec, pooling=pooling, params=params, tokenizer=tokenizer, revision=checkpoint.revision
    )


def _flava(checkpoint: HubModel) -> PretrainedTextEncoder:
    """Loads FLAVA's text tower, which is read at its first token."""
    tokenizer = load_tokenizer(checkpoint)
    tensors = Tensors(checkpoint, ["flava.", "text_model."], rf"image_model\.|{layouts.FLAVA_UNUSED}")
    config = layouts.tower_config(checkpoint, "text_config", layouts.BASE_DEFAULTS)
    spec, params = _bert_style(checkpoint, config, layouts.VIT, tensors)
    pooling = Pooling(token="first", unit_length=False, max_tokens=spec.positions)
    return PretrainedTextEncoder(
        spec=spec, pooling=pooling, params=params, tokenizer=tokenizer, revision=checkpoint.revision
    )


def _clip(checkpoint: HubModel) -> PretrainedTextEncoder:
    """Loads CLIP's text tower, which is read at the end marker."""
    tokenizer = load_tokenizer(checkpoint)
    config = layouts.tower_config(checkpoint, "text_config", CLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["text_model."], r"vision_model\.|visual_projection\.|logit_scale")
    block = layouts.CLIP.spec(checkpoint, config)
    depth = config["num_hidden_layers"]
    params: Params = layouts.CLIP.blocks(tensors, block, depth) | {
        "words": tensors.take("embeddings.token_embedding.weight"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "output_norm": tensors.norm("final_layer_norm"),
        "projection": tensors.dense("text_projection", bias=False),
    }
    spec = TextSpec(
        block=block,
        depth=depth,
        vocabulary=len(params["words"]),
        positions=len(params["positions"]),
        causal=True,
        segment=False,
        input_norm=False,
        projection=params["projection"]["kernel"].shape[1],
    )
    return PretrainedTextEncoder(
        spec=spec,
        pooling=Pooling(token="last", unit_length=False, max_tokens=spec.positions),
        params=tensors.finish(params, param_shapes(spec)),
        tokenizer=tokenizer,
        revision=checkpoint.revision,
    )


def _siglip_tokenizer(checkpoint: HubModel) -> SiglipTokenizer:
    """Finds or downloads SigLIP's tokenizer. The padding token matters, because the model attends to padding."""
    vocabulary = checkpoint.require(["tokenizer.json"])
    settings = checkpoint.require(["tokenizer_config.json"])
    padding = checkpoint.read_json(settings).get("pad_token")
    if not isinstance(padding, str):
        raise checkpoint.unsupported("a tokenizer_config.json that names no pad_token")
    return SiglipTokenizer([vocabulary, settings], padding)


def _siglip(checkpoint: HubModel) -> SiglipTextEncoder:
    """Loads SigLIP's text tower, and leaves its word table and its kernels on disk."""
    tokenizer = _siglip_tokenizer(checkpoint)
    config = layouts.tower_config(checkpoint, "text_config", layouts.SIGLIP_DEFAULTS)
    tensors = Tensors(checkpoint, ["text_model."], r"vision_model\.|logit_scale|logit_bias", defers_kernels=True)
    block = layouts.CLIP.spec(checkpoint, config)
    depth = config["num_hidden_layers"]
    params: Params = layouts.CLIP.blocks(tensors, block, depth) | {
        "words": tensors.take_unread("embeddings.token_embedding.weight"),
        "positions": tensors.take("embeddings.position_embedding.weight"),
        "output_norm": tensors.norm("final_layer_norm"),
        "projection": tensors.dense("head"),
    }
    spec = TextSpec(
        block=block,
        depth=depth,
        vocabulary=params["words"].shape[0],
        positions=len(params["positions"]),
        segment=False,
        input_norm=False,
        projection=params["projection"]["kernel"].shape[1],
        projection_bias=True,
    )
    return SiglipTextEncoder(
        spec=spec,
        pooling=Pooling(token="last", unit_length=False, max_tokens=spec.positions),
        params=tensors.finish(params, param_shapes(spec)),
        tokenizer=tokenizer,
        revision=checkpoint.revision,
        weight_files=tensors.paths,
    )


_FAMILIES: dict[str, Callable[[HubModel], PretrainedTextEncoder]] = {
    "bert": _bert,
    "flava": _flava,
    "clip": _clip,
    "siglip": _siglip,
}


def load(config: TextEncoderConfig) -> PretrainedTextEncoder:
    """Loads the text encoder of a Hugging Face name or folder, by the architecture that its config.json names."""
    checkpoint = HubModel(config.name, config.revision, "text_encoder.name")
    family = checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise checkpoint.unsupported(f"the architecture {family!r} (not {', '.join(_FAMILIES)}) for text")
    return _FAMILIES[family](checkpoint)
