"""Roughly how much disk some runs need, from their configs alone: nothing is read or downloaded."""

from collections.abc import Sequence

from mucil_jax.config.schema import Config
from mucil_jax.methods.registry import METHODS

# Classes, training and test images a class, and concepts.
_DATASETS = {
    "cifar100": (100, 500, 100, 925),
    "cub": (200, 30, 29, 312),
    "imagenet100": (100, 1300, 50, 641),
    "demo": (10, 120, 80, 78),
}
_PATCH_AND_WIDTH = {"facebook/dinov2-small": (14, 384)}  # Any other is taken for a ViT-B/16.
_CLOSED_FORM_KEYS = ("width", "teacher_width")


def disk_needs(configs: Sequence[Config]) -> tuple[int, int] | None:
    """Bytes for the token cache, which the runs share, and for their workdirs. None for data of unknown size."""
    cache: dict[object, int] = {}
    workdirs = 0
    for config in configs:
        data, encoder, model = config.data, config.image_encoder, config.model
        if data.name not in _DATASETS or METHODS[config.method].input == "samples":
            return None
        *sizes, concepts = _DATASETS[data.name]
        limits = (data.num_classes, data.train_per_class, data.test_per_class)
        classes, train, test = (min(size, limit or size) for size, limit in zip(sizes, limits, strict=True))
        patch, width = _PATCH_AND_WIDTH.get(encoder.name, (16, 768))
        needs_tokens = METHODS[config.method].input == "tokens"
        row = 2 * width * (1 + ((encoder.size or 224) // patch) ** 2 if needs_tokens else 2)
        key = (data.name, encoder.name, encoder.size, encoder.resize)
        cache[key] = max(cache.get(key, 0), classes * (train + test) * (row if encoder.cache else 4 * width))
        blocks = model.depth * model.width * (4 * model.width + 2 * model.hidden) + model.width**2
        weights = 4 * (blocks if needs_tokens else concepts * (2 * width + classes)) + 4 * concepts * width
        predictions = classes * test * (4 * classes + 2 * concepts) // 2
        exemplars = min(config.replay.size, classes * train) if config.replay.strategy not in (None, "none") else 0
        sums = sum(8 * config.options.get(name, 0) ** 2 for name in _CLOSED_FORM_KEYS)
        workdirs += config.num_experiences * (weights + predictions) + exemplars * row + sums
    return sum(cache.values()), workdirs
