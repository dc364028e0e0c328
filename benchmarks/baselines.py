"""The baselines that need settings of their own on `cifar20_cpu`, each as tuned on held-out training images.

    mucil sweep benchmarks/baselines.py --config.data.path=DATA

docs/results.md has the scores, and says what was tried.

SigLIP and SmolVLM lose much on smaller images.
"""

from typing import Any

from ml_collections import ConfigDict

from mucil_jax import load_config

# Both lose much at the protocol's 112 pixels, so they read larger images, in 8 bits to save time.
SIGLIP = {
    "image_encoder.name": "google/siglip2-base-patch16-224",
    "image_encoder.size": 224,
    "image_encoder.precision": "int8",
    "text_encoder.name": "google/siglip2-base-patch16-224",
}
SMOLVLM = {
    "image_encoder.name": "HuggingFaceTB/SmolVLM-256M-Instruct",
    "image_encoder.size": 256,
    "image_encoder.precision": "int8",
}
# These methods train through the whole encoder, so they get only two epochs.
IMAGES_ALONE = {"data.modality": "image", "text_encoder.name": "", "train.epochs": 2}


def get_config() -> ConfigDict:
    config = load_config("cifar20_cpu")
    config.eval.concepts = False
    config.eval.yardsticks = False
    return config


def get_sweep() -> dict[str, dict[str, Any]]:
    return {
        "icicle": {"method": "icicle"},
        "l2p": {"method": "l2p", **IMAGES_ALONE, "train.learning_rate": 4e-3},
        "dual_prompt": {"method": "dual_prompt", **IMAGES_ALONE},
        "ease": {"method": "ease", **IMAGES_ALONE, "train.tuning_scale": 0.1},
        "siglip-label_free": {"method": "label_free", **SIGLIP},
        "siglip-labo": {"method": "labo", **SIGLIP, "train.learning_rate": 1e-3, "train.epochs": 500},
        "siglip-cbm_joint": {"method": "cbm_joint", **SIGLIP},
        "siglip-ridge_cbm": {"method": "ridge_cbm", **SIGLIP},
        "smolvlm-gmm": {"method": "gmm", **SMOLVLM},
        "smolvlm-ridge_cbm": {"method": "ridge_cbm", **SMOLVLM},
    }
