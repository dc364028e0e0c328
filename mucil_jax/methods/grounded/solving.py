"""Fitting the whole of `grounded_cbm` from its sums and its memory, and scoring it on held-out photos."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.concepts import wording
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import class_boost, scale_evidence
from mucil_jax.methods.grounded.bridge import Bridge, fit_bridge
from mucil_jax.methods.grounded.clicks import fit_pointer
from mucil_jax.methods.grounded.detectors import Detectors, Embed, read_words, squashed
from mucil_jax.methods.grounded.fitting import Fit, Training, fit_concepts
from mucil_jax.methods.grounded.forward import forward
from mucil_jax.methods.grounded.head import fit_head
from mucil_jax.methods.grounded.memory import Memory, Photos, key_of
from mucil_jax.methods.grounded.sketches import SKETCH, Regions, mean_token, pooled_in
from mucil_jax.methods.protocol import Examples, Known, State
from mucil_jax.nn.bottleneck import Layer
from mucil_jax.nn.squashing import softmax

_BALANCE = 0.5
_LEAST_SCALE = 10.0
_FOLDS = 3
_IMAGES_AT_ONCE = 128


class Space(NamedTuple):
    """What any phrase's map is built from.

    Attributes:
        mean: The mean patch token.
        bridge: Leads from patches to SigLIP's space.
        pointers: The map of each clicked part.
    """

    mean: Float[np.ndarray, " width"]
    bridge: Bridge
    pointers: dict[str, np.ndarray]

    @classmethod
    def of(cls, memory: Memory) -> Self:
        mean = mean_token(memory.kept.sketches)
        sketches, taught = map(np.array, zip(*memory.pairs.values(), strict=True))
        by_part = collections.defaultdict(list)
        for (_, part), samples in sorted(memory.clicks.items()):
            by_part[part].append(samples)
        pointers = {part: fit_pointer(photos, mean) for part, photos in by_part.items()}
        return cls(mean, fit_bridge(Regions.of(sketches, mean), taught), pointers)


class Remembered:
    """Embeds sentences, and calls `embed` only for those that are not `known`. `used` has all that were asked for."""

    def __init__(self, known: Mapping[str, np.ndarray], embed: Embed) -> None:
        self.used: dict[str, np.ndarray] = {}
        self._known = dict(known)
        self._embed = embed

    def __call__(self, sentences: Sequence[str]) -> Float[np.ndarray, "sentence teacher_width"]:
        if new := [sentence for sentence in dict.fromkeys(sentences) if sentence not in self._known]:
            self._known.update(zip(new, self._embed(new), strict=True))
        self.used.update({sentence: self._known[sentence] for sentence in sentences})
        return np.stack([self._known[sentence] for sentence in sentences])


class Concepts(NamedTuple):
    """The concepts as their words describe them.

    Attributes:
        space: What their maps are built from.
        words: Their detectors, before any fitting.
        memory: With just the sentences that they need.
    """

    space: Space
    words: Detectors
    memory: Memory

    @classmethod
    def of(cls, memory: Memory, known: Known, embed: Embed) -> Self:
        """Reads the concepts. `embed` is called only for sentences that the memory lacks."""
        remembered = Remembered(memory.sentences, embed)
        space = Space.of(memory)
        words = read_words(known.concepts, memory.subject, remembered, space.bridge, space.pointers)
        return cls(space, words, dataclasses.replace(memory, sentences=remembered.used))

    def into(self, state: State, detectors: Detectors) -> State:
        """Returns a state that also holds the memory, and all that finding concepts and phrases needs."""
        model = {
            "mean": self.space.mean,
            "bridge": self.space.bridge._asdict(),
            "pointers": np.array(list(self.space.pointers.values())),
            "detectors": detectors._asdict(),
        }
        info = {**state.info, "parts": list(self.space.pointers)}
        return self.memory.into(State({**state.model, **model}, state.memory, info=info))


def solve(projection: np.ndarray, sums: ridge.Sums, memory: Memory, known: Known, embed: Embed) -> State:
    """Fits the model."""
    photos = memory.kept
    solution = ridge.Solution(sums)
    boost = class_boost(sums, _BALANCE)
    left_out = _left_out_scores(projection, solution, sums, photos) * boost
    has_others = sums.counts[photos.labels] > 1
    scale = max(scale_evidence(left_out[has_others], photos.labels[has_others]).scale(default=0), _LEAST_SCALE)

    concepts = Concepts.of(memory, known, embed)
    probabilities = softmax(scale * left_out).astype(np.float32)
    training = _training(photos, concepts.space.mean, probabilities)
    fit, head = _fit(concepts.words, training, known, concepts.space.pointers)
    state = State(
        model={
            "projection": projection,
            "weights": (scale * boost * solution.weights).astype(np.float32),
            "typical": fit.typical,
            "head": head,
        },
        memory={"sums": vars(sums), "probabilities": probabilities},
        info={"penalty": solution.penalty, "scale": scale},
    )
    return concepts.into(state, fit.detectors)


def _left_out_scores(projection: np.ndarray, solution: ridge.Solution, sums: ridge.Sums, photos: Photos) -> np.ndarray:
    """Returns the ridge classifier's scores for each kept photo, had it not learned it; unless it is all of a class."""
    parts = []
    for rows, features in ridge.random_feature_chunks(projection, pooled_in(photos.sketches)):
        labels = photos.labels[rows]
        is_alone = sums.counts[labels, None] == 1
        parts.append(np.where(is_alone, features @ solution.weights, solution.left_out(features, labels)))
    return np.concatenate(parts)


