"""Naming motifs. SigLIP looks at a few crops of each, and phrases compete for them. A name is true, or absent.

What SigLIP said of the crops is kept, and their pixels are not. So motifs can be named again without the photos.

The winner must beat every rival and some neutral sentences, its map must peak on the motif, and any colour that it
names must be in the pixels.
"""

import dataclasses
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.concepts import wording
from mucil_jax.encoders.teacher import TaughtEncoders
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.grounded import subjects
from mucil_jax.methods.grounded.detectors import ANY_PART, Embed, colours_named
from mucil_jax.methods.grounded.memory import Memory, Photos, key_of
from mucil_jax.methods.grounded.sketches import directions
from mucil_jax.methods.grounded.solving import Remembered
from mucil_jax.methods.protocol import Known, State
from mucil_jax.methods.votes.motifs import Motif, Motifs
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import Classifier
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime.progress import progress

Place = tuple[int, int]  # A photo's key, and a voter in it.
Vectors = Float[np.ndarray, "row teacher_width"]

_LEAST_SHARE = 0.05  # Of its class's votes, for a motif to be looked at.
_CROPS = 4  # Of one motif: the most compact of its twice as many most typical regions.
_FEWEST_CROPS = 3
_MOST_CROPS = 400  # In one lesson. The motifs with the largest shares come first.
_CROPS_AT_ONCE = 16

# These are cosines in SigLIP's space, where 0.01 is about one logit.
_HEAD_START = 0.015  # For a phrase that a person has listed for the motif's class.
_ABOVE_NEUTRAL = 0.012
_ABOVE_OTHERS = 0.005
_ABOVE_USUAL = 0.015  # Any other phrase must suit the crops this much better than it does the model's photos.
_LEAST_FIT = 0.105  # Below this SigLIP recognises little, so only a listed phrase can win.
_BELOW_PEAK = 0.016  # How much lower a phrase's map may be on a motif's regions than elsewhere in their photos.
_PERHAPS_WRITING = 0.09
_SURELY_WRITING = 0.13

# Shares of a motif's pixels.
_TRACE_OF_A_COLOUR = 0.03  # Enough for a listed phrase, such as "a yellow halo".
_MUCH_OF_A_COLOUR = 0.2

_WRITING = ("printed text", "handwriting", "a stamp with numbers", "a label with a number", "a logo", "a ruler")


@dataclasses.dataclass(frozen=True)
class Impressions:
    """What SigLIP has said for naming.

    Attributes:
        crops: Its embedding of the crop around each of some regions.
        sentences: Its embeddings of the sentences that compete.
    """

    crops: Mapping[Place, np.ndarray]
    sentences: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, state: State) -> Self:
        """Reads them from the method's memory."""
        saved = state.memory.get("impressions")
        if not saved:
            return cls({}, {})
        return cls(
            crops=dict(zip(map(tuple, saved["places"].tolist()), saved["crops"], strict=True)),
            sentences=dict(zip(json.loads(saved["texts"].tobytes()), saved["sentences"], strict=True)),
        )

    def into(self, state: State) -> State:
        saved = {
            "places": np.array(list(self.crops), np.int64).reshape(-1, 2),
            "crops": np.array(list(self.crops.values()), np.float16),
            "texts": np.frombuffer(json.dumps(list(self.sentences)).encode(), np.uint8),
            "sentences": np.array(list(self.sentences.values()), np.float16),
        }
        return dataclasses.replace(state, memory={**state.memory, "impressions": saved})


def _crops_by_motif(state: State, sample: Photos) -> dict[int, dict[Place, np.ndarray]]:
    """Gives each crop to the motif that its region is clearly of now, by id. Those of other regions are left out."""
    motifs = Motifs.of(state)
    mean = Classifier.of(state.model).view.mean
    found: dict[int, dict[Place, np.ndarray]] = {it.id: {} for it in motifs.all}
    for (key, voter), crop in Impressions.of(state).crops.items():
        for row in np.flatnonzero(sample.keys == key):  # A multi-label photo has one for each of its classes.
            region = directions(Scene.of(sample.sketches[[row]]).tokens[0, [voter]], mean)
            places, cosines = motifs.nearest(region, sample.labels[row])
            if cosines[0] > motifs.all[places[0]].reach:
                found[motifs.all[places[0]].id][key, voter] = crop
    return found


def without_stale_crops(state: State, sample: Photos) -> State:
    """Drops the crops of photos that are no longer in the sample, and of regions that are of no motif."""
    crops = {place: crop for own in _crops_by_motif(state, sample).values() for place, crop in own.items()}
    return dataclasses.replace(Impressions.of(state), crops=crops).into(state)


