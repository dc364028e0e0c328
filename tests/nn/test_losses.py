import jax
import numpy as np
import pytest

from mucil_jax.nn import losses

LN2, LN3, LN4 = np.log([2, 3, 4])
# Probabilities 3/4, 1/2, 1/2 and 1/4.
LOGITS = np.array([[LN3, 0, 0, -LN3], [LN3, 0, 0, -LN3]], np.float32)
ACTIVE = np.array([[1, 0, 0, 0], [0, 1, 0, 1]], bool)


def test_the_papers_concept_loss():
    first = 3 / 4 * (LN4 - LN3) + 1 / 4 * (LN2 + LN2 + LN4 - LN3)
    second = 1 / 2 * (LN2 + LN4) + 1 / 2 * (LN4 + LN2)
    np.testing.assert_allclose(jax.jit(losses.paper_concept_loss)(LOGITS, ACTIVE), [first, second], rtol=1e-6)


def test_the_released_codes_concept_loss():
    mean_active = (LN4 - LN3 + LN2 + LN4) / 3
    mean_inactive = (LN2 + LN2 + LN4 - LN3 + LN4 + LN2) / 5
    found = jax.jit(losses.code_concept_loss)(LOGITS, ACTIVE, 3 / 8).mean()
    assert found == pytest.approx(5 / 8 * mean_active + 3 / 8 * mean_inactive, rel=1e-6)


@pytest.mark.parametrize("share", [0.0, 1.0])
def test_a_batch_with_one_kind_of_target_has_no_concept_loss_and_finite_gradients(share):
    active = np.full((2, 4), bool(share))
    value, gradient = jax.jit(jax.value_and_grad(lambda x, p: losses.code_concept_loss(x, active, p).sum()))(
        LOGITS, share
    )
    assert value == 0
    assert not gradient.any()


def test_the_balanced_concept_loss_weighs_drawn_concepts():
    weights = np.array([[2.0, 1, 1, 6]])
    found = jax.jit(losses.balanced_concept_loss)(LOGITS[:1], ACTIVE[:1] * 1.0, weights, np.array([2.0]), 10)
    np.testing.assert_allclose(found, [((LN4 - LN3) + (2 * LN2 + 6 * (LN4 - LN3)) / 8) / 2], rtol=1e-6)


def test_grounding_is_minus_the_mean_cosine():
    grounded = np.array([[[3.0, 4.0], [0.0, -2.0], [0.0, 0.0]]])
    anchors = np.array([[5.0, 0.0], [0.0, 7.0], [1.0, 1.0]])
    np.testing.assert_allclose(jax.jit(losses.grounding_loss)(grounded, anchors), [-(0.6 - 1 + 0) / 3], rtol=1e-6)
    assert np.isfinite(jax.grad(lambda x: losses.grounding_loss(x, anchors).sum())(grounded)).all()
