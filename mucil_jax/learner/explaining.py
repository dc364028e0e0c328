"""`explain`: one image's concepts, interventions on them by name, its nearest training images, and heat maps."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.special

from mucil_jax.encoders.kinds import TOKENS
from mucil_jax.errors import InputError, MucilError, NotFoundError, UnsupportedError, suggest
from mucil_jax.evaluation.examples import thumbnail
from mucil_jax.evaluation.heads import available_heads
from mucil_jax.files import names
from mucil_jax.files.photos import Photo
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Effect, Explanation, Neighbour
from mucil_jax.learner.reading import readable
from mucil_jax.methods.abilities import Locating, RestatesClass
from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.records import pooled_of
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.runtime import storage

_EFFECTS = 5
_NEIGHBOURS = 3
_MAPS = 3
_NEGLIGIBLE = 0.005


class Explainer:
    """Explains one photo under one revision."""

    def __init__(self, answerer: Answerer, photo: Photo) -> None:
        self._answerer = answerer
        self._model = answerer.model
        self._known = answerer.model.known
        self._records = answerer.revision.saved.archive.records
        self._photo = photo
        _, self._digests = readable(answerer.store, [photo], skip_damaged=False)
        (self._reading,) = answerer.read([photo], self._digests)
        scores = self._reading.prediction.concept_scores
        if scores is None:
            raise UnsupportedError(f"The method {self._model.config.method} has no concepts to explain an image with.")
        self._scores = np.clip(np.asarray(scores)[0], 0, 1)

    def explain(self, on: Sequence[str], off: Sequence[str], head_name: str | None) -> Explanation:
        """Explains the class under the head `own`, `probe` or `match`; by default the first that the model has."""
        calibration = self._model.calibration
        heads = available_heads(self._answerer.method, self._model.state.model, self._known, calibration.probe)
        head_name = head_name or next(iter(heads))
        if head_name not in heads:
            raise UnsupportedError(f"This model has no {head_name} head. Choose one of: {', '.join(heads)}.")
        columns = np.arange(len(self._known.concepts))
        is_on = np.isin(columns, self._columns(on))
        is_off = np.isin(columns, self._columns(off))
        if (is_on & is_off).any():
            raise InputError(f"{self._known.concepts[(is_on & is_off).argmax()]!r} cannot be both on and off.")

        head = heads[head_name]
        scale = calibration.scale if head_name == "own" else 1.0
        prediction = self._reading.prediction
        before = scale * head.logits(prediction)[0]
        after = scale * head.logits(prediction, is_on | is_off, is_on)[0]
        top = np.argsort(-before, kind="stable")[:2]
        gaps = scale * (head.weights[:, top[0]] - head.weights[:, top[-1]])
        effects = self._effects((head.values(prediction)[0] - head.off) * gaps)
        return Explanation(
            answer=self._reading.answers[0],
            head=head_name,
            before=self._likeliest(before),
            after=self._likeliest(after) if on or off else None,
            supporting=[effect for effect in effects if effect.contribution > _NEGLIGIBLE][:_EFFECTS],
            opposing=[effect for effect in effects[::-1] if effect.contribution < -_NEGLIGIBLE][:_EFFECTS],
            nearest=self._nearest(),
        )

    def _columns(self, wanted: Sequence[str]) -> list[int]:
        """Finds concepts by name, overlooking case and punctuation."""
        concepts = self._known.concepts
        columns = []
        for name in wanted:
            found = [name] if name in concepts else [it for it in concepts if names.loose(it) == names.loose(name)]
            if len(found) != 1:
                raise NotFoundError(f"The model has no concept {name!r}.{suggest(name, concepts, always=True)}")
            columns.append(concepts.index(found[0]))
        return columns

    def _likeliest(self, logits: np.ndarray) -> dict[str, float]:
        probabilities = scipy.special.softmax(logits)
        return {self._known.classes[i]: float(probabilities[i]) for i in np.argsort(-logits, kind="stable")[:2]}

    def _effects(self, contributions: np.ndarray) -> list[Effect]:
        """Adds up the contributions of concepts that belong to the same classes, and sorts them, the largest first."""
        matrix = self._known.matrix
        groups = collections.defaultdict(list)
        for column in range(matrix.shape[1]):
            groups[matrix[:, column].tobytes()].append(column)
        restates_class = isinstance(self._answerer.method, RestatesClass)
        effects = [
            Effect(
                concepts=[self._known.concepts[column] for column in columns],
                score=float(self._scores[columns].mean()),
                contribution=float(contributions[columns].sum()),
                # Training cannot tell a concept from the one class that has it.
                only_typical=restates_class or int(matrix[:, columns[0]].sum()) == 1,
            )
            for columns in groups.values()
        ]
        return sorted(effects, key=lambda effect: -effect.contribution)

    def _nearest(self) -> list[Neighbour]:
        records = self._records
        if not records:
            return []
        own = unit_features(self._reading.pooled[0].astype(np.float64))
        cosines = np.concatenate([x @ own for _, x in ridge.normalised_chunks(pooled_of(records))]) / (own @ own)
        classes = self._model.catalog.classes
        return [
            Neighbour(path=records[i].path or None, label=classes[records[i].class_id], similarity=float(cosines[i]))
            for i in np.argsort(-cosines, kind="stable")[:_NEIGHBOURS]
        ]

    def draw(self, path: Path, found: Explanation, maps: Sequence[str], block: int | None, head: int | None) -> None:
        """Saves a picture: the class's heat map if there is one, the concepts' maps, and the nearest images."""
        from mucil_jax.evaluation import drawing  # Matplotlib is slow to import.
        from mucil_jax.learner import explanation_figure

        method = self._answerer.method
        store = self._answerer.store
        known = self._known
        answer = found.answer
        if not isinstance(method, Locating):
            raise UnsupportedError("This method has no heat maps. Leave out `out`.")
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"Cannot tell a format from the name {path}. End it in .png, .svg or .pdf.")
        columns = self._columns(maps or [effect.concepts[0] for effect in found.supporting[:_MAPS]])
        tokens = store.read(TOKENS, [self._photo.image], self._digests)
        heat = method.concept_locator(self._model.state.model, known, block, head)(tokens)
        panels = [{"name": known.concepts[i], "score": self._scores[i], "heat": heat.concepts[0, i]} for i in columns]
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
        """Returns a title and a JPEG for each neighbour whose file is still where it was."""
        digests = {record.digest for record in self._records}
        pictures = []
        for neighbour in nearest:
            if neighbour.path and Path(neighbour.path).is_file():
                image = Photo.of_file(Path(neighbour.path)).image
                with contextlib.suppress(MucilError):
                    if image.digest() in digests:
                        title = f"{neighbour.label} ({neighbour.similarity:.2f})"
                        pictures.append((title, thumbnail(self._answerer.store.encoder, image.load())))
        return pictures
