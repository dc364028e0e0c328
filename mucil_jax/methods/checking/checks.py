"""The checks themselves. Each questions a `Trial`, and raises if the method fails."""

import copy
import dataclasses
import json
import operator
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten, keys
from mucil_jax.errors import ConfigError, listing
from mucil_jax.methods.abilities import Bottleneck, ClosedForm, HeatMaps, Locating
from mucil_jax.methods.checking import toy
from mucil_jax.methods.checking.trial import Trial, as_arrays, require
from mucil_jax.methods.forward import OneForward
from mucil_jax.methods.protocol import Experience, State
from mucil_jax.methods.tags import METHOD_SECTIONS, NEW_CLASSES_ONLY, scenarios_of, tags_of
from mucil_jax.runtime import graphs
from mucil_jax.runtime.arrays import load_tree, save_tree
from mucil_jax.runtime.tracing import Traced

_LEAST_ACCURACY = 0.7
_ROUNDING = 1e-2  # As a share of the largest value. A method may compute in half precision, as its inputs are.


def _all_pairs(holds: Callable[[Any, Any], Any], one: Any, other: Any) -> bool:
    """Tells whether two trees have one structure, and `holds` is true of each pair of their leaves."""
    structure: Any = jax.tree.structure(one)
    return structure == jax.tree.structure(other) and all(map(holds, jax.tree.leaves(one), jax.tree.leaves(other)))


def _is_close(one: Any, other: Any, tolerance: float = 1e-4) -> bool:
    """Tells whether two trees of arrays are alike, to within a share of each array's largest value."""

    def holds(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(initial=0))

    return _all_pairs(holds, one, other)


def _is_equal(one: Any, other: Any) -> bool:
    """Tells whether two trees hold the very same values, NaN included."""
    return _all_pairs(lambda a, b: np.array_equal(a, b) or np.array(a).tobytes() == np.array(b).tobytes(), one, other)


def _require_array(name: str, array: Any, shape: tuple[int, ...]) -> None:
    require(np.shape(array) == shape, f"Its {name} have the shape {np.shape(array)}, and should have {shape}.")
    require(np.isfinite(array).all(), f"Some of its {name} are NaN or infinite.")


def _reloaded(state: State) -> State:
    """Returns a state as it comes back from a checkpoint."""
    with tempfile.TemporaryDirectory() as folder:
        save_tree(Path(folder, "state"), [state.model, state.memory], is_plain=True)
        model, memory = load_tree(Path(folder, "state"))
    return State(model, memory, *json.loads(json.dumps([state.exemplars, dict(state.info)])))


def _predictions(trial: Trial) -> None:
    for stage, prediction in zip(trial.stages, trial.predictions, strict=True):
        classes, concepts = stage.experience.known.matrix.shape
        _require_array("class_logits", prediction.class_logits, (len(trial.test), classes))
        if prediction.concept_logits is not None:
            require(prediction.concept_scores is not None, "It gives concept_logits without concept_scores.")
            _require_array("concept_logits", prediction.concept_logits, (len(trial.test), concepts))
        if prediction.concept_scores is not None:
            require(tags_of(trial.method).has_concepts, "It gives concept_scores, but its tag has_concepts is false.")
            _require_array("concept_scores", prediction.concept_scores, (len(trial.test), concepts))
            is_near = np.abs(prediction.concept_scores - 0.5) <= 1
            require(is_near.all(), "Its concept_scores are far outside 0 to 1. Raw values belong in concept_logits.")


def _accuracy(trial: Trial) -> None:
    """Scores each experience's classes only against each other, since a method may forget, or favour older ones."""
    for index, prediction in enumerate(trial.predictions):
        labels = trial.labels_of(index)
        rows = np.isin(trial.test.labels, labels)
        answers = labels.start + prediction.class_logits[rows][:, labels].argmax(axis=1)
        accuracy = np.mean(answers == trial.test.labels[rows])
        require(
            accuracy >= _LEAST_ACCURACY,
            f"Right after learning {len(labels)} easy classes, it tells only {accuracy:.0%} of their images apart. "
            "If it only needs longer, give it more epochs or a higher learning rate.",
        )


def _arrays_of(experience: Experience) -> list[Any]:
    return [vars(experience.known), experience.train.labels]


def _unchanged_arguments(trial: Trial) -> None:
    for stage in trial.stages:
        is_same = _is_equal(_arrays_of(stage.given[1]), _arrays_of(stage.experience))
        require(is_same, "'learn' changed the experience that it was given.")
    is_same = _is_equal(vars(trial.last.given[0]), vars(trial.stages[0].state))
    require(is_same, "'learn' changed the state that it was given. Return a new one, with new arrays.")
    model = copy.deepcopy(trial.last.state.model)
    known = copy.deepcopy(trial.last.experience.known)
    trial.method.predictor(model, known)(trial.inputs())
    is_same = _is_equal([model, vars(known)], [trial.last.state.model, vars(trial.last.experience.known)])
    require(is_same, "Predicting changed the model, or what is known.")


