"""Improving detectors from class lists and photo labels: each concept is read, by ridge, where its map points."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int8

from mucil_jax.methods.grounded.detectors import Detectors, untrained
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.nn.targets import concept_targets
from mucil_jax.runtime import stopping

_COMPONENTS = 128
_CONCEPTS_AT_ONCE = 16
_CLEARLY_BETTER = 0.7  # A ratio of squared errors.
# A map is moved so that its peaks in labelled photos reach these heights.
_SURELY_SEEN = 1.1
_SURELY_UNSEEN = 0.7
# The shares of a concept's value.
_TYPICAL = 0.3
_FITTED = 0.7
_TEXT = 0.02


class Training(NamedTuple):
    """The photos that the concepts and the class are fitted on.

    Attributes:
        regions: Their sketches.
        labels: Their classes.
        marks: A person's labels for each concept: +1, -1, or 0 for unknown.
        probabilities: The ridge classifier's probabilities for each photo, had it not learned that photo.
    """

    regions: Regions
    labels: Int[np.ndarray, " image"]
    marks: Int8[np.ndarray, "image concept"]
    probabilities: Float[np.ndarray, "image class"]

    def select(self, rows: np.ndarray) -> "Training":
        return Training(self.regions.select(rows), self.labels[rows], self.marks[rows], self.probabilities[rows])


class Fit(NamedTuple):
    """Fitted concepts. A concept's value is its detector's, plus the class probabilities times `typical`.

    Attributes:
        detectors: One for each concept.
        typical: What each class adds to each concept's value.
        left_out: The values for each training photo, had it not been learned.
    """

    detectors: Detectors
    typical: Float[np.ndarray, "class concept"]
    left_out: Float[np.ndarray, "image concept"]


def fit_concepts(
    words: Detectors,
    training: Training,
    matrix: Bool[np.ndarray, "class concept"],
    is_clicked: Bool[np.ndarray, " concept"],
    leans_on_class: bool = True,
) -> Fit:
    """Fits each concept that a class lists or a person has labelled. The others keep to their words.

    Unless a value `leans_on_class`, the detector gives all of it, and `typical` is not to be added.
    """
    fitted = _FITTED if leans_on_class else _FITTED + _TYPICAL
    targets = concept_targets(matrix, training.labels, training.marks).astype(np.float32)
    weights = _weights(training.marks)
    by_class = (training.labels == np.arange(len(matrix))[:, None]).astype(np.float32)
    typical = _TYPICAL * (by_class @ (weights * targets) + 1e-3 * matrix) / (by_class @ weights + 1e-3)

    trained = np.flatnonzero(matrix.any(axis=0) | training.marks.any(axis=0))
    basis = _principal_components(training.regions) if len(trained) else np.zeros((words.where.shape[1], 0), np.float32)
    reduced = training.regions.patches @ basis
    words = words._replace(where=words.where.copy(), where_bias=words.where_bias.copy())
    has_both = (targets > 0).any(axis=0) & (targets == 0).any(axis=0)
    is_taught = training.marks.any(axis=0) & has_both
    for column in np.flatnonzero(is_taught & ~is_clicked).tolist():
        stopping.check_cancelled()
        attention = words.select([column]).attention(training.regions)[:, 0]
        if better := _map_from_labels(attention, training.regions, reduced, targets[:, column], weights[:, column]):
            words.where[column] = basis @ better[0]
            words.where_bias[column] = better[1]
    detectors = untrained(words)._replace(
        where_bias=words.where_bias.copy(),
        check=words.check.copy(),
        check_bias=words.check_bias.copy(),
        colour=colours_to_check(words.colour, training.marks),
    )
    left_out = np.zeros(targets.shape, np.float32)
    for start in range(0, len(trained), _CONCEPTS_AT_ONCE):
        stopping.check_cancelled()
        columns = trained[start : start + _CONCEPTS_AT_ONCE]
        own = words.select(columns)
        focus = (own.attention(training.regions) @ reduced).swapaxes(0, 1)
        reading = _fit_readers(focus, targets[:, columns].T, weights[:, columns].T)
        readers = reading.weights @ basis.T
        text = own.values(training.regions)
        share = _TEXT * _trust_in_others(training.marks[:, columns]) ** 2
        detectors.focus[columns] = fitted * readers + share[:, None] * own.focus
        detectors.whole[columns] = share[:, None] * own.whole
        detectors.bias[columns] = fitted * reading.bias + share * (own.bias - text.mean(axis=0))
        left_out[:, columns] = fitted * reading.left_out.T + share * (text - text.mean(axis=0))

        for row, column in enumerate(columns):
            marks = training.marks[:, column]
            if is_taught[column]:
                is_there = targets[:, column] > 0
                # The person's labels now decide what is seen, in place of the text's own check and threshold.
                sides = [
                    np.average(reading.left_out[row, it], weights=weights[it, column]) for it in (is_there, ~is_there)
                ]
                detectors.check[column] = readers[row]
                detectors.check_bias[column] = reading.bias[row] - np.mean(sides)
            elif (marks > 0).any():  # No photo lacks it, so there is nothing to check against.
                detectors.check[column] = 0
                detectors.check_bias[column] = 1
            if (marks > 0).any():
                peaks = _peaks(own.select([row]), training.regions.select(marks > 0))
                detectors.where_bias[column] += max(0, _SURELY_SEEN - np.quantile(peaks, 0.2))
            elif marks.any() and not is_taught[column]:  # No photo has it, so the map itself must stay below 1.
                peaks = _peaks(own.select([row]), training.regions.select(marks < 0))
                detectors.where_bias[column] -= max(0, peaks.max() - _SURELY_UNSEEN)
    return Fit(detectors, typical.astype(np.float32), left_out + training.probabilities @ typical)


def colours_to_check(
    named: Bool[np.ndarray, "concept colour"], marks: Int8[np.ndarray, "image concept"]
) -> Bool[np.ndarray, "concept colour"]:
    """Leaves out the concepts that a person has seen in a photo. A "white blood cell" may then be purple."""
    return named & ~(marks.T > 0).any(axis=1, keepdims=True)


def _weights(marks: Int8[np.ndarray, "image concept"]) -> Float[np.ndarray, "image concept"]:
    """Weighs each photo for each concept, so that even a few labels outweigh the class lists."""
    labelled = np.count_nonzero(marks, axis=0)
    return np.where(marks != 0, np.clip(300 / np.maximum(labelled, 1), 1, 50), _trust_in_others(marks)).astype("f4")


def _trust_in_others(marks: Int8[np.ndarray, "image concept"]) -> Float[np.ndarray, " concept"]:
    """Returns how much the class lists and the text still count: 1 with no labels, and less with each one."""
    return (1 / (1 + np.count_nonzero(marks, axis=0) / 10)).astype(np.float32)


def _map_from_labels(
    attention: Float[np.ndarray, "image cluster"],
    regions: Regions,
    reduced: Float[np.ndarray, "image cluster component"],
    targets: Float[np.ndarray, " image"],
    weights: Float[np.ndarray, " image"],
) -> tuple[Float[np.ndarray, " component"], float] | None:
    """Returns a new map's vector and bias, if the labels are read clearly better from whole photos than at the old map.

    The words have then pointed at the wrong place. The whole photos' reader, applied to each patch, is the new map.
    """
    views = (np.stack([attention, regions.shares], axis=1) @ reduced).swapaxes(0, 1)
    spreads = np.sqrt(views.var(axis=1, keepdims=True).sum(axis=2, keepdims=True)) + 1e-6  # For a fair penalty.
    reading = _fit_readers(views / spreads, np.stack([targets] * 2), np.stack([weights] * 2))
    at_map, whole = (reading.left_out - targets) ** 2 @ weights
    peaks = np.where(regions.shares > 0, reduced @ reading.weights[1], -np.inf).max(axis=1)
    present, absent = (np.average(peaks[rows], weights=weights[rows]) for rows in (targets > 0, targets == 0))
    if whole > _CLEARLY_BETTER * at_map or present <= absent:
        return None
    gap = float(present - absent)
    return reading.weights[1] / gap, 0.5 - float(absent) / gap  # Peaks are then 1.5 if present, and 0.5 if not.


def _peaks(detector: Detectors, regions: Regions) -> Float[np.ndarray, " image"]:
    """Returns the height of one concept's map in each photo."""
    return np.where(regions.shares > 0, detector.heat(regions.patches)[:, 0], -np.inf).max(axis=1)


