"""What a `Learner` returns. `dataclasses.asdict` turns each into plain JSON."""

from mucil_jax.learner.outputs.answers import Answer, Burst, DayCount, Finding, Presence, Status, Written
from mucil_jax.learner.outputs.photos import LearnedPhoto, Placement, Suggestion, Suspect
from mucil_jax.learner.outputs.reasons import (
    ClassMotif,
    ConceptMap,
    Crop,
    Effect,
    Evidence,
    Explanation,
    Neighbour,
    title_of,
)
from mucil_jax.learner.outputs.scores import Change, Recall, Score, SetAside, counting_later, to_review_if_quick

__all__ = [
    "Answer",
    "Burst",
    "Change",
    "ClassMotif",
    "ConceptMap",
    "Crop",
    "DayCount",
    "Effect",
    "Evidence",
    "Explanation",
    "Finding",
    "LearnedPhoto",
    "Neighbour",
    "Placement",
    "Presence",
    "Recall",
    "Score",
    "SetAside",
    "Status",
    "Suggestion",
    "Suspect",
    "Written",
    "counting_later",
    "title_of",
    "to_review_if_quick",
]