def with_new_crops(state: State, sample: Photos, at_hand: Mapping[str, ImageSource], teacher: TaughtEncoders) -> State:
    """Shows SigLIP the motifs that matter and that it has seen too little of, in the photos at hand, by digest."""
    images = {key_of(digest): image for digest, image in at_hand.items()}
    impressions = Impressions.of(state)
    seen = _crops_by_motif(state, sample)
    members = state.memory["members"]
    wanted: list[tuple[Place, np.ndarray]] = []
    for motif in sorted(Motifs.of(state).all, key=lambda it: -it.share):
        had = len(seen[motif.id])
        if motif.kind != "part" or motif.share < _LEAST_SHARE or had >= _FEWEST_CROPS:
            continue
        own = [(key, voter) for _, key, voter in members[members[:, 0] == motif.id].tolist()]
        own = [it for it in own if it[0] in images and it not in impressions.crops][: 2 * _CROPS]
        boxes = {it: Scene.of(sample.sketches[sample.keys == it[0]]).boxes[0, it[1]] for it in own}
        compact = sorted(boxes.items(), key=lambda it: max(it[1][2:] - it[1][:2]))[: _CROPS - had]
        if had + len(compact) >= _FEWEST_CROPS and len(wanted) + len(compact) <= _MOST_CROPS:
            wanted += compact
    crops = dict(impressions.crops)
    with progress("Showing motifs to SigLIP", len(wanted)) as advance:
        for start in range(0, len(wanted), _CROPS_AT_ONCE):
            places, own_boxes = zip(*wanted[start : start + _CROPS_AT_ONCE], strict=True)
            crops.update(zip(places, teacher.embed_crops([images[key] for key, _ in places], own_boxes), strict=True))
            advance(len(places))
    return dataclasses.replace(impressions, crops=crops).into(state)


class _Contest(NamedTuple):
    """The phrases that compete in one model.

    Attributes:
        phrases: The model's concepts, and the shipped ones that suit any of its classes.
        vectors: Their sentences' embeddings.
        colours: The colour that each names.
        usual: How well each suits the model's whole photos.
        neutral: The embeddings of sentences that say nothing.
        writing: Those of sentences about writing.
    """

    phrases: Sequence[str]
    vectors: Vectors
    colours: Bool[np.ndarray, "phrase colour"]
    usual: Float[np.ndarray, " phrase"]
    neutral: Vectors
    writing: Vectors

    @classmethod
    def of(cls, phrases: Sequence[str], memory: Memory, embed: Embed) -> Self:
        def embedded(own: Sequence[str]) -> Vectors:
            return embed([wording.sentence(memory.subject, it) for it in own]).astype(np.float32)

        vectors = embedded(phrases)
        usual = vectors @ np.mean([pair.taught[0] for pair in memory.pairs.values()], axis=0, dtype=np.float32)
        writing = embed([f"a photo of {it}." for it in _WRITING]).astype(np.float32)
        colours = colours_named(phrases, {part for _, part in memory.clicks})
        return cls(phrases, vectors, colours, usual, embedded(ANY_PART), writing)

    def is_text(self, crops: Vectors) -> bool:
        """Tells whether some crops look like writing. If that is not sure, it must beat the neutral sentences."""
        bar = np.clip(_best_fit(crops, self.neutral) + _ABOVE_NEUTRAL, _PERHAPS_WRITING, _SURELY_WRITING)
        return bool(_best_fit(crops, self.writing) > bar)

    def maps(self, model: Any) -> Float[np.ndarray, "width phrase"]:
        """Returns what takes a region's direction to the height of each phrase's map."""
        return model["bridge"]["patch"] @ unit_length(self.vectors - self.neutral.mean(axis=0)).T

    def winner(self, motif: Motif, crops: Vectors, offered: Collection[str], listed: Collection[str]) -> str:
        """Returns the one of `offered` that clearly suits a motif, or "". Those that are `listed` get a head start."""
        is_listed = np.array([it in listed for it in self.phrases])
        each = crops @ self.vectors.T + _HEAD_START * is_listed
        fits = each.mean(axis=0)
        least = np.where(is_listed, _TRACE_OF_A_COLOUR, _MUCH_OF_A_COLOUR)
        has_colour = ~self.colours.any(axis=1) | (self.colours @ np.array(motif.colours) >= least)
        runs = has_colour & [it in offered for it in self.phrases]

        bar = max(_best_fit(crops, self.neutral), _best_fit(crops, self.writing))
        is_good = runs & (fits >= bar + _ABOVE_NEUTRAL) & ((each > bar).mean(axis=0) > 0.5)
        is_good &= is_listed | (fits >= np.maximum(self.usual + _ABOVE_USUAL, _LEAST_FIT))
        for column in sorted(np.flatnonzero(is_good).tolist(), key=lambda it: -fits[it]):
            is_rival = runs & ~(is_listed & is_listed[column])  # A person has said that all of those are true.
            is_rival[column] = False
            if not wording.parse(self.phrases[column]).part:  # "A red head" does not speak against "red colour".
                is_rival &= ~(self.colours & self.colours[column]).any(axis=1)
            if fits[column] >= fits[is_rival].max(initial=-1) + _ABOVE_OTHERS:
                return self.phrases[column]
        return ""


