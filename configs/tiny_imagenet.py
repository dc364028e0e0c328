"""Tiny-ImageNet with captions, with the exemplar masking paper's settings, for a GPU or TPU.

    python -m mucil_jax.main --config=configs/tiny_imagenet.py --config.data.path=/data/tiny_imagenet \\
        --config.data.texts=captions.csv

The paper's captions were never released; `mucil caption` writes others. This config has not been run.
"""

from ml_collections import ConfigDict

from mucil_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "exemplar_masking"
    config.data.name = "tiny_imagenet"
    config.num_experiences = 10
    config.image_encoder.name = "dandelin/vilt-b32-mlm"
    config.text_encoder.name = "google-bert/bert-base-uncased"
    return config
