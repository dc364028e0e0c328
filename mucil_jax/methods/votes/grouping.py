"""Grouping the regions that vote into motifs, so that a motif keeps its id and its name from one fit to the next.

An old motif is known by the regions that were its members. It starts from those that are still there, under the class
that most of them now have. So it follows merged and relabelled photos, and keeps nothing of forgotten ones.
It never moves on to something else: it is gone once its regions are ignored, or no votes are like them any more.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.methods.grounded.sketches import CLUSTERS, directions
from mucil_jax.methods.votes.motifs import Example, Motif, MotifKind, Motifs
from mucil_jax.methods.votes.regions import Scene, tokens_in
from mucil_jax.methods.votes.voting import NOTHING, WHOLE, Classifier, Weights, shares_of
from mucil_jax.nn.vectors import unit_length

Members = Int[np.ndarray, "member 3"]  # A motif's id, a photo's key, and a voter in it.

_ALIKE = 0.55  # The cosine above which a region can belong to a motif.
_LEAST_ALIKE = 0.3
_SLACK = 0.1
_LEAST_SHARE = 0.05  # Of a class's votes, for a new motif. An old one stays until it has a fifth of that.
_MOST_PARTS = 8
_MOST_POINTS = 2000
# Comparing all of a class's points with each other is slow. In a larger sample, only the heaviest can start a motif.
_SMALL_SAMPLE = 2000
_STARTS_IN_ALL = 20_000
_FEWEST_STARTS = 200
_ROUNDS = 4
_MEMBERS = 48
_EXAMPLES = 8


class _Seed(NamedTuple):
    """What is left of an old motif: its class now, and its members as rows of the photos and their voters."""

    motif: Motif
    label: int
    rows: np.ndarray
    voters: np.ndarray


class _Class(NamedTuple):
    """One class's photos, with their regions' directions and each voter's share of the class's votes."""

    label: int
    keys: np.ndarray
    scene: Scene
    regions: Float[np.ndarray, "image region width"]
    shares: Float[np.ndarray, "image voter"]


def group(classifier: Classifier, sample: Photos, old: Motifs, members: Members) -> tuple[Motifs, Members]:
    """Returns the motifs of a new fit, and their members."""
    seeds = list(_seeds(sample, old, _still_voting(members, sample, classifier)))
    new_ids = itertools.count(old.next_id)
    found: list[tuple[Motif, np.ndarray, Members]] = []
    for label in range(len(classifier.weights.bias)):
        photos = sample.select(sample.labels == label)
        scene = Scene.of(photos.sketches)
        shares = _shares(classifier, scene, label)
        own = _Class(label, photos.keys, scene, directions(scene.tokens, classifier.view.mean), shares)
        motifs = _motifs(own, [it for it in seeds if it.label == label], sample, classifier, new_ids)
        found += sorted(motifs, key=lambda it: -it[0].share)
    all_motifs, centres, all_members = zip(*found, strict=True)
    return Motifs(all_motifs, np.array(centres, np.float32), next(new_ids)), np.concatenate(all_members)


def _shares(classifier: Classifier, scene: Scene, label: int) -> Float[np.ndarray, "image voter"]:
    """Returns each voter's share of one class's votes. Only the whole's depends on the other classes."""
    if classifier.whole:
        return shares_of(classifier.log_votes(scene)[..., [label]])[:, 0]
    own = Weights(*(it[..., [label]] for it in classifier.weights))
    return shares_of(classifier._replace(weights=own).log_votes(scene))[:, 0]


def _still_voting(members: Members, sample: Photos, classifier: Classifier) -> Members:
    """Leaves out the members whose photos are gone, and those that are ignored."""
    members = members[np.isin(members[:, 1], sample.keys)]
    if not len(classifier.rules.vectors):
        return members
    is_ignored = np.pad(classifier.rules.match(Scene.of(sample.sketches).tokens), [(0, 0), (0, 2)])
    return members[~is_ignored[np.searchsorted(sample.keys, members[:, 1]), members[:, 2]]]


