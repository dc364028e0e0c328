"""100 CUB species with the small model, for a CPU.

    python -m mucil_jax.main --config=configs/cub100_cpu.py

Without a path it takes the first 100 species of the official archive. The scores in docs/results.md are from another
100, cropped to their bounding boxes, and will differ.

There, under "Concepts that are seen", the rows on the covered head's map and on ticked head concepts were
measured without the check of colours, which changes no score or place.

The check drops adapters here. Kept by force at 112 pixels, they raise `grounded_cbm`'s FAA from 0.940 to 0.950, and its
pointing from 0.589 to 0.598.
"""

from pathlib import Path

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("cifar100_cpu.py"))
    config.data.name = "cub"
    config.data.attribute_threshold = 50.0
    return config
