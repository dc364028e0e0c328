"""When an answer is `ok`."""

import numpy as np

from mucil_jax.model import status
from mucil_jax.model.model import Calibration


def test_a_class_whose_sure_answers_are_often_wrong_needs_a_higher_probability():
    # Class 0 is right in 9 of 12 answers, and wrong at 0.72, 0.8 and 0.95. Class 1 is always right.
    of_first = np.array([0.9] * 9 + [0.72, 0.8, 0.95] + [0.25] * 5)
    probabilities = np.column_stack([of_first, 1 - of_first, np.zeros(17)])
    sure_from = status.sure_from(probabilities, np.array([0] * 9 + [1] * 8))
    assert sure_from == [0.81, 0.7, 0.7]

    logits = np.log([[0.8, 0.1, 0.1], [0.82, 0.09, 0.09], [0.1, 0.8, 0.1], [0.2, 0.6, 0.2]])
    verdict = status.judge(Calibration(sure_from=sure_from), logits, np.zeros((4, 2, 1)))
    assert [status.STATUSES[it] for it in verdict.status] == ["uncertain", "ok", "ok", "uncertain"]


def test_a_class_that_is_surely_wrong_needs_all_but_certainty():
    assert status.sure_from(np.array([[1.0, 0.0], [0.0, 1.0]]), np.array([1, 0])) == [0.99, 0.99]
