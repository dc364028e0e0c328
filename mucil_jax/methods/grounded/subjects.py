"""Working out what photos are of: for sentences such as "a bird with a crest.", and for phrases that suit them."""

import collections
import json
from collections.abc import Collection, Sequence

import numpy as np
from jaxtyping import Float, Int

from mucil_jax.concepts import wording
from mucil_jax.methods.grounded.detectors import Embed
from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.runtime.storage import RESOURCES

ANYTHING = "something"

_FAMILIES = {
    "an animal": (
        *(
            "a bird",
            "a dog",
            "a cat",
            "a horse",
            "a monkey",
            "a mammal",
            "a reptile",
            "a frog",
            "an insect",
            "a spider",
        ),
        *("a fish", "a sea mammal", "a crab", "a snail", "a jellyfish"),
    ),
    "a plant": ("a flower", "a tree", "a leaf", "a mushroom"),
    "a food": ("a fruit", "a vegetable", "a dish", "a drink"),
    "a vehicle": ("a car", "a truck", "a train", "a bicycle", "a motorcycle", "an aircraft", "a boat"),
    "a place": ("a building", "a room", "a landscape"),
    "a garment": ("a piece of clothing", "a shoe", "a bag"),
    "an object": (
        *("a tool", "a device", "a clock", "a musical instrument", "a piece of furniture", "a lamp", "a container"),
        *("a ball", "a toy", "a rock"),
    ),
    "a picture": ("a painting", "a document", "a cell", "a microscope image", "an x-ray", "a satellite image"),
    "a person": ("a person",),
}
_FAMILY_OF = {subject: family for family, own in _FAMILIES.items() for subject in own}
_MAJORITY = 0.8


def subjects_of_classes(
    photos: Float[np.ndarray, "image teacher_width"],
    labels: Int[np.ndarray, " image"],
    classes: Sequence[str],
    embed: Embed,
) -> dict[int, str]:
    """Returns the subject of each class among `labels`. Its name decides if it ends in one; else its photos do.

    Args:
        photos: SigLIP's embeddings of some photos.
        labels: Their classes.
        classes: The classes' names.
        embed: Embeds sentences.
    """
    subjects = list(_FAMILY_OF)
    fits = photos.astype(np.float32) @ embed([f"a photo of {it}." for it in subjects]).astype(np.float32).T
    by_noun = {wording.stems(subject.partition(" ")[2]): subject for subject in subjects}
    found = {}
    for label in np.unique(labels).tolist():
        noun = wording.stems(classes[label].replace("_", " ").rpartition(" ")[2])
        found[label] = by_noun.get(noun) or subjects[fits[labels == label].mean(axis=0).argmax()]
    return found


def subjects_in(memory: Memory, classes: Sequence[str], embed: Embed) -> dict[int, str]:
    """Returns the subject of each class that SigLIP has seen photos of."""
    label_of = dict(zip(memory.kept.keys.tolist(), memory.kept.labels.tolist(), strict=True))
    photos = np.array([pair.taught[0] for pair in memory.pairs.values()])
    return subjects_of_classes(photos, np.array([label_of[key] for key in memory.pairs]), classes, embed)


def shared_subject(subjects: Collection[str]) -> str:
    """Returns the narrowest subject that most of these classes' subjects fall under."""
    for choices in (subjects, [_FAMILY_OF[subject] for subject in subjects]):
        subject, count = collections.Counter(choices).most_common(1)[0]
        if count >= _MAJORITY * len(subjects):
            return subject
    return ANYTHING


def is_part_of(subject: str, phrase: str) -> bool:
    """Tells whether a phrase describes a part that the shipped phrases know of one narrow subject, such as "a bird"."""
    own = set(vocabulary([subject])).difference(vocabulary([])) if subject in _FAMILY_OF else ()
    part = wording.stems(wording.parse(phrase).part)
    return bool(part) and any(part == wording.stems(wording.parse(it).part) for it in own)


def vocabulary(subjects: Collection[str] | None = None) -> list[str]:
    """Returns the shipped, model-written phrases that suit any of these subjects; by default all of them."""
    shipped = json.loads((RESOURCES / "vocabulary.json").read_text(encoding="utf-8"))
    wanted = {"anything", *(subjects or ()), *(_FAMILY_OF.get(subject) for subject in subjects or ())}
    groups = [phrases for key, phrases in shipped.items() if subjects is None or wanted.intersection(key.split(", "))]
    return list(dict.fromkeys(phrase for phrases in groups for phrase in phrases))
