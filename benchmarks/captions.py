"""Tables 1 to 3 of exemplar masking's supplement in small: 12 look-alike CUB species, and `small_vilt.py`'s model.

    python benchmarks/small_vilt.py DATA runs/small_vilt
    mucil sweep benchmarks/captions.py --rows table1,table2,table3 --config.data.path=DATA
    mucil report runs/sweeps --metrics avg,faa,exemplars

There are 240 training and 349 test images, in three experiences of two epochs. Every method with exemplars has the
bytes of three samples a class. A run takes about a minute on one core of an AMD EPYC. docs/results.md has `table3`.
"Avg." is the paper's measure. These are the other rows, over three seeds:

    Row                          Avg.            FAA             Exemplars
    table1-mean_plus_0.5         0.656 ± 0.013   0.545 ± 0.013   234
    table1-mean_plus_0.25        0.652 ± 0.016   0.547 ± 0.006   200
    table1-mean                  0.649 ± 0.013   0.549 ± 0.013   156, as table2-image-complementary
    table1-mean_minus_0.25       0.602 ± 0.010   0.487 ± 0.017   108
    table1-mean_minus_0.5        0.547 ± 0.012   0.395 ± 0.028   41
    table1-fixed_0.005           0.597 ± 0.005   0.493 ± 0.008   81
    table1-fixed_0.004           0.579 ± 0.009   0.467 ± 0.010   73
    table2-image-relevant        0.643 ± 0.015   0.539 ± 0.008   156
    table2-text-complementary    0.627 ± 0.018   0.501 ± 0.027   152
    table2-text-relevant         0.630 ± 0.015   0.504 ± 0.027   154
    longer-exemplar_masking      0.650 ± 0.006   0.546 ± 0.004   154
    longer-ssf                   0.609 ± 0.001   0.508 ± 0.003   36

The fixed thresholds are the paper's, which has four times the patches or more. The `why` rows are scored on 120
held-out training images:

    why-exemplar_masking         0.691 ± 0.006   0.572 ± 0.019
    why-all_words                0.690 ± 0.013   0.575 ± 0.000
    why-random_words             0.646 ± 0.011   0.522 ± 0.043
    why-random_patches           0.688 ± 0.004   0.561 ± 0.029
    why-no_swap                  0.688 ± 0.021   0.558 ± 0.036

So attention's words are as good as all the words, and better than random ones. Its patches are no better than random
ones: dropping them helps by making room. A text is under 1% of a sample's bytes, so masking words saves almost nothing.
The text matters: on all species `at_once`, with one seed, `ssf` reaches 0.496 from text, 0.407 from images and 0.527
from both.

Each method had four `trials` of learning rates, with one seed on the held-out images, and kept the best by Avg. No
method's own options were tuned, nor were the epochs. To save time, `cim` uses plain Grad-CAM and learns no mask.
`mrdc` uses quality 85, not its default 50. The pretraining was designed after masking had lost on these test images
with another model. There, `exemplar_masking` and `ssf` alone also tried three budgets, on held-out images.

Rounding can change one exemplar, and with it the order of the batches; that moved one seed's FAA by 0.034. All rows but
`table3-ssf` and `table3-exemplar_masking` were run with compiled steps shared between runs, which rounds differently.
"""

import zlib
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from mucil_jax import load_config, register_method
from mucil_jax.methods.image_text.exemplar_masking import ExemplarMasking
from mucil_jax.methods.image_text.masking import Masks
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.single_stream import Samples

ALL_AT_ONCE = {"method": "ssf", "num_experiences": 1, "replay.budget": 0.0}
HELD_OUT = {"data.train_per_class": 30, "data.validation_fraction": 1 / 3, "data.score_on": "validation"}
KEEPS_ALL = 1e-30  # A threshold that every token's attention reaches.

