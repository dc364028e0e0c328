"""The state from which a combined model is fitted, and warnings of what the models take from each other."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from mucil_jax.errors import Call, Fix, Message, listing
from mucil_jax.learner import purging
from mucil_jax.learner.combining.forgetting import Marks
from mucil_jax.learner.combining.photos import Pool
from mucil_jax.learner.combining.sources import Source
from mucil_jax.learner.draft import Draft
from mucil_jax.methods.abilities import Seeing, Voting
from mucil_jax.methods.grounded import combining as memories
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes import combining as votes
from mucil_jax.methods.votes import remaking
from mucil_jax.methods.votes.losses import losses
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.model.components import Components
from mucil_jax.runtime.progress import log

_MOST = 0.5  # Of a class's evidence. Losing more than this deserves a warning.


def joined(
    models: Sequence[Source],
    all_ids: Sequence[Mapping[int, int]],
    pool: Pool,
    marks: Marks,
    draft: Draft,
    components: Components,
) -> State | None:
    """Returns what the fit starts from: all that people and SigLIP have told the models, and none of their photos."""
    if not isinstance(components.method, Seeing):
        return None
    states = [marks.without_clicks(memories.without_photos(it.saved.whole().state)) for it in models]
    keys = pool.keys_of_copies()
    state = None
    if isinstance(components.method, Voting):
        parts = []
        for source, own, ids in zip(models, states, all_ids, strict=True):
            labels = zip(source.model.catalog.labels(ids), draft.catalog.labels(ids.values()), strict=True)
            parts.append(votes.Part(own, {int(old): int(new) for old, new in labels}))
        state = purging.with_traces_of(votes.joined(parts, keys), [it.model for it in models])
        state = remaking.without_boxed(state, {key for it in draft.dropped for key in it.identities})
        state = marks.without_boxes(state)
        for source in models:
            _warn_of_lost_evidence(source, state)
    gone = {key_of(it.identities[0]) for it in draft.dropped if it.identities}
    gone.update(pool.records.index.keys[pool.is_forgotten].tolist())
    return memories.joined(states, keys, gone).into(state)


def _warn_of_lost_evidence(source: Source, joint: State) -> None:
    """Warns if what the other models ignore is what some of this one's classes rest on."""
    rules = joint.model["rules"]
    if len(rules["vectors"]) == len(source.model.state.model["rules"]["vectors"]):
        return
    own = source.saved.whole().state
    shares = losses(own, own, dataclasses.replace(own, model={**own.model, "rules": rules})).shares
    if hit := list(itertools.compress(source.model.catalog.classes.values(), shares > _MOST)):
        log.warning(
            "What another model ignores takes most of the evidence for %s in %s. If that is the subject itself, undo "
            "the ignoring there, and combine again.",
            listing(hit),
            source.name,
        )


def warn_of_lost_names(before: State, after: State) -> None:
    """Warns of the names that people gave, and that the fit has found no regions for."""
    remaining = {it.id for it in Motifs.of(after).all}
    for motif in Motifs.of(before).all:
        if motif.id not in remaining:
            cause = f"The name {motif.given_name!r} is gone: its regions are ignored, or no longer fitted on."
            log.warning(Message(cause, Fix("List the motifs with ", Call("audit"), ".")))
