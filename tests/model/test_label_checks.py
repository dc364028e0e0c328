"""Checking labels among made-up features, whichever way they are read and searched."""

import numpy as np
import pytest

from mucil_jax.model import label_checks


def collection():
    """Returns three classes of 100. Row 0 is mislabelled, 1 is a copy of 299, 2 is odd, and 100 to 179 are a burst."""
    random = np.random.RandomState(0)
    labels = np.repeat(np.arange(3), 100)
    means = random.randn(3, 2, 24)
    pooled = means[labels] + 0.4 * random.randn(300, 2, 24)
    pooled[0] += means[1] - means[0]
    pooled[1] = pooled[299] + 0.01
    pooled[2] += 1.2 * random.randn(2, 24)
    pooled[100:180] = pooled[100] + 0.02 * random.randn(80, 2, 24)
    return pooled.astype(np.float16), labels


@pytest.fixture(scope="module")
def all_at_once():
    return label_checks.check(*collection(), [""] * 300, 3)


@pytest.mark.usefixtures("either_search")
def test_planted_faults_are_found_with_the_same_scores_in_parts_as_at_once(all_at_once, monkeypatch):
    monkeypatch.setattr(label_checks, "ROWS_AT_ONCE", 64)  # The burst is then a group too large to be read at once.
    checks = label_checks.check(*collection(), [""] * 300, 3)
    assert np.flatnonzero(checks.leads > 0).tolist() == [0, 1]
    assert checks.rivals[:2].tolist() == [1, 2]
    assert {row: twin for row, twin in enumerate(checks.twins) if twin >= 0} == {1: 299, 299: 1}
    assert np.flatnonzero(checks.oddness[:100] > label_checks.OUTLIER).tolist() == [0, 1, 2]
    assert checks.leads == pytest.approx(all_at_once.leads, abs=1e-6)
    assert checks.oddness == pytest.approx(all_at_once.oddness)


def test_where_classes_overlap_most_hard_photos_are_spared_and_most_wrong_labels_are_not():
    random = np.random.RandomState(0)
    truth = np.arange(2000) % 40
    pooled = random.randn(40, 2, 12)[truth] + 1.9 * random.randn(2000, 2, 12)
    labels = np.concatenate([(truth[:100] + 1) % 40, truth[100:]])
    leads = label_checks.check(pooled, labels, [""] * 2000, 40).leads
    is_listed = label_checks.is_mislabelled(leads)
    assert is_listed[:100].mean() > 0.8
    assert is_listed[100:].sum() < 0.6 * (leads[100:] > 0).sum()


@pytest.mark.parametrize(("disputed", "agreed"), [(100, 20), (150, 850), (200, 0), (0, 0)])
def test_the_least_lead_counts_if_few_labels_are_disputed_or_all_are(disputed, agreed):
    leads = np.concatenate([np.linspace(0.001, 1, disputed), [-0.5] * agreed, [-np.inf]])
    assert np.array_equal(label_checks.is_mislabelled(leads), leads > 0)
