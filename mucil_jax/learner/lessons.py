"""A lesson, from top to bottom: which photos it takes, and then the four steps in `steps/`."""

from collections.abc import Sequence
from typing import NamedTuple

from mucil_jax.files.images import pixel_digest
from mucil_jax.learner import corrections
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.reading import readable
from mucil_jax.learner.steps.add import Given, add, with_new_classes
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.encode import Identified, encode
from mucil_jax.learner.steps.solve import solve
from mucil_jax.model import events
from mucil_jax.model.adaptation import Sample
from mucil_jax.model.components import Components
from mucil_jax.model.model import Model
from mucil_jax.runtime.progress import in_threads


class Outcome(NamedTuple):
    """What came of a lesson.

    Attributes:
        model: The new model; None if nothing has changed.
        events: What has changed.
        components: Those of the new model. A first lesson may have tuned their encoder.
    """

    model: Model | None
    events: Sequence[events.Event]
    components: Components


def learn(draft: Draft, components: Components, given: Given, skip_damaged: bool) -> Outcome:
    """Returns the model that has learned what is given. It saves nothing."""
    draft = with_new_classes(draft, components, given)  # A class without concepts is refused before the slow work.
    photos = _identified(draft, components, given, skip_damaged)
    if draft.old is None:
        draft, components = _adapted(draft, components, photos)
    photos, left_out = corrections.without_dropped(photos, draft, given.overrule)

    records = encode(photos, components, may_cache=draft.keeps_records)
    draft = add(draft, components, given, photos, records, left_out)
    if draft.old and not draft.events:
        return Outcome(None, (), components)
    model = solve(draft, components)
    model = calibrate(model, draft, components)
    return Outcome(model, draft.events, components)


def _identified(draft: Draft, components: Components, given: Given, skip_damaged: bool) -> list[Identified]:
    """Returns the photos that can be read, with the digests by which a model knows them again."""
    photos, digests = readable(components.encoders.frozen().store, given.photos, skip_damaged)
    if not draft.keeps_records:
        return list(map(Identified, photos, digests))
    pixels = {record.digest: record.pixels for record in draft.old_records}
    new = {digest: photo.image for photo, digest in zip(photos, digests, strict=True) if digest not in pixels}
    pixels.update(zip(new, in_threads("Comparing images", pixel_digest, list(new.values())), strict=True))
    return [Identified(photo, digest, pixels[digest]) for photo, digest in zip(photos, digests, strict=True)]


def _adapted(draft: Draft, components: Components, photos: Sequence[Identified]) -> tuple[Draft, Components]:
    """Tunes a new model's image encoder on its first photos, if the config asks for that."""
    class_ids = draft.catalog.find({it.photo.label for it in photos})
    sample = Sample(
        images=[it.photo.image for it in photos],
        digests=[it.digest for it in photos],
        labels=draft.catalog.labels(class_ids[it.photo.label] for it in photos),
        groups=[it.photo.group for it in photos],
    )
    components = components.tuned_on(sample, uses_cache=draft.keeps_records)
    if components.adaptation:
        draft = draft.noting(events.EncoderTried(**components.adaptation.figures()))
    return draft, components
