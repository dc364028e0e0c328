"""What a seeing method keeps in order to fit its concepts again in later lessons. None of it is an image.

Photos are chosen by their digests, the smallest first. So the same ones are kept in whatever order they come.
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, Int8

from mucil_jax.encoders.kinds import Kind
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.errors import UnsupportedError
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.grounded.bridge import by_cluster
from mucil_jax.methods.grounded.clicks import Samples
from mucil_jax.methods.grounded.sketches import SketchArray, sketch
from mucil_jax.methods.protocol import Examples, State
from mucil_jax.runtime.progress import progress

_KEPT_IN_ALL = 512  # With few classes, each keeps more than `options.sketches`, up to this many between them.
_LABELLED_FACTOR = 8  # A class keeps this many times as many photos that have labels of their own.
_PAIRED_PER_CLASS = 2
_PAIRED_IN_ALL = 32  # On training photos of CUB, a bridge from these does as well as one from 200.
_PAIRED_AT_ONCE = 16
_SKETCHES_AT_ONCE = 4096


def key_of(digest: str) -> int:
    """Shortens an image's digest to a number that an array can hold."""
    return int(digest[:15], 16)


class Photos(NamedTuple):
    """The sketches of some learned photos, in order of their keys, with their classes and a person's labels."""

    keys: Int[np.ndarray, " image"]
    labels: Int[np.ndarray, " image"]
    sketches: SketchArray
    marks: Int8[np.ndarray, "image concept"]

    @classmethod
    def in_parts(cls, examples: Examples[Any], kind: Kind, concepts: int) -> Iterator[Self]:
        """Reads some examples' features of a kind, a part at a time, with their labels for the first `concepts`."""
        rows = np.arange(len(examples))
        for part in map(examples.select, np.split(rows, rows[_SKETCHES_AT_ONCE::_SKETCHES_AT_ONCE])):
            marks = np.zeros((len(part), concepts), np.int8)
            if part.photo_concepts is not None:
                own = part.photo_concepts[:, :concepts]
                marks[:, : own.shape[1]] = own
            keys = np.array([key_of(digest) for digest in part.features.digests], np.int64)
            yield cls(keys, np.asarray(part.labels, np.int32), part.features.read(kind), marks)

    def after(self, earlier: Self | None) -> Self:
        """Joins these photos to some earlier ones, in order of their keys."""
        photos = self if earlier is None else type(self)(*map(np.concatenate, zip(earlier, self, strict=True)))
        return photos.select(np.argsort(photos.keys, kind="stable"))

    def select(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(values[rows] for values in self))

    def first_of_each_class(self, among: np.ndarray, count: int) -> np.ndarray:
        """Returns the rows of each class's first `count` photos for which `among` is true."""
        rows = [np.flatnonzero(among & (self.labels == label))[:count] for label in np.unique(self.labels)]
        return np.sort(np.concatenate(rows))


