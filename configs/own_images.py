"""The settings that a new model starts from in `mucil learn`. docs/results.md has the measurements behind them.

As a benchmark, on a folder with `train/<class>/` and `test/<class>/`:

    python -m mucil_jax.main --config=own_images --config.data.path=FOLDER --config.data.concepts=FILE
"""

from ml_collections import ConfigDict

from mucil_jax import default_config
from mucil_jax.config.resolving import Fallback


def get_config() -> ConfigDict:
    config = default_config()
    config.method = "region_votes"

    config.image_encoder.name = "facebook/dinov2-small"
    config.image_encoder.size = 224
    config.image_encoder.resize = "bicubic"
    del config.text_encoder.name  # Otherwise ConfigDict would turn the next value into plain text.
    # `region_votes` and `grounded_cbm` keep their own default, which is SigLIP 2.
    config.text_encoder.name = Fallback("sentence-transformers/all-MiniLM-L6-v2")

    config.model.width = 128
    config.model.heads = 2
    config.model.hidden = 384
    config.model.cls_token = False
    config.model.logit_scale = 2 / 128**0.5
    return config
