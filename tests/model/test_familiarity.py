"""Images of unknown classes are caught at a steady rate of false alarms."""

import dataclasses

import numpy as np
import pytest

from mucil_jax.methods.closed_form import ridge
from mucil_jax.model import familiarity, status
from mucil_jax.model.calibration import class_statistics
from mucil_jax.model.model import Calibration

KNOWN = 40


def near_kin(classes, seed):
    """Classes differ in 10 directions. The other 70 hold clutter, of which some photos have far more than others."""
    means = np.pad(np.random.RandomState(0).randn(60, 10), [(0, 0), (0, 70)])
    random = np.random.RandomState(seed)
    noise = 0.5 * random.randn(len(classes), 80)
    noise[:, 10:] *= random.uniform(0.2, 2, (len(classes), 1))
    return (20 + means[classes] + noise).reshape(-1, 2, 40)


def calibrated(pooled, labels, before=None):
    statistics = class_statistics(pooled, labels, labels.max() + 1)
    return familiarity.calibrate(statistics, pooled, labels, np.arange(len(labels)), before)


@pytest.fixture(scope="module")
def weighed():
    labels = np.arange(800) % KNOWN
    return calibrated(near_kin(labels, 1), labels)


def test_false_alarms_are_one_in_twenty_and_other_classes_are_caught():
    random = np.random.RandomState(0)
    means, labels = random.randn(12, 2, 20), np.arange(1000) % 10

    def draw(classes):
        return means[classes] + 0.5 * random.randn(len(classes), 2, 20)

    pooled = draw(labels)
    statistics = ridge.Sums.empty(40).added(ridge.normalised_chunks(pooled), labels, 10)
    found = familiarity.calibrate(statistics, pooled, labels, np.arange(1000), None)
    assert found.is_strange(draw(np.arange(4000) % 10)).mean() == pytest.approx(0.05, abs=0.02)
    assert found.is_strange(draw(10 + np.arange(200) % 2)).mean() > 0.95


def test_among_near_kin_the_relative_distance_counts_more_and_catches_more(weighed):
    known, unknown = near_kin(np.arange(3000) % KNOWN, 2), near_kin(KNOWN + np.arange(1000) % 20, 3)
    even = dataclasses.replace(weighed, limit=dataclasses.replace(weighed.limit, weights=np.ones(2)))
    caught = [(it.strangeness(unknown) > np.quantile(it.strangeness(known), 0.95)).mean() for it in (even, weighed)]
    assert weighed.limit.weights[0] < 1
    assert caught[1] > caught[0] + 0.1
    assert weighed.is_strange(known).mean() == pytest.approx(0.05, abs=0.02)


def test_few_classes_keep_even_weights_and_a_limit_that_is_averaged_keeps_its_own():
    few, many = np.arange(200) % 10, np.arange(800) % KNOWN
    first = calibrated(near_kin(few, 1), few)
    later = calibrated(near_kin(many, 2), many, before=first)
    assert first.limit.weights.tolist() == later.limit.weights.tolist() == [1, 1]


def test_the_order_of_classes_and_images_changes_nothing(weighed):
    labels = np.arange(800) % KNOWN
    limit = calibrated(near_kin(labels, 1)[::-1], KNOWN - 1 - labels[::-1]).limit
    assert limit.weights.tolist() == weighed.limit.weights.tolist()
    assert limit.threshold == pytest.approx(weighed.limit.threshold)
    pooled = near_kin(labels, 1)
    as_unknown = [
        np.concatenate(familiarity._signals_as_unknown(weighed, class_statistics(pooled, own, KNOWN), pooled, own))
        for own in (labels, np.random.RandomState(0).permutation(KNOWN)[labels])
    ]
    np.testing.assert_allclose(*np.sort(as_unknown, axis=1), atol=1e-6)


def test_the_weights_are_saved_and_decide_the_status(weighed):
    pooled = near_kin(np.arange(60), 2)
    loaded = familiarity.from_tree(familiarity.to_tree(weighed))
    verdict = status.judge(Calibration(familiarity=loaded), np.zeros((60, KNOWN)), pooled)
    np.testing.assert_allclose(verdict.unfamiliarity, weighed.strangeness(pooled) - weighed.limit.threshold)
    assert {status.STATUSES[it] for it in verdict.status} == {"uncertain", "unfamiliar"}


@pytest.mark.parametrize(("in_a_group", "held_out"), [(1, 3000), (100, 10_000)])
def test_a_large_model_holds_out_only_enough_groups_and_keeps_the_rate_of_false_alarms(in_a_group, held_out):
    labels = np.arange(10_000) // 1000
    pooled = near_kin(labels, 1)
    groups = np.arange(10_000) // in_a_group
    found = familiarity.calibrate(class_statistics(pooled, labels, 10), pooled, labels, groups, None)
    assert found.limit.images == held_out
    assert found.is_strange(near_kin(labels, 2)).mean() == pytest.approx(0.05, abs=0.012)