class Pair(NamedTuple):
    """A photo that SigLIP has seen: its sketch, and SigLIP's embeddings of it and of its clusters."""

    sketch: Float[np.ndarray, "row width+1"]
    taught: Float[np.ndarray, "1+cluster teacher_width"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Memory:
    """The method's memory.

    Attributes:
        photos: A bounded number of sketches for each class; None before the first lesson.
        concepts: The concept of each column of `photos.marks`.
        subject: What the photos are of, such as "a bird".
        about: The same, if a person has said so; and empty if it was inferred.
        pairs: A few of those photos as SigLIP saw them, by key.
        sentences: SigLIP's embeddings of the sentences in use.
        clicks: What was clicked, by the photo's key and the part.
    """

    photos: Photos | None = None
    concepts: Sequence[str] = ()
    subject: str = ""
    about: str = ""
    pairs: Mapping[int, Pair] = dataclasses.field(default_factory=dict)
    sentences: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    clicks: Mapping[tuple[int, str], Samples] = dataclasses.field(default_factory=dict)

    @property
    def kept(self) -> Photos:
        """The photos, once there has been a lesson."""
        assert self.photos is not None
        return self.photos

    def for_concepts(self, concepts: Sequence[str]) -> Self:
        """Arranges the photos' labels for these concepts."""
        photos = self.photos
        if photos is not None:
            column = {concept: position for position, concept in enumerate(self.concepts)}
            padded = np.pad(photos.marks, [(0, 0), (0, 1)])
            photos = photos._replace(marks=padded[:, [column.get(concept, -1) for concept in concepts]])
        return dataclasses.replace(self, photos=photos, concepts=tuple(concepts))

    def with_photos(self, new: Photos, per_class: int) -> Self:
        """Adds photos, and then keeps only the first few of each class."""
        photos = new.after(self.photos)
        count = max(per_class, _KEPT_IN_ALL // len(np.unique(photos.labels)))
        first = photos.first_of_each_class(np.ones(len(photos.keys), bool), count)
        labelled = photos.first_of_each_class(np.count_nonzero(photos.marks, axis=1) > 0, _LABELLED_FACTOR * count)
        return dataclasses.replace(self, photos=photos.select(np.union1d(first, labelled)))

    @staticmethod
    def may_keep(examples: Examples[Any], per_class: int) -> np.ndarray:
        """Returns the rows of some examples that `with_photos` could keep, so that the others need not be read."""
        keys = np.array([key_of(digest) for digest in examples.features.digests], np.int64)
        marks = np.zeros((len(keys), 0), np.int8) if examples.photo_concepts is None else examples.photo_concepts
        listed = Photos(
            keys, examples.labels, np.arange(len(keys)), np.abs(marks).max(axis=1, keepdims=True, initial=0)
        )
        return np.sort(Memory().with_photos(listed, per_class).kept.sketches)

    def with_pairs(self, at_hand: Mapping[str, ImageSource], teacher: TaughtEncoders) -> Self:
        """Shows SigLIP the first photos of each class, among those that it has seen or that are at hand, by digest."""
        photos = self.kept
        digests = {key_of(digest): digest for digest in at_hand}
        count = max(_PAIRED_PER_CLASS, math.ceil(_PAIRED_IN_ALL / len(np.unique(photos.labels))))
        rows = photos.first_of_each_class(np.isin(photos.keys, [*self.pairs, *digests]), count)
        wanted = list(dict.fromkeys(photos.keys[rows].tolist()))
        if not wanted:
            raise UnsupportedError("That would drop every photo that SigLIP has seen. Learn some more photos first.")
        pairs = dict(self.pairs)
        new = [key for key in wanted if key not in pairs]
        with progress("Showing photos to SigLIP", len(new)) as advance:
            for start in range(0, len(new), _PAIRED_AT_ONCE):
                keys = new[start : start + _PAIRED_AT_ONCE]
                own = [digests[key] for key in keys]
                tokens, taught = teacher.paired_tokens([at_hand[digest] for digest in own], own)
                pairs.update(zip(keys, map(Pair, sketch(tokens), by_cluster(tokens, taught)), strict=True))
                advance(len(keys))
        return dataclasses.replace(self, pairs={key: pairs[key] for key in wanted})

    def into(self, state: State | None) -> State:
        """Returns a method's state with this memory in it. All else in the state stays."""
        state = state or State(model=None, memory={})
        arrays = {
            "photos": None if self.photos is None else self.photos._asdict(),
            "pair_sketches": np.array([pair.sketch for pair in self.pairs.values()]),
            "pair_taught": np.array([pair.taught for pair in self.pairs.values()]),
            "sentences": np.array(list(self.sentences.values())),
            "clicks": np.array(list(self.clicks.values())),
        }
        names = {
            "subject": self.subject,
            "about": self.about,
            "concepts": list(self.concepts),
            "pairs": list(self.pairs),
            "sentences": list(self.sentences),
            "clicks": [list(click) for click in self.clicks],
        }
        return State(state.model, {**state.memory, **arrays}, info={**state.info, **names})

    @classmethod
    def of(cls, state: State | None) -> Self:
        """Reads the memory that a state holds."""
        if state is None:
            return cls()
        arrays = state.memory
        names = state.info
        pairs = map(Pair, arrays["pair_sketches"], arrays["pair_taught"])
        return cls(
            photos=Photos(**arrays["photos"]) if arrays["photos"] else None,
            concepts=names["concepts"],
            subject=names["subject"],
            about=names["about"],
            pairs=dict(zip(names["pairs"], pairs, strict=True)),
            sentences=dict(zip(names["sentences"], arrays["sentences"], strict=True)),
            clicks={(key, part): it for (key, part), it in zip(names["clicks"], arrays["clicks"], strict=True)},
        )
