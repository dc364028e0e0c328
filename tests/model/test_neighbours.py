"""The nearest-neighbour searches, exact and through the index, against comparing all pairs here."""

import numpy as np
import pytest
import scipy

from mucil_jax.model import neighbours, rows
from mucil_jax.nn.vectors import unit_length

pytestmark = pytest.mark.usefixtures("either_search")


def bursts(sizes, seed=0, width=32):
    """Returns points in tight bursts of some sizes, and each one's burst."""
    random = np.random.RandomState(seed)
    burst_of = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    points = random.randn(len(sizes), width)[burst_of] + 0.02 * random.randn(len(burst_of), width)
    return unit_length(points).astype(np.float32), burst_of


def test_the_nearest_come_first_and_the_same_each_time():
    points, _ = bursts([1] * 600)
    queries, _ = bursts([1] * 129, seed=1)  # The last part has one query.
    found = neighbours.nearest(queries, rows.selected(points, np.arange(600)), 5)
    distances = 1 - queries @ points.T
    assert found.distances == pytest.approx(np.sort(distances)[:, :5], abs=0.02)
    assert found.distances == pytest.approx(np.take_along_axis(distances, found.rows, axis=1), abs=0.006)
    assert (found.rows[:, 0] == distances.argmin(axis=1)).mean() > 0.95
    assert np.array_equal(found.rows, neighbours.nearest(queries, points, 5).rows)


@pytest.mark.parametrize(("queries", "points"), [(0, 4), (4, 0), (1, 1), (1, 2), (3, 2)])
def test_no_more_are_found_than_there_are(queries, points):
    corners = np.eye(4, dtype=np.float32)
    found = neighbours.nearest(corners[:queries], corners[:points], 3)
    assert found.rows.shape == (queries, min(points, 3))
    assert np.isfinite(found.distances).all()
    assert all(sorted(own) == list(range(points)) for own in found.rows.tolist())


def test_a_long_burst_does_not_hide_its_frames_in_another_class():
    points, burst_of = bursts([300, 150, *[1] * 100])
    labels = np.where(burst_of == 0, np.arange(len(points)) % 2, 2 + burst_of % 3)
    labels[np.flatnonzero(burst_of == 1)[0]] = 5
    found = neighbours.nearest_of_another_class(points, labels, within=0.01)
    has_twin = np.isfinite(found.distances[:, 0])
    assert np.array_equal(has_twin, burst_of < 2)
    twins = found.rows[has_twin, 0]
    assert (labels[twins] != labels[has_twin]).all()
    assert found.distances[has_twin, 0] == pytest.approx(1 - (points[twins] * points[has_twin]).sum(axis=1), abs=1e-6)


def test_a_burst_of_many_classes_is_not_read_again_for_each():
    points, _ = bursts([600])
    labels = np.arange(600) % 100
    read = []
    counted = rows.Rows(600, lambda own: read.append(len(own)) or points[own])
    found = neighbours.nearest_of_another_class(counted, labels, within=0.01)
    distances = np.where(labels[:, None] == labels, np.inf, 1 - points @ points.T)
    assert found.distances[:, 0] == pytest.approx(distances.min(axis=1), abs=1e-6)
    assert sum(read) < 20 * 600


def test_pairs_chain_long_bursts_that_are_near_each_other_and_nothing_else():
    points, burst_of = bursts([150, 150, 150, *[2] * 50])
    points[burst_of == 1] = unit_length(points[burst_of == 0] + 0.2 * points[burst_of == 1])
    first, second = np.hstack(list(neighbours.pairs(points, within=0.05)))
    graph = scipy.sparse.coo_array((np.ones(len(first)), (first, second)), shape=(len(points),) * 2)
    found = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    expected = np.maximum(burst_of, 1)
    assert np.array_equal(found[:, None] == found, expected[:, None] == expected)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_stuck_cameras_frames_do_not_hide_the_other_photos(noise):
    others, _ = bursts([1] * 300)
    frames = unit_length(others[0] + noise * bursts([1] * 1500, seed=1)[0])
    found = neighbours.nearest(others, np.concatenate([frames, others]), 3)
    assert found.rows[1:, 0].tolist() == list(range(1501, 1800))
    assert found.distances[0] == pytest.approx([0] * 3, abs=0.001)


def loose_bursts():
    """Returns 8 bursts of 200 frames, which differ as a camera's do, and then 300 other points."""
    random = np.random.RandomState(0)
    frames = np.repeat(random.randn(8, 128), 200, axis=0) + 0.15 * random.randn(1600, 128)
    return unit_length(np.concatenate([frames, random.randn(300, 128)])).astype(np.float32)


def test_long_bursts_hide_neither_the_other_photos_nor_their_own_nearest_frames():
    points = loose_bursts()
    queries = unit_length(points[1500:] + 0.1 * np.random.RandomState(1).randn(400, 128).astype(np.float32))
    found = neighbours.nearest(queries, points, 1)
    assert found.distances[:, 0] == pytest.approx(1 - (queries @ points.T).max(axis=1), abs=0.01)


def test_copies_in_another_class_are_found_among_long_bursts():
    points = loose_bursts()
    labels = np.repeat([0, 1], [1900, 400])
    found = neighbours.nearest_of_another_class(np.concatenate([points, points[1500:]]), labels, within=0.002)
    assert found.rows[1500:, 0].tolist() == [*range(1900, 2300), *range(1500, 1900)]
    assert np.isinf(found.distances[:1500]).all()
