"""CIFAR-100's first 20 classes with the small model, for a CPU. docs/results.md has its scores.

    python -m mucil_jax.main --config=configs/cifar20_cpu.py

The other CPU configs start from this one.
"""

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("own_images")
    config.method = "mucil"
    config.data.name = "cifar100"
    config.data.num_classes = 20
    config.data.train_per_class = 100
    config.data.test_per_class = 100
    config.num_experiences = 5
    config.replay.size = 100

    config.image_encoder.size = 112
    config.train.clip_norm = 5.0
    return config
