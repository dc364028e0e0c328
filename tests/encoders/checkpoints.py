"""Tiny CLIP and ViLT checkpoints. Fingerprints of them are recorded, so their bytes must not change."""

from tests.tiny_siglip import TOWER, WIDTH, layer_shapes, tower_shapes, write_checkpoint


def write_clip(folder):
    shapes = tower_shapes(patch_positions=5) | layer_shapes("vision_model.", norms=["pre_layrnorm"])
    shapes |= {
        "vision_model.embeddings.class_embedding": (WIDTH,),
        "visual_projection.weight": (12, WIDTH),
        "text_projection.weight": (12, WIDTH),
    }
    config = {"model_type": "clip", "vision_config": TOWER | {"image_size": 8, "patch_size": 4}, "text_config": TOWER}
    write_checkpoint(folder, config, shapes)
    (folder / "vocab.txt").write_text("a")
    return folder


def write_vilt(folder):
    dense = [f"attention.attention.{part}" for part in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    shapes = layer_shapes("encoder.layer.0.", dense, ["layernorm_before", "layernorm_after"])
    shapes |= layer_shapes("", ["pooler.dense"], ["layernorm", "embeddings.text_embeddings.LayerNorm"])
    shapes |= {
        "embeddings.text_embeddings.word_embeddings.weight": (60, WIDTH),
        "embeddings.text_embeddings.position_embeddings.weight": (40, WIDTH),
        "embeddings.text_embeddings.token_type_embeddings.weight": (2, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 4, 4),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 5, WIDTH),
    }
    return write_checkpoint(folder, TOWER | {"model_type": "vilt", "image_size": 8, "patch_size": 4}, shapes)
