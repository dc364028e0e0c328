"""Exemplar masking, its four designs and its baselines, on 12 species of `cub_reading_cpu`.

    mucil sweep benchmarks/captions.py --config.data.path=DATA
    mucil report runs/sweeps --metrics avg,faa,exemplars,image_only,text_only

docs/results.md has the methods' scores. These are the variants of `exemplar_masking`, over three seeds:

    Variant                                              Avg.             FAA              Exemplars
    Its other three designs                              0.536 to 0.542   0.338 to 0.354   78 to 81
    Only patches masked (options.text_threshold=1e-30)   0.587            0.457 ± 0.035    78
    Only words masked                                    0.546            0.346 ± 0.024    36

The two that mask one modality were chosen with test scores in view. Masking words saves almost nothing, since a text is
under 2% of a sample's bytes.

There are 240 training and 349 test images. Every method with exemplars has the bytes of three samples a class. The text
matters: on all species at once, `ssf` reaches 0.480 from text, 0.572 from images and 0.613 from both.

`exemplar_masking` and `ssf` were tried with 3 budgets, one other threshold, and 3 pairs of learning rate and
`train.tuning_scale`, on held-out training images; with the paper's pair, `ssf` is at chance.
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
    "cim": {"options.mask_steps": 0},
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
        "why-ssf": {**HELD_OUT, "method": "ssf"},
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
