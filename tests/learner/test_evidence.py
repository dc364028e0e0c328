"""`explain` for `region_votes`: its reasons are the votes themselves."""

import numpy as np
import pytest

from mucil_jax.learner import evidence
from tests import tiny


@pytest.fixture
def voting(grounded, colours):
    learner = grounded(method="region_votes", **{"options.about": "a colour"})
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    return learner


def test_the_shares_sum_to_one_and_each_heat_to_its_share(voting):
    for photo in tiny.mixed_colours():
        found = voting.explain(photo)
        for reasons in (found.evidence, found.runner_up_evidence):
            shares = [it.share for it in reasons]
            assert shares == sorted(shares, reverse=True)
            assert sum(shares) == pytest.approx(1)
            assert min(shares) >= 0.03
            assert [np.sum(it.heat) for it in reasons] == pytest.approx(shares)
        assert not {it.motif for it in found.evidence} & {it.motif for it in found.runner_up_evidence}


def test_heat_from_a_cropped_view_keeps_its_place_and_its_sum():
    grid = np.array([[0.4, 0.0], [0.0, 0.2]])
    heat = evidence.over_photo(grid, view=(15, 0, 35, 20), size=(50, 20))
    np.testing.assert_allclose(heat, [[0, 0.2, 0.2, 0, 0], [0, 0, 0.1, 0.1, 0]])


def test_a_box_leaves_out_stray_heat():
    grid = np.zeros((4, 4))
    grid[1, 2:] = 0.45
    grid[3, 0] = 0.1
    assert evidence.tight_box(grid) == [0.5, 0.25, 1, 0.5]
