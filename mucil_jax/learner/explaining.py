"""Explaining one image with a saved model, and intervening on its concepts by name."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

from mucil_jax import checkpoints, storage
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.data import names
from mucil_jax.data.images import file_image
from mucil_jax.encoders.features import Features, FeatureStore
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.errors import MucilError, suggest
from mucil_jax.evaluation.examples import thumbnail
from mucil_jax.evaluation.heads import available_heads
from mucil_jax.experiment.scoring import saved_probe
from mucil_jax.experiment.workdir import Workdir
from mucil_jax.methods.abilities import Locating
from mucil_jax.methods.registry import METHODS
from mucil_jax.report import concept_figures, figures

_SHOWN = 5


@dataclasses.dataclass(frozen=True)
class Effect:
    """`contribution` is how far the concept moves the head's class ahead of its runner-up, against its being off."""

    concept: str
    score: float
    contribution: float


@dataclasses.dataclass(frozen=True)
class Explanation:
    """`ranking` is the model's two likeliest classes with their probabilities. All else is under the head `head`."""

    ranking: Sequence[tuple[str, float]]
    head: str
    before: Sequence[str]
    after: str | None
    supporting: Sequence[Effect]
    opposing: Sequence[Effect]


class Explainer:
    """One image, under the newest checkpoint in a workdir. It needs neither the data nor the text encoder."""

    def __init__(self, workdir: Path, image: Path, encoder: str | None = None) -> None:
        folder = Workdir(workdir)
        record, last = folder.record(), folder.finished() - 1
        if last < 0:
            raise MucilError(f"The run in {workdir} has not finished an experience yet. Train it first.")
        self._source = file_image(image.expanduser(), image.name)
        self._source.check()
        checkpoint = checkpoints.load(folder.checkpoint(last))
        self._model, self._known = checkpoint.state.model, checkpoint.known
        self._method = METHODS[checkpoint.config.method](checkpoint.config)
        record["config"]["image_encoder"] |= {"name": str(encoder)} if encoder else {}
        store = _store(record, workdir)
        self._features = Features(store, self._method.input, [self._source], [self._source.digest()])
        self._prediction = self._method.predictor(self._model, self._known)(self._features.take([0]))
        if self._prediction.concept_scores is None:
            raise MucilError(f"The method {checkpoint.config.method} has no concepts to explain an image with.")
        self._scores = np.asarray(self._prediction.concept_scores)[0]
        self._heads = available_heads(self._method, self._model, self._known, saved_probe(folder.scores(last)))

    def _numbers(self, wanted: Sequence[str]) -> list[int]:
        concepts, numbers = self._known.concepts, []
        for name in wanted:
            found = list(names.match([name], {}, concepts, "the model's concepts").values())
            if not found:
                raise MucilError(f"The model has no concept {name!r}.{suggest(name, concepts)}")
            numbers.append(concepts.index(found[0]))
        return numbers

    def explain(self, on: Sequence[str] = (), off: Sequence[str] = (), head: str | None = None) -> Explanation:
        """`head` is `own`, `probe` or `match`; by default the first of those that the model has."""
        classes, concepts, name = self._known.classes, self._known.concepts, head or next(iter(self._heads))
        if name not in self._heads:
            raise MucilError(f"This model has no {name} head. Choose one of: {', '.join(self._heads)}.")
        is_on, is_off = (np.isin(np.arange(len(concepts)), self._numbers(wanted)) for wanted in (on, off))
        if (is_on & is_off).any():
            raise MucilError(f"{concepts[(is_on & is_off).argmax()]!r} cannot be both on and off.")
        chosen, prediction = self._heads[name], self._prediction
        probabilities = scipy.special.softmax(np.asarray(prediction.class_logits)[0])
        top = np.argsort(-chosen.logits(prediction)[0], kind="stable")[:2]
        contributions = (chosen.values(prediction)[0] - chosen.off) * (
            chosen.weights[:, top[0]] - chosen.weights[:, top[-1]]
        )
        effects = [
            Effect(concepts[i], float(self._scores[i]), float(contributions[i])) for i in np.argsort(-contributions)
        ]
        return Explanation(
            ranking=[(classes[i], float(probabilities[i])) for i in np.argsort(-probabilities, kind="stable")[:2]],
            head=name,
            before=[classes[i] for i in top],
            after=classes[chosen.logits(prediction, is_on | is_off, is_on)[0].argmax()] if on or off else None,
            supporting=[effect for effect in effects if effect.contribution > 0][:_SHOWN],
            opposing=[effect for effect in effects[::-1] if effect.contribution < 0][:_SHOWN],
        )

    def draw(self, path: Path, concepts: Sequence[str], block: int | None = None, head: int | None = None) -> None:
        """Saves the heat maps of `concepts`, after that of the predicted class where the method has one."""
        if not isinstance(self._method, Locating):
            raise MucilError("This method has no heat maps. Leave out --out.")
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise MucilError(f"Cannot tell a format from the name {path}. End it in .png, .svg or .pdf.")
        numbers = self._numbers(concepts)
        maps = self._method.concept_locator(self._model, self._known, block, head)(self._features.tokens([0]))
        probabilities = scipy.special.softmax(np.asarray(self._prediction.class_logits)[0])
        label = int(probabilities.argmax())
        panels = [
            {"name": self._known.concepts[i], "score": self._scores[i], "heat": maps.concepts[0, i]} for i in numbers
        ]
        if maps.classes is not None:
            panels.insert(0, {"name": "the class", "score": probabilities[label], "heat": maps.classes[0, label]})
        picture = thumbnail(self._features.store.encoder, self._source.load(), side=384)
        with figures.style(), storage.staged(path.expanduser()) as staging:
            figure = concept_figures.heat_maps(
                [{"jpeg": picture, "label": self._known.classes[label], "concepts": panels}]
            )
            figure.savefig(staging, format=path.suffix.lower()[1:], dpi=200)


def _store(record: dict[str, Any], workdir: Path) -> FeatureStore:
    used = record["encoders"]["image"]
    encoder = load_image_encoder(
        ImageEncoderConfig(**record["config"]["image_encoder"] | {"revision": used["revision"]})
    )
    if encoder.fingerprint != used["fingerprint"]:
        raise MucilError(
            f"The image encoder {used['name']} has changed since {workdir} was trained. Put the old one back."
        )
    return FeatureStore(encoder)
