"""A tiny random SigLIP checkpoint in Hugging Face's format, written without PyTorch."""

import json
import string

import numpy as np
import safetensors.numpy
import tokenizers

WIDTH = 16
POSITIONS = 64
VOCABULARY = ["<pad>", "<eos>", "<unk>", *string.ascii_lowercase, *string.digits]
TOWER = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": WIDTH}


def layer_shapes(prefix, dense=(), norms=()):
    """Names the weights and biases of square linear layers and of LayerNorms, with their shapes."""
    shapes = {f"{prefix}{name}.weight": (WIDTH, WIDTH) for name in dense}
    shapes |= {f"{prefix}{name}.weight": (WIDTH,) for name in norms}
    return shapes | {f"{prefix}{name}.bias": (WIDTH,) for name in [*dense, *norms]}


def tower_shapes(patch_positions):
    """Names the tensors that CLIP and SigLIP both have, with their shapes."""
    dense = [*(f"self_attn.{part}_proj" for part in ("q", "k", "v", "out")), "mlp.fc1", "mlp.fc2"]
    shapes = {
        "vision_model.embeddings.patch_embedding.weight": (WIDTH, 3, 4, 4),
        "vision_model.embeddings.position_embedding.weight": (patch_positions, WIDTH),
        "text_model.embeddings.token_embedding.weight": (len(VOCABULARY), WIDTH),
        "text_model.embeddings.position_embedding.weight": (POSITIONS, WIDTH),
        "logit_scale": (1,),
    }
    for tower in ("vision_model", "text_model"):
        shapes |= layer_shapes(f"{tower}.encoder.layers.0.", dense, ["layer_norm1", "layer_norm2"])
    return shapes | layer_shapes("", norms=["vision_model.post_layernorm", "text_model.final_layer_norm"])


def write_checkpoint(folder, config, shapes, seed=0):
    """Writes a config.json, and random tensors of the given shapes."""
    random = np.random.RandomState(seed)
    tensors = {}
    for name, shape in shapes.items():
        mean = 1 if "norm" in name.lower() and name.endswith("weight") else 0
        scale = np.prod(shape[1:]) ** -0.5 if len(shape) in (2, 4) else 0.1
        if name == "text_model.embeddings.token_embedding.weight":
            scale = 1
        tensors[name] = (mean + scale * random.randn(*shape)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_tokenizer(folder):
    """Writes a tokenizer with one token for each letter or digit. Like SigLIP 2's, it does not lower-case."""
    ids = {piece: index for index, piece in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges=[], unk_token="<unk>"))
    tokenizer.add_special_tokens(VOCABULARY[:3])
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "<pad>", "eos_token": "<eos>"}))


def write_siglip(folder, seed=0):
    """Writes a SigLIP for 8-pixel images in 4-pixel patches, 16 wide, and returns its folder."""
    shapes = tower_shapes(patch_positions=4) | layer_shapes("text_model.", ["head"])
    shapes |= layer_shapes("vision_model.head.", ["attention.out_proj", "mlp.fc1", "mlp.fc2"], ["layernorm"])
    shapes |= {
        "vision_model.embeddings.patch_embedding.bias": (WIDTH,),
        "vision_model.head.probe": (1, 1, WIDTH),
        "vision_model.head.attention.in_proj_weight": (3 * WIDTH, WIDTH),
        "vision_model.head.attention.in_proj_bias": (3 * WIDTH,),
        "logit_bias": (1,),
    }
    config = {
        "model_type": "siglip",
        "vision_config": TOWER | {"image_size": 8, "patch_size": 4},
        "text_config": TOWER | {"vocab_size": len(VOCABULARY)},
    }
    write_checkpoint(folder, config, shapes, seed)
    write_tokenizer(folder)
    processor = {"image_processor_type": "SiglipImageProcessor", "size": {"height": 8, "width": 8}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
