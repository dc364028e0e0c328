"""Working out what a model's photos are of, for sentences such as "a bird with a forked tail."."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.concepts import wording
from mucil_jax.methods.grounded.detectors import Embed

ANYTHING = "something"

_FAMILIES = {
    "an animal": ("a bird", "a dog", "a cat", "a fish", "an insect", "a reptile", "a horse", "a monkey"),
    "a plant": ("a flower", "a tree", "a leaf", "a mushroom"),
    "a food": ("a fruit", "a dish"),
    "a vehicle": ("a car", "an aircraft", "a boat"),
    "a place": ("a building", "a room", "a landscape"),
    "a garment": ("a shoe",),
    "an object": ("a tool", "a device", "a piece of furniture", "a container", "a rock"),
    "a picture": ("a painting", "a document", "a microscope image", "an x-ray", "a satellite image"),
    "a person": (),
}
FAMILY_OF = {subject: family for family, own in _FAMILIES.items() for subject in (family, *own)}
_MAJORITY = 0.8


def infer_subject(
    photos: Float[np.ndarray, "image teacher_width"],
    labels: Int[np.ndarray, " image"],
    classes: Sequence[str],
    embed: Embed,
) -> str:
    """Returns the narrowest subject that most classes share. A class's name decides if it ends in one; else its photos.

    Args:
        photos: SigLIP's embeddings of some photos.
        labels: Their classes.
        classes: The classes' names.
        embed: Embeds sentences.
    """
    subjects = list(FAMILY_OF)
    fits = photos.astype(np.float32) @ embed([f"a photo of {it}." for it in subjects]).astype(np.float32).T
    by_noun = {wording.stems(subject.partition(" ")[2]): subject for subject in subjects}
    votes = []
    for label in np.unique(labels):
        noun = wording.stems(classes[label].replace("_", " ").rpartition(" ")[2])
        votes.append(by_noun.get(noun) or subjects[fits[labels == label].mean(axis=0).argmax()])
    for choices in (votes, [FAMILY_OF[vote] for vote in votes]):
        subject, count = collections.Counter(choices).most_common(1)[0]
        if count >= _MAJORITY * len(votes):
            return subject
    return ANYTHING
