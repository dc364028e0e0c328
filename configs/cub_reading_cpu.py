"""`cub_captions_cpu` with smaller images, longer captions and a model that can read them, so that the text matters.

    python -m mucil_jax.main --config=configs/cub_reading_cpu.py --config.data.path=/data/cub

The captions go in `text/` beside `CUB_200_2011`. benchmarks/captions.py compares the methods on 12 of its species, and
docs/results.md has their scores.
"""

from pathlib import Path

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("cub_captions_cpu.py"))
    config.image_encoder.size = 56
    config.text_encoder.contextual = True
    config.data.captions = 2
    config.data.text_tokens = 40
    return config
