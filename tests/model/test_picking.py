"""The choice of what to label next."""

import numpy as np
import pytest

from mucil_jax.model import picking

CORNERS = np.eye(6, dtype=np.float32)


def order(points, doubts, learned=CORNERS[:0], bursts=None, is_burst_learned=None):
    bursts = np.arange(len(points)) if bursts is None else np.array(bursts)
    is_burst_learned = np.array(is_burst_learned or [False] * len(points))
    return [
        tuple(it)
        for it in picking.picks(points, np.array(doubts), learned, np.arange(len(learned)), bursts, is_burst_learned)
    ]


def test_the_most_doubted_comes_first_and_its_near_duplicate_last():
    assert order(CORNERS[[0, 1, 1, 2]], [0.2, 0.9, 0.8, 0.5]) == [(1, False), (3, False), (0, False), (2, True)]


def test_of_two_that_are_doubted_alike_the_one_further_from_the_learned_comes_first():
    points = np.stack([0.6 * CORNERS[0] + 0.4 * CORNERS[1], CORNERS[2]])
    assert order(points, [0.5, 0.5], learned=CORNERS[:1]) == [(1, False), (0, False)]


def test_no_burst_gives_a_second_frame_until_each_has_given_one():
    doubts = [0.9, 0.8, 0.7, 0.2, 0.1, 0.6]
    found = order(CORNERS, doubts, bursts=[0, 0, 0, 1, 1, 2], is_burst_learned=[False] * 5 + [True])
    assert found == [(0, False), (3, False), (1, True), (5, True), (4, True), (2, True)]


def test_doubt_is_the_lack_of_a_lead_and_an_unfamiliar_photo_has_some():
    probabilities = np.array([[0.5, 0.4, 0.1], [0.9, 0.1, 0], [0.9, 0.1, 0]])
    is_unfamiliar = np.array([False, False, True])
    assert picking.doubts(probabilities, is_unfamiliar, False) == pytest.approx([0.9, 0.2, 0.5])
    assert picking.doubts(np.array([[0.9, 0.9], [0.45, 0]]), is_unfamiliar[:2], True) == pytest.approx([0.2, 0.9])
    assert picking.doubts(np.ones((1, 1)), is_unfamiliar[:1], False) > 0


def test_points_keep_the_ratios_of_their_distances():
    pooled = np.random.RandomState(0).randn(3, 2, 200)
    pooled[1] = pooled[0] + 0.1 * pooled[1]
    points = picking.Placer()(pooled)
    near, far = picking.nearest_distances(points[1:], points[:1])
    assert points.shape == (3, 256)
    assert near / far == pytest.approx(0.005, rel=0.3)


@pytest.mark.usefixtures("either_search")
def test_the_distance_to_the_learned_is_that_to_the_nearest_of_them():
    place = picking.Placer()
    points, learned = np.split(place(np.random.RandomState(0).randn(400, 2, 200)), [100])
    points[:50] = learned[-50:] + points[:50] / 4
    expected = ((points[:, None] - learned) ** 2).sum(axis=2).min(axis=1)
    assert picking.nearest_distances(points, learned) == pytest.approx(expected, rel=0.04)
