"""The reasons for a class in one photo: its votes, gathered by motif."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mucil_jax.methods.grounded.sketches import CLUSTERS, directions
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes.motifs import Motif, Motifs
from mucil_jax.methods.votes.naming import name_in_photo
from mucil_jax.methods.votes.voting import Ballot, Classifier, shares_of


class Reason(NamedTuple):
    """One motif's votes for a class in one photo.

    Attributes:
        motif: The motif.
        share: Of the class's votes.
        name: The motif's name, if the regions here are clearly of it.
        likeness: Their mean cosine with its centre.
        heat: The share, spread over the patches.
        shares: The same, by voter.
    """

    motif: Motif
    share: float
    name: str | None
    likeness: float
    heat: Float[np.ndarray, " patch"]
    shares: Float[np.ndarray, " voter"]


def reasons(state: State, ballot: Ballot, label: int) -> list[Reason]:
    """Returns all the reasons for a class in the ballot's first photo, the largest first. Their shares sum to 1."""
    motifs = Motifs.of(state)
    shares = shares_of(ballot.log_votes)[0, label]
    places, cosines = motifs.nearest(directions(ballot.scene.tokens[0], Classifier.of(state.model).view.mean), label)
    found = []
    for place in np.unique(places[shares > 0]):
        motif = motifs.all[place]
        own = shares * (places == place)
        likeness = float(own @ cosines / own.sum())
        name = name_in_photo(motif, likeness, colours=own[:CLUSTERS] @ ballot.scene.colours[0] / own.sum())
        heat = ballot.for_class(label).heat(own[None, None])[0, 0]
        found.append(Reason(motif, float(own.sum()), name, likeness, heat, own))
    return sorted(found, key=lambda it: -it.share)
