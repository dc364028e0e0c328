"""Takes real training steps on however many devices there are: `python -m tests.training.steps OUT MICRO...`."""

import dataclasses
import sys

import jax
import numpy as np
import optax

from mucil_jax import Known, Prediction
from mucil_jax.methods.multimodal.mucil import MucilObjective
from mucil_jax.methods.multimodal.mucil_plus import MucilPlus
from mucil_jax.methods.multimodal.plus_objective import Gaussians, PlusConstants, PlusObjective, Teacher
from mucil_jax.methods.multimodal.plus_options import Options
from mucil_jax.methods.multimodal.reading import Constants, initial_params
from mucil_jax.methods.registry import resolve_config
from mucil_jax.methods.rehearsal import LossSettings
from mucil_jax.nn.mucil import Mucil
from mucil_jax.nn.sampling import ConceptTable
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import Task, batches, plan
from mucil_jax.training.replay.derpp import stored_outputs
from mucil_jax.training.step import TrainState

CASES = {
    "none": {"replay.strategy": "none", "loss.concept_form": "paper"},
    "er": {"replay.strategy": "er", "replay.concepts": False},
    "agem": {"replay.strategy": "agem"},
    "derpp": {"replay.strategy": "derpp"},
    "derpp_frozen": {"replay.strategy": "derpp_frozen"},
    "plus": {
        "method": "mucil_plus",
        "replay.strategy": "er",
        "options.sampled_concepts": 4,
        "options.sampled_patches": 1,
    },
}
# Neither half of a batch divides by four devices, and the third batch is short.
SIZES = {"model.width": 8, "model.heads": 2, "model.hidden": 8, "model.depth": 1, "train.batch_size": 19}
IMAGES = 23


def setup(values, tokens=3):
    config = resolve_config(SIZES | values)
    random = np.random.RandomState(0)
    anchors = [random.randn(count, 8).astype(np.float32) for count in (4, 6)]
    matrix = np.arange(6) < np.array([[1], [2], [4], [5]])
    known = Known(tuple("abcd"), tuple("uvwxyz"), matrix, *anchors)
    inputs = random.randn(IMAGES + 7, tokens, 8).astype(np.float16)
    labels = random.randint(2, 4, IMAGES).astype(np.int32)
    buffer = {"inputs": inputs[IMAGES:], "labels": np.arange(7, dtype=np.int32) % 2}
    outputs = Prediction(random.randn(7, 2).astype(np.float32), random.rand(7, 2).astype(np.float32))
    buffer |= stored_outputs(config.replay, None, lambda _: outputs)
    task = Task(
        MucilObjective(LossSettings.of(config)),
        Constants.of(known),
        size=IMAGES,
        rows=lambda chosen: {"inputs": inputs[chosen], "labels": labels[chosen]},
        seed=(0, 1),
        buffer=None if config.replay.strategy == "none" else buffer,
        agem=config.replay.strategy == "agem",
    )
    network = Mucil(config.model)
    if config.method == "mucil_plus":
        network = MucilPlus(config).network
        gaussians = Gaussians(means=random.randn(4, 16), root=np.eye(16), is_current=np.arange(4) >= 2)
        teacher = Teacher(random.randn(16, 5), random.randn(5, 4))
        constants = PlusConstants(task.constants, ConceptTable.of(matrix), gaussians, teacher)
        objective = PlusObjective(LossSettings.of(config), Options(**config.options), network)
        task = dataclasses.replace(task, objective=objective, constants=constants)
    return config, task, jax.tree.map(np.asarray, initial_params(network, 0, 8, known))


def trajectory(values, tokens=3):
    """The losses and the gradient of four steps. Plain descent, because Adam amplifies rounding noise."""
    config, task, params = setup(values, tokens)
    step = dataclasses.replace(plan(task, config.train, params)[0], optimizer=optax.sgd(0.01))
    state, constants, buffer = parallel.replicate(
        (TrainState(params, step.optimizer.init(params)), task.constants, task.buffer)
    )
    run = parallel.pmap(step)
    rows = []
    for batch in batches(task, step.new, 0, 4):
        state, scalars = run(state, constants, buffer, *batch)
        before = params
        params = parallel.unreplicate(state.params)
        gradient = jax.tree.map(lambda old, new: (old - new) / 0.01, before, params)
        rows.append(np.concatenate([np.ravel(x) for x in jax.tree.leaves((parallel.unreplicate(scalars), gradient))]))
    return np.array(rows)


if __name__ == "__main__":
    found = {
        f"{name} {micro}": trajectory(values | {"train.micro_batch_size": int(micro)})
        for name, values in CASES.items()
        for micro in sys.argv[2:]
    }
    np.savez(sys.argv[1], devices=parallel.device_count(), **found)
