"""Ten kinds of clothing, two at a time, from the Fashion-MNIST photos that come with the package.

    python -m mucil_jax.main --config=configs/demo.py

It is large enough to train every method, so `mucil demo` runs it when it is given a `--config.KEY` flag.
"""

from pathlib import Path

from ml_collections import ConfigDict

from mucil_jax import load_config


def get_config() -> ConfigDict:
    config = load_config(Path(__file__).with_name("cifar20_cpu.py"))
    config.data.name = "demo"
    config.data.num_classes = config.data.train_per_class = config.data.test_per_class = 0
    config.replay.size = 200
    return config
