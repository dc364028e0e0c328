import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies

from mucil_jax import Prediction
from mucil_jax.config.schema import ReplayConfig
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import Task, batches
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay import derpp
from mucil_jax.training.replay.agem import draw_reference, project
from mucil_jax.training.step import Batch, Step


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(strategies.integers(0, 40), strategies.integers(1, 30), strategies.integers(1, 10), strategies.integers(0, 9))
def test_quotas_fit_the_buffer_and_never_grow(size, classes, more, seed):
    before = buffers.quotas(size, classes, seed)
    after = buffers.quotas(size, classes + more, seed)
    assert before.sum() == (size // classes * classes if size >= classes else size)
    assert before.max() - before.min() <= 1
    assert (after[:classes] <= before).all()


def test_exemplars_are_the_nearest_to_the_mean_of_unit_length_features():
    angles = np.radians([0, 90, 40, 60])  # Their mean direction is 48 degrees; lengths must not matter.
    features = np.stack([np.cos(angles), np.sin(angles)], axis=1) * [[100], [1], [0.01], [1]]
    assert buffers.nearest_to_mean(features).tolist() == [2, 3, 1, 0]


def test_refilling_keeps_each_old_classs_best_and_widens_stored_outputs():
    def refill(buffer, quota, label, outputs):
        angles = np.radians([0, 90, 40, 60])
        features = np.stack([np.cos(angles), np.sin(angles)], axis=1)
        labels = np.full(4, label)

        def rows(chosen):
            return {"labels": labels[chosen], "image": chosen, "logits": np.ones((len(chosen), outputs))}

        return buffers.refill(buffer, np.array(quota), labels, features, rows)

    first = refill(None, [9], label=0, outputs=1)
    assert first["image"].tolist() == [2, 3, 1, 0]
    second = refill(first, [2, 1], label=1, outputs=2)
    assert (second["labels"].tolist(), second["image"].tolist()) == ([0, 0, 1], [2, 3, 2])
    assert second["logits"].tolist() == [[1, 0], [1, 0], [1, 1]]
    assert all(isinstance(leaf, jax.Array) for leaf in second.values())
    assert refill(first, [0, 0], label=1, outputs=2) is None


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    strategies.integers(0, 12), strategies.lists(strategies.lists(strategies.integers(0, 3), min_size=1), max_size=3)
)
def test_the_buffer_holds_each_classs_share_of_real_images_in_any_order_of_lessons(size, lessons):
    buffer = None
    seen = np.zeros(0, int)
    for lesson in map(np.array, lessons):
        first = len(seen)
        seen = np.append(seen, lesson)
        quota = buffers.quotas(size, seen.max() + 1, 0)
        features = np.random.RandomState(first).randn(len(lesson), 2)

        def rows(chosen, first=first, seen=seen):
            return {"labels": seen[first + chosen], "image": first + chosen}

        buffer = buffers.refill(buffer, quota, lesson, features, rows)
        labels, images = (np.asarray(buffer[key] if buffer else [], int) for key in ("labels", "image"))
        assert np.bincount(labels, minlength=len(quota)).tolist() == np.minimum(quota, np.bincount(seen)).tolist()
        assert len(set(images)) == len(images) <= size
        assert (seen[images] == labels).all()
        assert {label for label in lesson if quota[label] > 1} <= set(seen[images[images >= first]])


def test_agem_projects_only_a_gradient_that_opposes_the_buffers():
    reference = {"a": np.array([1.0]), "b": np.array([1.0])}
    assert jax.jit(project)({"a": np.array([1.0]), "b": np.array([-3.0])}, reference) == {"a": 2, "b": -2}
    assert jax.jit(project)({"a": np.array([3.0]), "b": np.array([-1.0])}, reference) == {"a": 3, "b": -1}
    assert jax.jit(project)(reference, jax.tree.map(np.zeros_like, reference)) == reference


@pytest.mark.parametrize(("size", "times"), [(3, [0, 1, 1, 1]), (4, [1, 1, 1, 1]), (10, [2, 2, 3, 3])])
def test_agem_draws_no_exemplar_again_before_all_have_come(size, times):
    keys = jax.random.split(jax.random.key(0), 400)
    drawn = jax.jit(jax.vmap(lambda key: draw_reference({"labels": np.zeros(4)}, key, size)))(keys)
    counts = np.eye(4, dtype=int)[np.asarray(drawn)].sum(axis=1)
    assert (np.sort(counts, axis=1) == times).all()
    np.testing.assert_allclose(counts.mean(axis=0), size / 4, atol=0.1)


class Slopes:
    """Its gradient is the mean of the rows' inputs."""

    def totals(self, constants, batch):
        return batch.mask.sum()

    def losses(self, params, constants, batch, totals):
        return {"loss": (batch.mask * (batch.rows["inputs"] @ params)).sum() / totals}


def test_an_agem_step_with_room_for_the_whole_buffer_projects_on_its_exact_gradient():
    # The exemplars' mean is r = (1, 1), and g = (1, -3). So g - (g.r / r.r) r = (2, -2), in every step.
    buffer = {"inputs": np.array([[4.0, 0], [0, 1], [0, 3], [0, 0]]), "labels": np.arange(4)}
    step = Step(objective=Slopes(), optimizer=None, new=4, replayed=4, agem=True, micro_batch=4)
    task = Task(Slopes(), None, 4, lambda chosen: {"inputs": np.tile([1.0, -3], (len(chosen), 1))}, seed=(0, 1))
    shared = parallel.replicate((np.zeros(2, np.float32), None, buffer))
    run = parallel.pmap(step.gradient)
    gradients = [parallel.unreplicate(run(*shared, *batch))[0] for batch in batches(task, 4, 0, 5)]
    np.testing.assert_allclose(gradients, [[2, -2]] * 5, rtol=1e-6)


def test_distillation_covers_only_the_outputs_known_when_stored():
    outputs = np.array([[1.0, 2, 9, 9]] * 3)
    found = jax.jit(derpp.squared_error)(outputs, np.zeros((3, 3)), np.array([2, 1, 0]))
    np.testing.assert_allclose(found, [2.5, 1, 0])


def test_each_form_of_derpp_distils_its_own_outputs():
    then = Prediction(np.array([[1.0, 1.0]]), np.array([[0.5]]))
    now = Prediction(np.array([[2.0, 4.0, 9.0]]), np.array([[1.0, 0.9]]))

    def error(strategy, concepts=True):
        config = ReplayConfig(strategy=strategy, concepts=concepts, distill_weight=1)
        rows = derpp.stored_outputs(config, None, lambda _: then)
        batch = Batch(rows, mask=np.ones(1, bool), replayed=np.ones(1, bool), seeds=None)
        return derpp.distillation_loss(now, batch, exemplars=1).item()

    assert [error("er"), error("derpp"), error("derpp_frozen"), error("derpp_frozen", False)] == [0, 5, 5.25, 5]
