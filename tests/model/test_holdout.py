"""Which photos are held out together."""

import numpy as np
import pytest

from mucil_jax.model import holdout
from mucil_jax.model.calibration import class_statistics

pytestmark = pytest.mark.usefixtures("either_search")


def test_a_cameras_empty_frames_join_its_empty_bursts_but_not_those_with_animals():
    pooled = np.random.RandomState(0).randn(9, 2, 16).astype(np.float32)
    labels = np.array([0, 1, 0, 1, 0, 2, 2, 0, 0])
    pooled[labels == 0] = pooled[0]
    groups = holdout.groups(pooled, labels, list("aabbcccde"), class_statistics(pooled, labels, 3))
    assert np.unique(groups, return_inverse=True)[1].tolist() == [0, 0, 1, 1, 2, 2, 2, 3, 3]


def test_only_a_near_duplicate_of_the_same_class_counts():
    learned = np.random.RandomState(0).randn(200, 2, 16).astype(np.float32)
    labels = np.arange(200) % 2
    given = np.concatenate([learned[[199, 198, 0]] + 0.01, -learned[:1]])
    statistics = class_statistics(learned, labels, 2)
    found = holdout.has_near_duplicate(given, np.array([1, 1, 2, 0]), learned, labels, statistics)
    assert found.tolist() == [True, False, False, False]