def _same_seed(trial: Trial) -> None:
    require(
        _is_close(trial.with_values({}).predictions, trial.predictions),
        "Two runs with one seed predict differently. Draw all random numbers from the config's seed.",
    )


def _saving(trial: Trial) -> None:
    prediction = trial.predict(trial.new_method(), _reloaded(trial.last.state), trial.last.experience.known)
    require(
        _is_close(prediction, trial.predictions[-1]),
        "It predicts differently from a saved state. Keep all that it learns in the State, and none on the method.",
    )


def _resuming(trial: Trial) -> None:
    method = trial.new_method()
    state = method.learn(_reloaded(trial.stages[0].state), trial.experience(1))
    require(
        _is_close(trial.predict(method, state, trial.last.experience.known), trial.predictions[-1]),
        "A run that goes on from a saved state ends unlike an unbroken one. Keep nothing on the method between calls.",
    )


def _batch_independence(trial: Trial) -> None:
    predict = trial.method.predictor(copy.deepcopy(trial.last.state.model), copy.deepcopy(trial.last.experience.known))
    for rows in ([3], [11, 6, 1]):
        found = as_arrays(predict(trial.inputs(rows)))
        expected = jax.tree.map(operator.itemgetter(rows), trial.predictions[-1])
        require(_is_close(found, expected, _ROUNDING), "An image's prediction depends on the others in its batch.")


def _other_value(key: str, value: Any) -> Any:
    """Returns a value for a setting that differs from `value`."""
    described = keys()[key]
    if described.choices:
        return next(choice for choice in described.choices if choice != value)
    return not value if described.type is bool else described.type(value / 2 if value and value > 2 else 3)


def _has_effect(trial: Trial, changes: Mapping[str, Any]) -> bool | None:
    """Tells whether other settings change the predictions. Returns None if the method refuses them."""
    try:
        return not _is_close(trial.with_values(changes).predictions, trial.predictions)
    except ConfigError:
        return None


def _is_accepted(trial: Trial, changes: Mapping[str, Any]) -> bool:
    try:
        trial.with_values(changes)
    except ConfigError:
        return False
    return True


def _settings(trial: Trial) -> None:
    """Changes all the undeclared settings in one run. Only if that has an effect is each tried alone."""
    tags = tags_of(trial.method)
    values = flatten(trial.config)
    in_sections = [key for key in keys() if key.partition(".")[0] in METHOD_SECTIONS and key not in OPERATIONAL_KEYS]
    changes = {key: _other_value(key, values.get(key)) for key in in_sections if not tags.lists_setting(key)}
    changes = {key: value for key, value in changes.items() if _is_accepted(trial, {key: value})}
    if changes and _has_effect(trial, changes) is not False:
        used = [key for key, value in changes.items() if _has_effect(trial, {key: value})]
        require(not used, f"Its tags leave {listing(used, len(used))} out of its settings, but it uses that.")


def _scenarios(trial: Trial) -> None:
    for scenario in scenarios_of(trial.method):
        if scenario in NEW_CLASSES_ONLY:
            continue
        changes = {"scenario": scenario, "train.epochs": 1 if scenario == "online" else trial.config.train.epochs}
        again = trial.with_values(changes)
        _predictions(again)
        require(
            not _is_equal(*again.predictions),
            f"It claims the scenario {scenario}, but learns nothing from new images of a class that it knows.",
        )


def _bare_classes(trial: Trial) -> None:
    _predictions(dataclasses.replace(trial, lists={**trial.lists, "black": ()}))


def _restates_class(trial: Trial) -> None:
    scores = trial.predictions[-1].concept_scores
    require(scores is not None, "Its tag restates_class is true, but it gives no concept_scores.")
    concepts = trial.last.experience.known.concepts
    one, other = (np.asarray(scores)[:, concepts.index(concept)] for concept in toy.TWINS)
    require(_is_close(one, other), "Its tag restates_class is true, but concepts of the same classes score unalike.")


def _intervention_head(trial: Trial) -> None:
    known = trial.last.experience.known
    head = trial.method.intervention_head(trial.last.state.model, known)
    _require_array("head's weights", head.weights, known.matrix.T.shape)
    _require_array("head's values for on and off", [head.on, head.off], (2, len(known.concepts)))
    prediction = trial.predictions[-1]
    is_same = _is_close(head.logits(prediction), prediction.class_logits, _ROUNDING)
    require(is_same, "With no concept edited, its head does not give its class_logits.")


