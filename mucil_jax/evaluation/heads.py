"""The heads that a trained model offers for interventions."""

from typing import Any

from mucil_jax.evaluation.probes import match_head
from mucil_jax.methods.abilities import Bottleneck
from mucil_jax.methods.protocol import Known, Method
from mucil_jax.nn.outputs import Head


def available_heads(method: Method, model: Any, known: Known, probe: Head | None) -> dict[str, Head]:
    """Returns the heads on which concepts can be edited, by name, with the most faithful first.

    `own` is the method's own classifier, `probe` is the paper's linear probe, and `match` compares the concept scores
    with each class's list.
    """
    own = method.intervention_head(model, known) if isinstance(method, Bottleneck) else None
    heads = {"own": own, "probe": probe, "match": match_head(known.matrix)}
    return {name: head for name, head in heads.items() if head is not None}
