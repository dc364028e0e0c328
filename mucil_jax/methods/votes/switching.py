"""Switching concepts on and off. Off removes the votes of the regions that show one; on adds a typical such vote.

The regions that show a concept are those where its map is highest, in a photo where it is seen.

Switching on the subject as a whole gives all of its votes to that motif's class.

A benchmark run estimates the regions that show a concept from sketches, so it can differ from `explain`. Its
accuracy falls as many concepts are set: a region shows many of them, and a typical vote is shared by all the classes
that list the concept.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.sketches import CLUSTERS, Regions, directions
from mucil_jax.methods.protocol import Known, State
from mucil_jax.methods.votes import sightings, solving
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.reasons import reasons
from mucil_jax.methods.votes.regions import Scene, Summaries, colours_in, sketch_in
from mucil_jax.methods.votes.voting import NO_VOTE, WHOLE, Ballot, Classifier, LogVotes, class_logits
from mucil_jax.nn.squashing import softmax

Showing = Bool[np.ndarray, "image concept region"]

_NEAR_PEAK = 0.75  # Of a map's highest region. The pictures light about the same part.
_REMOVED = -1e5
_PHOTOS_OF_A_CLASS = 32
_LARGE_SAMPLE = 5000  # Of a larger one, half as many are taken, since every lesson waits for this.


def near_peak(heat: Float[np.ndarray, "image concept region"], areas: Float[np.ndarray, "image region"]) -> Showing:
    """Marks the regions in which each map is about as high as it gets."""
    heat = np.where(areas[:, None] > 0, heat, -np.inf)
    peak = heat.max(axis=2, keepdims=True)
    return heat >= peak - (1 - _NEAR_PEAK) * np.abs(peak)


def _in_sketches(detectors: Detectors, mean: np.ndarray, summaries: Summaries) -> tuple[Showing, np.ndarray]:
    """Returns where each concept's map peaks in some photos, and whether it is seen, as far as sketches can tell."""
    regions = Regions.of(sketch_in(summaries), mean)
    is_seen = detectors.seen_in_sketches(regions, colours_in(summaries))
    return near_peak(detectors.heat(regions.patches), regions.shares), is_seen


class Poll(NamedTuple):
    """Some photos' votes, to be taken away from and added to.

    Attributes:
        log_votes: As the classifier gives them. Those that were added come last.
        attention: Each region's.
    """

    log_votes: LogVotes
    attention: Float[np.ndarray, "image region"]

    def without(
        self, regions: Bool[np.ndarray, "image region"], votes: Bool[np.ndarray, "image voter class"] | bool = False
    ) -> Self:
        """Removes all of some regions' votes, and some single `votes`.

        The subject as a whole loses the share of its attention that those regions had.
        """
        log_votes = np.where(votes, _REMOVED, self.log_votes)
        log_votes[:, :CLUSTERS][regions] = _REMOVED
        left = (self.attention * ~regions).sum(axis=1) / self.attention.sum(axis=1)
        log_votes[:, WHOLE] += np.log(np.maximum(left, 1e-30))[:, None]
        return self._replace(log_votes=log_votes)

    def plus(self, votes: Float[np.ndarray, "added class"], where: Bool[np.ndarray, "image added"] | bool) -> Self:
        """Adds voters, given the logarithms of their votes."""
        where = np.broadcast_to(where, (len(self.log_votes), len(votes)))
        highest = votes.max(axis=0, initial=_REMOVED)
        with np.errstate(divide="ignore"):
            added = highest + np.log(where @ np.exp(votes.astype(np.float64) - highest))
        return self._replace(log_votes=np.concatenate([self.log_votes, added[:, None]], axis=1))

    def with_whole_for(self, label: int) -> Self:
        """Gives one class all the votes of the subject as a whole, if that votes."""
        log_votes = self.log_votes.copy()
        total = np.logaddexp.reduce(log_votes[:, WHOLE], axis=1)
        if (total > NO_VOTE / 2).all():
            log_votes[:, WHOLE] = _REMOVED
            log_votes[:, WHOLE, label] = total
        return self._replace(log_votes=log_votes)

    def logits(self) -> Float[np.ndarray, "image class"]:
        return class_logits(self.log_votes)


class Switchboard(NamedTuple):
    """What switching concepts does to some photos.

    It is made from summaries, which have no patches. So what is seen is an estimate, and may differ from `explain`'s.

    Attributes:
        poll: Their votes as they are.
        showing: The regions that show each concept.
        typical: The logarithms of the votes that switching each concept on adds.
    """

    poll: Poll
    showing: Showing
    typical: Float[np.ndarray, "concept class"]

    @classmethod
    def of(cls, model: Any, summaries: Summaries) -> Self:
        scene = Scene.of(summaries, np.float64)
        peaks, seen = _in_sketches(Detectors(**model["detectors"]), model["mean"], summaries)
        poll = Poll(Classifier.of(model).log_votes(scene), scene.attention)
        showing = peaks & seen[..., None]
        if sightings.names_any(model, columns := range(seen.shape[1])):
            showing |= sightings.named_shares(model, scene, poll.log_votes, columns) > 0
        return cls(poll, showing, model["typical_votes"])

    def logits(
        self, edited: Bool[np.ndarray, "image concept"], present: Bool[np.ndarray, "image concept"]
    ) -> Float[np.ndarray, "image class"]:
        """Returns the class logits once each `edited` concept is set on where `present`, and off where not."""
        off = (self.showing & (edited & ~present)[..., None]).any(axis=1)
        return self.poll.without(off).plus(self.typical, edited & present).logits()


