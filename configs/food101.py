"""UPMC Food-101, with the exemplar masking paper's settings, for a GPU or TPU.

    python -m mucil_jax.main --config=configs/food101.py --config.data.path=/data/food101

The texts are the titles that come with the data. This config has not been run.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "exemplar_masking"
    config.data.name = "food101"
    config.num_experiences = 10
    config.image_encoder.name = "dandelin/vilt-b32-mlm"
    config.text_encoder.name = "google-bert/bert-base-uncased"
    return config
