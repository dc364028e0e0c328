"""The measures of single photos, and the head with few concepts, on values worked out by hand."""

import itertools

import numpy as np
import pytest

from mucil_jax.datasets.dataset import Parts
from mucil_jax.evaluation import agreement, covering, sparse_head


def column(*values):
    return np.array(values)[:, None]


def test_auc_counts_ties_half_and_leaves_out_unknown_answers():
    scores = column(0.9, 0.5, 0.5, 0.1, 0.7, 1.0)
    answers = column(1, 1, -1, -1, -1, 0)
    # 0.9 beats all three. 0.5 beats one and ties with one.
    assert agreement.concept_aucs(scores, answers, min_photos=2) == [4.5 / 6]
    assert agreement.concept_aucs(scores, answers, min_photos=3) == [None]


def test_auc_within_classes_weighs_pairs_equally_and_gives_nothing_for_knowing_the_class():
    classes = np.array([7, 7, 7, 7, 2, 2])
    answers = column(1, 1, 1, -1, 1, -1)
    assert agreement.concept_aucs(column(9, 8, 7, 6, 1, 2), answers, classes, min_photos=1) == [3 / 4]
    assert agreement.concept_aucs(classes[:, None], answers, classes, min_photos=1) == [0.5]
    assert agreement.concept_aucs(classes[:, None], answers, np.arange(6), min_photos=1) == [None]


def test_auc_needs_ten_photos_on_each_side():
    answers = np.array([[1, 1]] * 10 + [[-1, -1]] * 9 + [[-1, 0]])
    assert agreement.concept_aucs(answers * 1.0, answers) == [1, None]


PARTS = Parts({"red bill": "bill", "blue wing": "wing"}, {}, head=("bill", "eye", "nape"), control="belly")
BIRD = {"bill": [(4, 20)], "eye": [(20, 10), (24, 12)], "nape": [(32, 15)], "belly": [(90, 40)], "wing": [(60, 5)]}


def test_the_boxes_are_equal_and_may_leave_the_photo():
    head, belly = covering.boxes(BIRD, PARTS, (100, 50))
    assert (head, belly) == ((0, 6, 40, 24), (70, 31, 110, 49))
    photo = np.zeros((50, 100, 3), np.uint8)
    assert np.argwhere(covering.covered(photo, belly) == 128)[[0, -1]].tolist() == [[31, 70, 0], [48, 99, 2]]
    assert (covering.covered(photo, (-5, -5, 2, 3)) == 128).sum() == 2 * 3 * 3
    assert not photo.any()


def test_photos_need_three_head_parts_and_the_control(monkeypatch):
    points = {"good": BIRD, "no nape": BIRD | {"nape": []}, "no belly": BIRD | {"belly": []}}
    parts = Parts(PARTS.of_concept, points, PARTS.head, "belly", of_head=["masked"])
    names = ["no nape", "no belly", "other", *["good"] * 5]
    monkeypatch.setattr(covering, "MOST_PHOTOS", 3)
    assert covering.chosen_photos(names, parts).tolist() == [3, 5, 7]
    assert covering.chosen_photos(names, Parts({}, points)).tolist() == []
    assert covering.head_concepts(["blue wing", "masked", "small", "red bill"], parts).tolist() == [1, 3]


def test_each_concept_has_the_threshold_that_keeps_nine_in_ten():
    control = np.arange(20.0)[:, None] + [0, 100, 0]
    truth = np.arange(20)[:, None] < [20, 10, 9]
    trials = covering.counted_trials(truth)
    # The thresholds are 2 and 101, and the third concept is too rare.
    assert covering.fallen_share(control, control, trials) == 3 / 30
    assert covering.fallen_share(control - [4, 20, 20], control, trials) == (6 + 10) / 30
    assert covering.fallen_share(control, control, trials[:, 2:]) is None
    assert covering.heights(np.array([[[9, 0, 1, 2, 0, 3, 5]]])).tolist() == [[4]]


def test_the_choice_is_that_of_trying_each_concept_in_turn():
    random = np.random.RandomState(0)
    labels = np.arange(120) % 3
    values = random.randn(120, 8) @ random.randn(8, 8) + random.randn(3, 8)[labels]
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    for label, chosen in enumerate(sparse_head.choose_concepts(values, labels, 3, 4).tolist()):
        for step in range(4):
            errors = {
                concept: np.linalg.lstsq(values[:, [*chosen[:step], concept]], 1.0 * (labels == label))[1][0]
                for concept in set(range(8)) - set(chosen[:step])
            }
            assert chosen[step] == min(errors, key=errors.get)


@pytest.mark.parametrize(("count", "expected"), [(1, 0.75), (5, 1)])
def test_accuracy_is_limited_by_the_number_of_concepts(count, expected):
    # The class is the majority of three concepts, so one of them is right three times in four.
    votes = np.array(list(itertools.product([0.0, 1.0], repeat=3)) * 20)
    values = np.column_stack([votes, np.ones(160)])
    labels = np.where(votes.sum(axis=1) > 1, 4, 2)
    assert sparse_head.sparse_accuracy(values, labels, values[:8], labels[:8], count) == expected
