"""Scoring one experience's model, and keeping the outcome so that a resumed run need not repeat it."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.special

from mucil_jax.benchmark import scenarios
from mucil_jax.benchmark.concept_scoring import ConceptScorer
from mucil_jax.benchmark.inputs import RunInputs, table_digest
from mucil_jax.benchmark.plugins import code_versions
from mucil_jax.errors import DamagedError, InputError
from mucil_jax.evaluation import accuracy, reference_classifiers
from mucil_jax.methods.protocol import Examples, predict_all
from mucil_jax.model import migration, saving
from mucil_jax.model.calibration import HeldOutSet, class_statistics
from mucil_jax.model.model import Model
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime import hosts, stopping, storage
from mucil_jax.runtime.progress import progress

Scores = dict[str, Any]

PREDICTIONS = "predictions.npz"
_SCORES = "scores.json"


def _basis(inputs: RunInputs) -> dict[str, Any]:
    """Describes what scores depend on besides the model."""
    basis = dataclasses.asdict(inputs.components.config.eval) | {"test images": inputs.content()["test images"]}
    if code := code_versions(inputs.components.config):
        basis["code"] = code
    answers = inputs.answers_on(inputs.test)
    return basis if answers is None else basis | {"answers": table_digest(answers)}


@hosts.leading
def saved_scores(folder: Path, inputs: RunInputs, is_last: bool) -> Scores | None:
    """Returns an earlier outcome, if it holds all that is wanted now."""
    if not (folder / _SCORES).is_file():
        return None
    saved = migration.run_scores(storage.read_json(folder / _SCORES))
    return saved if saved["basis"] == _basis(inputs) and (not is_last or "final" in saved) else None


class Scorer:
    """Scores a model on the test images of the experiences that it has met."""

    def __init__(self, model: Model, inputs: RunInputs) -> None:
        self._model = model
        self._inputs = inputs
        self._config = inputs.components.config
        self._encoders = inputs.components.encoders
        self._experiences = inputs.benchmark.experiences_begun(model.lessons)
        self._train = inputs.of_lessons(range(model.lessons))
        self._test = inputs.of_experiences(inputs.test, range(self._experiences))
        self._predictor = inputs.components.method.predictor(model.state.model, model.known)
        self._prediction = self._predict(self._test, "test images")
        self._logits = self._allowed(np.asarray(self._prediction.class_logits))
        self._concepts: ConceptScorer | None = None
        if self._config.eval.concepts and self._prediction.concept_scores is not None:
            self._concepts = ConceptScorer(model, inputs, self._test, self._prediction, self._predict)

    def write(self, folder: Path, is_last: bool) -> Scores:
        """Saves the scores and predictions in `folder`, and returns the scores. The last model gets more measures."""
        scores: Scores = {"basis": _basis(self._inputs), "accuracy": self._accuracy(self._logits)}
        ends_experience = self._model.lessons % self._inputs.benchmark.lessons_each == 0
        if self._concepts and (ends_experience or is_last):
            scores |= self._concepts.after_each_experience()
        if is_last:
            scores["final"] = self._final()
        self._save(folder, scores, is_last)
        return scores

    def _predict(self, images: Examples[Any], description: str) -> Prediction:
        with progress(f"Scoring experience {self._experiences}, {description}", len(images)) as advance:

            def advance_or_stop(count: int) -> None:
                advance(count)
                stopping.check()

            prediction = predict_all(self._predictor, images.features, advance_or_stop)
        if not all(np.isfinite(values).all() for values in jax.tree.leaves(prediction)):
            raise DamagedError(f"The model of experience {self._experiences} predicts NaN or infinite values.")
        return prediction

    def _allowed(self, class_scores: np.ndarray) -> np.ndarray:
        """Rules out the answers that the scenario does, for each test image."""
        if self._config.scenario != "task":
            return class_scores
        return scenarios.within_tasks(class_scores, self._test.labels, self._inputs.benchmark.experiences)

    def _accuracy(self, class_scores: np.ndarray) -> list[float | None]:
        correct = class_scores.argmax(axis=1) == self._test.labels
        return accuracy.by_experience(correct, self._inputs.experience_of(self._test), self._experiences)

    def _final(self) -> Scores:
        probabilities = scipy.special.softmax(self._logits, axis=1)
        final: Scores = {"calibration_error": accuracy.calibration_error(probabilities, self._test.labels)}
        if not len(self._test):
            return final
        if self._config.eval.yardsticks:
            found = reference_classifiers.class_scores(self._train, self._test, self._config.seed)
            final["yardsticks"] = {name: accuracy.mean(self._accuracy(self._allowed(it))) for name, it in found.items()}
        if self._concepts:
            final["concepts"] = self._concepts.at_the_end()
        model = self._model
        return final | self._encoders.final_measures(model.state.model, model.known, self._predictor, self._test)

    @hosts.leading
    def _save(self, folder: Path, scores: Scores, is_last: bool) -> None:
        """Replaces each of our files in `folder`, and leaves any others. `scores.json` goes first and returns last."""
        arrays: dict[str, Any] = {"labels": self._test.labels, "class_logits": self._logits}
        if self._prediction.concept_scores is not None:
            arrays["concept_scores"] = self._prediction.concept_scores.astype(np.float16)
        staging = folder.with_name(storage.staging_name())
        try:
            staging.mkdir(parents=True)
            np.savez(staging / PREDICTIONS, **arrays)
            if is_last:
                self._save_calibration(staging)
            (folder / _SCORES).unlink(missing_ok=True)
            for path in sorted(staging.iterdir()):
                if path.is_dir() and not storage.discard(folder / path.name):
                    raise InputError(f"{folder / path.name} holds files that are not from this run. Move them away.")
                with storage.staged(folder / path.name) as target:
                    path.replace(target)
        finally:
            storage.remove(staging)
        storage.write_json(folder / _SCORES, scores)

    def _save_calibration(self, folder: Path) -> None:
        """Saves what the workdir needs to serve as a model: the limit for unfamiliar images, and the probe."""
        pooled = self._encoders.frozen_features(self._train.features)
        if pooled is not None:
            labels = self._train.labels
            statistics = class_statistics(pooled, labels, len(self._model.known.classes))
            adaptation = self._model.adaptation
            is_adapted_on = adaptation.has_trained_on(self._train.features.digests) if adaptation else None
            images = HeldOutSet.of(pooled, labels, [""] * len(labels), statistics, is_adapted_on=is_adapted_on)
            saving.save_familiarity(folder, images.familiarity(), vars(statistics))
        if self._concepts:
            saving.save_probe(folder, self._concepts.probe)
