"""Warning about a run that is too big for a CPU, before it starts."""

import math
import time

import jax
import jax.numpy as jnp

from mucil_jax.benchmark.inputs import Inputs
from mucil_jax.config.schema import Config
from mucil_jax.methods.abilities import Costly
from mucil_jax.methods.protocol import Method
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import duration

_PAPER_SIZE_FLOPS = 2e10  # For one training image. The paper's model takes about 1e11, and the CPU one 1e9.
_LONG_SECONDS = 2 * 3600
_SHARE_OF_PEAK = 0.6


def _flops_per_second() -> float:
    matrix, best = jnp.ones((1024, 1024)), math.inf
    for _ in range(4):
        start = time.perf_counter()
        (matrix @ matrix).block_until_ready()
        best = min(best, time.perf_counter() - start)
    return _SHARE_OF_PEAK * 2 * 1024**3 / best


def warn_if_slow(config: Config, method: Method, inputs: Inputs, first_experience: int) -> None:
    if jax.default_backend() != "cpu":
        return
    benchmark, flops, per_image = inputs.benchmark, inputs.encoding_flops(), 0.0
    if isinstance(method, Costly):
        for index, classes in list(enumerate(benchmark.experiences))[first_experience:]:
            per_image = method.training_flops(inputs.token_shape, benchmark.bank.known(classes.stop))
            halves = 2 if index and config.replay.size and config.replay.strategy != "none" else 1
            trained = len(inputs.train.of_classes(classes)) * halves * config.train.epochs
            scored = len(inputs.test.of_classes(range(classes.stop)))
            if config.eval.concepts:
                scored = len(inputs.test) + len(inputs.train.of_classes(range(classes.stop)))
            flops += per_image * (trained + scored / 3)
    seconds = flops / _flops_per_second()
    if per_image > _PAPER_SIZE_FLOPS or seconds > _LONG_SECONDS:
        log.warning(
            "This run is sized for a GPU or TPU. On this CPU its estimated time is %s. The configs made for CPUs are "
            "cifar20_cpu, cifar100_cpu, cub100_cpu, cub_captions_cpu and demo.",
            duration(seconds),
        )
