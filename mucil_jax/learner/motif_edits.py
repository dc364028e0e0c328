"""`edit(name=..., ignore=..., ignore_boxes=...)`: naming what a model rests on, or stopping it from using that."""

import dataclasses
import re
from collections.abc import Iterable, Mapping

import numpy as np

from mucil_jax.errors import Argument, Call, Fix, InputError, Message, NotFoundError, Setting, UnsupportedError
from mucil_jax.files import names
from mucil_jax.learner import boxes, purging
from mucil_jax.learner.boxes import Boxes
from mucil_jax.learner.draft import Draft
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.protocol import Method, State
from mucil_jax.methods.votes.losses import losses
from mucil_jax.methods.votes.motifs import Motif, Motifs
from mucil_jax.model import events
from mucil_jax.model.components import Components
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import VOTERS

MotifId = int | str

_MOST = 0.5  # Of a class's evidence. Losing more than this deserves a warning.
_MOST_CLASSES_NAMED = 5
_LISTED = Fix("List the motifs with ", Call("audit"), ".")


def voting(method: Method, name: str) -> Voting:
    """Returns the method, which is called `name`, or raises if it has no motifs."""
    if not isinstance(method, Voting):
        fix = Fix("Learn a new model with ", Setting("method", "region_votes"), ".")
        raise UnsupportedError(f"{name} has no motifs to audit, to name or to ignore.", fix)
    return method


def name(draft: Draft, components: Components, given: Mapping[MotifId, str] | None) -> Draft:
    """Gives motifs a person's own names. "" takes such a name away."""
    if not given:
        return draft
    method = voting(components.method, components.config.method)
    if not isinstance(given, Mapping):
        raise InputError(Argument("name"), " must be a dict from each motif's id to its name.")
    phrases = {_checked_id(motif): _checked_name(phrase) for motif, phrase in given.items()}
    if len(phrases) < len(given):
        raise InputError("One motif is named twice. Name it once.")
    for motif_id, phrase in phrases.items():
        motif, label = _motif(draft, motif_id)
        if phrase != motif.given_name:
            state = method.with_name(_state(draft), motif.id, phrase)
            draft = dataclasses.replace(draft, prepared=state, named=None if draft.awaits_fit else state)
            draft = draft.noting(events.MotifNamed(motif=motif.id, label=label, name=phrase or None))
    return draft


def ignore(draft: Draft, components: Components, given: MotifId | Iterable[MotifId] | None) -> Draft:
    """Stops the regions that are like some motifs from voting."""
    if given is None:
        return draft
    ids = dict.fromkeys(
        map(_checked_id, given if isinstance(given, Iterable) and not isinstance(given, str) else [given])
    )
    for motif_id in ids:
        method = voting(components.method, components.config.method)
        motif, label = _motif(draft, motif_id)
        if motif.kind != "part":
            raise InputError(
                f"Motif {motif.id} is the vote for {label!r} from {VOTERS[motif.kind]}. It has no place in a photo, "
                "so it cannot be ignored. Ignore a part, or draw boxes around what should not count."
            )
        draft, images, shares = _with_rule(draft, method.ignoring_motif(_state(draft), motif.id), f"motif {motif.id}")
        draft = draft.noting(
            events.MotifIgnored(motif=motif.id, label=label, name=motif.name, images=images, shares=shares)
        )
    return draft


def ignore_boxes(draft: Draft, components: Components, given: Boxes | None) -> Draft:
    """Stops the regions that are like what lies in some boxes from voting."""
    if given is None:
        return draft
    method = voting(components.method, components.config.method)
    photos = boxes.encoded(given, components)
    draft, images, shares = _with_rule(draft, method.ignoring_boxes(_state(draft), photos), "what is in the boxes")
    return draft.noting(events.BoxesIgnored(boxed=len(photos), images=images, shares=shares))


