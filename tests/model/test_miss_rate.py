"""The rule that turns held-out scores into a threshold."""

import numpy as np
import pytest

from mucil_jax.model.miss_rate import Aside, curve_of, groups_needed


def aside(rate, animals, groups, empties=(0.95,)):
    scores = np.array([*animals, *empties])
    curve = curve_of(scores, np.arange(len(scores)) < len(animals), np.array([*groups, *[-1] * len(empties)]), True)
    return Aside(class_id=0, miss_rate=rate, curve=curve)


def test_the_threshold_is_the_lowest_that_keeps_the_rate_with_one_more_group_lost():
    animals = [0.9, 0.8, 0.6, *[0] * 16]
    found = [aside(rate, animals, range(19), empties=[0.95, 0.85, 0.7, 0]) for rate in (0.04, 0.05, 0.1, 0.15, 0.2)]
    assert [it.threshold for it in found] == [1, 0.9, 0.8, 0.6, 0]
    assert found[0].chosen is None
    assert [(it.chosen.set_aside, it.chosen.lost) for it in found[1:3]] == [(0.25, 0), (0.5, 1 / 19)]


@pytest.mark.parametrize(("rate", "needed"), [(0.01, 99), (0.05, 19), (0.03, 33), (0.001, 999), (0.9, 1)])
def test_a_rate_takes_enough_groups_however_many_frames_they_have(rate, needed):
    assert groups_needed(rate) == needed
    assert aside(rate, np.zeros(needed), range(needed)).chosen
    assert not aside(rate, np.zeros(5 * needed - 5), np.repeat(range(needed - 1), 5)).chosen


def test_neither_a_long_burst_nor_a_single_frame_is_lost_cheaply():
    groups = [*[0] * 81, *range(1, 20)]
    assert aside(0.15, [*[0.9] * 81, *[0] * 19], groups).threshold == 0.9  # One group in 20, but most of the photos.
    assert aside(0.1, [*[0] * 97, *[0.9] * 3], groups).threshold == 0.9  # Three photos in 100, but three groups.


def test_the_promise_holds_on_average_for_bursts_that_are_lost_together():
    random = np.random.RandomState(0)
    groups = np.repeat(range(30), 5)
    thresholds = [aside(0.1, random.rand(30)[groups], groups).threshold for _ in range(200)]
    assert 0.085 < 1 - np.mean(thresholds) < 0.105


def test_a_long_curve_is_thinned_but_keeps_its_ends():
    scores = np.linspace(0.5, 0.9, 5000)
    found = aside(0.01, scores, range(5000))
    assert len(found.curve.points) <= 200
    assert (found.curve.points[0].threshold, found.curve.points[-1].lost) == (0, 0)
    assert 0.009 < (scores > found.threshold).mean() < 0.01