def _seeds(sample: Photos, old: Motifs, members: Members) -> Iterator[_Seed]:
    """Yields the old motifs that have `members`, which are in the sample; those that a person has named first."""
    for motif in sorted(old.all, key=lambda it: (not it.given_name, it.id)):
        _, keys, voters = members[members[:, 0] == motif.id].T
        if len(keys):
            rows = np.searchsorted(sample.keys, keys)
            own = map(np.arange, *(np.searchsorted(sample.keys, np.unique(keys), it) for it in ("left", "right")))
            counts = 2 * np.bincount(sample.labels[np.concatenate(list(own))], minlength=motif.label + 1)
            counts[motif.label] += 1  # In a multi-label model, all its photos may show another class too.
            yield _Seed(motif, int(counts.argmax()), rows, voters)


def _motifs(
    own: _Class, seeds: Sequence[_Seed], sample: Photos, classifier: Classifier, new_ids: Iterator[int]
) -> Iterator[tuple[Motif, np.ndarray, Members]]:
    """Yields one class's motifs, each with its centre and its members."""
    parts = [it for it in seeds if it.motif.kind == "part"]
    width = len(classifier.view.mean)
    old_centres = np.zeros((len(parts), width), np.float32)
    for centre, seed in zip(old_centres, parts, strict=True):
        tokens = tokens_in(sample.sketches)[seed.rows, seed.voters]
        centre[:] = unit_length(directions(tokens, classifier.view.mean).sum(axis=0))
    is_named = np.array([bool(it.motif.given_name) for it in parts], bool)
    is_small = len(sample.keys) <= _SMALL_SAMPLE
    starts = _MOST_POINTS if is_small else max(_STARTS_IN_ALL // len(classifier.weights.bias), _FEWEST_STARTS)
    origins, centres = _centres(own, old_centres, is_named, starts)

    cosines = own.regions @ centres.T
    places = np.pad(cosines.argmax(axis=2), [(0, 0), (0, 2)]) + np.append(np.zeros(CLUSTERS, int), [0, 1])
    places[:, CLUSTERS:] += len(centres)
    likeness = np.pad(cosines.max(axis=2), [(0, 0), (0, 2)], constant_values=1)
    kinds: list[MotifKind] = ["part"] * len(centres) + ["whole", "nothing"]  # type: ignore[assignment]
    befores = [parts[at] if at < len(parts) else None for at in origins]
    befores += [next((it for it in seeds if it.motif.kind == kind), None) for kind in kinds[-2:]]
    by_motif = np.stack([(own.shares * (places == place)).sum(axis=1) for place in range(len(kinds))], axis=1)
    for place, (kind, before) in enumerate(zip(kinds, befores, strict=True)):
        merits = np.where(places == place, own.shares * np.maximum(likeness, 0.01) ** 4, -1)
        rows = np.argsort(-merits.max(axis=1), kind="stable")[:_MEMBERS]
        best = merits.max(initial=0)
        rows = rows[merits[rows].max(axis=1) >= (best / 50 if kind == "part" else 0)]
        voters = merits[rows].argmax(axis=1)
        motif = Motif(
            id=before.motif.id if before else next(new_ids),
            label=own.label,
            kind=kind,
            share=float(by_motif[:, place].sum() / max(len(by_motif), 1)),
            photos=float((by_motif.argmax(axis=1) == place).sum() / max(len(by_motif), 1)),
            reach=_reach(likeness[rows, voters]),
            **_looks(own, rows, voters),
        )
        members = np.column_stack([np.full(len(rows), motif.id), own.keys[rows], voters])
        if before:
            was = before.motif
            motif = dataclasses.replace(
                motif, given_name=was.given_name, found_name=was.found_name, is_text=was.is_text
            )
            if was.given_name or not len(rows):  # A person's name stays with the regions that they saw.
                members = np.column_stack([np.full(len(before.rows), was.id), sample.keys[before.rows], before.voters])
        yield motif, centres[place] if kind == "part" else np.zeros(width), members.astype(np.int64)


def _centres(own: _Class, old: np.ndarray, is_named: np.ndarray, starts: int) -> tuple[np.ndarray, np.ndarray]:
    """Keeps the old centres that still have votes, and adds one wherever enough votes are like none of them.

    Returns each centre's row in `old`, or a larger number for a new one; and the centres.
    """
    weights = own.shares[:, :CLUSTERS].ravel() / max(len(own.shares), 1)
    heaviest = np.argsort(-weights, kind="stable")[:_MOST_POINTS]
    points = own.regions.reshape(len(weights), old.shape[1])[heaviest]
    weights = weights[heaviest]
    if not len(points):  # A class that has no photos.
        return np.array([len(old)]), np.zeros((1, old.shape[1]), np.float32)

    def masses(centres: np.ndarray) -> np.ndarray:
        return np.bincount((points @ centres.T).argmax(axis=1), weights, len(centres)) if len(centres) else np.zeros(0)

    has_its_like = weights @ (points @ old.T > _LEAST_ALIKE) >= _LEAST_SHARE / 5
    kept = np.flatnonzero(is_named | (has_its_like & (masses(old) >= _LEAST_SHARE / 5)))
    centres = old[kept]
    cosines = points[:starts] @ points.T
    alike = _alike(cosines, weights, photos=heaviest // CLUSTERS)
    is_near = cosines > alike
    while len(centres) < _MOST_PARTS + is_named.sum():
        free = weights * ((points @ centres.T).max(axis=1, initial=-1) <= alike)
        centre = points[(is_near @ free * (free[:starts] > 0)).argmax()]
        for _ in range(_ROUNDS):
            centre = unit_length((free * (points @ centre > alike) + 1e-12) @ points)
        if len(centres) and free @ (points @ centre > alike) < _LEAST_SHARE:
            break
        centres = np.vstack([centres, centre])
    origins = np.append(kept, np.full(len(centres) - len(kept), len(old)))
    stays = (masses(centres) > 0) | np.append(is_named, False)[origins]
    stays[masses(centres).argmax()] = True
    return origins[stays], centres[stays].astype(np.float32)


def _alike(cosines: Float[np.ndarray, "start point"], weights: np.ndarray, photos: np.ndarray) -> float:
    """Returns the cosine above which regions are alike. It is lower in a varied class, lest each photo be a motif."""
    is_match = (photos[: len(cosines), None] != photos) & (weights > weights.max() / 10)
    nearest = np.where(is_match, cosines, -1).max(axis=1)
    return float(np.clip(np.average(nearest, weights=weights[: len(cosines)] + 1e-30) - _SLACK, _LEAST_ALIKE, _ALIKE))


def _reach(likeness: Float[np.ndarray, " member"]) -> float:
    """Returns a cosine a little below most members' own. A few members are too near the centre that they made."""
    if not len(likeness):
        return _ALIKE
    most = min(0.35 + 0.02 * len(likeness), 0.8)
    return float(np.clip(np.quantile(likeness, 0.1) - _SLACK, _LEAST_ALIKE, most))


def _looks(own: _Class, rows: np.ndarray, voters: np.ndarray) -> dict[str, Any]:
    """Describes a motif by its members. The whole and the constant have the whole photo as their place."""
    scene = own.scene.select(rows)
    is_part = voters < WHOLE
    at = np.arange(len(rows)), np.where(is_part, voters, 0)
    boxes = np.where(is_part[:, None], scene.boxes[at], [0, 0, 1, 1])
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    weights = own.shares[rows, voters] + 1e-12
    weights = weights / weights.sum()
    middle = weights @ middles
    shown = _varied(scene.whole[: 3 * _EXAMPLES])
    examples = zip(own.keys[rows[shown]].tolist(), voters[shown].tolist(), boxes[shown].round(4).tolist(), strict=True)
    return {
        "area": float(weights @ np.where(is_part, scene.areas[at], 1)),
        "attention": float(weights @ np.where(is_part, scene.attention[at], voters != NOTHING)),
        "middle": middle.tolist(),
        "scatter": float(weights @ np.linalg.norm(middles - middle, axis=1)),
        "edge": float(weights @ np.minimum(middles, 1 - middles).min(axis=1)),
        "colours": (weights @ (scene.colours[at] * is_part[:, None])).round(4).tolist(),
        "examples": [Example(*it) for it in examples],
    }


def _varied(photos: Float[np.ndarray, "image width"]) -> Int[np.ndarray, " example"]:
    """Picks the first photo, and then each time the one least like those picked, so that no burst fills a row."""
    picked: list[int] = []
    distances = np.full(len(photos), np.inf)
    while len(picked) < min(_EXAMPLES, len(photos)):
        picked.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(photos - photos[picked[-1]], axis=1))
        distances[picked] = -1
    return np.array(picked, int)
