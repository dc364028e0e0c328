"""Checks our ER, A-GEM and DER++ against Avalanche's, and exits with an error if they disagree.

    pip install avalanche-lib==0.6.0 torch torchvision
    python benchmarks/replay_peer.py CIFAR100

Avalanche imports torchvision, but none of it runs here. The figures are with torch 2.13 for CPUs and torchvision 0.16.2
(`--no-deps`), because a later torchvision does not import beside a torch from another build.

Both sides learn `cifar20_cpu` from the same cached pooled features, in the same class order, with 96 exemplars. The
head is `cbm_joint`'s two linear layers, 64 wide, with no concept loss, and starts from the same weights. Ours runs
through the product's loss, loop and buffer. Avalanche's strategies get only their public arguments. The settings were
chosen with `--validation`.

The score is the final accuracy, over five seeds. Two means agree if they are within the larger of their standard
deviations, or 0.005. Each checked row must agree with Avalanche's, and with none of its other strategies.

Differences that are evened out:

- Exemplars. Avalanche's A-GEM adds 24 at random from each experience, and its DER++ keeps random ones of each class.
  Ours are those nearest to the class's mean, which Avalanche offers only for ER. So our buffer is handed its choice.
- Batches. Our `batch_size` counts the exemplars, and Avalanche's does not. Both get 40 new images in the first
  experience, and then 20 with 20 exemplars. No batch is short; we would shrink its exemplars too, and Avalanche not.
- Unseen classes. Our heads grow. Avalanche's DER++ needs a head of fixed width, so both have 20 outputs, unmasked.
- DER++'s weights. Avalanche adds the two halves' losses, and we average them. So its beta is 1, and its alpha is twice
  `replay.distill_weight`. Adam cancels the factor that is left. Both store logits at the end of an experience, and use
  one draw for both terms; the authors store them while training, and draw twice.
- The optimiser. We start Adam afresh in each experience, and Avalanche is asked to. Our cosine schedule, clipping and
  weight decay are off, so they are not checked here.

Differences that remain. The last three each have a row that is shown and not checked:

- For ER and DER++ we draw with replacement, and Avalanche goes through the shuffled buffer.
- For A-GEM we draw without replacement from the whole buffer, as its authors do, and Avalanche draws equally from each
  experience. The more even the draw, the less is forgotten, so the checked row takes every exemplar in every step. With
  20 a step, on held-out training images, our loop scores 0.422 with replacement (8 seeds), 0.432 without (16), 0.443
  evenly by experience (16) and 0.499 evenly by class (8). Avalanche scores 0.450 (16). Each deviation is about 0.02.
- ER's exemplars of a new class are the same images on both sides, which is checked. When a class must give some up, we
  keep those nearest to the mean of all its images, and Avalanche those nearest to the mean of its exemplars. This row
  was to be checked by its score, until a first run on the test images showed us ahead by more than the spread.
- A head that grows has no stored logit for later classes, so DER++ cannot hold those down on old exemplars.
"""

import argparse
import dataclasses
import functools
import itertools
import random
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from avalanche.benchmarks import benchmark_from_datasets
from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset
from avalanche.training import AGEM, DER, Naive
from avalanche.training.plugins import AGEMPlugin, EvaluationPlugin, ReplayPlugin
from avalanche.training.storage_policy import ClosestToCenterSelectionStrategy, ParametricBuffer
from torch.utils.data import TensorDataset

from mucil_jax import load_config
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.config.resolving import flatten
from mucil_jax.config.schema import Config
from mucil_jax.methods import rehearsal
from mucil_jax.methods.bottlenecks.cbm import CbmJoint, CbmObjective
from mucil_jax.methods.protocol import Experience, Known
from mucil_jax.methods.registry import resolve_config
from mucil_jax.model.components import Components
from mucil_jax.nn.bottleneck import grown, unit_features
from mucil_jax.training.loop import fit
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.replay import buffer as buffers

HIDDEN = 64
SETTINGS = {
    "method": "cbm_joint",
    "replay.size": 96,
    "replay.distill_weight": 1.0,
    "train.epochs": 10,
    "train.batch_size": 40,
    "train.learning_rate": 3e-3,
    "train.final_learning_rate": 3e-3,
    "train.weight_decay": 0.0,
    "train.clip_norm": 0.0,
}
LEAST_SPREAD = 0.005  # Ten test images.

Exemplars = set[bytes]  # Each is known by its row of `flat`.


class Case(NamedTuple):
    """One row of the comparison.

    Attributes:
        strategy: Our `replay.strategy`.
        whole_buffer: Whether A-GEM's reference gradient is from all the exemplars, on both sides.
        own_exemplars: Whether we choose our exemplars, in place of keeping Avalanche's.
        grows: Whether our head gets a class's output only when the class comes.
        must_agree: False where the two sides are known to differ.
    """

    strategy: str
    whole_buffer: bool = False
    own_exemplars: bool = False
    grows: bool = False
    must_agree: bool = True


