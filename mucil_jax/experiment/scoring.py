"""Scoring one experience's checkpoint, and keeping the outcome so that a resumed run need not repeat it."""

from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax import storage
from mucil_jax.checkpoints import Checkpoint
from mucil_jax.console import progress
from mucil_jax.errors import MucilError
from mucil_jax.evaluation import accuracy
from mucil_jax.experiment.inputs import Inputs
from mucil_jax.methods.protocol import Method, predict_all


def score(folder: Path, method: Method, checkpoint: Checkpoint, inputs: Inputs, index: int) -> dict[str, Any]:
    """Writes `scores.json` and `predictions.npz` into `folder`, and returns the former."""
    experiences = inputs.benchmark.experiences[: index + 1]
    test = inputs.test.of_classes(range(experiences[-1].stop))
    with progress(f"Scoring experience {index + 1}", len(test)) as advance:
        prediction = predict_all(method.predictor(checkpoint.state.model, checkpoint.known), test.features, advance)
    if not np.isfinite(prediction.class_logits).all():
        raise MucilError(f"The model of experience {index + 1} gives class logits that are NaN or infinite.")
    correct = np.asarray(prediction.class_logits).argmax(axis=1) == test.labels
    scores = {"accuracy": accuracy.by_experience(correct, test.labels, experiences)}
    arrays: dict[str, Any] = {name: values for name, values in prediction._asdict().items() if values is not None}
    storage.discard(folder)
    with storage.staged(folder) as staging:
        storage.write_json(staging / "scores.json", scores)
        np.savez(staging / "predictions.npz", labels=test.labels, **arrays)
    return scores


def saved_scores(folder: Path) -> dict[str, Any] | None:
    return storage.read_json(folder / "scores.json") if folder.is_dir() else None
