"""Measures of concepts: CCRF, ACR, average precision, and how embeddings keep their anchors' meaning."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.evaluation.accuracy import Matrix, mean


def relationship_forgetting(linear_accuracies: Matrix) -> list[float | None]:
    """CCRF(t) for each experience after the first (Eq. 3). Their mean is CCRF.

    Args:
        linear_accuracies: Row t, column k is LA(t, the classes new in k, the concepts known in k).
    """
    learned = [row[-1] for row in linear_accuracies]
    return [
        mean(None if then is None or now is None else then - now for then, now in zip(learned, row[:-1], strict=False))
        for row in linear_accuracies[1:]
    ]


def active_concept_ratio(
    scores: Float[np.ndarray, "image concept"],
    labels: Int[np.ndarray, " image"],
    experiences: Sequence[range],
    known: Sequence[int],
) -> list[list[float | None]]:
    """ACR. Row j, column i: of the concept activations on experience j's images, the share on concepts new in i.

    A concept is active at a score of 0.5 or more, and `known[i]` counts the concepts known in experience i.
    """
    matrix: list[list[float | None]] = []
    for classes in experiences:
        active = (scores[(labels >= classes.start) & (labels < classes.stop)] >= 0.5).sum(axis=0)
        counts = [int(part.sum()) for part in np.split(active, known[:-1])]
        matrix.append([count / sum(counts) if sum(counts) else None for count in counts])
    return matrix


def average_precision(
    scores: Float[np.ndarray, "#image concept"], truth: Bool[np.ndarray, "image concept"]
) -> float | None:
    """The mean precision at the score of each true (image, concept) pair, all pooled. Ties count as one threshold."""
    if not truth.any():
        return None
    scores = np.broadcast_to(scores, truth.shape)
    everything, true = np.sort(scores, axis=None), np.sort(scores[truth])
    return float(np.mean((len(true) - np.searchsorted(true, true)) / (scores.size - np.searchsorted(everything, true))))


def similarity_error(
    anchors: Float[np.ndarray, "concept width"], similarities: Float[np.ndarray, "concept concept"]
) -> float:
    """The mean squared difference between the anchors' cosines and those of the embeddings."""
    unit = anchors / np.linalg.norm(anchors, axis=1, keepdims=True)
    return float(np.mean((unit @ unit.T - similarities) ** 2))