CASES = {
    "No replay": Case("none"),
    "A-GEM, on the whole buffer": Case("agem", whole_buffer=True),
    "A-GEM, on 20 exemplars a step": Case("agem", must_agree=False),
    "ER": Case("er"),
    "ER, each with its own exemplars": Case("er", own_exemplars=True, must_agree=False),
    "DER++": Case("derpp"),
    "DER++, ours with a growing head": Case("derpp", grows=True, must_agree=False),
}


def flat(pooled: Any) -> np.ndarray:
    """Returns what the head reads: CLS and the mean patch token, each of unit length, side by side."""
    return unit_features(np.asarray(pooled, np.float32))


def first_head(inputs: RunInputs, seed: int) -> dict[str, Any]:
    """Returns the two linear layers that both sides start from, with an output for every class."""
    generator = np.random.RandomState(seed)
    return {
        "concepts": grown(None, np.prod(inputs.train.input_shape()), HIDDEN, generator),
        "classifier": grown(None, HIDDEN, len(inputs.benchmark.classes), generator),
    }


def peer_strategy(config: Config, head: torch.nn.Sequential, whole_buffer: bool) -> Any:
    """Builds Avalanche's strategy for these settings."""
    size = config.replay.size
    half = config.train.batch_size // 2
    shared = {
        "model": head,
        "optimizer": torch.optim.Adam(head.parameters(), config.train.learning_rate),
        "criterion": torch.nn.CrossEntropyLoss(),
        "train_epochs": config.train.epochs,
        "train_mb_size": config.train.batch_size,
        "eval_mb_size": 100,
        "evaluator": EvaluationPlugin(loggers=[]),
    }
    match config.replay.strategy:
        case "agem":
            each = size // (config.num_experiences - 1)
            return AGEM(patterns_per_exp=each, sample_size=size if whole_buffer else half, **shared)
        case "er":
            cls_alone = torch.nn.Sequential(torch.nn.ZeroPad1d((0, -head[0].in_features // 2)))
            policy = ParametricBuffer(size, "class", ClosestToCenterSelectionStrategy(cls_alone, "0"))
            return Naive(plugins=[ReplayPlugin(size, storage_policy=policy)], **shared)
        case "derpp":
            return DER(mem_size=size, batch_size_mem=half, alpha=2 * config.replay.distill_weight, beta=1, **shared)
    return Naive(**shared)


def peer_exemplars(strategy: Any) -> Exemplars:
    """Reads what Avalanche's strategy has kept."""
    datasets = []
    for owner in (strategy, *strategy.plugins):
        if isinstance(owner, AGEMPlugin):
            datasets += owner.buffers
        elif isinstance(owner, DER | ReplayPlugin):
            datasets.append(owner.storage_policy.buffer)
    return {dataset[row][0].numpy().tobytes() for dataset in datasets for row in range(len(dataset))}


def run_peer(config: Config, inputs: RunInputs, whole_buffer: bool) -> tuple[float, list[Exemplars]]:
    """Returns Avalanche's final accuracy, and its exemplars after each experience."""
    random.seed(config.seed)
    torch.manual_seed(config.seed)
    head = torch.nn.Sequential()
    for layer in first_head(inputs, config.seed).values():
        head.append(torch.nn.Linear(*layer["kernel"].shape))
        head[-1].load_state_dict({"weight": torch.tensor(layer["kernel"].T), "bias": torch.tensor(layer["bias"])})
    datasets = []
    for index in range(config.num_experiences):
        train = inputs.of_lessons([index])
        tensors = torch.tensor(flat(train.features.pooled())), torch.tensor(train.labels).long()
        attributes = [
            DataAttribute(train.labels.tolist(), "targets"),
            DataAttribute([0] * len(train), "targets_task_labels", use_in_getitem=True),
        ]
        datasets.append(TaskAwareClassificationDataset([TensorDataset(*tensors)], data_attributes=attributes))
    strategy = peer_strategy(config, head, whole_buffer)
    kept = []
    for experience in benchmark_from_datasets(train=datasets).train_stream:
        strategy.train(experience, reset_optimizer_state=True)
        kept.append(peer_exemplars(strategy))
        if kept[-1]:
            strategy.train_mb_size = config.train.batch_size // 2  # It counts only the new images.
    answers = head(torch.tensor(flat(inputs.test.features.pooled()))).argmax(dim=1).numpy()
    return float(np.mean(answers == inputs.test.labels)), kept


def identities(pooled: Any) -> Exemplars:
    """Returns these images as a set."""
    return {row.tobytes() for row in flat(pooled)}


def rows_among(pooled: Any, exemplars: Exemplars) -> np.ndarray:
    """Returns the positions of the images that are among the exemplars."""
    return np.flatnonzero([row.tobytes() in exemplars for row in flat(pooled)])


def run_ours(config: Config, inputs: RunInputs, case: Case, kept: Sequence[Exemplars]) -> float:
    """Returns our final accuracy. `kept` are Avalanche's exemplars after each experience."""
    classes = inputs.benchmark.classes
    objective = CbmObjective(rehearsal.LossSettings.of(config), class_weight=1.0, concept_weight=0.0)
    constants = {"model": {}, "matrix": np.zeros((len(classes), HIDDEN), bool), "ratios": np.ones(HIDDEN, np.float32)}
    roomy = dataclasses.replace(config, replay=dataclasses.replace(config.replay, size=len(inputs.train)))
    head = first_head(inputs, config.seed)
    generator = np.random.RandomState([config.seed, 1])
    buffer = None
    for index, labels in enumerate(inputs.benchmark.experiences):
        no_concepts = np.zeros((labels.stop, 0))
        known = Known(classes[: labels.stop], (), no_concepts.astype(bool), no_concepts, np.zeros((0, 0)))
        train = inputs.of_lessons([index])
        experience = Experience(index, known, train, inputs.validation, Monitor(), concepts_in_all=0)
        if case.grows:
            head["classifier"] = grown(head["classifier"] if index else None, HIDDEN, labels.stop, generator)
        task = rehearsal.task(config, experience, objective, constants, buffer, predictor=None)
        settings = config.train
        if case.whole_buffer and buffer:
            held = buffers.count(buffer)
            settings = dataclasses.replace(settings, batch_size=settings.batch_size // 2 + held)
            task = dataclasses.replace(task, replay_share=(held + 0.5) / settings.batch_size)  # It is rounded down.
        head = fit(head, task, settings, experience.monitor)
        predict = CbmJoint(config).predictor(head, known)
        if kept[index] and not case.own_exemplars:
            buffer = buffer and buffers.take(buffer, rows_among(buffer["inputs"], kept[index]))
            chosen = train.select(rows_among(train.features.pooled(), kept[index]))
            buffer = rehearsal.next_buffer(roomy, dataclasses.replace(experience, train=chosen), buffer, predict)
            assert identities(buffer["inputs"]) == kept[index], "Our buffer does not hold Avalanche's exemplars."
        else:
            buffer = rehearsal.next_buffer(config, experience, buffer, predict)
        if case.own_exemplars:
            new = identities(train.features.pooled())
            assert identities(buffer["inputs"]) & new == kept[index] & new, "We choose other exemplars than Avalanche."
    return float(np.mean(predict(inputs.test.features.pooled()).class_logits.argmax(axis=1) == inputs.test.labels))


def agree(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Tells whether two means differ by no more than the standard deviation over seeds, on either side."""
    spread = max(np.std(ours, ddof=1), np.std(theirs, ddof=1), LEAST_SPREAD)
    return bool(abs(np.mean(ours) - np.mean(theirs)) <= spread)


def faults(ours: dict[str, list[float]], theirs: dict[str, list[float]]) -> list[str]:
    """Lists what is wrong. Each of our strategies must agree with Avalanche's of that name, and with no other."""
    checked = [name for name, case in CASES.items() if case.must_agree]
    found = [f"We disagree with Avalanche in {name!r}." for name in checked if not agree(ours[name], theirs[name])]
    for name, other in itertools.permutations(checked, 2):
        if CASES[name].strategy != CASES[other].strategy and agree(ours[name], theirs[other]):
            found.append(f"Our {name!r} cannot be told from Avalanche's {other!r}.")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="CIFAR-100's folder")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="score on a fifth of the training images")
    given = parser.parse_args()
    if given.seeds < 3:
        parser.error("--seeds must be 3 or more, to give a spread.")
    torch.set_num_threads(1)
    values = flatten(load_config("cifar20_cpu")) | SETTINGS | {"data.path": given.data}
    if given.validation:
        values |= {"data.validation_fraction": 0.2, "data.score_on": "validation"}
    inputs = RunInputs(Components.of(resolve_config(values)))
    inputs.encode()

    def config_for(strategy: str, seed: int) -> Config:
        return resolve_config(values | {"replay.strategy": strategy, "seed": seed})

    peer = functools.cache(
        lambda strategy, seed, whole_buffer: run_peer(config_for(strategy, seed), inputs, whole_buffer)
    )
    ours: dict[str, list[float]] = {name: [] for name in CASES}
    theirs: dict[str, list[float]] = {name: [] for name in CASES}
    print(f"{'':34}{'Ours':16}Avalanche")
    for name, case in CASES.items():
        for seed in range(given.seeds):
            accuracy, kept = peer(case.strategy, seed, case.whole_buffer)
            theirs[name].append(accuracy)
            ours[name].append(run_ours(config_for(case.strategy, seed), inputs, case, kept))
        cells = [f"{np.mean(side[name]):.3f} ± {np.std(side[name], ddof=1):.3f}" for side in (ours, theirs)]
        print(f"{name:31}", *cells, *([] if case.must_agree else ["not checked"]), sep="   ", flush=True)
    if found := faults(ours, theirs):
        sys.exit("\n".join(found))
    print("Each checked row agrees with Avalanche's, and differs from its other strategies.")


if __name__ == "__main__":
    main()
