"""CIFAR-100's first 20 classes with the small model, for a CPU. docs/results.md has its scores.

    python -m mucil_jax.main --config=configs/cifar20_cpu.py

The other CPU configs start from this one.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.data.num_classes = 20
    config.data.train_per_class = 100
    config.data.test_per_class = 100
    config.num_experiences = 5
    config.replay.size = 100

    config.image_encoder.name = "facebook/dinov2-small"
    config.image_encoder.size = 112
    config.image_encoder.resize = "bicubic"
    config.text_encoder.name = "sentence-transformers/all-MiniLM-L6-v2"

    config.model.width = 128
    config.model.heads = 2
    config.model.hidden = 384
    config.model.cls_token = False
    config.model.logit_scale = 2 / 128**0.5
    config.train.clip_norm = 5.0
    return config
