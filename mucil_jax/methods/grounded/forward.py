"""How `grounded_cbm` answers. This code is what runs, and what is exported."""

from typing import Any

import numpy as np
from jaxtyping import Float

from mucil_jax.methods.forward import Outputs
from mucil_jax.methods.grounded.detectors import Detectors, squashed
from mucil_jax.methods.grounded.sketches import Regions, SketchArray, pooled_in
from mucil_jax.methods.protocol import ImageTokens
from mucil_jax.nn.bottleneck import linear, unit_features
from mucil_jax.nn.squashing import softmax


def forward(
    model: dict[str, Any],
    sketches: SketchArray,
    tokens: ImageTokens | None = None,
    class_scores: Float[np.ndarray, "image class"] | None = None,
) -> Outputs:
    """Scores each concept where its map points, and computes the class from those scores alone.

    Args:
        model: As `solving.solve` fits it.
        sketches: Some photos' sketches.
        tokens: All their tokens, if the maps and what is seen are wanted too.
        class_scores: To use in place of the ridge classifier's, for learned photos that are held out of it.
    """
    # A ridge classifier guesses the class from the whole photo.
    if class_scores is None:
        features = unit_features(pooled_in(sketches).astype(np.float64))
        class_scores = np.maximum(features @ model["projection"], 0) @ model["weights"]

    # A concept's score is what its detector reads in the regions, plus what is typical of the guessed class.
    detectors = Detectors(**model["detectors"])
    regions = Regions.of(sketches, model["mean"]).astype(np.float64)
    scores = squashed(detectors.values(regions) + softmax(class_scores) @ model["typical"])

    logits = linear(model["head"], scores.astype(np.float64)).astype(np.float32)
    if tokens is None:
        return Outputs(logits, scores)

    # The maps rest on the photo alone, and are drawn on all its patches.
    sight = detectors.sight(tokens, model["mean"])
    return Outputs(logits, scores, maps=sight.heat, seen=sight.seen)
