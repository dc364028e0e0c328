"""Finding new classes among made-up features, in which scenes and cameras count as well as classes."""

import numpy as np
import pytest

from mucil_jax.model import calibration, discovery, neighbours, novelty

pytestmark = pytest.mark.usefixtures("either_search")

WIDTH = 48
KNOWN = range(5)
UNKNOWN = 5
MEANS = np.random.RandomState(0).normal(size=(6, 2, WIDTH)) + 1


def take(seed, classes, scenes, frames, camera=0.0):
    """Returns the features and classes of some scenes of each class, with some frames of each scene."""
    random = np.random.RandomState(seed)
    labels = np.repeat(classes, scenes * frames)
    own = np.repeat(random.normal(0, 0.45, (len(classes) * scenes, 2, WIDTH)), frames, axis=0)
    offset = camera * np.random.RandomState(1).normal(size=(2, WIDTH))
    return (MEANS[labels] + own + offset + random.normal(0, 0.3, own.shape)).astype(np.float32), labels


def groups(learned, *parts, bursts=None, rounds=1):
    """Returns the true classes in each new group. The model is sure that a photo is of the nearest known class."""
    pooled, labels = map(np.concatenate, zip(*parts, strict=True))
    statistics = calibration.class_statistics(*learned, learned[1].max() + 1)
    familiarity = calibration.HeldOutSet.of(*learned, bursts or [""] * len(learned[1]), statistics).familiarity()
    sure = ((pooled[:, None] - MEANS[: learned[1].max() + 1]) ** 2).sum(axis=(2, 3)).argmin(axis=1)
    meter = novelty.Meter(familiarity, novelty.Learned(*learned), len(pooled))
    grouper = discovery.Grouper(familiarity)
    for rows in np.array_split(np.arange(len(pooled)), rounds):
        grouper.add(rows, pooled[rows], meter.measure(pooled[rows], sure[rows]))
    return [labels[rows].tolist() for rows in grouper.groups()]


@pytest.mark.parametrize("learned_frames", [1, 4])
@pytest.mark.parametrize(("frames", "camera"), [(6, 0), (1, 0.4), (6, 0.4)])
def test_bursts_and_another_camera_make_no_group_and_an_unknown_class_does(learned_frames, frames, camera):
    learned = take(2, KNOWN, 20 // learned_frames, learned_frames)
    known = take(3, KNOWN, 24 // frames, frames, camera)
    assert groups(learned, known) == []
    found = groups(learned, known, take(4, [UNKNOWN], 24 // frames, frames, camera))
    assert [label for group in found for label in group] == [UNKNOWN] * 24


def test_bursts_of_one_known_class_make_no_group_if_the_learned_photos_came_in_bursts():
    bursts = [str(row // 4) for row in range(100)]
    assert groups(take(2, KNOWN, 5, 4), take(3, [0], 4, 6), bursts=bursts) == []


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_an_inbox_of_nothing_but_an_unknown_class_is_not_taken_for_another_camera(classes):
    assert groups(take(2, range(classes), 20, 1), take(3, [UNKNOWN], 12, 1)) == [[UNKNOWN] * 12]


def test_an_inbox_far_larger_than_the_model_gives_only_its_unknown_class():
    learned = take(2, KNOWN, 10, 1)
    found = groups(learned, take(3, KNOWN, 300, 1), take(4, [UNKNOWN], 200, 1))
    assert [label for group in found for label in group] == [UNKNOWN] * 200


def test_frames_of_long_bursts_are_as_novel_as_comparing_all_pairs_makes_them(monkeypatch):
    learned = take(2, KNOWN, 60, 1)
    scenes, _ = take(3, KNOWN, 1, 1)
    frames = np.repeat(scenes, 150, axis=0) + np.random.RandomState(4).normal(0, 0.05, (750, 2, WIDTH))
    pooled = np.concatenate([frames, take(5, KNOWN, 30, 1)[0]]).astype(np.float32)
    statistics = calibration.class_statistics(*learned, len(KNOWN))
    familiarity = calibration.HeldOutSet.of(*learned, [""] * 300, statistics).familiarity()

    def measured():
        meter = novelty.Meter(familiarity, novelty.Learned(*learned), len(pooled))
        return meter.measure(pooled, np.full(len(pooled), novelty.UNSURE)).plain[:750]

    found = measured()
    monkeypatch.setattr(neighbours, "COST_OF_A_POINT", np.inf)
    assert found == pytest.approx(measured(), abs=0.25)


@pytest.mark.parametrize("each", [1, 10])
def test_a_new_class_that_is_spread_over_rounds_is_one_group(each, monkeypatch):
    monkeypatch.setattr(discovery, "_MOST_GROUPED", 20)
    parts = [it for seed in range(10, 16) for it in (take(seed, KNOWN, 10, 1), take(2 * seed, [UNKNOWN], each, 1))]
    assert groups(take(2, KNOWN, 20, 1), *parts, rounds=6) == [[UNKNOWN] * 6 * each]
