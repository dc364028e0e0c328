"""Naming the colours of pixels."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from mucil_jax.concepts.wording import COLOURS
from mucil_jax.encoders.colours import colour_shares


def name_of(pixel):
    return COLOURS[colour_shares(np.full((1, 4, 4, 3), pixel, np.uint8), 1).argmax()]


@pytest.mark.parametrize("colour", COLOURS)
def test_a_word_fits_what_people_meant_by_it_in_the_xkcd_survey(colour):
    assert name_of(255 * np.array(to_rgb(f"xkcd:{colour}"))) == colour


@pytest.mark.parametrize(
    ("shade", "colour"),
    [("navy", "blue"), ("sky blue", "blue"), ("olive", "green"), ("tan", "brown"), ("maroon", "red"),
     ("lavender", "purple"), ("off white", "white"), ("charcoal", "black"), ("mustard", "yellow")],
)  # fmt: skip
def test_a_shade_has_its_basic_word(shade, colour):
    assert name_of(255 * np.array(to_rgb(f"xkcd:{shade}"))) == colour


def test_each_patch_has_its_own_shares_row_by_row():
    pixels = np.zeros((1, 28, 56, 3), np.uint8)
    pixels[0, :14, 28:] = (230, 0, 0)
    pixels[0, 14:, :7] = (0, 0, 230)
    expected = np.zeros((4, len(COLOURS)))
    expected[:, COLOURS.index("black")] = 1, 0, 0.75, 1
    expected[1, COLOURS.index("red")] = 1
    expected[2, COLOURS.index("blue")] = 0.25
    np.testing.assert_allclose(colour_shares(pixels, 2)[0], expected, atol=1e-6)


def test_shares_sum_to_one_and_a_tinted_grey_photo_has_no_hue():
    random = np.random.default_rng(0)
    shares = colour_shares(random.integers(256, size=(4, 64, 64, 3)), 16)
    assert shares.min() > -1e-6
    np.testing.assert_allclose(shares.sum(axis=2), 1, atol=1e-5)
    grey = random.integers(245, size=(4, 64, 64, 1)) + random.integers(10, size=(4, 64, 64, 3))
    shares = colour_shares(grey, 16).sum(axis=(0, 1))
    assert {colour for colour, share in zip(COLOURS, shares, strict=True) if share} == {"black", "white", "grey"}
