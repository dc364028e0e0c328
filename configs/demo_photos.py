"""Five kinds of animals and things in two steps, from the photos that come with the package.

    python -m mucil_jax.main --config=configs/demo_photos.py

`mucil demo` runs this too.
"""

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config("own_images")
    config.data.name = "demo_photos"
    config.num_experiences = 2
    return config
