"""For images with text: the accuracy from each alone, and what masking keeps of a few test samples."""

import base64
import dataclasses
import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from PIL import Image

from mucil_jax.methods.image_text.masking import Masks
from mucil_jax.methods.image_text.samples import Captioned, to_pixels
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.protocol import Examples, Known, Predictor, predict_all

_EXAMPLES = 6


def accuracy_alone(predictor: Predictor, samples: Captioned, labels: np.ndarray) -> dict[str, float]:
    """Of the model as it was trained, with the other modality left out."""
    alone = {name: dataclasses.replace(samples, modality=name) for name in ("image", "text")}
    logits = {name: predict_all(predictor, part).class_logits for name, part in alone.items()}
    return {f"{name}_only": float(np.mean(it.argmax(axis=1) == labels)) for name, it in logits.items()}


def mask_examples(masker: Callable[[Samples], Masks], test: Examples, known: Known) -> list[dict[str, Any]]:
    """Samples at even steps through the split, not chosen by eye."""
    samples, rows = test.features, np.unique(np.linspace(0, len(test) - 1, _EXAMPLES).astype(int))
    assert isinstance(samples, Captioned)
    taken, backbone, examples = samples.take(rows), samples.backbone, []
    masks = masker(taken)
    for at, row in enumerate(rows):
        sample, kept = jax.tree.map(lambda leaf, at=at: leaf[at], (taken, masks))
        patches, words = sample.places >= 0, sample.word_places >= 0
        picture = Image.fromarray(to_pixels(sample.patches[patches], sample.grid, backbone.spec.patch))
        picture.thumbnail((256, 256))
        picture.save(stream := io.BytesIO(), "JPEG", quality=88)
        pieces = backbone.tokenizer.pieces(sample.words[words])
        examples.append(
            {
                "image": samples.images[row].name,
                "label": known.classes[test.labels[row]],
                "jpeg": base64.b64encode(stream.getvalue()).decode(),
                "patches": kept.patches[patches].reshape(sample.grid).tolist(),
                "words": [list(pair) for pair in zip(pieces, kept.words[words].tolist(), strict=True)],
            }
        )
    return examples
