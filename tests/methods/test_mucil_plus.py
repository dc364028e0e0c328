import functools

import jax
import numpy as np
import pytest

from mucil_jax.methods.multimodal import reading as multimodal
from mucil_jax.methods.multimodal.plus_objective import Gaussians, PlusConstants, PlusObjective
from mucil_jax.methods.multimodal.plus_options import Options
from mucil_jax.methods.multimodal.reading import check_known
from mucil_jax.nn.sampling import ConceptTable, draw_concepts
from mucil_jax.training.replay import statistics
from mucil_jax.training.step import Batch
from tests.methods import toy
from tests.training import steps

KEYS = jax.random.split(jax.random.key(0), 4000)


@pytest.mark.parametrize(("active", "drawn_active"), [(0, 0), (1, 1), (3, 3), (7, 3), (11, 5), (12, 6)])
def test_weighted_draws_count_every_concept_once_on_average(active, drawn_active):
    matrix = np.random.RandomState(0).permutation(12)[None] < active
    concepts, weights = jax.vmap(lambda key: draw_concepts(key, ConceptTable.of(matrix), 0, 6))(KEYS)
    np.testing.assert_allclose(np.bincount(concepts.ravel(), weights.ravel()) / len(KEYS), np.ones(12), atol=0.1)
    assert set(matrix[0][concepts].sum(axis=1)) == {drawn_active}


def test_statistics_do_not_depend_on_the_order_of_images():
    random = np.random.RandomState(0)
    pooled = random.randn(60, 2, 3) + 50
    labels = np.sort(random.randint(0, 3, 60))
    kept = statistics.updated(None, pooled[:10], labels[:10], 1)
    kept = statistics.updated(kept, pooled[10:], labels[10:], 3)
    flat = pooled.reshape(60, 6)
    means = np.stack([flat[labels == label].mean(axis=0) for label in range(3)])
    np.testing.assert_allclose(kept["means"], means)
    np.testing.assert_allclose(kept["scatter"], (flat - means[labels]).T @ (flat - means[labels]), atol=1e-9)
    matrix = statistics.whitening(kept, width=3)["matrix"]
    np.testing.assert_allclose(matrix.T @ statistics.covariance(kept)[:3, :3] @ matrix, np.eye(3), atol=1e-5)


def test_one_image_a_class_still_gives_a_usable_covariance():
    kept = statistics.updated(None, np.ones((2, 2, 3)), np.array([0, 1]), 2)
    assert np.linalg.eigvalsh(statistics.covariance(kept)).min() > 0


def test_rows_are_drawn_evenly_from_all_classes_and_exemplars_stay_as_they_are():
    means = np.arange(1, 5)[:, None] * np.array([10.0, 10, -10, -10])
    gaussians = Gaussians(means=means, root=2 * np.eye(4), is_current=np.arange(4) == 3)
    gaussians = jax.tree.map(jax.numpy.asarray, gaussians)
    constants = PlusConstants(None, ConceptTable.of(np.eye(4, dtype=bool)), gaussians)
    draw = functools.partial(PlusObjective(None, Options(sampled_patches=2), None).draw, constants)
    tokens = np.array([[7.0, 7], [1, 1], [2, 2], [6, 6]])

    def rows(replayed):
        return jax.jit(jax.vmap(lambda seed: draw(tokens, 3, replayed, seed)))(jax.random.key_data(KEYS))

    drawn = rows(False)
    np.testing.assert_allclose(np.bincount(drawn.label) / len(KEYS), 0.25, atol=0.03)
    old = np.asarray(drawn.tokens[drawn.label == 1])
    assert old.shape[1:] == (3, 2)
    np.testing.assert_allclose([old[:, 0].mean(), old[:, 0].std(), old[:, 1:].mean()], [20, 2, -20], atol=0.25)
    assert set(np.unique(rows(True).tokens)) == {1, 2, 6, 7}

    # A labelled photo stays real for half of its class's draws, and only then do its labels hold.
    own = np.array([1, 0, 0, -1], np.int8)
    draw_labelled = jax.jit(jax.vmap(lambda seed: draw(tokens, 3, False, seed, photo_concepts=own)))
    labelled = draw_labelled(jax.random.key_data(KEYS))
    is_real = np.asarray(labelled.tokens[:, 0, 0] == 7)
    np.testing.assert_array_equal(labelled.label, drawn.label)
    np.testing.assert_array_equal(labelled.photo_concepts, is_real[:, None] * own)
    assert is_real.mean() == pytest.approx(1 / 8, abs=0.02)


