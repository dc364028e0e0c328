"""Does MuCIL lead a joint CBM that trains its encoder? docs/results.md has the scores.

MuCIL's paper does not name its CBMs' backbone, but says that the sequential ones fix it after their first stage, so it
trains. The CBM here is examples/finetuned_cbm.py. The protocol is the first 10 classes of `cifar20_cpu`, at 84 pixels.
First try the CBM's learning rates, on held-out training images:

    rows=trial-50-tenth,trial-50-hundredth,trial-50-thousandth
    mucil sweep benchmarks/trained_encoder.py --rows $rows --seeds 0 --root runs/trials --config.data.path=DATA

Then score the best of them and its rivals on the test images, over three seeds:

    rows=test-50-mucil,test-50-cbm_joint,test-50-frozen,test-50-thousandth
    mucil sweep benchmarks/trained_encoder.py --rows $rows --root runs/tests --config.data.path=DATA

The paper keeps 500 exemplars of CIFAR-100, which is 5 a class and 1% of the images. Here 50 are 5 a class, and 10 are
1%. The rows with 10 have not been run, nor have `paper` and `quick_layers`. `mucil` has the paper's settings.

`frozen` differs from the others in nothing but the encoder's training; `cbm_joint` also reads the mean patch, and has
no augmentation. A run that trains the encoder takes about 5 minutes of a CPU with bfloat16.
"""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from mucil_jax import load_config

load_config(Path(__file__).parents[1] / "examples" / "finetuned_cbm.py")  # It registers the method.

# The learning rates of the two layers, and of the encoder. The paper states only MuCIL's, which is 1e-3.
RATES = {
    "paper": (1e-3, 1e-3),
    "tenth": (1e-3, 1e-4),
    "hundredth": (1e-3, 1e-5),
    "thousandth": (1e-3, 1e-6),
    "quick_layers": (3e-3, 1e-5),
    "frozen": (1e-3, 0.0),
}
BUFFERS = (50, 10)
HELD_OUT = {"data.validation_fraction": 0.2, "data.score_on": "validation"}


def get_config() -> ConfigDict:
    config = load_config("cifar20_cpu")
    config.data.num_classes = 10
    config.image_encoder.size = 84
    config.image_encoder.precision = "bfloat16"
    config.eval.concepts = False
    config.eval.yardsticks = False
    return config


def get_sweep() -> dict[str, dict[str, Any]]:
    trained = {
        name: {"method": "finetuned_cbm", "train.learning_rate": layers, "options.encoder_learning_rate": encoder}
        for name, (layers, encoder) in RATES.items()
    }
    compared = {"mucil": {"method": "mucil"}, "cbm_joint": {"method": "cbm_joint"}} | trained
    rows: dict[str, dict[str, Any]] = {}
    for size in BUFFERS:
        rows |= {f"trial-{size}-{name}": keys | HELD_OUT | {"replay.size": size} for name, keys in trained.items()}
        rows |= {f"test-{size}-{name}": keys | {"replay.size": size} for name, keys in compared.items()}
    return rows
