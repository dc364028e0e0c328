"""The heads that a trained model offers for interventions."""

from typing import Any

from mucil_jax.evaluation.probes import match_head
from mucil_jax.methods.abilities import Bottleneck
from mucil_jax.methods.protocol import Known, Method
from mucil_jax.nn.outputs import Head


def available_heads(method: Method, model: Any, known: Known, probe: Head | None) -> dict[str, Head]:
    """By name, the most faithful first: the method's `own` classifier, the paper's `probe`, and list `match`ing."""
    own = method.intervention_head(model, known) if isinstance(method, Bottleneck) else None
    heads = {"own": own, "probe": probe, "match": match_head(known.matrix)}
    return {name: head for name, head in heads.items() if head is not None}
