import numpy as np
import pytest
import scipy.special

from mucil_jax.evaluation.accuracy import calibration_error
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.ridge_cbm import decoder
from mucil_jax.nn.bottleneck import grad_cam, linear, unit_features
from tests.methods import toy

MATRIX = np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 1, 0, 1]], bool)
TRAIN = toy.images(MATRIX, 60, seed=0, noise=0.7)
TEST = toy.images(MATRIX, 300, seed=1, noise=0.7)


def learned(parts, matrix=MATRIX, test=TEST, **options):
    method = toy.method("ridge_cbm", **{f"options.{name}": value for name, value in ({"width": 100} | options).items()})
    state, known = toy.teach(method, matrix, parts)
    return method.predictor(state.model, known)(test.features.values), method, state, known


@pytest.mark.parametrize("images", [20, 240])  # Fewer than the features, and more.
def test_the_solution_and_its_left_out_scores_equal_plain_fits(images):
    part = TRAIN.select(np.arange(0, 240, 240 // images))
    projection = ridge.random_projection(0, 12, 50)
    sums = ridge.Sums.empty(50).added(ridge.random_feature_chunks(projection, part.features.pooled()), part.labels, 4)
    ((_, h),) = ridge.random_feature_chunks(projection, part.features.pooled())
    y = np.eye(4)[part.labels]

    def plain(h, y, penalty):
        return np.linalg.solve(h.T @ h + penalty * np.eye(50), h.T @ y)

    def cross_validation(penalty):
        hat = h @ plain(h, np.eye(images), penalty)
        return ((y - hat @ y) ** 2).sum() / (1 - np.trace(hat) / images) ** 2

    solution = ridge.Solution(sums)
    np.testing.assert_allclose(solution.weights, plain(h, y, solution.penalty), atol=1e-8)
    np.testing.assert_allclose(
        solution.left_out(h, part.labels)[0], h[0] @ plain(h[1:], y[1:], solution.penalty), atol=1e-8
    )
    assert cross_validation(solution.penalty) <= min(
        cross_validation(solution.penalty * k) for k in (0.1, 10**0.25, 10)
    )


def test_any_division_into_experiences_gives_the_same_model_even_with_more_images_of_old_classes():
    whole = learned([TRAIN])[0]
    by_class = [TRAIN.of_classes(range(label, label + 1)) for label in range(4)]
    revisited = [
        TRAIN.select(np.arange(0, 100, 2)),
        TRAIN.select(np.arange(100, 240)),
        TRAIN.select(np.arange(1, 100, 2)),
    ]
    for parts in (by_class, revisited):
        found, _, state, _ = learned(parts)
        np.testing.assert_allclose(found.concept_scores, whole.concept_scores, atol=1e-5)
        np.testing.assert_array_equal(found.class_logits.argmax(axis=1), whole.class_logits.argmax(axis=1))
        assert state.exemplars == 0


def test_the_class_comes_from_the_concepts_alone_and_equals_the_black_box():
    prediction, method, state, known = learned([TRAIN])
    head = method.intervention_head(state.model, known)
    np.testing.assert_allclose(prediction.concept_scores @ head.weights + head.bias, prediction.class_logits, atol=1e-4)
    weights = ridge.Solution(ridge.Sums(**state.memory["sums"])).weights
    h = np.concatenate(
        [part for _, part in ridge.random_feature_chunks(state.model["projection"], TEST.features.pooled())]
    )
    np.testing.assert_array_equal(prediction.class_logits.argmax(axis=1), (h @ weights).argmax(axis=1))
    assert set(head.logits(prediction, True, MATRIX[2]).argmax(axis=1)) == {2}


def test_probabilities_are_calibrated():
    logits = learned([TRAIN])[0].class_logits
    errors = [calibration_error(scipy.special.softmax(k * logits, axis=1), TEST.labels) for k in (1, 1 / 3, 3)]
    assert errors[0] < 0.05 < min(errors[1:])


def test_rare_classes_are_balanced_by_default():
    unequal = [toy.images(MATRIX, [100, 100, 100, 5], seed=0, noise=0.7)]
    plain, balanced = (learned(unequal, **it)[0].class_logits.argmax(axis=1) for it in ({"balance": 0.0}, {}))
    assert np.mean(balanced[TEST.labels == 3] == 3) >= np.mean(plain[TEST.labels == 3] == 3) + 0.25
    assert np.mean(balanced == TEST.labels) > np.mean(plain == TEST.labels)


def test_a_background_class_is_found_by_the_absence_of_concepts():
    matrix = np.vstack([MATRIX, np.zeros(5, bool)])
    test = toy.images(matrix, 20, seed=1, noise=0.1)
    prediction = learned([toy.images(matrix, 20, seed=0, noise=0.1)], matrix, test)[0]
    np.testing.assert_array_equal(prediction.class_logits.argmax(axis=1), test.labels)
    assert np.abs(prediction.concept_scores[test.labels == 4].mean(axis=0)).max() < 0.1


def test_lists_that_are_sums_of_others_are_still_told_apart():
    matrix = np.array([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)] + [[1, 1, 1]] * 6, bool)
    assert linear(decoder(matrix), matrix[:7]).argmax(axis=1).tolist() == list(range(7))


def test_classes_with_the_same_concepts_are_named(log):
    learned([TRAIN], MATRIX[[0, 1, 2, 1]])
    assert "'class 1', 'class 3' have the same concepts" in log.text


def test_one_image_of_one_class_is_enough_to_start():
    prediction = learned([TRAIN.select([0]), TRAIN.select([60])])[0]
    assert np.isfinite(prediction.class_logits).all()


def test_the_class_heat_map_peaks_on_the_patch_that_shows_the_class():
    _, method, state, known = learned([TRAIN])
    centres = np.column_stack([MATRIX, np.ones(4)])
    tokens = np.vstack([centres.mean(axis=0), centres])[None].astype(np.float16)
    maps = method.concept_locator(state.model, known, None, None)(tokens)
    assert maps.classes[0].argmax(axis=1).tolist() == [0, 1, 2, 3]
    assert maps.concepts[0, 3:].argmax(axis=1).tolist() == [2, 3]


def test_the_maps_equal_grad_cam_by_automatic_differentiation():
    _, method, state, known = learned([TRAIN])
    model = state.model
    tokens = (TEST.features.values[::200, :1] + np.random.RandomState(0).randn(6, 10, 6)).astype(np.float16)

    def concepts(pooled):
        hidden = (unit_features(pooled) @ model["projection"].astype(np.float32)).clip(0)
        return hidden @ model["weights"] @ known.matrix

    maps = method.concept_locator(model, known, None, None)(tokens)
    expected = (grad_cam(concepts, tokens), grad_cam(lambda it: linear(model["classifier"], concepts(it)), tokens))
    for found, wanted in zip(maps, expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * wanted.max())
