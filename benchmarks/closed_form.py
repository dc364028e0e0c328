"""Tries changes to the ridge classifier's input and width, on training images alone.

python benchmarks/closed_form.py MODEL FOLDER    MODEL gives the encoder; FOLDER has a folder for each class

Each accuracy is by leave-one-out, on the last images of each class, and has the penalty that the product would choose.

On the training images of the adapted `cifar100_cpu`, with `--skip 10`, more random features, earlier blocks and mirror
images each add under 0.01. So the product uses none of them.
"""

import argparse
from pathlib import Path

import jax
import numpy as np

from mucil_jax.encoders.vision import VisionTransformer
from mucil_jax.files.images import file_image
from mucil_jax.methods.closed_form import ridge
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.nn.bottleneck import unit_features

BLOCKS = 3  # Before the last.


def encoded(model: Path, paths: list[Path]) -> np.ndarray:
    """Returns (plain or mirrored, image, part, width). The parts are CLS, the mean patch, and earlier blocks' CLS."""
    saved = ModelFolder(model).read(lambda revision: revision.saved.model)
    encoders = Components.of(saved.config, saved).encoders.frozen()
    base = encoders.image
    network = VisionTransformer(base.spec, has_adapters=saved.tuned_encoder is not None)
    names = [f"block_{base.spec.depth - 2 - index}" for index in range(BLOCKS)]

    @jax.jit
    def parts(params: dict[str, object], pixels: jax.Array) -> jax.Array:
        inputs = base.preprocessing.normalise(pixels)
        tokens, state = network.apply({"params": params}, inputs, capture_intermediates=True)
        earlier = [state["intermediates"][name]["__call__"][0][:, 0] for name in names]
        return jax.numpy.stack([tokens[:, 0], tokens[:, 1:].mean(axis=1), *earlier], axis=1)

    params = jax.device_put(encoders.tuned_image().params)
    pixels = np.stack([base.preprocess(file_image(path, path.name).load()) for path in paths])
    batches = np.array_split(np.concatenate([pixels, pixels[:, :, ::-1]]), len(pixels) // 5)
    return np.stack(np.split(np.concatenate([parts(params, batch) for batch in batches]), 2))


def accuracies(parts: np.ndarray, labels: np.ndarray, width: int) -> str:
    """Gives the accuracy with the chosen penalty, and with the best of all those that it is chosen from."""
    inputs = unit_features(parts.astype(np.float64))
    features = np.maximum(inputs @ ridge.random_projection(0, inputs.shape[1], width), 0)
    values, vectors = np.linalg.eigh(features @ features.T)
    targets = np.eye(labels.max() + 1)[labels]
    projected = vectors.T @ targets

    def left_out(penalty: float) -> float:
        inverse = vectors / (values + penalty)
        scores = targets - inverse @ projected / (inverse * vectors).sum(axis=1, keepdims=True)
        return (scores.argmax(axis=1) == labels).mean()

    chosen = ridge._cross_validated(values, values * (projected**2).sum(axis=1), len(labels))
    best = max(left_out(penalty) for penalty in ridge._PENALTIES * values.mean())
    return f"{left_out(chosen):.3f}; with the best penalty {best:.3f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--per-class", type=int, default=20)
    parser.add_argument("--skip", type=int, default=0, help="leave out so many classes, which adapters trained on")
    given = parser.parse_args()
    by_class = [sorted(it.iterdir())[-given.per_class :] for it in sorted(given.folder.iterdir())[given.skip :]]
    classes = np.repeat(np.arange(len(by_class)), [len(own) for own in by_class])
    plain, mirrored = encoded(given.model, [path for own in by_class for path in own])
    usual = plain[:, :2]
    for title, (tried, size) in {
        "CLS and the mean patch": (usual, ridge.WIDTH),
        "CLS alone": (plain[:, :1], ridge.WIDTH),
        "With the CLS of the block before": (plain[:, :3], ridge.WIDTH),
        "With the CLS of three blocks before": (plain, ridge.WIDTH),
        "Averaged with the mirror image": (usual + mirrored[:, :2], ridge.WIDTH),
        "Width 10,000": (usual, 10_000),
    }.items():
        print(f"{title}: {accuracies(tried, classes, size)}", flush=True)
