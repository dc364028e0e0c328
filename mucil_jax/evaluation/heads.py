"""The heads that a trained model offers for interventions.

On and off are 1 and 0 for `match`, `ridge_cbm` and `grounded_cbm`, and otherwise the neuron's 95th and 5th percentiles.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.encoders.features import Features
from mucil_jax.evaluation.probes import match_head
from mucil_jax.methods.abilities import Bottleneck
from mucil_jax.methods.protocol import Known, Method
from mucil_jax.methods.votes.switching import Switchboard
from mucil_jax.nn.outputs import Head, Prediction, neurons

_IMAGES_AT_ONCE = 256


class VotesHead:
    """A voting method's own head, for some images. It is not linear, so it needs their features."""

    def __init__(self, model: Any, features: Features) -> None:
        rows = np.arange(len(features))
        self._parts: list[tuple[np.ndarray, Switchboard]] = []
        for part in np.split(rows, rows[_IMAGES_AT_ONCE::_IMAGES_AT_ONCE]):
            self._parts.append((part, Switchboard.of(model, features.take(part))))

    def logits(
        self,
        prediction: Prediction,
        edited: Bool[np.ndarray, "#image concept"] | bool = False,
        present: Bool[np.ndarray, "#image concept"] | bool = False,
    ) -> Float[np.ndarray, "image class"]:
        """Works as `Head.logits` does. `prediction` must be for the same images."""
        shape = neurons(prediction).shape
        edited, present = (np.broadcast_to(it, shape) for it in (edited, present))
        return np.concatenate([board.logits(edited[rows], present[rows]) for rows, board in self._parts])


def available_heads(method: Method, model: Any, known: Known, probe: Head | None) -> dict[str, Head]:
    """Returns the heads on which concepts can be edited, by name, with the most faithful first.

    `own` is the method's own classifier, `probe` is the paper's linear probe, and `match` compares the concept scores
    with each class's list.
    """
    own = method.intervention_head(model, known) if isinstance(method, Bottleneck) else None
    heads = {"own": own, "probe": probe, "match": match_head(known.matrix)}
    return {name: head for name, head in heads.items() if head is not None}
