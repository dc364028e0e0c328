import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mucil_jax import MucilError
from mucil_jax.methods.registry import resolve_config
from mucil_jax.runtime import parallel
from mucil_jax.training import memory
from mucil_jax.training.loop import batches, fit, plan
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import Batch, PureObjective, _cut, make_optimizer
from tests.training import steps


@pytest.mark.slow
def test_devices_and_micro_batches_change_neither_losses_nor_gradients(tmp_path):
    def take_steps(devices, *micro_batches):
        forced = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
        command = [sys.executable, "-m", "tests.training.steps", tmp_path / f"{devices}.npz", *micro_batches]
        subprocess.run(command, env=os.environ | forced, cwd=Path(__file__).parents[2], check=True)
        return dict(np.load(tmp_path / f"{devices}.npz"))

    one = take_steps(1, "99")
    four = take_steps(4, "2")
    assert (one["devices"], four["devices"]) == (1, 4)
    for name in steps.CASES:
        np.testing.assert_allclose(four[f"{name} 2"], one[f"{name} 99"], atol=1e-4, rtol=1e-4, err_msg=name)
    assert len({one[f"{name} 99"].tobytes() for name in steps.CASES}) == len(steps.CASES)


@pytest.mark.parametrize("micro_batch", [1, 7])
def test_uneven_micro_batches_equal_the_whole_batch(micro_batch):
    whole, cut = (steps.trajectory({"train.micro_batch_size": size}) for size in (99, micro_batch))
    np.testing.assert_allclose(cut, whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("rows", "limit", "shape"), [(8, 3, (4, 2)), (48, 5, (12, 4)), (49, 48, (2, 25)), (7, 1, (7, 1))]
)
def test_micro_batches_avoid_padding_where_that_is_cheap(rows, limit, shape):
    mask = np.ones(rows, bool)
    pieces = _cut(Batch({}, mask, mask, np.zeros((rows, 2))), limit)
    assert (pieces.mask.shape, pieces.mask.sum()) == (shape, rows)


def test_an_epoch_shows_every_image_once_and_a_resumed_one_the_same():
    _, task, _ = steps.setup({})
    task = dataclasses.replace(task, rows=lambda chosen: {"labels": chosen})

    def shown(first, last):
        return [
            np.asarray(rows["labels"])[np.asarray(mask)].tolist() for rows, mask, _ in batches(task, 10, first, last)
        ]

    unbroken = shown(0, 6)
    assert [len(batch) for batch in unbroken] == [10, 10, 3] * 2
    assert sorted(np.concatenate(unbroken[:3])) == sorted(np.concatenate(unbroken[3:])) == list(range(steps.IMAGES))
    assert unbroken[:3] != unbroken[3:]
    assert shown(4, 6) == unbroken[4:]


class Counting:
    """Its gradient is (+1, -3) for a new image and (1, 1) for an exemplar, averaged."""

    def totals(self, constants, batch):
        return batch.mask.sum()

    def losses(self, params, constants, batch, totals):
        slopes = jnp.where(batch.replayed[:, None], 1.0, jnp.array([1.0, -3.0]))
        old = batch.mask & (batch.rows["labels"] < 2)
        return {"loss": (batch.mask * (slopes @ params)).sum() / totals, "old": old.sum(), "rows": batch.mask.sum()}


@pytest.mark.parametrize(("strategy", "gradient", "rows"), [("er", [1, -1], (19, 6)), ("agem", [2, -2], (10, 3))])
def test_half_of_each_batch_is_exemplars(strategy, gradient, rows):
    config, task, _ = steps.setup({"replay.strategy": strategy, "train.micro_batch_size": 3})
    task = dataclasses.replace(task, objective=Counting())
    params = np.zeros(2, np.float32)
    step, per_epoch = plan(task, config.train, params)
    shared = parallel.replicate((params, None, task.buffer))
    run = parallel.pmap(step.gradient)
    full, _, short = (parallel.unreplicate(run(*shared, *batch)) for batch in batches(task, step.new, 0, per_epoch))
    assert (full[1]["rows"], short[1]["rows"]) == rows
    assert short[1]["old"] == (3 if strategy == "er" else 0)
    np.testing.assert_allclose(short[0], gradient, rtol=1e-5)


def test_equal_steps_are_traced_once():
    traced = []

    @dataclasses.dataclass(frozen=True)
    class Slope(PureObjective, Counting):
        slope: float

        def losses(self, params, constants, batch, totals):
            traced.append(self.slope)
            return {"loss": self.slope * params.sum()}

    def trained(slope, **values):
        config, task, _ = steps.setup({"replay.strategy": "none", "train.micro_batch_size": 99} | values)
        task = dataclasses.replace(task, objective=Slope(slope))
        return fit(np.zeros(1, np.float32), task, config.train, Monitor()).item()

    first = trained(1.0)
    assert trained(1.0, seed=1) == first < 0
    assert traced == [1]
    assert trained(-1.0) == pytest.approx(-first)
    assert trained(1.0, **{"train.learning_rate": 0.1}) < 10 * first
    assert traced == [1, -1, 1]
    seeds = [steps.setup({"seed": seed})[1].objective for seed in (0, 1)]
    assert seeds[0] == seeds[1] != steps.setup({"loss.concept_weight": 0.0})[1].objective