@pytest.mark.parametrize(("statistics_on", "low", "high"), [(True, 0.95, 1), (False, 0, 0.5)])
def test_without_exemplars_it_is_the_statistics_that_keep_old_classes(statistics_on, low, high):
    matrix = np.array([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [1, 0, 0, 1, 0], [0, 0, 1, 0, 1]], bool)
    train = toy.images(matrix, 48, seed=0, noise=0.15)
    test = toy.images(matrix, 20, seed=1, noise=0.15).of_classes(range(2))
    values = {"model.width": 16, "model.heads": 2, "model.hidden": 16, "model.depth": 1, "train.learning_rate": 0.02}
    values |= {"options.statistics": statistics_on, "options.sampled_concepts": 4, "options.teacher_width": 50}
    method = toy.method("mucil_plus", **values, **{"train.epochs": 25, "train.micro_batch_size": 48})
    state, known = toy.teach(method, matrix, [train.of_classes(range(2)), train.of_classes(range(2, 4))])
    logits = method.predictor(state.model, known)(test.features.values).class_logits
    assert low <= np.mean(logits.argmax(axis=1) == test.labels) <= high
    assert state.exemplars == 0


def test_class_names_that_the_text_encoder_reads_alike_are_named(log):
    check_known(toy.known(np.array([[1, 0], [0, 1], [1, 0]])))
    assert "reads 'class 0', 'class 2' alike" in log.text


def test_concepts_in_parts_give_the_same_predictions_in_bounded_memory(monkeypatch):
    learner = toy.method("mucil_plus", **{"model.width": 8, "model.heads": 2, "model.hidden": 256})
    random = np.random.RandomState(0)
    tokens = random.randn(8, 5, 8).astype(np.float16)
    known = toy.known(np.eye(100))
    model = multimodal.initial_params(learner.network, 0, 8, known)

    def read(limit):
        monkeypatch.setattr(multimodal, "_CONCEPTS_AT_ONCE", limit)
        multimodal._predict.cache_clear()
        shared = model, multimodal.Constants.of(known)
        program = jax.jit(multimodal._predict(learner.network)).lower(shared, tokens).compile()
        maps = learner.concept_locator(model, known, None, None)(tokens).concepts
        return (*program(shared, tokens), maps), program.memory_analysis().temp_size_in_bytes

    (whole, much) = read(100)
    (parts, little) = read(7)
    multimodal._predict.cache_clear()
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-5), parts, whole)
    assert little < much / 4


def test_current_images_are_thinned_as_exemplars_are():
    """So an image gives the same loss whole and new as thinned and replayed."""
    values = {"options.thinning": "attention", "options.sampled_concepts": 0, "options.statistics": False}
    _, task, params = steps.setup(steps.CASES["plus"] | values | {"options.sampled_patches": 2}, tokens=9)
    params = jax.tree.map(lambda leaf: 20 * leaf, params)
    constants = task.constants._replace(gaussians=None, teacher=None)
    whole = task.rows(np.arange(4))
    kept = 1 + jax.jit(task.objective.attended)(params, constants, whole["inputs"], whole["labels"])
    thin = np.take_along_axis(whole["inputs"], np.pad(kept, [(0, 0), (1, 0)])[..., None], axis=1)
    losses = jax.jit(task.objective.losses)

    def loss(inputs, replayed):
        batch = Batch(whole | {"inputs": inputs}, np.ones(4, bool), np.full(4, replayed), jax.random.key_data(KEYS[:4]))
        return losses(params, constants, batch, task.objective.totals(constants, batch))["loss"].item()

    assert loss(whole["inputs"], False) == pytest.approx(loss(np.pad(thin, [(0, 0), (0, 6), (0, 0)]), True), rel=1e-5)