def _training(photos: Photos, mean: np.ndarray, probabilities: np.ndarray) -> Training:
    return Training(Regions.of(photos.sketches, mean), photos.labels, photos.marks, probabilities)


def _fit(words: Detectors, training: Training, known: Known, clicked: Collection[str]) -> tuple[Fit, Layer]:
    is_clicked = np.array([bool(wording.named_part(concept, clicked)) for concept in known.concepts])
    fit = fit_concepts(words, training, known.matrix, is_clicked)
    return fit, fit_head(squashed(fit.left_out), training.labels, known.matrix)


def held_out_logits(
    state: State, known: Known, learned: Examples[Any], groups: np.ndarray
) -> Float[np.ndarray, "image class"]:
    """Scores learned images by a model that has not learned their groups.

    The ridge classifier leaves out each group exactly. The concepts and the head are fitted again without a third of
    the groups at a time. The bridge stays, since it never sees a label.
    """
    memory = Memory.of(state)
    model = state.model
    sums = ridge.Sums(**state.memory["sums"])
    class_scores = ridge.held_out(
        sums, state.info["penalty"], model["projection"], learned.features.pooled(), learned.labels, groups
    )
    class_scores *= state.info["scale"] * class_boost(sums, _BALANCE)

    def embed(sentences: Sequence[str]) -> np.ndarray:
        return np.stack([memory.sentences[sentence] for sentence in sentences])

    pointers = dict(zip(state.info["parts"], model["pointers"], strict=True))
    words = read_words(known.concepts, memory.subject, embed, Bridge(**model["bridge"]), pointers)
    training = _training(memory.kept, model["mean"], state.memory["probabilities"])
    keys = np.array([key_of(digest) for digest in learned.features.digests], np.int64)
    folds = folds_of(keys, learned.labels, groups, _FOLDS)
    logits = np.zeros(class_scores.shape, np.float32)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        rest = np.flatnonzero(~np.isin(memory.kept.keys, keys[rows]))
        if len(rest):  # Otherwise all the images are one group, and get no score.
            fit, head = _fit(words, training.select(rest), known, pointers)
            refitted = model | {"detectors": fit.detectors._asdict(), "typical": fit.typical, "head": head}
            for part in np.split(rows, range(_IMAGES_AT_ONCE, len(rows), _IMAGES_AT_ONCE)):
                sketches = learned.features.select(part).read(SKETCH)
                logits[part] = forward(refitted, sketches, class_scores=class_scores[part]).class_logits
    return logits


def folds_of(keys: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int) -> Int[np.ndarray, " image"]:
    """Deals each class's groups out to `count` folds in turn, in the order of their images' keys."""
    dealt: collections.Counter[int] = collections.Counter()
    fold_of: dict[int, int] = {}
    for row in np.argsort(keys, kind="stable"):
        if groups[row] not in fold_of:
            fold_of[groups[row]] = dealt[labels[row]] % count
            dealt[labels[row]] += 1
    return np.array([fold_of[group] for group in groups])
