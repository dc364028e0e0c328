"""All of CIFAR-100's classes with the small model, for a CPU.

    python -m mucil_jax.main --config=configs/cifar100_cpu.py

docs/results.md has its scores.
"""

from pathlib import Path

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("cifar20_cpu.py"))
    config.data.num_classes = 100
    config.num_experiences = 10
    config.replay.size = 500
    return config
