"""`find`: looking for concepts, known to the model or not, in photos."""

import heapq
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mucil_jax.encoders.protocols import ImageEncoder, view_in_file
from mucil_jax.errors import Fix, InputError, Setting, UnsupportedError
from mucil_jax.files.photos import Photo
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.outputs import Finding
from mucil_jax.learner.reading import checked_phrase
from mucil_jax.methods.abilities import Seeing, Sight
from mucil_jax.methods.votes import unnamed
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

_WITH_NEW_PHRASES = 16  # Photos at once, since SigLIP is slow.
_DRAWN_CONCEPTS = 8
_DRAWN_PHOTOS = 6


def findings(
    photo: Photo, encoder: ImageEncoder, concepts: Sequence[str], scores: np.ndarray, sight: Sight
) -> list[Finding]:
    """Describes some concepts in one photo, given their scores and their `sight` in it alone."""
    left, top, right, bottom = view_in_file(encoder, photo.image.load())
    side = math.isqrt(sight.heat.shape[-1])
    rows, columns = np.divmod(sight.heat[0].argmax(axis=-1), side)
    across = left + (columns + 0.5) / side * (right - left)
    down = top + (rows + 0.5) / side * (bottom - top)
    return [
        Finding(
            path=photo.path or None, concept=concept, score=float(score), seen=bool(seen), x=round(x, 1), y=round(y, 1)
        )
        for concept, score, seen, x, y in zip(
            concepts, scores, sight.seen[0], across.tolist(), down.tolist(), strict=True
        )
    ]


def check_picture_name(path: Path) -> None:
    """Raises unless a picture can be saved under this name."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot tell a format from the name {path}. End it in .png, .svg or .pdf.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the picture.")


class _Match(NamedTuple):
    """A photo that may be drawn. Matches sort by their first three fields, the best last."""

    seen: bool
    score: float
    earliness: int
    photo: Photo
    heat: np.ndarray


class Finder:
    """Looks for some phrases under one revision; by default for all the model's concepts."""

    def __init__(self, answerer: Answerer, phrases: Sequence[str]) -> None:
        model = answerer.model
        if not isinstance(answerer.method, Seeing):
            raise UnsupportedError(
                f"{model.config.method} cannot tell what is seen in a photo.",
                Fix("Learn a model with ", Setting("method", "region_votes"), "."),
            )
        self._answerer = answerer
        self._method = answerer.method
        self._phrases = list(dict.fromkeys(map(checked_phrase, phrases))) or list(model.known.concepts)
        if len(self._phrases) > limits.CONCEPTS:
            raise InputError(f"That is more than the limit of {limits.CONCEPTS:,} concepts. Look for fewer.")
        self._best: list[list[_Match]] = [[] for _ in self._phrases]

    def find(self, photos: Sequence[Photo], skip_damaged: bool) -> list[Finding]:
        """Returns a finding for each photo and phrase, photo by photo."""
        found = []
        for number, (photo, scores, sight) in enumerate(self._look(photos, skip_damaged)):
            own = findings(photo, self._answerer.store.encoder, self._phrases, scores, sight)
            for best, finding, heat in zip(self._best, own, sight.heat[0], strict=True):
                keep = heapq.heappush if len(best) < _DRAWN_PHOTOS else heapq.heappushpop
                keep(best, _Match(finding.seen, finding.score, -number, photo, heat.copy()))
            found += own
        return found

    def _look(self, photos: Sequence[Photo], skip_damaged: bool) -> Iterator[tuple[Photo, np.ndarray, Sight]]:
        """Yields each photo, with its scores and sight of all the phrases."""
        state = self._answerer.model.state
        columns = self._answerer.columns(self._phrases)
        known = [column for column in columns if column is not None]
        new = [phrase for phrase, column in zip(self._phrases, columns, strict=True) if column is None]
        find_known = self._method.concept_finder(state.model, known)
        find_new = self._method.phrase_finder(state, new) if new else None
        if unnamed.is_unnamed(state) and (known or not new):
            log.warning(unnamed.NOTICE)
        order = np.argsort(np.argsort([column is None for column in columns], kind="stable"))
        for reading in self._answerer.read(photos, skip_damaged, at_once=_WITH_NEW_PHRASES if new else None):
            assert reading.tokens is not None
            known_scores = np.asarray(reading.prediction.concept_scores)[:, known]
            of_new = find_new(reading.tokens, [photo.image for photo in reading.photos]) if find_new else None
            for row, photo in enumerate(reading.photos):
                parts = [(known_scores[row, None], *find_known(reading.tokens[row, None]))]
                if of_new:
                    new_scores, sight = of_new
                    parts.append((new_scores[row, None], sight.heat[row, None], sight.seen[row, None]))
                scores, heat, seen = (np.concatenate(own, axis=1)[:, order] for own in zip(*parts, strict=True))
                yield photo, scores[0], Sight(heat, seen)

    def draw(self, path: Path) -> None:
        """Saves a picture with a row for each phrase, of the photos where it was best seen."""
        from mucil_jax.evaluation import drawing  # Matplotlib is slow to import.
        from mucil_jax.learner import figures

        rows = dict(zip(self._phrases, (sorted(best, reverse=True) for best in self._best), strict=True))
        most_seen = sorted(rows, key=lambda phrase: -sum(match.seen for match in rows[phrase]))[:_DRAWN_CONCEPTS]
        encoder = self._answerer.store.encoder

        def panel(match: _Match) -> figures.Panel:
            caption = f"{Path(match.photo.image.name).name} ({match.score:.2f})"
            return figures.Panel.of(match.photo.image.load(), caption, encoder, match.heat, match.seen)

        panels = {phrase: list(map(panel, matches)) for phrase, matches in rows.items() if phrase in most_seen}
        with drawing.style():
            figures.findings(path, panels, left_out=len(rows) - len(panels))