def warn_of_lost_names(draft: Draft, state: State) -> None:
    """Warns of the names that a person gave and that a new fit lacks, unless the motif or its class was meant to go."""
    if draft.old is None:
        return
    remaining = {it.id for it in Motifs.of(state).all} | {note["motif"] for note in state.info["ignored"]}
    labels = _class_names(draft)
    for motif in Motifs.of(draft.prepared or draft.old.state).all:
        if motif.given_name and motif.id not in remaining and labels[motif.label] is not None:
            is_part = motif.kind == "part"
            why = "its regions are all ignored, or their photos gone" if is_part else "another has taken its place"
            log.warning(Message(f"Motif {motif.id} is gone with its name {motif.given_name!r}, since {why}.", _LISTED))


def _state(draft: Draft) -> State:
    state = draft.state()
    assert state is not None
    return state


def _checked_id(given: object) -> int:
    """Returns a motif's id, which may come as text."""
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*", str(given)):
        raise InputError(f"A motif is known by its number, and {str(given)[:30]!r} is none.", _LISTED)
    return int(str(given))


def _checked_name(phrase: object) -> str:
    if not isinstance(phrase, str) or len(phrase) > limits.PHRASE_CHARACTERS:
        most = f"{limits.PHRASE_CHARACTERS:,}"
        raise InputError(f"A motif's name must be text of up to {most} characters, unlike {repr(phrase)[:30]}.")
    return names.spaced(phrase)


def _class_names(draft: Draft) -> list[str | None]:
    """Returns what each class of the last fit is called after this edit; None if it is removed."""
    return [draft.catalog.classes.get(draft.merged.get(it, it)) for it in draft.old_catalog.classes]


def _motif(draft: Draft, motif_id: int) -> tuple[Motif, str]:
    """Returns the motif with an id, and the name of its class; or says why there is none."""
    state = _state(draft)
    motifs = Motifs.of(state)
    motif = next((it for it in motifs.all if it.id == motif_id), None)
    if motif is None:
        if any(note["motif"] == motif_id for note in state.info["ignored"]):
            cause = f"Motif {motif_id} is gone, since it is ignored already."
        elif 0 < motif_id < motifs.next_id:
            cause = f"Motif {motif_id} is gone: after a change or an undo, no class rests on it."
        else:
            cause = f"This model has no motif {motif_id}."
        raise NotFoundError(cause, _LISTED)
    label = _class_names(draft)[motif.label]
    if label is None:
        raise InputError(f"Motif {motif_id} is of a class that this edit removes. Leave the motif out.")
    return motif, label


def _with_rule(draft: Draft, state: State, ignored: str) -> tuple[Draft, dict[str, int], dict[str, float]]:
    """Prepares a state that has one more rule, and warns if that takes nothing or a great deal.

    It also returns, for the classes that lose anything, how many photos do, and the share of evidence that is lost.
    """
    lost = losses(draft.whole_old().state, _state(draft), state)
    labels = np.array(_class_names(draft))
    images = {}
    shares = {}
    for label in draft.catalog.classes.values():
        is_own = labels == label
        if count := int(lost.touched[is_own].sum()):
            images[label] = count
            shares[label] = round(float(np.average(lost.shares[is_own], weights=lost.photos[is_own])), 4)
    if not images:
        log.warning("No learned photo has a region like %s that still votes. Only new photos may lose one.", ignored)
    if most := sorted((it for it in shares if shares[it] > _MOST), key=lambda it: -shares[it]):
        classes = ", ".join(f"{it!r} ({shares[it]:.0%})" for it in most[:_MOST_CLASSES_NAMED])
        others = f" and {len(most) - _MOST_CLASSES_NAMED} more" if len(most) > _MOST_CLASSES_NAMED else ""
        log.warning(
            "Ignoring %s takes most of the evidence for %s%s. If that was the subject itself, undo this change.",
            ignored,
            classes,
            others,
        )
    by_count = dict(sorted(images.items(), key=lambda it: -it[1]))
    return dataclasses.replace(draft, prepared=purging.with_rule_noted(draft, state)), by_count, shares
