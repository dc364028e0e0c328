"""Scoring the votes on photos that are held out of the fit, and deciding by that whether the whole subject votes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # Its cluster is slow to import, and loads on first use.
from jaxtyping import Float, Int

from mucil_jax.methods.grounded.memory import Photos, key_of
from mucil_jax.methods.grounded.solving import folds_of
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.votes.fitting import Training, fit, parts_of, with_whole
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.nn.squashing import softmax

Numbers = Int[np.ndarray, " image"]

_FOLDS = 5
_FOLDS_OF_MANY = 3
_MANY = 1000
_MOST_TRIED = 3200  # Photos on which the whole's share is tried.

_SHARES = (1 / 5, 1 / 3, 1 / 2)  # The whole's least share, the one with which it is tried, and its largest.
_USUAL_SCALE = 2.0  # About what calibrating multiplies the logits by.
_LEAST_GAIN = 0.15  # As a share of the probability that the right classes lack without the whole.
_CLEARLY = 2.0  # Standard errors of that gain.
_SURELY = 3.0  # Likewise, of the answers that the largest share mends. It leaves less for the places to explain.

_CLOSE = 0.3  # As a share of the mean squared distance between two photos of a class.
_OFTEN = 0.25
_COMPARED = 500  # Of each class's photos.


def wholes_share(training: Training, rules: Rules) -> float:
    """Returns the share of the votes that the subject as a whole is to have, going by held-out photos.

    It is 0 unless their classes get clearly more probability. It is 0 too once something is ignored, since the whole
    photo's token has seen that; and where a photo may show several classes, each of which needs a place.
    """
    if training.marks is not None:
        return 0.0
    if len(training.labels) > _MOST_TRIED:
        count = max(_MOST_TRIED // training.classes, _FOLDS_OF_MANY)
        training = training.select(np.sort(np.concatenate(_rows_by_class(training.labels, count))))
    images = len(training.labels)
    folds = _folds_along_axis(training.scene.whole, training.labels)
    if len(rules.vectors) or not folds.any():
        return 0.0
    parts = []
    labels = []
    for fold in np.unique(folds)[: 1 if images > _MANY else None]:
        held = training.select(np.flatnonzero(folds == fold))
        rest = training.select(np.flatnonzero(folds != fold))
        classifier = fit(rest, rules)
        whole = with_whole(classifier, rest, _SHARES[0]).whole
        assert whole is not None
        wholes = [None, *(whole._replace(share=np.array(share, np.float32)) for share in _SHARES)]
        classifiers = [classifier._replace(whole=it) for it in wholes]
        parts.append(np.stack([class_logits(it.log_votes(held.scene)) for it in classifiers]))
        labels += held.labels.tolist()
    logits = np.concatenate(parts, axis=1)
    before, _, after, _ = softmax(_USUAL_SCALE * logits)[:, np.arange(len(labels)), labels]
    gains = after - before
    if gains.mean() <= max(_LEAST_GAIN * (1 - before.mean()), _CLEARLY * gains.std() / len(gains) ** 0.5):
        return 0.0
    with_least, with_most = logits[[1, -1]].argmax(axis=2) == labels
    changes = with_most.astype(int) - with_least
    return _SHARES[-1] if changes.sum() > _SURELY * np.abs(changes).sum() ** 0.5 else _SHARES[0]


def _rows_by_class(labels: Numbers, count: int) -> list[Numbers]:
    return [np.flatnonzero(labels == label)[:count] for label in np.unique(labels)]


def _folds_along_axis(features: Float[np.ndarray, "image width"], labels: Numbers) -> Numbers:
    """Cuts each class into equal folds along the direction in which it varies most, so that the trial is hard."""
    folds = np.zeros(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        centred = features[rows] - features[rows].mean(axis=0)
        axis = np.linalg.svd(centred, full_matrices=False)[2][0]
        places = centred @ axis * np.sign(axis[np.abs(axis).argmax()])
        folds[rows[np.argsort(places, kind="stable")]] = np.arange(len(rows)) * _FOLDS_OF_MANY // len(rows)
    return folds


def _folds_of_clusters(
    features: Float[np.ndarray, "image width"], keys: Numbers, labels: Numbers, groups: Numbers, count: int
) -> Numbers:
    """Makes each of a class's folds one cluster of its photos, so that all the photos of one object share a fold."""
    fold_of: dict[int, int] = {}
    by_key = np.argsort(keys, kind="stable")
    for label in np.unique(labels):
        rows = by_key[labels[by_key] == label]
        first = features[rows[:_COMPARED]]
        clusters = np.zeros(1, int)
        if len(first) > 1:
            clusters = scipy.cluster.hierarchy.fcluster(scipy.cluster.hierarchy.ward(first), count, "maxclust")
        for row, nearest in zip(rows, (features[rows] @ first.T).argmax(axis=1), strict=True):
            fold_of.setdefault(groups[row], (clusters[nearest] + keys[rows[0]] % count) % count)
    return np.array([fold_of[group] for group in groups])


