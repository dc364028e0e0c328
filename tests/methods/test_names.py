"""Which phrase names a motif, given what SigLIP has said of its crops."""

import dataclasses

import numpy as np
import pytest

from mucil_jax.concepts.wording import COLOURS
from mucil_jax.methods.grounded.detectors import colours_named
from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.methods.votes import naming
from mucil_jax.methods.votes.motifs import Motif

PHRASES = ["a red head", "a red back", "red colour", "a blue head", "a crest", "spots"]
AXES = [*PHRASES, "neutral", "writing"]


def pixels(**shares):
    return np.array([shares.get(colour, 0.0) for colour in COLOURS])


RED = Motif(
    **dict.fromkeys(("id", "label", "share", "photos", "area", "attention", "scatter", "edge"), 1),
    kind="part",
    reach=0.5,
    middle=(0.5, 0.5),
    colours=pixels(red=0.6, blue=0.1),
    examples=(),
)


def contest(usual=0.0):
    """Every sentence is an axis, so a crop's embedding lists its fits."""
    axes = np.eye(len(AXES))
    return naming._Contest(PHRASES, axes[:-2], colours_named(PHRASES), np.full(6, usual), axes[[-2]], axes[[-1]])


def crops(fits):
    return np.tile([{"neutral": 0.11, **fits}.get(it, 0.0) for it in AXES], (4, 1))


@pytest.mark.parametrize(
    ("fits", "listed", "name"),
    [
        ({"a red head": 0.14, "a red back": 0.13}, [], "a red head"),
        ({"a red head": 0.14, "a red back": 0.138}, [], ""),
        ({"a red head": 0.14, "a red back": 0.138, "red colour": 0.13}, [], "red colour"),
        ({"a red head": 0.14, "a red back": 0.138}, ["a red head", "a red back"], "a red head"),
        ({"a blue head": 0.15, "a crest": 0.13}, [], "a crest"),
        ({"a blue head": 0.15, "a crest": 0.13}, ["a blue head"], "a blue head"),
        ({"a crest": 0.115}, [], ""),
        ({"a crest": 0.115}, ["a crest"], "a crest"),
        ({"a crest": 0.10}, ["a crest"], ""),
        ({"a crest": 0.115, "spots": 0.15}, ["a crest"], "spots"),
        ({"a crest": 0.09, "neutral": 0.05}, [], ""),
        ({"a crest": 0.14, "writing": 0.15}, [], ""),
    ],
)
def test_only_a_clear_winner_is_a_name(fits, listed, name):
    assert contest().winner(RED, crops(fits), PHRASES, listed) == name


def test_a_name_must_suit_most_crops_and_not_every_photo():
    assert contest().winner(RED, np.vstack([crops({"spots": 0.3})[:1], crops({"spots": 0.1})[:3]]), PHRASES, []) == ""
    assert contest(usual=0.14).winner(RED, crops({"spots": 0.15}), PHRASES, []) == ""
    assert contest(usual=0.13).winner(RED, crops({"spots": 0.15}), PHRASES, []) == "spots"


def test_a_phrase_must_point_at_the_region():
    summaries = np.zeros((1, 18, len(AXES) + 17), np.float16)
    summaries[0, 2:4, len(AXES)] = 0.5  # Two regions have an area: a red head, and a crest.
    summaries[0, 2, 0] = summaries[0, 3, 4] = 1
    sample = Photos(np.array([7]), np.array([0]), summaries, np.zeros((1, 0)))
    model = {"mean": np.zeros(len(AXES)), "bridge": {"patch": np.eye(len(AXES))}}
    assert naming._points_at([(7, 0)], sample, model["mean"], contest().maps(model))[[0, 4]].tolist() == [True, False]
    assert naming._points_at([(7, 1)], sample, model["mean"], contest().maps(model))[[0, 4]].tolist() == [False, True]


@pytest.mark.parametrize(
    ("writing", "neutral", "is_text"), [(0.15, 0.16, True), (0.1, 0.07, True), (0.1, 0.1, False), (0.08, 0.05, False)]
)
def test_writing_is_told(writing, neutral, is_text):
    assert contest().is_text(crops({"writing": writing, "neutral": neutral})) is is_text


def test_a_reason_has_its_motifs_name_only_if_it_is_like_it():
    found = dataclasses.replace(RED, found_name="a red head")
    given = dataclasses.replace(found, given_name="red gorget")
    assert naming.name_in_photo(found, 0.6, pixels(red=0.2)) == "a red head"
    assert naming.name_in_photo(found, 0.6, pixels(red=0.1, brown=0.9)) is None
    assert naming.name_in_photo(found, 0.4, pixels(red=1)) is None
    assert naming.name_in_photo(given, 0.6, pixels(brown=1)) == "red gorget"
    assert naming.name_in_photo(given, 0.4, pixels(red=1)) is None
