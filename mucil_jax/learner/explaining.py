"""`explain`: one image's concepts, interventions on them by name, its nearest training images, and heat maps."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.special

from mucil_jax.errors import MucilError, suggest
from mucil_jax.evaluation.examples import thumbnail
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Effect, Explanation, Neighbour
from mucil_jax.methods.abilities import ClosedForm, Locating
from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.records import pooled_of
from mucil_jax.runtime import storage

_EFFECTS = 5
_NEIGHBOURS = 3
_MAPS = 3
_NEGLIGIBLE = 0.005


class Explainer:
    def __init__(self, answerer: Answerer, photo: Photo) -> None:
        self._answerer, self._photo, self._known, self._tools = answerer, photo, answerer.known, answerer.tools
        self._digests = self._tools.readable([photo], skip_damaged=False)[1]
        ((self._pooled, self._prediction, (self._answer,)),) = answerer.read([photo], self._digests)
        if self._prediction.concept_scores is None:
            raise MucilError(f"The method {self._tools.config.method} has no concepts to explain an image with.")
        self._scores = np.clip(np.asarray(self._prediction.concept_scores)[0], 0, 1)

    def _numbers(self, wanted: Sequence[str]) -> list[int]:
        concepts, numbers = self._known.concepts, []
        for name in wanted:
            found = [name] if name in concepts else [it for it in concepts if names.loose(it) == names.loose(name)]
            if len(found) != 1:
                raise MucilError(f"The model has no concept {name!r}.{suggest(name, concepts, always=True)}")
            numbers.append(concepts.index(found[0]))
        return numbers

    def explain(self, on: Sequence[str], off: Sequence[str], head: str | None) -> Explanation:
        """`head` is `own`, `probe` or `match`; by default the first of those that the model has."""
        heads, concepts = self._answerer.heads, self._known.concepts
        if (name := head or next(iter(heads))) not in heads:
            raise MucilError(f"This model has no {name} head. Choose one of: {', '.join(heads)}.")
        is_on, is_off = (np.isin(np.arange(len(concepts)), self._numbers(wanted)) for wanted in (on, off))
        if (is_on & is_off).any():
            raise MucilError(f"{concepts[(is_on & is_off).argmax()]!r} cannot be both on and off.")
        chosen, scale = heads[name], self._answerer.revision.assessment.scale if name == "own" else 1.0
        before = scale * chosen.logits(self._prediction)[0]
        top = np.argsort(-before, kind="stable")[:2]
        gaps = scale * (chosen.weights[:, top[0]] - chosen.weights[:, top[-1]])
        effects = self._effects((chosen.values(self._prediction)[0] - chosen.off) * gaps)
        after = scale * chosen.logits(self._prediction, is_on | is_off, is_on)[0]
        return Explanation(
            answer=self._answer,
            head=name,
            before=self._likeliest(before),
            after=self._likeliest(after) if on or off else None,
            supporting=[effect for effect in effects if effect.contribution > _NEGLIGIBLE][:_EFFECTS],
            opposing=[effect for effect in effects[::-1] if effect.contribution < -_NEGLIGIBLE][:_EFFECTS],
            nearest=self._nearest(),
        )

    def _likeliest(self, logits: np.ndarray) -> dict[str, float]:
        probabilities = scipy.special.softmax(logits)
        return {self._known.classes[i]: float(probabilities[i]) for i in np.argsort(-logits, kind="stable")[:2]}

    def _effects(self, contributions: np.ndarray) -> list[Effect]:
        matrix, groups = self._known.matrix, collections.defaultdict(list)
        for column in range(matrix.shape[1]):
            groups[matrix[:, column].tobytes()].append(column)
        effects = [
            Effect(
                concepts=[self._known.concepts[column] for column in columns],
                score=float(self._scores[columns].mean()),
                contribution=float(contributions[columns].sum()),
                # Training cannot tell a concept from the one class that has it.
                only_typical=isinstance(self._tools.method, ClosedForm) or int(matrix[:, columns[0]].sum()) == 1,
            )
            for columns in groups.values()
        ]
        return sorted(effects, key=lambda effect: -effect.contribution)

    def _nearest(self) -> list[Neighbour]:
        records, classes = self._answerer.revision.records, self._answerer.revision.syllabus.classes
        if not records:
            return []
        ((_, (own,)),) = ridge.normalised_chunks(self._pooled)
        cosines = np.concatenate([x @ own for _, x in ridge.normalised_chunks(pooled_of(records))]) / (own @ own)
        return [
            Neighbour(path=records[i].path or None, label=classes[records[i].class_id], similarity=float(cosines[i]))
            for i in np.argsort(-cosines, kind="stable")[:_NEIGHBOURS]
        ]

    def draw(self, path: Path, found: Explanation, maps: Sequence[str], block: int | None, head: int | None) -> None:
        """Saves the class's heat map where the method has one, the concepts', and the nearest images that are left."""
        from mucil_jax.evaluation import drawing
        from mucil_jax.learner import explanation_figure

        method, known, answer, store = self._tools.method, self._known, self._answer, self._tools.store
        if not isinstance(method, Locating):
            raise MucilError("This method has no heat maps. Leave out --out.")
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise MucilError(f"Cannot tell a format from the name {path}. End it in .png, .svg or .pdf.")
        numbers = self._numbers(maps or [effect.concepts[0] for effect in found.supporting[:_MAPS]])
        tokens = store.read("tokens", [self._photo.image], self._digests)
        heat = method.concept_locator(self._answerer.model, known, block, head)(tokens)
        panels = [{"name": known.concepts[i], "score": self._scores[i], "heat": heat.concepts[0, i]} for i in numbers]
        if heat.classes is not None:
            label = known.classes.index(answer.label)
            panels.insert(0, {"name": "the class", "score": answer.probability, "heat": heat.classes[0, label]})
        title = f"{answer.label} ({answer.probability:.2f}{'' if answer.status == 'ok' else ', ' + answer.status})"
        example = {"jpeg": thumbnail(store.encoder, self._photo.image.load(), 384), "label": title, "concepts": panels}
        bars = [(it.concepts, it.contribution) for it in (*found.supporting, *found.opposing[::-1])]
        with drawing.style(), storage.staged(path) as staging:
            figure = explanation_figure.draw(example, list(found.before), bars, self._pictures(found.nearest))
            figure.savefig(staging, format=path.suffix.lower()[1:], dpi=150)

    def _pictures(self, nearest: Sequence[Neighbour]) -> list[tuple[str, str]]:
        """(title, JPEG) of those that are still where they were."""
        digests, pictures = {record.digest for record in self._answerer.revision.records}, []
        for neighbour in nearest:
            if neighbour.path and Path(neighbour.path).is_file():
                image = Photo.of_file(Path(neighbour.path)).image
                with contextlib.suppress(MucilError):
                    if image.digest() in digests:
                        title = f"{neighbour.label} ({neighbour.similarity:.2f})"
                        pictures.append((title, thumbnail(self._tools.store.encoder, image.load())))
        return pictures
