"""Labels of single photos, which win over their class's list of concepts."""

import dataclasses

import jax
import numpy as np
import pytest

from mucil_jax.nn.targets import apply_photo_labels, concept_targets
from mucil_jax.training.replay import buffer as buffers
from tests.methods import toy

MATRIX = np.array([[1, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 1]], bool)


@pytest.mark.parametrize("merge", [concept_targets, jax.jit(concept_targets)], ids=["numpy", "jax"])
def test_a_photos_label_wins_over_its_classes_list(merge):
    labels = np.array([0, 0, 2])
    photos = np.array([[0, 0, 0], [-1, 1, 1], [1, 0, -1]], np.int8)  # From before the fourth concept.
    assert merge(MATRIX, labels).tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 0, 1]]
    assert merge(MATRIX, labels, photos).tolist() == [[1, 1, 0, 0], [0, 1, 1, 0], [1, 1, 0, 1]]
    assert merge(MATRIX[:, :2], labels, photos).tolist() == [[1, 1], [0, 1], [1, 1]]
    assert merge(MATRIX, labels, photos).dtype == bool


def test_probabilities_are_kept_where_a_photo_has_no_label():
    merged = apply_photo_labels(np.array([[0.25, 0.5, 0.75]]), np.array([[1, 0, -1]], np.int8))
    assert merged.tolist() == [[1, 0.5, 0]]


def test_joined_rows_are_unknown_where_they_had_no_labels():
    joined = buffers.join(
        {"labels": np.array([0])},
        {"labels": np.array([1]), "photo_concepts": np.array([[-1]], np.int8)},
        {"labels": np.array([2]), "photo_concepts": np.array([[1, -1]], np.int8)},
    )
    assert joined["photo_concepts"].tolist() == [[0, 0], [-1, 0], [1, -1]]
    assert joined["photo_concepts"].dtype == np.int8


def half_hidden(seed):
    """Images in which concept 0 is hidden in every other image of class 0, and labelled as absent there."""
    examples = toy.images(MATRIX, 48, seed, noise=0.1)
    is_hidden = (examples.labels == 0) & (np.arange(len(examples)) % 2 == 0)
    examples.features.values[is_hidden, :, 0] -= 1
    photo_concepts = np.zeros((len(examples), 4), np.int8)
    photo_concepts[is_hidden, 0] = -1
    return dataclasses.replace(examples, photo_concepts=photo_concepts), is_hidden


_SMALL = {"model.width": 16, "model.heads": 2, "model.hidden": 16, "model.depth": 1, "train.micro_batch_size": 48}
_SETTINGS = {
    "cbm_joint": {"train.learning_rate": 0.1, "loss.concept_weight": 1.0},
    "mucil": _SMALL | {"train.learning_rate": 0.02, "train.epochs": 60, "loss.concept_form": "paper"},
    "mucil_plus": _SMALL | {"train.learning_rate": 0.02, "train.epochs": 60, "options.teacher_width": 50},
}


@pytest.mark.parametrize("name", _SETTINGS)
def test_a_concept_is_learned_from_the_photos_that_show_it(name):
    method = toy.method(name, **_SETTINGS[name])
    train, _ = half_hidden(seed=0)
    test, is_hidden = half_hidden(seed=1)
    state, known = toy.teach(method, MATRIX, [train])
    scores = method.predictor(state.model, known)(test.features.values).concept_scores[:, 0]
    # mucil_plus's synthetic rows have their class's concepts, and so pull the other way.
    assert scores[is_hidden].mean() < (0.55 if name == "mucil_plus" else 0.3)
    assert scores[(test.labels == 0) & ~is_hidden].mean() > 0.7


@pytest.mark.parametrize(("labelled", "strategy"), [(0, "er"), (1, "er"), (0, "agem")])
def test_exemplars_keep_labels_that_come_in_only_one_experience(labelled, strategy):
    examples = toy.images(MATRIX, 8, seed=0)
    parts = [examples.of_classes(range(1)), examples.of_classes(range(1, 3))]
    concepts = [2, 4][labelled]
    parts[labelled] = dataclasses.replace(
        parts[labelled], photo_concepts=np.full((len(parts[labelled]), concepts), -1, np.int8)
    )
    state, _ = toy.teach(toy.method("cbm_joint", **{"train.epochs": 1, "replay.strategy": strategy}), MATRIX, parts)
    has_labels = (np.asarray(state.memory["labels"]) > 0) == labelled
    assert state.memory["photo_concepts"].tolist() == [[-int(has)] * concepts for has in has_labels]