def _points_at(
    places: Collection[Place], sample: Photos, mean: np.ndarray, maps: np.ndarray
) -> Bool[np.ndarray, " phrase"]:
    """Marks the phrases whose maps are about as high on some regions as anywhere in their photos."""
    keys, voters = np.array(list(places)).T
    scene = Scene.of(sample.sketches[np.searchsorted(sample.keys, keys)])
    heat = np.tensordot(directions(scene.tokens, mean), maps, 1)
    peaks = np.where(scene.areas[..., None] > 0, heat, -np.inf).max(axis=1)
    return (peaks - heat[np.arange(len(keys)), voters]).mean(axis=0) <= _BELOW_PEAK


def _best_fit(images: Vectors, sentences: Vectors) -> float:
    return float((images @ sentences.T).mean(axis=0).max())


def named(state: State, sample: Photos, known: Known, embed: Embed, has_photos: bool) -> State:
    """Names every motif afresh from the crops that are kept.

    Args:
        state: With its concepts fitted.
        sample: The photos that its votes are fitted on.
        known: Its classes and concepts.
        embed: Is called only for sentences that the state lacks.
        has_photos: Whether this is a lesson. An edit adds no shipped phrases, so that it does not need SigLIP.
    """
    memory = Memory.of(state)
    impressions = Impressions.of(state)
    sentences = Remembered({**impressions.sentences, **memory.sentences}, embed)
    own_subjects = subjects.subjects_in(memory, known.classes, sentences)
    offers = {it: subjects.vocabulary([memory.subject, it]) for it in {"", *own_subjects.values()}}
    shipped = sorted({it for own in offers.values() for it in own})
    if not has_photos:
        shipped = [it for it in shipped if wording.sentence(memory.subject, it) in impressions.sentences] or shipped
    contest = _Contest.of(list(dict.fromkeys([*known.concepts, *shipped])), memory, sentences)

    motifs = Motifs.of(state)
    seen = _crops_by_motif(state, sample)
    written = set(known.concepts).difference(state.info.get("chosen", ()))
    maps = contest.maps(state.model)
    renamed = []
    for motif in motifs.all:
        name = ""
        is_text = False
        if len(seen[motif.id]) >= _FEWEST_CROPS:
            crops = np.array(list(seen[motif.id].values()), np.float32)
            own = {known.concepts[it] for it in np.flatnonzero(known.matrix[motif.label])}
            offered = {*written, *own, *offers[own_subjects.get(motif.label, "")]}
            # A crop shows more than its region, so the phrase must also point at the region itself.
            is_pointed_at = _points_at(seen[motif.id], sample, state.model["mean"], maps)
            offered &= set(itertools.compress(contest.phrases, is_pointed_at))
            name = contest.winner(motif, crops, offered, listed=own & written)
            is_text = contest.is_text(crops)
        renamed.append(dataclasses.replace(motif, found_name=name, is_text=is_text))
    return dataclasses.replace(impressions, sentences=sentences.used).into(motifs._replace(all=renamed).into(state))


def with_chosen(state: State, concepts: Collection[str]) -> State:
    """Notes concepts that the model has chosen for itself. No person vouches for them, so they get no head start."""
    return dataclasses.replace(state, info={**state.info, "chosen": sorted({*state.info.get("chosen", ()), *concepts})})


def plausible(state: State, sample: Photos, offers: Mapping[int, Sequence[str]], embed: Embed) -> dict[int, list[str]]:
    """Keeps the phrases on offer to each class that SigLIP itself finds in one of its motifs; or else in its photos."""
    memory = Memory.of(state)
    contest = _Contest.of(list(dict.fromkeys(it for own in offers.values() for it in own)), memory, embed)
    label_of = dict(zip(memory.kept.keys.tolist(), memory.kept.labels.tolist(), strict=True))
    seen = _crops_by_motif(state, sample)
    motifs = Motifs.of(state).all
    found = {}
    for label, offered in offers.items():
        views = [list(seen[it.id].values()) for it in motifs if it.label == label and seen[it.id]]
        photos = [pair.taught[0] for key, pair in memory.pairs.items() if label_of[key] == label]
        passed: set[str] = set()
        for images in (np.array(it, np.float32) for it in views or [photos] if it):
            fits = (images @ contest.vectors.T).mean(axis=0)
            is_found = fits > _best_fit(images, contest.neutral) + _ABOVE_OTHERS
            passed.update(itertools.compress(contest.phrases, is_found))
        found[label] = [it for it in offered if it in passed]
    return found


def name_in_photo(motif: Motif, likeness: float, colours: Float[np.ndarray, " colour"]) -> str | None:
    """Returns the motif's name if a reason in one photo may carry it.

    Args:
        motif: The reason's.
        likeness: The mean cosine of the reason's regions with the motif's centre.
        colours: The share of their pixels that have each colour. A name that a person gave is not held to those.
    """
    return motif.name if likeness > motif.reach and (colours >= least_colours(motif)).all() else None


def least_colours(motif: Motif) -> Float[np.ndarray, " colour"]:
    """Returns the share of a reason's pixels that must have each colour, for it to carry the motif's name."""
    if motif.given_name or not motif.found_name:
        return np.zeros(len(wording.COLOURS))
    return colours_named([motif.found_name])[0] * np.minimum(np.array(motif.colours) / 4, _MUCH_OF_A_COLOUR)
