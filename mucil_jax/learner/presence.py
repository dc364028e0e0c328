"""Listing the classes that are present in each photo, with the place of each."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.protocols import ImageEncoder, view_of_size
from mucil_jax.files import names
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner.outputs import Presence
from mucil_jax.methods.grounded.sketches import CLUSTERS
from mucil_jax.methods.votes.regions import Scene, Summaries
from mucil_jax.methods.votes.second_class import second_class
from mucil_jax.methods.votes.voting import NOTHING, Classifier, class_logits
from mucil_jax.model.model import Model
from mucil_jax.model.status import PRESENT

# A class with such a name means that nothing is there, so it is never one of two.
_NOTHING_THERE = ("empty", "blank", "nothing", "none", "background", "healthy", "normal", "free", "good", "ok")


def present_in(
    photos: Sequence[Photo],
    probabilities: Float[np.ndarray, "image class"],
    summaries: Summaries | None,
    model: Model,
    encoder: ImageEncoder,
) -> list[list[Presence]]:
    """Returns each photo's classes, the likeliest first. They have boxes if `summaries` of regions are given."""
    classes = model.known.classes
    if summaries is None:
        return [[Presence(label=classes[own.argmax()], probability=float(own.max()))] for own in probabilities]
    scene = Scene.of(summaries, np.float64)
    log_votes = Classifier.of(model.state.model).log_votes(scene)
    is_a_thing = np.array([names.loose(it) not in _NOTHING_THERE for it in classes])
    found = []
    for photo, own, votes, boxes in zip(photos, probabilities, log_votes, scene.boxes, strict=True):
        size = upright_size(photo.image)
        left, top, right, bottom = view_of_size(encoder, size)
        places = np.tile([left, top], 2) + boxes * np.tile([right - left, bottom - top], 2)
        places = np.vstack([np.clip(places.round(1), 0, size * 2), [0, 0, *size]])
        regions = _regions(own, votes, model, is_a_thing)
        found.append(
            [
                Presence(label=classes[it], probability=float(own[it]), box=places[regions[it]].tolist())
                for it in regions
            ]
        )
    return found


def _regions(
    probabilities: Float[np.ndarray, " class"],
    log_votes: Float[np.ndarray, "voter class"],
    model: Model,
    is_a_thing: np.ndarray,
) -> dict[int, int]:
    """Maps each class that is present to its region with the most votes, or to -1 if the constant has more."""
    count = np.count_nonzero(probabilities >= PRESENT) if model.catalog.is_multi_label else 1
    labels = np.argsort(-probabilities, kind="stable")[:count].tolist()
    has_place = class_logits(log_votes[None, :CLUSTERS])[0] >= log_votes[NOTHING]
    regions = {it: int(log_votes[:CLUSTERS, it].argmax()) if has_place[it] else -1 for it in labels}
    usual = model.state.model.get("usual_votes")
    if not model.catalog.is_multi_label and usual is not None and is_a_thing[labels[0]]:
        regions.update(filter(None, [second_class(log_votes, usual, labels[0], is_a_thing)]))
    return regions
