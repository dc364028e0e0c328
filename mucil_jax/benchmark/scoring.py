"""Scoring one experience's checkpoint, and keeping the outcome so that a resumed run need not repeat it."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

from mucil_jax.benchmark.inputs import Inputs
from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.evaluation import accuracy, concepts, examples, interventions, localisation, probes
from mucil_jax.evaluation import reference_classifiers as yardsticks
from mucil_jax.evaluation.heads import available_heads
from mucil_jax.methods.abilities import Grounded, Locating, Masking
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.image_text import modalities
from mucil_jax.methods.protocol import Examples, Method, predict_all
from mucil_jax.model import familiarity, holdout
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.nn.outputs import Head, Prediction, neurons
from mucil_jax.runtime import hosts, stopping, storage
from mucil_jax.runtime.progress import progress

Scores = dict[str, Any]

_EMBEDDINGS_AT_ONCE = 2**17


def _basis(config: Config, inputs: Inputs) -> dict[str, Any]:
    return dataclasses.asdict(config.eval) | {"test images": inputs.content()["test images"]}


@hosts.leading
def saved_scores(folder: Path, config: Config, inputs: Inputs, is_last: bool) -> Scores | None:
    """An earlier outcome, if it holds all that is wanted now."""
    saved = storage.read_json(folder / "scores.json") if folder.is_dir() else None
    is_enough = saved and saved["basis"] == _basis(config, inputs) and (not is_last or "final" in saved)
    return saved if is_enough else None


def saved_probe(folder: Path) -> Head | None:
    if not (folder / "probe.npz").is_file():
        return None
    with np.load(folder / "probe.npz") as arrays:
        return Head(**arrays)


class Scorer:
    """Scores the model of experience `index`. The last one gets the measures that are taken only once, too."""

    def __init__(self, config: Config, method: Method, checkpoint: Checkpoint, inputs: Inputs, index: int) -> None:
        self._config, self._method, self._inputs = config, method, inputs
        self._model, self._known = checkpoint.state.model, checkpoint.known
        self._experiences = inputs.benchmark.experiences[: index + 1]
        self._concept_counts = [inputs.benchmark.bank.known(classes.stop) for classes in self._experiences]
        self._seen = range(len(self._known.classes))
        self._test = inputs.test.of_classes(self._seen)
        self._predictor = method.predictor(self._model, self._known)
        self._prediction = self._predict(self._test, "test images")
        self._has_concepts = config.eval.concepts and self._prediction.concept_scores is not None

    def write(self, folder: Path, is_last: bool) -> Scores:
        """Writes `scores.json` and `predictions.npz` into `folder`, and returns the former."""
        scores = {"basis": _basis(self._config, self._inputs), "accuracy": self._accuracy(self._predicted)}
        if self._has_concepts:
            scores |= {"linear_accuracy": self._linear_accuracies(), "unseen": self._on_unseen_classes()}
        if is_last:
            scores["final"] = self._final()
        self._save(folder, scores, is_last)
        return scores

    @hosts.leading
    def _save(self, folder: Path, scores: Scores, is_last: bool) -> None:
        arrays: dict[str, Any] = {"labels": self._test.labels, "class_logits": self._prediction.class_logits}
        if self._prediction.concept_scores is not None:
            arrays["concept_scores"] = self._prediction.concept_scores.astype(np.float16)
        probe = self._probe if self._has_concepts and is_last else saved_probe(folder) if is_last else None
        storage.discard(folder)
        with storage.staged(folder) as staging:
            storage.write_json(staging / "scores.json", scores)
            np.savez(staging / "predictions.npz", **arrays)
            if is_last and self._method.input != "samples":
                self._save_familiarity(staging)
            if probe:
                parts: dict[str, Any] = {key: value for key, value in vars(probe).items() if key != "reads"}
                np.savez(staging / "probe.npz", **parts)

    def _save_familiarity(self, folder: Path) -> None:
        """With it, the workdir can say as a model that an image is unfamiliar."""
        train = self._inputs.train.of_classes(self._seen)
        pooled, labels = train.features.pooled(), train.labels
        statistics = ridge.Sums.empty(pooled[0].size).added(ridge.normalised_chunks(pooled), labels, len(self._seen))
        groups = holdout.groups(pooled, labels, [""] * len(labels), statistics)
        familiarity.save(folder, familiarity.calibrate(statistics, pooled, labels, groups, None), statistics)

    def _predict(self, images: Examples, kind: str) -> Prediction:
        with progress(f"Scoring experience {len(self._experiences)}, {kind}", len(images)) as advance:

            def advance_or_stop(count: int) -> None:
                advance(count)
                stopping.check()

            prediction = predict_all(self._predictor, images.features, advance_or_stop)
        if not all(np.isfinite(values).all() for values in jax.tree.leaves(prediction)):
            raise MucilError(f"The model of experience {len(self._experiences)} predicts NaN or infinite values.")
        return prediction

    @property
    def _predicted(self) -> np.ndarray:
        return np.asarray(self._prediction.class_logits).argmax(axis=1)

    def _accuracy(self, predicted: np.ndarray) -> list[float | None]:
        return accuracy.by_experience(predicted == self._test.labels, self._test.labels, self._experiences)

    @functools.cached_property
    def _training(self) -> tuple[np.ndarray, np.ndarray]:
        """The concept neurons and labels of the training images that probes are fitted on."""
        train, limit = self._inputs.train, self._config.eval.probe_per_class or None
        train = train.select(np.concatenate([np.flatnonzero(train.labels == label)[:limit] for label in self._seen]))
        return neurons(self._predict(train, "training images")), train.labels

    @functools.cached_property
    def _probe(self) -> Head:
        return probes.probe_head(*self._training, self._known.matrix)

    def _linear_accuracies(self) -> list[float | None]:
        """LA on each experience's own classes, from the concepts that were known then."""
        sides, row = (self._training, (neurons(self._prediction), self._test.labels)), []
        for classes, count in zip(self._experiences, self._concept_counts, strict=True):
            train, test = (
                (x[np.isin(labels, classes), :count], labels[np.isin(labels, classes)]) for x, labels in sides
            )
            row.append(probes.linear_accuracy(*train, *test))
        return row

    def _on_unseen_classes(self) -> dict[str, float | None]:
        """A control: can it find known concepts on classes that it has not learned, better than by their frequency?"""
        benchmark = self._inputs.benchmark
        unseen = self._inputs.test.of_classes(range(self._seen.stop, len(benchmark.classes)))
        truth = benchmark.bank.matrix[unseen.labels, : len(self._known.concepts)]
        scores = np.asarray(self._predict(unseen, "classes not yet learned").concept_scores)
        return {
            "average_precision": concepts.average_precision(scores, truth),
            "constant_guess": concepts.average_precision(self._known.matrix.mean(axis=0), truth),
        }

    def _final(self) -> Scores:
        probabilities = scipy.special.softmax(np.asarray(self._prediction.class_logits), axis=1)
        final: Scores = {"calibration_error": accuracy.calibration_error(probabilities, self._test.labels)}
        if self._config.eval.yardsticks and len(self._test):
            found = yardsticks.predictions(self._inputs.train.of_classes(self._seen), self._test, self._config.seed)
            final["yardsticks"] = {name: accuracy.mean(self._accuracy(predicted)) for name, predicted in found.items()}
        if self._has_concepts and len(self._test):
            final["concepts"] = self._concept_measures() | self._grounding() | self._localisation()
        if self._method.input == "samples" and self._config.data.modality == "both" and len(self._test):
            final["modalities"] = modalities.accuracy_alone(self._predictor, self._test.features, self._test.labels)
            if isinstance(self._method, Masking):
                final["masks"] = modalities.mask_examples(self._method.masker(self._model), self._test, self._known)
        return final

    def _concept_measures(self) -> Scores:
        known, prediction, labels = self._known, self._prediction, self._test.labels
        scores, heads = (
            np.asarray(prediction.concept_scores),
            available_heads(self._method, self._model, known, self._probe),
        )
        return {
            "la": float(np.mean(self._probe.logits(prediction).argmax(axis=1) == labels)),
            "average_precision": concepts.average_precision(scores, known.matrix[labels]),
            "acr": concepts.active_concept_ratio(scores, labels, self._experiences, self._concept_counts),
            "interventions": interventions.curves(heads, prediction, labels, known.matrix, self._config.seed),
            "worked_interventions": examples.interventions(heads, self._test, known, prediction),
        }

    def _grounding(self) -> Scores:
        if not isinstance(self._method, Grounded):
            return {}
        embed, count = self._method.concept_embedder(self._model, self._known), len(self._test)
        grounding, similarities = 0.0, np.zeros((len(self._known.concepts),) * 2)
        with progress("Measuring grounding", count) as advance:
            size = max(_EMBEDDINGS_AT_ONCE // max(len(similarities), 1024) // 8, 1) * 8
            for rows in np.split(np.arange(count), range(size, count, size)):
                hosts.together(stopping.check)
                found = embed(self._test.features.take(rows))
                grounding += float(found.grounding.mean(axis=1).sum()) / count
                similarities += found.similarities / count
                advance(len(rows))
        error = concepts.similarity_error(self._known.concept_anchors, similarities)
        return {"grounding_similarity": grounding, "similarity_error": error}

    def _localisation(self) -> Scores:
        if not isinstance(self._method, Locating):
            return {}
        locate, parts = self._method.concept_locator(self._model, self._known, None, None), self._inputs.parts
        return {
            "heat_maps": examples.heat_maps(locate, self._test, self._known, self._prediction),
            "localisation": localisation.pointing_game(locate, self._test, self._known, parts) if parts else None,
        }