def _has_unnoticed_groups(features: Float[np.ndarray, "image width"], labels: Numbers, groups: Numbers) -> bool:
    """Tells whether many photos are close to one of another group, as those of one object in other light are."""
    is_close = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)[:_COMPARED]
        own = features[rows]
        lengths = (own * own).sum(axis=1)
        distances = lengths[:, None] + lengths - 2 * own @ own.T
        nearest = np.where(groups[rows, None] == groups[rows], np.inf, distances).min(axis=1)
        is_close.append(nearest < _CLOSE * distances.mean())
    return bool(np.concatenate(is_close).mean() > _OFTEN)


def held_out_logits(
    classifier: Classifier, sample: Photos, learned: Examples[Any], groups: Numbers, seeks_groups: bool = True
) -> Float[np.ndarray, "image class"]:
    """Scores learned photos by votes that were fitted without their groups.

    If it `seeks_groups`, photos that look alike may be held out together too.
    """
    logits = np.zeros((len(learned), len(classifier.weights.bias)), np.float32)
    for rows, refitted in held_out_classifiers(classifier, sample, learned, groups, seeks_groups):
        logits[rows] = logits_of(refitted, learned.select(rows))
    return logits


def logits_of(classifier: Classifier, examples: Examples[Any]) -> Float[np.ndarray, "image class"]:
    """Scores some photos by given votes."""
    summaries = (it.sketches for it in Photos.in_parts(examples, REGIONS, concepts=0))
    scenes = (Scene.of(own[rows]) for own in summaries for rows in parts_of(len(own)))
    return np.concatenate([class_logits(classifier.log_votes(scene)) for scene in scenes])


def held_out_classifiers(
    classifier: Classifier, sample: Photos, learned: Examples[Any], groups: Numbers, seeks_groups: bool = True
) -> Iterator[tuple[Numbers, Classifier]]:
    """Yields the rows of a few groups of the learned photos at a time, with the votes as fitted without them."""
    keys = np.array([key_of(digest) for digest in learned.features.digests], np.int64)
    count = _FOLDS_OF_MANY if len(sample.keys) > _MANY else _FOLDS
    features = unit_features(learned.features.pooled())
    if seeks_groups and _has_unnoticed_groups(features, learned.labels, groups):
        folds = _folds_of_clusters(features, keys, learned.labels, groups, count)
    else:
        folds = folds_of(keys, learned.labels, groups, count)
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        rest = Training.of(sample, len(classifier.weights.bias), np.flatnonzero(~np.isin(sample.keys, keys[rows])))
        if len(rest.labels):  # Otherwise all the photos are one group, and get no score.
            refitted = fit(rest, classifier.rules)
            if classifier.whole:
                refitted = with_whole(refitted, rest, float(classifier.whole.share))
            yield rows, refitted
