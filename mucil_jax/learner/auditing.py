"""`audit`: the motifs that each class rests on."""

from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.crops import Crops
from mucil_jax.learner.motif_edits import voting
from mucil_jax.learner.outputs import ClassMotif
from mucil_jax.methods.votes.looks import looks_like
from mucil_jax.methods.votes.motifs import Motifs

_LEAST_SHARE = 0.01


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
