"""CIFAR-100 with the MuCIL paper's settings, for a GPU or TPU. The data downloads by itself.

    python -m mucil_jax.main --config=configs/cifar100.py

The paper reports FAA 0.67 for this setting (quoted). It has not been run in full with this code.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.train.epochs = 10
    config.train.learning_rate = 1e-3
    config.train.batch_size = 48
    return config
