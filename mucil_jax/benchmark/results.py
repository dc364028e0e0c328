"""Writing a run's `results.json` and `predictions.jsonl`."""

import importlib.metadata
import json
import platform
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from mucil_jax import __version__
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.benchmark.plugins import code_versions
from mucil_jax.benchmark.scoring import PREDICTIONS
from mucil_jax.benchmark.workdir import Workdir
from mucil_jax.evaluation import accuracy
from mucil_jax.evaluation.concepts import relationship_forgetting
from mucil_jax.model import checkpoints, migration
from mucil_jax.model.settings import with_absolute_paths
from mucil_jax.runtime import parallel, storage


def write_results(workdir: Workdir, inputs: RunInputs, scores: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Writes both files from the scores of each finished lesson, and returns the results."""
    config = inputs.components.config
    benchmark = inputs.benchmark
    record = workdir.record()
    headers = [checkpoints.read_header(workdir.checkpoint(index)) for index in range(len(scores))]
    last_of_each = list({index // benchmark.lessons_each: entry for index, entry in enumerate(scores)}.values())
    matrix = [entry["accuracy"] for entry in last_of_each]
    train_sizes, sizes = (
        np.bincount(inputs.experience_of(it), minlength=len(benchmark.experiences)).tolist()
        for it in (inputs.train, inputs.test)
    )
    seen = accuracy.on_seen_images(matrix, sizes)
    results = {
        "format_version": migration.RUN_FORMAT,
        "complete": len(scores) == benchmark.lessons,
        "faa": accuracy.final_average_accuracy(matrix),
        "af": accuracy.average_forgetting(matrix),
        "af_from_best": accuracy.average_forgetting(matrix, from_best=True),
        "average_incremental_accuracy": accuracy.average_incremental_accuracy(matrix),
        "accuracy_matrix": matrix,
        "seen_accuracy": {"by_experience": seen, "average": accuracy.mean(seen), "last": seen[-1]},
        "anytime_accuracy": _anytime(scores, benchmark.lesson_of, sizes) if config.scenario == "online" else None,
        "calibration_error": scores[-1]["final"]["calibration_error"],
        "yardsticks": scores[-1]["final"].get("yardsticks"),
        "concepts": _concept_results(last_of_each, len(benchmark.experiences)),
        "modalities": scores[-1]["final"].get("modalities"),
        "masks": scores[-1]["final"].get("masks"),
        "texts": inputs.texts,
        "scored_on": config.data.score_on,
        "class_order": list(benchmark.classes),
        "class_concepts": benchmark.catalog.lists_by_name(),
        "experiences": [
            {
                "classes": list(benchmark.classes[classes.start : classes.stop]),
                "domain": benchmark.domains[index] if benchmark.domains else None,
                "known_concepts": len(benchmark.catalogs[index].concepts),
                "train_images": train_sizes[index],
                "test_images": sizes[index],
            }
            for index, classes in enumerate(benchmark.experiences)
        ],
        "stored_exemplars": headers[-1]["exemplars"],
        "memory_bytes": headers[-1]["memory_bytes"],
        "budget_bytes": headers[-1]["info"].get("budget_bytes"),
        "learning_seconds": sum(header["seconds"] for header in headers),
        "resumed_from": record["resumed_from"],
        "config": json.loads(json.dumps(with_absolute_paths(config))),  # As it reads back: tuples become lists.
        "encoders": inputs.components.encoders.versions(),
        "adaptation": inputs.components.adaptation.figures() if inputs.components.adaptation else None,
        "content": inputs.content(),
        "code": code_versions(config),
        "name": record["name"],
        "versions": _versions(),
        "devices": parallel.describe_devices(),
    }
    _write_predictions(workdir, inputs, len(scores) - 1)
    storage.write_json(workdir.path / "results.json", results)
    return results


def _anytime(scores: Sequence[dict[str, Any]], lesson_of: np.ndarray, sizes: Sequence[int]) -> dict[str, Any]:
    """Gathers the accuracy on the test images of the classes so far, after each lesson of an online run."""
    each = accuracy.on_seen_images([entry["accuracy"] for entry in scores], sizes)
    images = np.bincount(lesson_of).cumsum()[: len(scores)].tolist()
    return {"images": images, "by_lesson": each, "average": accuracy.mean(each)}


def _concept_results(scores: Sequence[dict[str, Any]], experiences: int) -> dict[str, Any] | None:
    """Gathers the concept measures. Every concept method has every key, with None where one does not apply."""
    if "concepts" not in scores[-1]["final"]:
        return None
    linear_accuracies = [entry["linear_accuracy"] for entry in scores]
    forgetting = relationship_forgetting(linear_accuracies)
    unseen = [entry["unseen"] for entry in scores]
    final = scores[-1]["final"]["concepts"]
    return {
        "ccrf": accuracy.mean(forgetting),
        "ccrf_by_experience": forgetting,
        "la_matrix": linear_accuracies,
        "unseen_average_precision": accuracy.mean(entry["average_precision"] for entry in unseen),
        "unseen_constant_guess": accuracy.mean(entry["constant_guess"] for entry in unseen),
        **dict.fromkeys(("grounding_similarity", "similarity_error", "localisation", "heat_maps")),
        **final,
        "auc": final["auc"] | _unseen_auc(unseen, experiences) if final["auc"] else None,
    }


def _unseen_auc(unseen: Sequence[dict[str, Any]], experiences: int) -> dict[str, Any]:
    """Gathers the AUC on classes not yet learned: after each experience, and after half of them, rounded down."""
    each = [entry["auc"] for entry in unseen]
    half = experiences // 2
    return {"listed_unseen": each[half - 1] if 0 < half <= len(each) else None, "listed_unseen_by_experience": each}


def _versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "pillow")
    found = {name: importlib.metadata.version(name) for name in libraries}
    return {"mucil_jax": __version__, "python": platform.python_version()} | found


def _write_predictions(workdir: Workdir, inputs: RunInputs, experience: int) -> None:
    with np.load(workdir.scores(experience) / PREDICTIONS) as saved:
        labels = saved["labels"]
        probabilities = np.asarray(jax.nn.softmax(saved["class_logits"]))
    classes = inputs.benchmark.classes
    # The split is sorted by experience, so the images that were scored come first.
    lines = (
        {
            "image": image.name,
            "label": classes[label],
            "predicted": classes[row.argmax()],
            "probability": float(row.max()),
        }
        for image, label, row in zip(inputs.test.features.images, labels, probabilities, strict=False)
    )
    text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    storage.write_text(workdir.path / "predictions.jsonl", text)
