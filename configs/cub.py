"""CUB-200-2011 with the MuCIL paper's settings, for a GPU or TPU. The data downloads by itself.

    python -m mucil_jax.main --config=configs/cub.py

The paper reports FAA 0.78 for this setting (quoted). It has not been run in full with this code.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cub"
    config.data.attribute_threshold = 0.0  # A class has an attribute if any of its images does.
    config.train.epochs = 25
    config.train.learning_rate = 3e-4
    config.train.batch_size = 64
    return config
