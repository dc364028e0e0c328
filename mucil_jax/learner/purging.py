"""`edit(purge=True)`: deleting what is left of the images that a model has dropped."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence

import numpy as np

from mucil_jax.encoders import cache
from mucil_jax.errors import Call, Fix, Message, ResourceError
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo
from mucil_jax.learner import pixel_notes
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.locating import is_at_hand
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes import remaking
from mucil_jax.model import events
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.model import Archive, Model
from mucil_jax.model.records import Dropped
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted

# This entry of a state's info is a hash of the dropped images that its rules for ignoring are known to be free of.
_FREE_OF = "rules_free_of"
_UNKNOWN = "unknown"
_CHECK = Fix("Check what the classes rest on now with ", Call("audit"), ", and ignore it again if it is back.")


def with_rule_noted(draft: Draft, state: State) -> State:
    """Notes which dropped images the rules are free of, in a state that has one rule more than the draft's."""
    assert draft.old is not None
    dropped = _hash_of(draft.old.archive.dropped)
    is_free = len(state.info["ignored"]) == 1 or state.info.get(_FREE_OF, "") == dropped
    return _free_of(state, dropped if is_free else _UNKNOWN)


def with_traces_of(state: State, models: Sequence[Model]) -> State:
    """Notes in a combined model's state that its rules may hold dropped images, if those of any of its models may."""
    return (
        _free_of(state, _UNKNOWN) if any(it.archive.dropped or it.state.info.get(_FREE_OF) for it in models) else state
    )


def forget_boxes(draft: Draft, photo: Photo) -> Draft | None:
    """Drops what is kept of a photo in which boxes were drawn to be ignored. Returns None if there is nothing."""
    if not (draft.old and (boxed := remaking.boxed_identities(draft.old.state)) and is_at_hand(photo)):
        return None
    identities = [photo.image.digest(), pixel_digest(photo.image)]
    if boxed.isdisjoint(identities) or not (state := draft.state()):
        return None
    draft = dataclasses.replace(draft, prepared=without_boxes(state, identities))
    return draft.noting(events.BoxesForgotten(digest=identities[0], path=photo.path or None))


def without_boxes(state: State, identities: Collection[str]) -> State:
    """Drops what is kept of some boxed photos, and notes that the rules may hold their traces."""
    return _free_of(remaking.without_boxed(state, identities), _UNKNOWN)


def remake_rules(draft: Draft) -> Draft:
    """Makes the rules for what is ignored again from the remaining images, if they may hold dropped ones."""
    assert draft.old is not None
    state = draft.prepared or draft.old.state
    identities = {key for it in draft.dropped for key in it.identities}
    is_free = state.info.get(_FREE_OF, "") == _hash_of(draft.dropped)
    if not state.info.get("ignored") or (is_free and identities.isdisjoint(remaking.boxed_identities(state))):
        return draft
    state = remaking.without_boxed(draft.prepared or draft.whole_old().state, identities)
    state, lost, weakened = remaking.remade(state, draft.leaving)
    for note in lost:
        log.warning(Message(f"No remaining photo shows {_ignored_by(note)}, so it is no longer ignored.", _CHECK))
    for note in weakened:
        log.warning(Message(f"Without the dropped photos, {_ignored_by(note)} may be ignored less surely.", _CHECK))
    draft = dataclasses.replace(draft, prepared=_free_of(state, _hash_of(draft.dropped)))
    return draft.noting(events.RulesRemade(rules=len(state.info["ignored"]), lost=len(lost)))


def _ignored_by(note: remaking.Note) -> str:
    return f"what was boxed on {counted(note['photos'], 'photo')}" if note["photos"] else f"motif {note['motif']}"


def _free_of(state: State, dropped: str) -> State:
    return dataclasses.replace(state, info={**state.info, _FREE_OF: dropped})


def _hash_of(dropped: Sequence[Dropped]) -> str:
    identities = sorted(" ".join(it.identities) for it in dropped)
    return hashlib.sha256("\n".join(identities).encode()).hexdigest() if dropped else ""


def purge(folder: ModelFolder) -> events.Purged:
    """Deletes all revisions but the current one, and the cached features of the images that it does not have.

    The cache comes first, so that a purge that was killed can be repeated.
    """
    current = folder.read(lambda revision: revision.saved)
    model = folder.with_archive(current)
    identities = _not_in(model.archive.records, model.archive)
    others = 0
    for saved in folder.other_revisions():
        identities |= _not_in(model.archive.records, saved.archive)
        others += 1
    purged = events.Purged(revisions=others)
    try:
        pixel_notes.forget(folder.path)
        cache.evict(identities.difference(model.archive.records.find(identities)))
        if not current.has_corrections:  # They are known only from the history's paths, which are about to go.
            folder.commit(model, [purged])
        folder.purge()
    except (OSError, ResourceError) as error:
        raise ResourceError("The edit is saved, but the purge is not complete, so purge again. ", error) from error
    return purged


def _not_in(current: Records, archive: Archive) -> set[str]:
    """Returns the identities of a revision's dropped images, and of its records that the current one lacks."""
    shared = {file.path for shard in current.shards for file in shard.files[:1]}
    own = Records(it for it in archive.records.shards if not (it.files and it.files[0].path in shared))
    gone = own.select(np.flatnonzero(current.index.rows_of(own.index.keys) < 0))
    learned = {key for record in gone for key in record.identities()}
    return learned.union(*(it.identities for it in archive.dropped))
