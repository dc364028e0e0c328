"""Which patches and words of an exemplar to keep (Lee et al., 2024). docs/image-and-text.md has the equations."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_ROUNDING = 1e-5  # So that equal scores all count as reaching their mean.


@dataclasses.dataclass(frozen=True)
class Rule:
    """The designs of the paper's Tables 1 and 2.

    Attributes:
        text_first: Whether the words are masked first, and the patches after them.
        relevant: Whether the second modality is scored by the first's kept tokens, and not by its discarded ones.
        deviations: How far above its sample's mean score a token of the first modality must be.
        image_threshold: A fixed score for patches in place of that, or 0.
        text_threshold: Likewise for words.
    """

    text_first: bool = False
    relevant: bool = False
    deviations: float = 0.0
    image_threshold: float = 0.0
    text_threshold: float = 0.0


class Masks(NamedTuple):
    patches: Bool[Array, " token"]
    words: Bool[Array, " token"]


def _keep(scores: Array, among: Array, deviations: float, fixed: float) -> Array:
    """The best token always stays."""
    threshold = fixed or scores.mean(where=among) + deviations * scores.std(where=among)
    return among & (scores >= (1 - _ROUNDING) * jnp.minimum(threshold, scores.max(where=among, initial=0)))


def masks(
    attention: Float[Array, "token token"],
    patches: Bool[Array, " token"],
    words: Bool[Array, " token"],
    cls: int,
    rule: Rule,
) -> Masks:
    """For one sample. A row of `attention` is a query, and `words` leaves out [CLS] and [SEP].

    Where the first modality has no token of the kind that scores the second, all of its tokens do. If it has none at
    all, the CLS does.
    """
    first, second = ((patches, rule.image_threshold), (words, rule.text_threshold))[:: -1 if rule.text_first else 1]
    kept = _keep(attention[cls], first[0], rule.deviations, first[1])
    judges = kept if rule.relevant else first[0] & ~kept
    judges = jnp.where(judges.any(), judges, first[0])
    scores = jnp.where(judges.any(), attention.mean(axis=0, where=judges[:, None]), attention[cls])
    also = _keep(scores, second[0], 0, second[1])
    return Masks(also, kept) if rule.text_first else Masks(kept, also)
