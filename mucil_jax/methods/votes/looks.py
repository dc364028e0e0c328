"""Pointing out the motifs that may be shortcuts. These are hints for a person: no vote depends on them."""

from typing import Literal

from mucil_jax.methods.votes.motifs import Motif

Look = Literal["background", "border", "text"]

_WIDE = 0.08  # Of the photo, of which the average region has a sixteenth.
_FAINT = 1.5  # Times the attention that its area would get if that were even. A subject gets several times as much.
_AT_EDGE = 1 / 8  # Of a side.
_NEAR_EDGE = 1 / 5
_FIXED = 0.05  # A motif that scatters less than this is in one place in all its photos.
_FEWEST_PLACES = 3


def looks_like(motif: Motif) -> list[Look]:
    """Returns which of background, border and text a motif looks like. Only a part can look like any.

    Background is wide, and draws no attention to itself. A border keeps to the photo's edge, or to one place near it.
    """
    if motif.kind != "part" or not motif.examples:
        return []
    is_fixed = motif.scatter < _FIXED and len(motif.examples) >= _FEWEST_PLACES
    looks: dict[Look, bool] = {
        "background": motif.area >= _WIDE and motif.attention < _FAINT * motif.area,
        "border": motif.edge < (_NEAR_EDGE if is_fixed else _AT_EDGE),
        "text": motif.is_text,
    }
    return [look for look, is_so in looks.items() if is_so]
