"""ImageNet-100 with the MuCIL paper's settings, for a GPU or TPU.

    python -m mucil_jax.main --config=configs/inet100.py --config.data.path=/data/imagenet

The paper reports FAA 0.80 for this setting (quoted). It has not been run in full with this code.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "imagenet100"
    config.train.epochs = 5
    config.train.learning_rate = 1e-3
    config.train.batch_size = 48
    return config
