"""Noting that a person has looked at learned photos and found their labels right, so that `review` leaves them out."""

import dataclasses
from collections.abc import Sequence

from mucil_jax.files.photos import Picture
from mucil_jax.learner import several
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.locating import RecordFinder
from mucil_jax.learner.reading import one_read_by
from mucil_jax.model import events
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record


def keep(draft: Draft, components: Components, images: Sequence[Picture]) -> Draft:
    """Marks some learned photos as kept. The mark lasts until a photo is given other classes."""
    if not images:
        return draft
    finder = RecordFinder(draft, components)
    positions = sorted({finder.position(one_read_by(components.config, image)) for image in images})
    kept = {position: _kept(record) for position in positions if not (record := finder.records[position]).is_kept}
    happened = (
        events.LabelKept(digest=it.digest, path=it.path or None, label=several.names_of(it.class_ids, draft.catalog))
        for it in kept.values()
    )
    return draft.amending(kept).noting(*happened)


def _kept(record: Record) -> Record:
    """Returns a record whose classes a person stands behind, even if they were a model's guess."""
    classes = tuple(dataclasses.replace(it, source=several.BY_HAND) for it in record.classes)
    return dataclasses.replace(record, classes=classes, disputes=(), is_kept=True)
