"""Which photos are held out together."""

import numpy as np

from mucil_jax.model import holdout
from mucil_jax.model.calibration import class_statistics


def test_a_cameras_empty_frames_join_its_empty_bursts_but_not_those_with_animals():
    pooled = np.random.RandomState(0).randn(9, 2, 16).astype(np.float32)
    labels = np.array([0, 1, 0, 1, 0, 2, 2, 0, 0])
    pooled[labels == 0] = pooled[0]
    groups = holdout.groups(pooled, labels, list("aabbcccde"), class_statistics(pooled, labels, 3))
    assert np.unique(groups, return_inverse=True)[1].tolist() == [0, 0, 1, 1, 2, 2, 2, 3, 3]