def _principal_components(regions: Regions) -> Float[np.ndarray, "width component"]:
    patches = regions.patches.reshape(regions.shares.size, -1)
    _, vectors = np.linalg.eigh(((patches * regions.shares.reshape(-1, 1)).T @ patches).astype(np.float64))
    return vectors[:, -_COMPONENTS:].astype(np.float32)


class _Readers(NamedTuple):
    weights: Float[np.ndarray, "concept component"]
    bias: Float[np.ndarray, " concept"]
    left_out: Float[np.ndarray, "concept image"]


def _fit_readers(
    focus: Float[np.ndarray, "concept image component"],
    targets: Float[np.ndarray, "concept image"],
    weights: Float[np.ndarray, "concept image"],
) -> _Readers:
    """Fits one weighted ridge regression for each concept."""
    _, images, components = focus.shape
    shares = weights / weights.sum(axis=1, keepdims=True)
    focus_mean = shares[:, None] @ focus
    target_mean = (shares * targets).sum(axis=1, keepdims=True)
    centred = focus - focus_mean
    weighted = centred * weights[..., None]
    penalty = np.float32(np.clip(images / 400, 0.3, 5))
    gains = weighted @ np.linalg.inv(weighted.swapaxes(1, 2) @ centred + penalty * np.eye(components, dtype="f4"))
    readers = (targets - target_mean)[:, None] @ gains
    fitted = (centred @ readers.swapaxes(1, 2))[..., 0] + target_mean
    leverage = np.minimum(np.einsum("cik,cik->ci", gains, centred), 0.99)
    return _Readers(
        weights=readers[:, 0],
        bias=target_mean[:, 0] - (focus_mean * readers).sum(axis=(1, 2)),
        left_out=(fitted - leverage * targets) / (1 - leverage),
    )
