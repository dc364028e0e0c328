"""Your own method and data set, without a fork. This one file is the plug-in, a config and a sweep.

python -m mucil_jax.main --config=examples/plugin.py --workdir=runs/plugin
mucil sweep examples/plugin.py --seeds 0,1 --root runs/plugin-sweep
mucil report runs/plugin-sweep
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from PIL import Image, ImageDraw

import mucil_jax
from mucil_jax import ArrayImage, ConceptLists, Dataset, Experience, Known, Prediction, Split, State, Tags

CLASSES = list(itertools.product(("disc", "square"), ("red", "green", "blue")))


def _shapes(split: str, per_class: int, seed: int) -> Split:
    random, images = np.random.RandomState(seed), []
    for (shape, colour), index in itertools.product(CLASSES, range(per_class)):
        picture, (x, y), side = Image.new("RGB", (64, 64), "white"), random.randint(2, 14, 2), random.randint(34, 48)
        draw = ImageDraw.Draw(picture)
        (draw.ellipse if shape == "disc" else draw.rectangle)((x, y, x + side, y + side), fill=colour)
        images.append(ArrayImage(f"{split}/{colour} {shape}/{index}", np.asarray(picture)))
    return Split(images, np.repeat(np.arange(len(CLASSES)), per_class))


def load_shapes(config: Any) -> Dataset:
    """`config` is the run's `data` section."""
    concepts = {
        f"{colour} {shape}": [colour, "round" if shape == "disc" else "has corners"] for shape, colour in CLASSES
    }
    return Dataset(list(concepts), _shapes("train", 10, 0), _shapes("test", 5, 1), lambda: ConceptLists(concepts))


class Prototypes:
    """Keeps each class's mean feature. A concept's score is the chance of the classes that have it."""

    input: ClassVar[Any] = "pooled"
    defaults: ClassVar[Mapping[str, Any]] = {"replay.strategy": "none", "options.temperature": 10.0}
    tags: ClassVar[Tags] = Tags(settings=(), restates_class=True)

    def __init__(self, config: Any) -> None:
        self.temperature = config.options["temperature"]

    def learn(self, state: State | None, experience: Experience) -> State:
        features, labels = experience.train.features.pooled()[:, 0], experience.train.labels
        old = list(state.model["means"]) if state else []
        new = [features[labels == label].mean(axis=0) for label in range(len(old), len(experience.known.classes))]
        return State(model={"means": np.stack(old + new)})

    def predictor(self, model: Any, known: Known) -> Callable[[np.ndarray], Prediction]:
        def predict(pooled: np.ndarray) -> Prediction:
            logits = -((pooled[:, :1].astype(np.float32) - model["means"]) ** 2).sum(axis=-1) / self.temperature
            chances = np.exp(logits - logits.max(axis=1, keepdims=True))
            return Prediction(logits, chances / chances.sum(axis=1, keepdims=True) @ known.matrix)

        return predict


mucil_jax.register_dataset("shapes", load_shapes)
mucil_jax.register_method("prototypes", Prototypes)


def get_config() -> Any:
    config = mucil_jax.load_config("demo")
    config.data.name = "shapes"
    config.method = "prototypes"
    config.num_experiences = 3
    return config


def get_sweep() -> dict[str, dict[str, Any]]:
    return {"sharp": {"options.temperature": 1.0}, "soft": {"options.temperature": 100.0}}
