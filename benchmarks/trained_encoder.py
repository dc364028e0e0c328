"""Does MuCIL lead a joint CBM that trains its encoder? This comparison on `cifar20_cpu` has not been run.

MuCIL's paper does not name its CBMs' backbone, but says that the sequential ones fix it after their first stage, so it
trains. The CBM here is examples/finetuned_cbm.py. First try its learning rates, on held-out training images:

    mucil sweep benchmarks/trained_encoder.py --rows trial --seeds 0 --root runs/trials --config.data.path=DATA
    mucil report runs/trials

Then score three seeds on the test images. BEST is the name, among `RATES`, of the best trial with that buffer:

    rows=test-100-mucil,test-100-cbm_joint,test-100-paper,test-100-BEST
    mucil sweep benchmarks/trained_encoder.py --rows $rows --root runs/tests --config.data.path=DATA
    mucil report runs/tests

Repeat that with 20 for 100. The paper keeps 500 exemplars of CIFAR-100, which is 5 a class and 1% of the images. Here
100 are 5 a class, and 20 are 1%.

`paper` shows whether such a CBM forgets as the paper's does, and BEST whether it has to. `frozen` differs from the
others in nothing but the encoder's training; `cbm_joint` also reads the mean patch, and has no augmentation.

A step of 48 images took 5.7 s of CPU in a short run. From that, a trial should take about 32 minutes of CPU and a test
run 41, with 3 GB of memory and 0.4 GB of checkpoints.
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
BUFFERS = (100, 20)
HELD_OUT = {"data.validation_fraction": 0.2, "data.score_on": "validation"}


def get_config() -> ConfigDict:
    config = load_config("cifar20_cpu")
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
