"""`cub100_cpu` with enough epochs for `mucil`, whose transformer starts from random weights.

    python -m mucil_jax.main --config=configs/cub100_mucil_cpu.py

An experience has only 300 images, so the usual 5 epochs are 35 steps.
This config raises the first experience's accuracy from 0.76 to 0.978. docs/results.md has the FAAs of both.
"""

from pathlib import Path

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("cub100_cpu.py"))
    config.train.epochs = 15
    return config
