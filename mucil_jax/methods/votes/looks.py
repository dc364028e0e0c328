"""Pointing out the motifs that may be shortcuts. These are hints for a person: no vote depends on them."""

from typing import Literal

from mucil_jax.methods.votes.motifs import Motif

Look = Literal["background", "border", "text"]

_FAINT = 0.6  # Of the attention that a region would get if that were spread evenly.
_WIDE = 0.05  # Of the photo. A small faint region is more often a detail of the subject.
_NEAR_EDGE = 0.15  # Of a side.


def looks_like(motif: Motif) -> list[Look]:
    """Returns which of background, border and text a motif looks like. Only a part can look like any.

    Background is wide, and gets little attention for its area. A border keeps to the edge of the photo.
    """
    if motif.kind != "part" or not motif.examples:
        return []
    looks: dict[Look, bool] = {
        "background": motif.area >= _WIDE and motif.attention < _FAINT * motif.area,
        "border": motif.edge < _NEAR_EDGE,
        "text": motif.is_text,
    }
    return [look for look, is_so in looks.items() if is_so]
