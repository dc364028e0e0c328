"""What a detector sees, on made-up tokens whose first row of patches is the part."""

import numpy as np
import pytest

from mucil_jax.encoders.details import Details, detailed
from mucil_jax.methods.grounded.detectors import Detectors, colours_named, untrained
from mucil_jax.methods.grounded.sketches import Regions

RED = (220, 20, 20)
GREY = (120, 120, 120)


def look(concept, part, around, height=1.5, check=0.01):
    tokens = np.zeros((1, 17, 3), np.float16)
    tokens[:, 1:5, 0] = 1
    tokens[:, 5:, 1] = 1
    pixels = np.full((1, 16, 16, 3), around)
    pixels[:, :4] = part
    nothing = np.zeros((1, 2))
    detectors = Detectors(
        where=np.array([[height, 0]]),
        where_bias=np.zeros(1),
        check=nothing,
        check_bias=np.array([check]),
        colour=colours_named([concept]),
        focus=nothing,
        whole=np.zeros((1, 4)),
        bias=np.zeros(1),
    )
    tokens = detailed(tokens, pixels)
    regions = Regions(patches=np.eye(2)[None], shares=np.array([[0.25, 0.75]]), whole=np.zeros((1, 4)))
    score = untrained(detectors).scores(regions, Details.of(tokens).colours[:, [0, -1]])
    return detectors.sight(tokens, np.zeros(2)), score


@pytest.mark.parametrize(
    ("concept", "part", "around", "more", "is_seen"),
    [
        ("a red beak", RED, GREY, {}, True),
        ("bill color: red", GREY, RED, {}, False),
        ("a red beak", GREY, GREY, {"height": 9, "check": 9}, False),
        ("a gray beak", GREY, GREY, {}, True),
        ("a long beak", GREY, RED, {}, True),
        ("a long beak", GREY, RED, {"check": -0.01}, False),
        ("a red beak", RED, RED, {"height": 0.9}, True),
        ("a red beak", RED, RED, {"height": 0.7, "check": 9}, False),
        ("a red beak", RED, RED, {"check": -0.05}, False),
    ],
)
def test_a_colour_must_be_in_the_pixels_where_the_map_points(concept, part, around, more, is_seen):
    found, score = look(concept, part, around, **more)
    assert found.seen.item() == is_seen
    assert (found.heat.max() >= 1) == is_seen
    assert (score.item() >= 0.5) == is_seen
