"""Named choices of image encoder for a new model.

ViT-B/16 is no preset. In `benchmarks/grounding.py presets` it scores 0.926, but it points less well (0.552), and its
pretraining classes include many birds.
"""

from typing import Any

from mucil_jax.errors import Argument, ConfigError, suggest

PRESET = "preset"

_PRESETS = {
    "quick": ("facebook/dinov2-small", 112),
    "default": ("facebook/dinov2-small", 224),
    "accurate": ("facebook/dinov2-base", 224),
}
NAMES = tuple(_PRESETS)


def preset_settings(preset: Any) -> dict[str, Any]:
    """Returns the settings that a preset stands for, by flat key."""
    if preset not in NAMES:
        raise ConfigError(
            Argument(PRESET), f" must be one of {', '.join(NAMES)}; not {preset!r}.{suggest(str(preset), NAMES)}"
        )
    name, size = _PRESETS[preset]
    return {"image_encoder.name": name, "image_encoder.size": size}
