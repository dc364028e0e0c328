"""Named choices of image encoder for a new model."""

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
