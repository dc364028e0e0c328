"""Worked examples for the report: heat maps and interventions on a few test images, chosen by rule and not by eye."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy  # Its special is slow to import, and loads on first use.
from PIL import Image

from mucil_jax.encoders.features import Features
from mucil_jax.encoders.protocols import ImageEncoder, view
from mucil_jax.evaluation.heads import VotesHead
from mucil_jax.evaluation.interventions import uncertainty_ranks
from mucil_jax.methods.abilities import HeatMaps, Sight
from mucil_jax.methods.protocol import Examples, ImageTokens, Known
from mucil_jax.nn.outputs import Head, Prediction
from mucil_jax.nn.targets import concept_targets

_IMAGES = 4
_CONCEPTS = 4
_CORRECTED = 3
_SIDE = 160


def thumbnail(encoder: ImageEncoder, image: Image.Image, side: int = _SIDE) -> str:
    """Returns the part of an image that the encoder sees, as a base64 JPEG."""
    stream = io.BytesIO()
    seen = image.crop(tuple(round(edge) for edge in view(encoder, image)))  # type: ignore[arg-type]
    seen.resize((side, side), Image.Resampling.BICUBIC).save(stream, "JPEG", quality=88)
    return base64.b64encode(stream.getvalue()).decode()


def _evenly_spaced(rows: np.ndarray) -> np.ndarray:
    """Picks a few rows at even steps, so that they come from different classes."""
    return rows[np.unique(np.linspace(0, len(rows) - 1, _IMAGES).astype(int))] if len(rows) else rows


def _description(test: Examples[Features], known: Known, row: int) -> dict[str, Any]:
    """Returns a test image's name, class and thumbnail."""
    image = test.features.images[row]
    picture = thumbnail(test.features.store.encoder, image.load())
    return {"image": image.name, "label": known.classes[test.labels[row]], "jpeg": picture}


def heat_maps(
    locate: Callable[[ImageTokens], HeatMaps],
    test: Examples[Features],
    known: Known,
    prediction: Prediction,
    find: Callable[[ImageTokens], Sight] | None = None,
) -> list[dict[str, Any]]:
    """Returns a few test images, each with the heat maps of its true concepts that score highest.

    With `find`, each map also says whether its concept is `seen`. If there are maps of classes too, an image then
    has the `evidence` for the class that it was given.
    """
    rows = _evenly_spaced(np.arange(len(test)))
    examples = []
    truth = concept_targets(known.matrix, test.labels, test.photo_concepts)
    tokens = test.features.tokens(rows)
    seen = find(tokens).seen if find else None
    located = locate(tokens)
    for position, (row, maps) in enumerate(zip(rows, located.concepts, strict=True)):
        scores = np.asarray(prediction.concept_scores)[row]
        own = np.flatnonzero(truth[row])
        concepts = [
            {"name": known.concepts[i], "score": float(scores[i]), "heat": _rounded(maps[i])}
            | ({} if seen is None else {"seen": bool(seen[position, i])})
            for i in own[np.argsort(-scores[own], kind="stable")[:_CONCEPTS]]
        ]
        example = _description(test, known, row) | {"concepts": concepts}
        if find and located.classes is not None:
            probabilities = scipy.special.softmax(np.asarray(prediction.class_logits)[row])
            best = probabilities.argmax()
            heat = _rounded(located.classes[position, best])
            example["evidence"] = {"name": known.classes[best], "score": float(probabilities[best]), "heat": heat}
        examples.append(example)
    return examples


def _rounded(heat: np.ndarray) -> list[float]:
    return [float(f"{value:.3g}") for value in heat]


def interventions(
    heads: Mapping[str, Head | VotesHead], test: Examples[Features], known: Known, prediction: Prediction
) -> list[dict[str, Any]]:
    """Returns a few images that the first head gets wrong, and its answers once some concepts are corrected.

    The corrected concepts are the most uncertain of the wrong ones. Some images stay wrong.
    """
    name, head = next(iter(heads.items()))
    scores = np.asarray(prediction.concept_scores)
    truth = concept_targets(known.matrix, test.labels, test.photo_concepts)
    is_wrong = (scores >= 0.5) != truth
    edited = is_wrong & (uncertainty_ranks(np.where(is_wrong, scores, np.inf)) < _CORRECTED)
    before = head.logits(prediction).argmax(axis=1)
    after = head.logits(prediction, edited, truth).argmax(axis=1)
    return [
        _description(test, known, row)
        | {
            "head": name,
            "before": known.classes[before[row]],
            "after": known.classes[after[row]],
            "edits": [
                {"name": known.concepts[i], "score": float(scores[row, i]), "on": bool(truth[row, i])}
                for i in np.flatnonzero(edited[row])
            ],
        }
        for row in _evenly_spaced(np.flatnonzero((before != test.labels) & edited.any(axis=1)))
    ]
