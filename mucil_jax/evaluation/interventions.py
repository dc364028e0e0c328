"""Accuracy as more and more concepts are corrected to their true values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Int, Int8

from mucil_jax.evaluation.heads import VotesHead
from mucil_jax.nn.outputs import Head, Prediction
from mucil_jax.nn.targets import concept_targets

_COUNTS = (0, 1, 2, 3, 5, 10, 20, 50, 100, 200, 500)


def uncertainty_ranks(scores: Any) -> Int[np.ndarray, "image concept"]:
    """Ranks each image's concepts by uncertainty: 0 for the score nearest 0.5, 1 for the next, and so on."""
    return _ranks(np.abs(np.asarray(scores) - 0.5))


def _ranks(keys: np.ndarray) -> np.ndarray:
    return keys.argsort(axis=1, kind="stable").argsort(axis=1)


def curves(
    heads: Mapping[str, Head | VotesHead],
    prediction: Prediction,
    labels: np.ndarray,
    matrix: Bool[np.ndarray, "class concept"],
    seed: int,
    photo_concepts: Int8[np.ndarray, "image concept"] | None = None,
) -> dict[str, Any]:
    """Measures each head's accuracy as concepts are corrected, the most uncertain first and in random order.

    Args:
        heads: The heads to measure, by name.
        prediction: The model's answers for the test images.
        labels: Their classes.
        matrix: Whether each class lists each concept.
        seed: For the random order.
        photo_concepts: The photos' own concept labels, which win over their classes' lists.

    Returns:
        `corrected`, the numbers of concepts; and under `heads`, for each head and order, the accuracy at each number.
    """
    truth = concept_targets(matrix, labels, photo_concepts)
    counts = [count for count in _COUNTS if count < truth.shape[1]] + [truth.shape[1]]
    orders = {
        "uncertain": uncertainty_ranks(prediction.concept_scores),
        "random": _ranks(np.random.RandomState(seed).random_sample(truth.shape)),
    }

    def curve(head: Head | VotesHead, ranks: np.ndarray) -> list[float]:
        return [float(np.mean(head.logits(prediction, ranks < n, truth).argmax(axis=1) == labels)) for n in counts]

    by_head = {name: {order: curve(head, ranks) for order, ranks in orders.items()} for name, head in heads.items()}
    return {"corrected": counts, "heads": by_head}
