"""Describing a group of photos of no known class: what is seen in it, a name for it, and a contact sheet."""

import dataclasses
import io
import itertools
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from mucil_jax.config.schema import Config, TextEncoderConfig
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.pair import FrozenEncoders
from mucil_jax.encoders.teacher import DEFAULT_TEACHER, TaughtEncoders
from mucil_jax.errors import InputError
from mucil_jax.files import names, text_files
from mucil_jax.files.photos import Photo
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.reading import checked_phrase
from mucil_jax.methods.abilities import Seeing
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted

Candidates = str | os.PathLike[str] | Sequence[str]

_MOST_CANDIDATES = 10_000
_PHOTOS_FOR_A_NAME = 4
_PHOTOS_FOR_CONCEPTS = 6
_CONCEPTS = 6
_SHEET_COLUMNS = 6
_SHEET_PHOTOS = 24
_SHEET_SIDE = 240


class Group(NamedTuple):
    """A new group: its rows among `photos`, the most typical first; a suggested name; and the concepts seen."""

    rows: np.ndarray
    photos: Sequence[Photo]
    name: str | None
    seen: Sequence[str]

    def lines(self, folder: str) -> list[str]:
        """Describes it for people."""
        title = f"{folder}: {counted(len(self.rows), 'photo')}" + (f", perhaps {self.name}" if self.name else "")
        return [title, *([f"Seen: {'; '.join(self.seen)}"] if self.seen else [])]


class Namer:
    """Picks the candidate that SigLIP finds to suit some photos best. SigLIP is loaded only for that."""

    def __init__(self, candidates: Candidates, config: Config, encoders: FrozenEncoders) -> None:
        if isinstance(candidates, str | os.PathLike):
            candidates = text_files.read_text(user_path(candidates)).lstrip("\ufeff").splitlines()
        self._names = list(dict.fromkeys(checked_phrase(it) for it in candidates if str(it).strip()))
        if not self._names:
            raise InputError("There is no name to suggest. Write one on each line.")
        if len(self._names) > _MOST_CANDIDATES:
            raise InputError(f"That is more than the limit of {_MOST_CANDIDATES:,} names. Offer fewer.")
        with_siglip = dataclasses.replace(config, text_encoder=TextEncoderConfig(name=DEFAULT_TEACHER))
        self._teacher = encoders if isinstance(encoders, TaughtEncoders) else TaughtEncoders(with_siglip, POOLED)

    def name(self, photos: Sequence[Photo]) -> str:
        texts = self._teacher.embed([f"a photo of a {names.tidy(name).lower()}." for name in self._names])
        looks = self._teacher.embed_photos([photo.image for photo in photos])
        return self._names[int((texts.astype(np.float32) @ looks.mean(axis=0)).argmax())]


def describe(answerer: Answerer, rows: np.ndarray, photos: Sequence[Photo], namer: Namer | None) -> Group:
    """Describes some rows of `photos` as a group, by the first few."""
    name = namer.name([photos[it] for it in rows[:_PHOTOS_FOR_A_NAME]]) if namer else None
    if not isinstance(answerer.method, Seeing):
        return Group(rows, photos, name, [])
    tokens = answerer.tokens([photos[it] for it in rows[:_PHOTOS_FOR_CONCEPTS]])
    find = answerer.method.concept_finder(answerer.model.state.model)
    sights = [find(own[None]) for own in tokens]
    shares = np.mean([sight.seen[0] for sight in sights], axis=0)
    heights = np.mean([sight.heat[0].max(axis=-1) for sight in sights], axis=0)
    best = [column for column in np.lexsort([-heights, -shares]) if shares[column] > 0.5][:_CONCEPTS]
    return Group(rows, photos, name, [answerer.model.known.concepts[column] for column in best])


def contact_sheet(folder: str, group: Group) -> bytes:
    """Draws photos from all over a group, the most typical first, and returns a JPEG."""
    from matplotlib.figure import Figure  # It is slow to import.

    from mucil_jax.evaluation import drawing

    chosen = np.unique(np.linspace(0, len(group.rows) - 1, _SHEET_PHOTOS).round().astype(int))
    rows = math.ceil(len(chosen) / _SHEET_COLUMNS)
    stream = io.BytesIO()
    with drawing.style():
        figure = Figure(figsize=(2 * _SHEET_COLUMNS, 2 * rows + 0.7), layout="constrained")
        figure.suptitle(
            "\n".join(drawing.short(line, 150) for line in group.lines(folder)), x=0.005, ha="left", size=11
        )
        for axes, at in itertools.zip_longest(figure.subplots(rows, _SHEET_COLUMNS).flat, chosen):
            axes.set_axis_off()
            if at is not None:
                photo = group.photos[group.rows[at]]
                axes.imshow(ImageOps.contain(photo.image.load(), (_SHEET_SIDE, _SHEET_SIDE)))
                axes.set_title(drawing.short(os.path.basename(photo.path), 30), size=7)  # noqa: PTH119
        figure.savefig(stream, format="jpg", dpi=110)
    return stream.getvalue()
