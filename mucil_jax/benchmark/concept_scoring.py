"""Taking the concept measures of one experience's model."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mucil_jax.benchmark.covered_photos import covering_test
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.evaluation import (
    accuracy,
    agreement,
    concepts,
    examples,
    interventions,
    localisation,
    probes,
    sparse_head,
)
from mucil_jax.evaluation.heads import VotesHead, available_heads
from mucil_jax.methods.abilities import Grounded, Locating, Seeing, Voting
from mucil_jax.methods.protocol import Examples
from mucil_jax.model.model import Model
from mucil_jax.nn.outputs import Head, Prediction, neurons
from mucil_jax.nn.targets import concept_targets
from mucil_jax.runtime import hosts, stopping
from mucil_jax.runtime.progress import progress

_EMBEDDINGS_AT_ONCE = 2**17


class ConceptScorer:
    """Measures a model's concepts.

    Args:
        model: The model after some experience.
        inputs: The run's examples.
        test: The test examples of the experiences that it has met.
        prediction: What it says of those.
        predict: Predicts for other examples, which it describes in its progress bar by the second argument.
    """

    def __init__(
        self,
        model: Model,
        inputs: RunInputs,
        test: Examples[Any],
        prediction: Prediction,
        predict: Callable[[Examples[Any], str], Prediction],
    ) -> None:
        self._model = model
        self._known = model.known
        self._inputs = inputs
        self._method = inputs.components.method
        self._test = test
        self._prediction = prediction
        self._predict = predict
        catalogs = inputs.benchmark.catalogs[: inputs.benchmark.experiences_begun(model.lessons)]
        self._concept_counts = [len(catalog.concepts) for catalog in catalogs]

    def after_each_experience(self) -> dict[str, Any]:
        """Takes the measures from which CCRF and the control on unseen classes are computed."""
        return {"linear_accuracy": self._linear_accuracies(), "unseen": self._on_unseen_classes()}

    def at_the_end(self) -> dict[str, Any]:
        """Takes the measures that only the last model gets."""
        of_photos = {"auc": self._agreement(), "covering": covering_test(self._model, self._inputs, self._test)}
        return self._on_test_images() | self._grounding() | self._localisation() | of_photos

    @functools.cached_property
    def _probe_examples(self) -> Examples[Any]:
        """The training images that probes are fitted on."""
        train = self._inputs.of_lessons(range(self._model.lessons))
        limit = self._inputs.components.config.eval.probe_per_class or None
        groups = self._inputs.experience_of(train) * len(self._known.classes) + train.labels  # Domains count apart.
        rows = [np.flatnonzero(groups == group)[:limit] for group in np.unique(groups)]
        return train.select(np.concatenate(rows))

    @functools.cached_property
    def _probe_neurons(self) -> np.ndarray:
        return neurons(self._predict(self._probe_examples, "training images"))

    @functools.cached_property
    def probe(self) -> Head:
        """The paper's head: a linear probe on the concept neurons."""
        train = self._probe_examples
        return probes.probe_head(self._probe_neurons, train.labels, self._known.matrix, self._photo_concepts(train))

    def _photo_concepts(self, images: Examples[Any]) -> np.ndarray | None:
        """Returns the labels of single photos, for the concepts that the model knows."""
        return None if images.photo_concepts is None else images.photo_concepts[:, : len(self._known.concepts)]

    def _truth(self, images: Examples[Any]) -> np.ndarray:
        """Tells which of the model's concepts each image has. Its class need not be learned yet."""
        matrix = self._inputs.benchmark.catalog.matrix[:, : len(self._known.concepts)]
        return concept_targets(matrix, images.labels, self._photo_concepts(images))

    def _linear_accuracies(self) -> list[float | None]:
        """Returns LA on each experience's own images, from the concepts that were known then."""
        train_labels = self._probe_examples.labels
        test_neurons = neurons(self._prediction)
        row = []
        for experience, count in enumerate(self._concept_counts):
            train = self._inputs.experience_of(self._probe_examples) == experience
            test = self._inputs.experience_of(self._test) == experience
            row.append(
                probes.linear_accuracy(
                    self._probe_neurons[train, :count],
                    train_labels[train],
                    test_neurons[test, :count],
                    self._test.labels[test],
                )
            )
        return row

    def _on_unseen_classes(self) -> dict[str, float | None]:
        """Tests whether it finds known concepts on classes that it has not learned, better than by their frequency."""
        unseen = self._inputs.test.of_classes(range(len(self._known.classes), len(self._inputs.benchmark.classes)))
        truth = self._truth(unseen)
        scores = np.asarray(self._predict(unseen, "classes not yet learned").concept_scores)
        answers = self._answers(unseen)
        return {
            "auc": None if answers is None else self._on_listed(agreement.concept_aucs(scores, answers)),
            "average_precision": concepts.average_precision(scores, truth),
            "constant_guess": concepts.average_precision(self._known.matrix.mean(axis=0), truth),
        }

    def _answers(self, images: Examples[Any]) -> np.ndarray | None:
        """Returns people's answers on these images, for the concepts that the model knows."""
        answers = self._inputs.answers_on(images)
        return None if answers is None else answers[:, : len(self._known.concepts)]

    def _on_listed(self, values: list[float | None]) -> float | None:
        """Averages a value of each concept over those that some learned class lists."""
        return accuracy.mean(values[column] for column in np.flatnonzero(self._known.matrix.any(axis=0)))

    def _agreement(self) -> dict[str, Any] | None:
        """Compares the concept scores with people's answers, if any concept has enough of those."""
        answers = self._answers(self._test)
        scores = np.asarray(self._prediction.concept_scores)
        aucs = [] if answers is None else agreement.concept_aucs(scores, answers)
        is_scored = np.array([auc is not None for auc in aucs])
        if answers is None or not is_scored.any():
            return None
        return {
            "all": accuracy.mean(aucs),
            "listed": self._on_listed(aucs),
            "listed_within_class": self._on_listed(agreement.concept_aucs(scores, answers, self._test.labels)),
            "concepts": int(is_scored.sum()),
            "listed_concepts": int((is_scored & self._known.matrix.any(axis=0)).sum()),
        }

    def _on_test_images(self) -> dict[str, Any]:
        known = self._known
        prediction = self._prediction
        labels = self._test.labels
        scores = np.asarray(prediction.concept_scores)
        model = self._model.state.model
        own = {"own": VotesHead(model, self._test.features)} if isinstance(self._method, Voting) else {}
        heads: dict[str, Head | VotesHead] = {**own, **available_heads(self._method, model, known, self.probe)}
        seed = self._inputs.components.config.seed
        photo_concepts = self._photo_concepts(self._test)
        return {
            "la": float(np.mean(self.probe.logits(prediction).argmax(axis=1) == labels)),
            "five_concept_accuracy": sparse_head.sparse_accuracy(
                self._probe_neurons, self._probe_examples.labels, neurons(prediction), labels
            ),
            "average_precision": concepts.average_precision(scores, self._truth(self._test)),
            "acr": concepts.active_concept_ratio(scores, self._inputs.experience_of(self._test), self._concept_counts),
            "interventions": interventions.curves(heads, prediction, labels, known.matrix, seed, photo_concepts),
            "worked_interventions": examples.interventions(heads, self._test, known, prediction),
        }

    def _grounding(self) -> dict[str, Any]:
        if not isinstance(self._method, Grounded):
            return {}
        embed = self._method.concept_embedder(self._model.state.model, self._known)
        count = len(self._test)
        grounding = 0.0
        similarities = np.zeros((len(self._known.concepts),) * 2)
        size = max(_EMBEDDINGS_AT_ONCE // max(len(similarities), 1024) // 8, 1) * 8
        with progress("Measuring grounding", count) as advance:
            for rows in np.split(np.arange(count), range(size, count, size)):
                hosts.together(stopping.check)
                found = embed(self._test.features.take(rows))
                grounding += float(found.grounding.mean(axis=1).sum()) / count
                similarities += found.similarities / count
                advance(len(rows))
        error = concepts.similarity_error(self._known.concept_anchors, similarities)
        return {"grounding_similarity": grounding, "similarity_error": error}

    def _localisation(self) -> dict[str, Any]:
        if not isinstance(self._method, Locating):
            return {}
        locate = self._method.concept_locator(self._model.state.model, self._known, None, None)
        find = self._method.concept_finder(self._model.state.model) if isinstance(self._method, Seeing) else None
        parts = self._inputs.parts
        return {
            "heat_maps": examples.heat_maps(locate, self._test, self._known, self._prediction, find),
            "localisation": localisation.pointing_game(locate, self._test, self._known, parts) if parts else None,
        }
