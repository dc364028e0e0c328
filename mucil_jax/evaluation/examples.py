"""Worked examples for the report: heat maps and interventions on a few test images, chosen by rule and not by eye."""

import base64
import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from mucil_jax.encoders.features import Features
from mucil_jax.encoders.protocols import ImageEncoder, view
from mucil_jax.evaluation.interventions import uncertainty_ranks
from mucil_jax.methods.abilities import HeatMaps, Inputs
from mucil_jax.methods.protocol import Examples, Known
from mucil_jax.nn.outputs import Head, Prediction
from mucil_jax.nn.targets import concept_targets

_IMAGES = 4
_CONCEPTS = 4
_CORRECTED = 3
_SIDE = 160


def thumbnail(encoder: ImageEncoder, image: Image.Image, side: int = _SIDE) -> str:
    """What the encoder sees of an image, as a base64 JPEG."""
    stream = io.BytesIO()
    seen = image.crop(tuple(round(edge) for edge in view(encoder, image)))  # type: ignore[arg-type]
    seen.resize((side, side), Image.Resampling.BICUBIC).save(stream, "JPEG", quality=88)
    return base64.b64encode(stream.getvalue()).decode()


def _spread(rows: np.ndarray) -> np.ndarray:
    """A few rows at even steps, which takes them from different classes."""
    return rows[np.unique(np.linspace(0, len(rows) - 1, _IMAGES).astype(int))] if len(rows) else rows


def _about(test: Examples[Features], known: Known, row: int) -> dict[str, Any]:
    image = test.features.images[row]
    picture = thumbnail(test.features.store.encoder, image.load())
    return {"image": image.name, "label": known.classes[test.labels[row]], "jpeg": picture}


def heat_maps(
    locate: Callable[[Inputs], HeatMaps], test: Examples[Features], known: Known, prediction: Prediction
) -> list[dict[str, Any]]:
    """For each image, the maps of its class's concepts with the highest scores."""
    rows, examples = _spread(np.arange(len(test))), []
    truth = concept_targets(known.matrix, test.labels, test.photo_concepts)
    for row, maps in zip(rows, locate(test.features.tokens(rows)).concepts, strict=True):
        scores, own = np.asarray(prediction.concept_scores)[row], np.flatnonzero(truth[row])
        concepts = [
            {"name": known.concepts[i], "score": float(scores[i]), "heat": [float(f"{x:.3g}") for x in maps[i]]}
            for i in own[np.argsort(-scores[own], kind="stable")[:_CONCEPTS]]
        ]
        examples.append(_about(test, known, row) | {"concepts": concepts})
    return examples


def interventions(
    heads: Mapping[str, Head], test: Examples[Features], known: Known, prediction: Prediction
) -> list[dict[str, Any]]:
    """Images that the first head gets wrong, with their most uncertain wrong concepts corrected. Some stay wrong."""
    name, head = next(iter(heads.items()))
    scores, truth = (
        np.asarray(prediction.concept_scores),
        concept_targets(known.matrix, test.labels, test.photo_concepts),
    )
    is_wrong = (scores >= 0.5) != truth
    edited = is_wrong & (uncertainty_ranks(np.where(is_wrong, scores, np.inf)) < _CORRECTED)
    before, after = head.logits(prediction).argmax(axis=1), head.logits(prediction, edited, truth).argmax(axis=1)
    return [
        _about(test, known, row)
        | {
            "head": name,
            "before": known.classes[before[row]],
            "after": known.classes[after[row]],
            "edits": [
                {"name": known.concepts[i], "score": float(scores[row, i]), "on": bool(truth[row, i])}
                for i in np.flatnonzero(edited[row])
            ],
        }
        for row in _spread(np.flatnonzero((before != test.labels) & edited.any(axis=1)))
    ]