def with_typical_votes(state: State, known: Known) -> State:
    """Adds to a fitted state the votes that switching each concept on will add."""
    sample = solving.sample_in(state)
    assert sample is not None
    count = _PHOTOS_OF_A_CLASS if len(sample.keys) <= _LARGE_SAMPLE else _PHOTOS_OF_A_CLASS // 2
    sample = sample.select(sample.first_of_each_class(np.ones(len(sample.keys), bool), count))
    votes = _typical_votes(state.model, sample.sketches, sample.labels, known.matrix)
    return dataclasses.replace(state, model={**state.model, "typical_votes": votes})


def _typical_votes(
    model: Any, summaries: Summaries, labels: Int[np.ndarray, " image"], matrix: Bool[np.ndarray, "class concept"]
) -> Float[np.ndarray, "concept class"]:
    """Returns the logarithms of the votes that each concept typically brings, in learned photos of its classes.

    They have the median strength, and the mean split among the classes. The photos are those where it is seen; or if
    there are none, all of them, with the regions that come nearest to showing it. A concept that no class lists,
    since only single photos have labels for it, is looked for in every class.
    """
    detectors = Detectors(**model["detectors"])
    found: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in matrix.T]
    for label in np.unique(labels):
        own = summaries[labels == label]
        columns = np.flatnonzero(matrix[label] | ~matrix.any(axis=0))
        if not len(columns):
            continue
        log_votes = Classifier.of(model).log_votes(Scene.of(own))[:, :CLUSTERS]
        peaks, seen = _in_sketches(detectors.select(columns), model["mean"], own)
        for at, column in enumerate(columns):
            found[column].append((class_logits(np.where(peaks[:, at, :, None], log_votes, _REMOVED)), seen[:, at]))

    typical = np.full(matrix.T.shape, _REMOVED, np.float32)
    for row, parts in zip(typical, found, strict=True):
        if parts:
            votes, seen = map(np.concatenate, zip(*parts, strict=True))
            votes = votes[seen] if seen.any() else votes
            strength = np.median(class_logits(votes[..., None]))
            row[:] = strength + np.log(np.maximum(softmax(votes).mean(axis=0), 1e-30))
    return typical


def votes_named(
    state: State, ballot: Ballot, places: Sequence[int], needs_name: bool = True
) -> tuple[Bool[np.ndarray, "1 region"], Bool[np.ndarray, "1 voter class"]]:
    """Finds in one photo what bears the names of the motifs at these positions, as `Poll.without` takes it.

    Those are the regions that are clearly of such a motif, and the votes in each reason that has its name; or
    without `needs_name`, in each reason of that motif.
    """
    is_clear = np.zeros((1, CLUSTERS), bool)
    votes = np.zeros(ballot.log_votes.shape, bool)
    if not places:
        return is_clear, votes
    motifs = Motifs.of(state)
    regions = directions(ballot.scene.tokens[0], Classifier.of(state.model).view.mean)
    for place in places:
        motif = motifs.all[place]
        nearest, cosines = motifs.nearest(regions, motif.label)
        is_clear |= ((nearest == place) & (cosines > motif.reach))[:CLUSTERS]
        if not needs_name or any(it.name and it.motif.id == motif.id for it in reasons(state, ballot, motif.label)):
            votes[0, nearest == place, motif.label] = True
    return is_clear, votes


def motifs_votes(state: State, scene: Scene, places: Sequence[int]) -> Float[np.ndarray, "motif class"]:
    """Returns the logarithms of the votes that a typical region of each of these motifs would have in one photo.

    Only a part has regions, so the other motifs are left out.
    """
    motifs = Motifs.of(state)
    classifier = Classifier.of(state.model)
    parts = [place for place in places if motifs.all[place].kind == "part"]
    length = np.linalg.norm(scene.tokens[0] - classifier.view.mean, axis=1) @ scene.areas[0]
    votes = np.zeros((len(parts), len(classifier.weights.bias)))
    for row, place in zip(votes, parts, strict=True):
        tokens = scene.tokens.copy()
        attention = scene.attention.copy()
        faintest = attention[0].argmin()
        tokens[0, faintest] = classifier.view.mean + length * motifs.centres[place]
        attention[0, faintest] = motifs.all[place].attention
        row[:] = classifier.log_votes(scene._replace(tokens=tokens, attention=attention))[0, faintest]
    return votes
