"""`audit`: the motifs that each class rests on, and what the model has been told to ignore."""

import dataclasses

from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.crops import Crops
from mucil_jax.learner.motif_edits import voting
from mucil_jax.learner.outputs import ClassMotif
from mucil_jax.methods.votes.looks import looks_like
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.model.folder import Revision

_LEAST_SHARE = 0.01


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ignored:
    """One thing that may not vote: a motif, or what was boxed in some images.

    Attributes:
        motif: The id that the motif had; None for boxes.
        name: The name that it had, if any.
        images: How many images the boxes were drawn in; 0 for a motif.
    """

    motif: int | None
    name: str | None
    images: int


def ignored(revision: Revision) -> list[Ignored]:
    """Lists what is ignored, the oldest first. A method without motifs ignores nothing."""
    notes = revision.saved.model.state.info.get("ignored", ())
    return [Ignored(motif=it["motif"], name=it["name"], images=it["photos"]) for it in notes]


def audit(answerer: Answerer) -> list[ClassMotif]:
    """Lists the motifs by class, the largest first. One with next to no share is left out, unless a person named it."""
    voting(answerer.method, answerer.config.method)
    crops = Crops(answerer)
    return [
        ClassMotif(
            label=answerer.model.known.classes[it.label],
            motif=it.id,
            name=it.name,
            share=it.share,
            examples=crops.of(it.examples),
            kind=it.kind,
            looks=looks_like(it),
            leads_in=it.photos,
            is_named_by_person=bool(it.given_name),
        )
        for it in Motifs.of(answerer.model.state).all
        if it.share >= _LEAST_SHARE or it.given_name
    ]
