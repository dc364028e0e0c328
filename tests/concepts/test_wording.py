"""How concepts become sentences, and which part they name."""

import pytest

from mucil_jax.concepts import wording


@pytest.mark.parametrize(
    ("concept", "sentence", "part", "colour"),
    [
        ("wing color: blue", "a bird with a blue wing.", "wing", "blue"),
        ("bill length: longer than head", "a bird with a beak longer than head.", "bill", ""),
        ("tail shape: forked tail", "a bird with a forked tail.", "tail", ""),
        ("Has orange legs.", "a bird with orange legs.", "legs", "orange"),
        ("an olive back", "a bird with an olive back.", "back", "green"),
        ("black stripes on the head", "a bird with black stripes on the head.", "stripes", "black"),
        ("eye_ring", "a bird with an eye ring.", "ring", ""),
        ("gray plumage", "a bird with gray plumage.", "plumage", "grey"),
        ("swimming", "a bird swimming.", "", ""),
        ("on a branch", "a bird on a branch.", "", ""),
        ("wing", "a bird with a wing.", "wing", ""),
        ("長い尾", "a bird with 長い尾.", "長い尾", ""),
    ],
)
def test_a_concept_is_said_of_its_subject(concept, sentence, part, colour):
    parsed = wording.parse(concept)
    assert (wording.sentence("a bird", parsed.phrase), parsed.part, parsed.colour) == (sentence, part, colour)


@pytest.mark.parametrize("concept", ["...", "()", ": ", "a: ", "?", "7", "with ", "of"])
def test_odd_concepts_still_make_a_sentence(concept):
    assert wording.sentence("a bird", wording.parse(concept).phrase).startswith("a bird ")


@pytest.mark.parametrize(
    ("concept", "part"),
    [
        ("blue wings", "wing"),
        ("wing color: blue", "wing"),
        ("a hooked bill", "beak"),
        ("webbed feet", "foot"),
        ("a stripe from the eye", "eye"),
        ("a wing over the eye", "wing"),
        ("swinging", None),
    ],
)
def test_a_clicked_part_serves_the_concepts_that_name_it(concept, part):
    assert wording.named_part(concept, ["beak", "eye", "foot", "wing"]) == part


def test_left_and_right_are_one_part():
    assert wording.part_name("Left_Wing") == wording.part_name("right wing") == "wing"


@pytest.mark.parametrize(
    ("concept", "name", "renames"),
    [
        ("a duck", "mallard_duck", True),
        ("looks like a mallard duck", "087.Mallard_Duck", True),
        ("ducks", "duck", True),
        ("a red wing", "red-winged blackbird", False),
        ("a black cap", "black tern", False),
    ],
)
def test_a_phrase_that_only_renames_the_class(concept, name, renames):
    assert wording.renames(concept, name) is renames
