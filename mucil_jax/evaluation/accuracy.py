"""Accuracy and forgetting. Row t of an accuracy matrix holds the accuracy on experiences 0 to t after learning t.

An experience without test images has None for its accuracy, and is left out of every mean.
"""

from collections.abc import Iterable, Sequence

import numpy as np

Matrix = Sequence[Sequence[float | None]]


def mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return float(np.mean(present)) if present else None


def by_experience(correct: np.ndarray, labels: np.ndarray, experiences: Sequence[range]) -> list[float | None]:
    """The share of `correct` images among each experience's."""
    return [mean(correct[(labels >= classes.start) & (labels < classes.stop)]) for classes in experiences]


def final_average_accuracy(matrix: Matrix) -> float | None:
    """FAA: the mean over experiences of the accuracy after the last one."""
    return mean(matrix[-1])


def average_incremental_accuracy(matrix: Matrix) -> float | None:
    """The mean of what FAA would have been had the run ended after each experience."""
    return mean(map(mean, matrix))


def on_seen_images(matrix: Matrix, sizes: Sequence[int]) -> list[float | None]:
    """After each experience, the accuracy over all test images of the classes so far, of which each has `sizes`."""
    return [
        float(np.average([value or 0 for value in row], weights=sizes[: len(row)])) if any(sizes[: len(row)]) else None
        for row in matrix
    ]


def average_forgetting(matrix: Matrix, from_best: bool = False) -> float | None:
    """AF: the mean drop of each earlier experience's accuracy, from when it was learned to the end.

    With `from_best`, as in MuCIL's released code, the drop is from its highest accuracy before the end.
    """
    if len(matrix) == 1:
        return 0.0
    drops = []
    for index, final in enumerate(matrix[-1][:-1]):
        earlier = [row[index] for row in matrix[index : -1 if from_best else index + 1]]
        if final is not None:
            drops.append(max(value for value in earlier if value is not None) - final)
    return mean(drops)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float | None:
    """The expected gap between confidence and accuracy, over ten equal ranges of confidence."""
    if not len(labels):
        return None
    confidence = probabilities.max(axis=1)
    gaps = np.bincount(
        np.minimum(confidence * 10, 9).astype(int), confidence - (probabilities.argmax(axis=1) == labels)
    )
    return float(np.abs(gaps).sum() / len(labels))
