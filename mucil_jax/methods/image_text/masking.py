"""Which patches and words of an exemplar to keep (Lee et al., 2024).

Let A[i, j] be the attention from token i to token j, when the model reads a whole sample.

1. Patch i scores A[CLS, i]. Those at or above the sample's mean score are kept.
2. Word j scores the mean of A[i, j] over the discarded patches i. Those at or above the mean are kept, with [CLS] and
   [SEP].
3. The kept tokens are stored with their positions.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_ROUNDING = 1e-5  # So that equal scores all count as reaching their mean.


@dataclasses.dataclass(frozen=True)
class Rule:
    """How tokens are chosen. Its fields cover the designs of the paper's Tables 1 and 2.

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
    """Which patches and which words are kept."""

    patches: Bool[Array, " token"]
    words: Bool[Array, " token"]


def _keep(scores: Array, among: Array, deviations: float, fixed: float) -> Array:
    """Marks the tokens of `among` whose score reaches the threshold. The best of them always stays."""
    threshold = fixed or scores.mean(where=among) + deviations * scores.std(where=among)
    return among & (scores >= (1 - _ROUNDING) * jnp.minimum(threshold, scores.max(where=among, initial=0)))


def masks(
    attention: Float[Array, "token token"],
    patches: Bool[Array, " token"],
    words: Bool[Array, " token"],
    cls: int,
    rule: Rule,
) -> Masks:
    """Chooses the tokens that one sample keeps.

    The first modality keeps what CLS attends to. The second keeps what the first's discarded tokens attend to; or its
    kept ones, with `rule.relevant`. If there are no such tokens, all of the first modality's serve, and if it has none
    at all, CLS does.

    Args:
        attention: One attention map, with a row for each query.
        patches: Which tokens are patches.
        words: Which tokens are words, without [CLS] and [SEP].
        cls: The position of the CLS whose attention counts.
        rule: The design.
    """

    def in_order(first: Array, first_threshold: float, second: Array, second_threshold: float) -> tuple[Array, Array]:
        kept = _keep(attention[cls], first, rule.deviations, first_threshold)
        queries = kept if rule.relevant else first & ~kept
        queries = jnp.where(queries.any(), queries, first)
        scores = jnp.where(queries.any(), attention.mean(axis=0, where=queries[:, None]), attention[cls])
        return kept, _keep(scores, second, deviations=0, fixed=second_threshold)

    if rule.text_first:
        kept_words, kept_patches = in_order(words, rule.text_threshold, patches, rule.image_threshold)
    else:
        kept_patches, kept_words = in_order(patches, rule.image_threshold, words, rule.text_threshold)
    return Masks(patches=kept_patches, words=kept_words)