def test_without_concept_replay_exemplars_add_nothing_to_the_concept_loss():
    def concept_loss(concepts, count):
        _, task, params = steps.setup({"replay.concepts": concepts})
        params["concept_neuron"]["bias"] = np.float32([3])  # Now a hit and a miss cost very different amounts.
        rows = task.rows(np.arange(count)) | {"labels": np.array([2, 3, 3, 0, 1])[:count]}
        batch = Batch(rows, np.ones(count, bool), np.arange(count) >= 3, None)
        totals = task.objective.totals(task.constants, batch)
        return jax.jit(task.objective.losses)(params, task.constants, batch, totals)["concept_loss"].item()

    assert concept_loss(False, 5) == pytest.approx(concept_loss(False, 3), rel=1e-5)
    assert concept_loss(True, 5) != pytest.approx(concept_loss(False, 3), rel=1e-2)


def test_the_learning_rate_falls_by_a_cosine_to_its_final_value():
    config, *_ = steps.setup({"train.weight_decay": 0.0})
    optimizer = make_optimizer(config.train, steps=4)
    params = np.zeros(1)
    rates = []
    state = optimizer.init(params)
    for _ in range(5):
        update, state = optimizer.update(np.ones(1), state, params)
        rates.append(-update.item())
    np.testing.assert_allclose(rates[::2], [1e-3, 5.5e-4, 1e-4], rtol=1e-3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator states its own memory")
def test_the_micro_batch_follows_the_memory(monkeypatch):
    _, task, params = steps.setup({})

    def fitting(budget):
        monkeypatch.setattr(memory, "_CPU_BYTES", budget)
        return memory.fitting_micro_batch(task.objective, params, task.constants, task.rows(np.zeros(1, int)))

    assert fitting(1) == 1
    assert fitting(2 * 10**7) == pytest.approx(2 * fitting(10**7), rel=0.02)


def test_running_out_of_memory_names_the_setting():
    with pytest.raises(MucilError, match=r"train\.micro_batch_size"), parallel.memory_errors():
        jnp.zeros(2**50, jnp.int8).block_until_ready()


def test_only_narrow_matrices_take_muons_updates():
    config = resolve_config(
        {"method": "mucil_plus", "train.muon_width": 4, "train.clip_norm": 0, "train.weight_decay": 0}
    )
    random = np.random.RandomState(0)
    optimizer = make_optimizer(config.train, steps=4)
    gradient = {
        "narrow": random.randn(4, 9) * [[30], [10], [3], [1]],
        "wide": random.randn(5, 9),
        "bias": random.randn(4),
    }
    gradient = jax.tree.map(np.float32, gradient)
    updates, _ = optimizer.update(gradient, optimizer.init(gradient), gradient)
    for name in ("wide", "bias"):  # Adam's first step is the gradient's sign.
        np.testing.assert_allclose(updates[name], -6e-3 * np.sign(gradient[name]), rtol=1e-3)
    assert np.linalg.cond(updates["narrow"]) < 2 < 10 < np.linalg.cond(gradient["narrow"])
    assert not np.allclose(np.abs(updates["narrow"]), 6e-3, rtol=0.1)


@pytest.mark.parametrize("attention", ["softmax", "linear"])
def test_micro_batches_share_the_work_on_the_anchors_and_keep_its_gradient(attention):
    config, task, params = steps.setup({"model.depth": 2, "model.attention": attention, "replay.strategy": "none"})
    params = jax.tree.map(lambda leaf: 20 * leaf if leaf.ndim == 2 else leaf, params)
    step = plan(task, config.train, params)[0]
    (batch,) = batches(task, step.new, 0, 1)
    arguments = *parallel.replicate((params, task.constants)), None, *batch
    whole, cut = (parallel.pmap(dataclasses.replace(step, micro_batch=it).gradient)(*arguments)[0] for it in (99, 4))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, rtol=1e-3), cut, whole)

    rows = Batch(task.rows(np.arange(2)), np.ones(2, bool), np.zeros(2, bool), np.zeros((2, 2), np.uint32))
    constants = jax.tree.map(jnp.asarray, task.constants)

    @jax.jit
    def loss(factor):
        shared = jax.tree.map(lambda it: factor * it, task.objective.shared(params, constants, rows))
        return task.objective.losses(params, constants, rows, task.objective.totals(constants, rows), shared)["loss"]

    assert float(loss(1.0)) != pytest.approx(float(loss(2.0)), rel=1e-3)


def traced_step(values):
    config, task, params = steps.setup({"replay.strategy": "none", "train.micro_batch_size": 2} | values)
    step = plan(task, config.train, params)[0]
    (batch,) = batches(task, step.new, 0, 1)
    arguments = *parallel.replicate((params, task.constants)), None, *batch
    return str(jax.make_jaxpr(parallel.pmap(step.gradient))(*arguments))


def test_linear_attention_has_no_weight_for_each_pair_of_concepts():
    assert ",6,6]" in traced_step({"model.attention": "softmax"})
    assert ",6,6]" not in traced_step({"model.attention": "linear"})


def test_a_built_in_step_takes_the_written_out_gradients():
    with mock.patch("mucil_jax.nn.layers.transposed_product", side_effect=LookupError), pytest.raises(LookupError):
        traced_step({})