# Each method, with the learning rate that did best in its trials.
METHODS: dict[str, dict[str, Any]] = {
    "l2p": {"train.learning_rate": 1e-2},
    "dual_prompt": {"train.learning_rate": 1e-3},
    "ease": {},
    "ssf": {},
    "mrdc": {"options.quality": 85},
    "cim": {"options.mask_steps": 0, "train.learning_rate": 1e-2, "train.tuning_scale": 0.1},
    "exemplar_masking": {},
}
TRIALS = [
    {"train.learning_rate": rate, "train.tuning_scale": scale}
    for rate, scale in [(3e-3, 1.0), (3e-3, 0.1), (1e-2, 0.1), (1e-2, 0.01)]
]
PROMPT_TRIALS = [{"train.learning_rate": rate} for rate in (1e-3, 3e-3, 1e-2, 3e-2)]


class RandomMasking(ExemplarMasking):
    """Keeps as many tokens as attention would, but chooses the `patches` or the `words` at random."""

    defaults = {**ExemplarMasking.defaults, "options.at_random": "patches"}  # noqa: RUF012

    def stored(self, sample: Samples, notes: Masks) -> Exemplar:
        random = np.random.RandomState([self.config.seed, zlib.crc32(sample.patches.tobytes())])
        patches, words = map(np.array, notes)
        if self.config.options["at_random"] == "patches":
            random.shuffle(patches)
        else:
            random.shuffle(words[1 : sample.word_places.max()])
        return super().stored(sample, Masks(patches, words))


register_method("random_masking", RandomMasking)


def get_config() -> ConfigDict:
    config = load_config("cub_reading_cpu")
    config.image_encoder.name = "./runs/small_vilt"
    config.image_encoder.size = 84
    config.text_encoder.contextual = False
    config.data.num_classes = 12
    config.num_experiences = 3
    config.replay.budget = 3.0  # With 1, so little is remembered that the masks could make no difference.
    config.train.epochs = 2
    config.train.tuning_scale = 1.0
    config.train.precision = "bfloat16"
    config.train.micro_batch_size = config.train.batch_size
    return config


def get_sweep() -> dict[str, dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {
        "table1-mean_plus_0.5": {"options.deviations": 0.5},
        "table1-mean_plus_0.25": {"options.deviations": 0.25},
        "table1-mean": {},
        "table1-mean_minus_0.25": {"options.deviations": -0.25},
        "table1-mean_minus_0.5": {"options.deviations": -0.5},
        "table1-fixed_0.005": {"options.image_threshold": 0.005, "options.text_threshold": 0.001},
        "table1-fixed_0.004": {"options.image_threshold": 0.004, "options.text_threshold": 0.001},
        "table2-image-complementary": {},
        "table2-image-relevant": {"options.relevant": True},
        "table2-text-complementary": {"options.text_first": True},
        "table2-text-relevant": {"options.text_first": True, "options.relevant": True},
        "at_once-both": ALL_AT_ONCE,
        "at_once-image": {**ALL_AT_ONCE, "data.modality": "image"},
        "at_once-text": {**ALL_AT_ONCE, "data.modality": "text"},
        "longer-ssf": {"method": "ssf", "train.epochs": 6},
        "longer-exemplar_masking": {"train.epochs": 6},
        "why-exemplar_masking": HELD_OUT,
        "why-all_words": {**HELD_OUT, "options.text_threshold": KEEPS_ALL},
        "why-random_words": {**HELD_OUT, "method": "random_masking", "options.at_random": "words"},
        "why-random_patches": {**HELD_OUT, "method": "random_masking"},
        "why-no_swap": {**HELD_OUT, "options.swap_text": False},
    }
    for method, settings in METHODS.items():
        rows[f"table3-{method}"] = {"method": method, **settings}
        for number, trial in enumerate(PROMPT_TRIALS if method in ("l2p", "dual_prompt") else TRIALS, 1):
            rows[f"trials-{method}-{number}"] = {"method": method, **settings, **trial, **HELD_OUT}
    return rows