def _heat_maps(trial: Trial) -> None:
    known = trial.last.experience.known
    tokens = trial.test.features.tokens(np.arange(3))
    maps = trial.method.concept_locator(trial.last.state.model, known, None, None)(tokens)
    require(isinstance(maps, HeatMaps), f"Its concept_locator gave a {type(maps).__name__}, not HeatMaps.")
    for name, heat, names in (("concept", maps.concepts, known.concepts), ("class", maps.classes, known.classes)):
        if heat is not None:
            _require_array(f"{name} maps", heat, (len(tokens), len(names), tokens.shape[1] - 1))
            require(np.min(heat, initial=0) >= 0, f"Some of its {name} maps are negative.")


def _held_out_logits(trial: Trial) -> None:
    """Holds out each image alone, and then with its whole class, which must leave the method less sure of it."""
    experience = trial.stages[0].experience
    train = experience.train
    margins = []
    for groups in (np.arange(len(train)), train.labels):
        logits = trial.method.held_out_logits(trial.stages[0].state, experience.known, train, groups)
        _require_array("held-out logits", logits, (len(train), 2))
        margins.append(np.mean(np.where(train.labels, 1, -1) * (logits[:, 1] - logits[:, 0])))
    require(margins[0] > 0, "Its held-out logits favour the wrong class.")
    require(margins[1] < margins[0], "Its held-out logits are no less sure when an image's whole class is held out.")


def _regrouping(trial: Trial) -> None:
    known = trial.last.experience.known
    order = np.roll(np.arange(len(known.classes)), 1)
    labels = np.argsort(order)
    classes = tuple(known.classes[old] for old in order)
    turned = dataclasses.replace(
        known, classes=classes, matrix=known.matrix[order], class_anchors=known.class_anchors[order]
    )
    state = trial.method.regrouped(copy.deepcopy(trial.last.state), labels, turned)
    logits = trial.predict(trial.method, state, turned).class_logits[:, labels]
    is_same = _is_close(logits, trial.predictions[-1].class_logits, _ROUNDING)
    require(is_same, "Its answers change when 'regrouped' only renumbers the classes.")


def _export(trial: Trial) -> None:
    import onnxruntime  # It is in the extra `export`.

    tokens = trial.test.features.tokens(np.arange(len(trial.test))).astype(np.float32)
    graph = graphs.Graph()
    traced: Any = Traced(graph.input("tokens", np.float32, ["batch", *tokens.shape[1:]]), tokens[:1]).astype(np.float16)
    features = trial.encoders.kind.compute(traced)
    outputs = trial.method.forward(trial.last.state.model, trial.last.experience.known, features, traced)
    outputs.class_logits.declare_output("class_logits")
    outputs.concept_scores.declare_output("concept_scores")
    session = onnxruntime.InferenceSession(graph.to_bytes(), providers=["CPUExecutionProvider"])
    is_same = _is_close(tuple(session.run(None, {"tokens": tokens})), trial.predictions[-1][:2], _ROUNDING)
    require(is_same, "Its 'forward' answers differently once it is exported.")


class Check(NamedTuple):
    """A check, and which methods it is for.

    Attributes:
        run: Raises if the trial's method fails.
        applies: Takes the built method.
    """

    run: Callable[[Trial], None]
    applies: Callable[[Any], bool] = lambda method: True


CHECKS = {
    "learning": Check(lambda trial: require(trial.stages, "")),
    "predictions": Check(_predictions),
    "accuracy": Check(_accuracy),
    "unchanged_arguments": Check(_unchanged_arguments),
    "same_seed": Check(_same_seed),
    "saving": Check(_saving),
    "resuming": Check(_resuming),
    "batch_independence": Check(_batch_independence),
    "settings": Check(_settings, lambda method: tags_of(method).settings is not None),
    "scenarios": Check(_scenarios, lambda method: not set(scenarios_of(method)) <= set(NEW_CLASSES_ONLY)),
    "bare_classes": Check(_bare_classes, lambda method: tags_of(method).takes_bare_classes),
    "restates_class": Check(_restates_class, lambda method: tags_of(method).restates_class),
    "intervention_head": Check(_intervention_head, lambda method: isinstance(method, Bottleneck)),
    "heat_maps": Check(_heat_maps, lambda method: isinstance(method, Locating)),
    "held_out_logits": Check(_held_out_logits, lambda method: isinstance(method, ClosedForm)),
    "regrouping": Check(_regrouping, lambda method: isinstance(method, ClosedForm)),
    "export": Check(_export, lambda method: isinstance(method, OneForward) and graphs.is_installed()),
}
