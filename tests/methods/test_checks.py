"""`check_method`: the built-in methods and the examples pass, and each check fails a method that is broken that way."""

import dataclasses
import re
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import mucil_jax
from mucil_jax import ConfigError, HeatMaps, InputError, Prediction, State, Tags, check_method
from mucil_jax.methods.checking.checks import CHECKS
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.ridge_cbm import RidgeCbm
from mucil_jax.methods.registry import _BUILT_IN
from tests import tiny_smolvlm

EXAMPLES = Path(__file__).parents[2] / "examples"
ONE_PIECE = {"train.micro_batch_size": 64}  # Otherwise each loss is traced twice more, to see how many rows fit.
CLAIMS = {
    "scenarios": ("class", "domain", "online"),
    "tags": Tags(settings=(), takes_bare_classes=True, restates_class=True),
}


class Sound:
    """Predicts the nearest class mean. It could do all that `CLAIMS` says."""

    input = "pooled"
    defaults: ClassVar = {"replay.strategy": "none"}

    def __init__(self, config):
        self.config = config

    def learn(self, state, experience):
        cls = experience.train.features.pooled()[:, 0]
        onehot = experience.train.labels == np.arange(len(experience.known.classes))[:, None]
        sums = onehot @ np.column_stack([cls, np.ones(len(cls))])
        if state:
            sums[: len(state.model)] += state.model
        return State(sums)

    def logits(self, model, pooled):
        return -((pooled[:, :1] - model[:, :-1] / model[:, -1:].clip(1)) ** 2).sum(axis=-1)

    def predictor(self, model, known):
        def predict(pooled):
            logits = self.logits(model, pooled)
            return Prediction(logits, known.matrix[logits.argmax(axis=1)].astype(float))

        return predict

    def concept_locator(self, model, known, block, head):
        return lambda tokens: HeatMaps(np.abs(known.concept_anchors @ tokens[:, 1:].swapaxes(1, 2)))


class SoundRidge(RidgeCbm):
    defaults: ClassVar = {**RidgeCbm.defaults, "options.width": 64}
    scenarios = ("class",)
    tags = Tags()


def changed(base=Sound, **members):
    """Returns a method with other class attributes."""
    return type("Broken", (base,), members)


def after(name, change, base=Sound):
    """Returns a method whose member `name` passes its result, the method and its arguments through `change`."""
    return changed(base, **{name: lambda self, *given: change(getattr(base, name)(self, *given), self, *given)})


def answering(change):
    """Returns a method whose predictions pass through `change`."""
    return after("predictor", lambda predict, *_: lambda pooled: change(predict(pooled)))


def doubling_the_old_state(new, method, old, experience):
    if old:
        old.model[:] *= 2
    return new


def sorting_the_labels(new, method, old, experience):
    experience.train.labels.sort()
    return new


def doubling_the_model(logits, method, model, pooled):
    model *= 2
    return logits


def without_bare_classes(new, method, old, experience):
    return State(new.model + 0 * np.array([1 / int(count) for count in experience.known.matrix.sum(axis=1)])[:, None])


def noisy(new, *_):
    return State(new.model + np.random.default_rng().normal(0, 0.1, new.model.shape))


class RemembersOnItself(Sound):
    def learn(self, state, experience):
        self.before = super().learn(getattr(self, "before", None), experience)
        return self.before


class PredictsFromItself(Sound):
    scale = 1

    def learn(self, state, experience):
        self.scale = 2
        return super().learn(state, experience)

    def logits(self, model, pooled):
        return self.scale * super().logits(model, pooled)


def seeing_its_own_labels(logits, method, state, known, learned, groups):
    return method.predictor(state.model, known)(learned.features.take(np.arange(len(learned)))).class_logits


def branching_on_the_type(method, model, known, features, tokens=None):
    return RidgeCbm.forward(
        method, model, known, features if isinstance(features, np.ndarray) else 1 - features, tokens
    )


def with_a_head(**changes):
    return after("intervention_head", lambda head, *_: dataclasses.replace(head, **changes), SoundRidge)


BROKEN = [
    ("declaration", "'input' is 'patches'", changed(input="patches")),
    ("declaration", "'tags' must be a Tags", changed(tags=["baseline"])),
    ("declaration", "'scenarios' must be some of", changed(scenarios="class")),
    ("declaration", "Did you mean 'train.epochs'", changed(defaults={"train.epoch": 1})),
    ("declaration", "no 'input'", type("Broken", (), {})),
    ("learning", "returned a ndarray, not a State", after("learn", lambda new, *_: new.model)),
    ("learning", r"IndexError at test_checks.py, line \d+", after("learn", lambda new, *_: new.model[9])),
    ("predictions", r"shape \(30, 1\), and should have \(30, 2\)", answering(lambda it: Prediction(it[0][:, 1:]))),
    ("predictions", "NaN or infinite", answering(lambda it: Prediction(it.class_logits * np.inf))),
    ("predictions", "not a Prediction", answering(tuple)),
    ("predictions", "far outside 0 to 1", answering(lambda it: it._replace(concept_scores=9 * it.concept_scores))),
    ("predictions", "has_concepts is false", changed(tags=Tags(has_concepts=False))),
    ("accuracy", "only 0%", after("logits", lambda logits, *_: -logits)),
    ("unchanged_arguments", "changed the state", after("learn", doubling_the_old_state)),
    ("unchanged_arguments", "changed the experience", after("learn", sorting_the_labels)),
    ("unchanged_arguments", "Predicting changed the model", after("logits", doubling_the_model)),
    ("same_seed", "predict differently", after("learn", noisy)),
    ("saving", "from a saved state", PredictsFromItself),
    ("saving resuming", "not JSON serializable", after("learn", lambda new, *_: State(new.model, info={"a": {1}}))),
    ("saving resuming", "holds a set", after("learn", lambda new, *_: State(new.model, memory={"a": set()}))),
    ("resuming", "unlike an unbroken one", RemembersOnItself),
    ("batch_independence", "others in its batch", after("logits", lambda logits, *_: logits - logits.mean())),
    ("settings", "leave 'model.logit_scale' out", after("logits", lambda it, m, *_: it * m.config.model.logit_scale)),
    (
        "scenarios",
        "claims the scenario domain",
        after("learn", lambda new, _, old, __: old if old and len(old.model) == len(new.model) else new),
    ),
    ("bare_classes", "ZeroDivisionError", after("learn", without_bare_classes)),
    (
        "restates_class",
        "score unalike",
        answering(lambda it: it._replace(concept_scores=it[1] / (1 + np.arange(it[1].shape[1])))),
    ),
    ("heat_maps", "negative", after("concept_locator", lambda locate, *_: lambda it: HeatMaps(-locate(it).concepts))),
    ("heat_maps", "shape", after("concept_locator", lambda locate, *_: lambda it: locate(it[:, 1:]))),
    ("intervention_head", "does not give its class_logits", with_a_head(bias=np.arange(5.0))),
    ("held_out_logits", "no less sure", after("held_out_logits", seeing_its_own_labels, SoundRidge)),
    ("regrouping", "only renumbers", changed(SoundRidge, regrouped=lambda self, state, labels, known: state)),
    ("export", "once it is exported", changed(SoundRidge, forward=branching_on_the_type)),
]


@pytest.mark.parametrize(("checks", "message", "method"), BROKEN, ids=[checks for checks, *_ in BROKEN])
def test_a_broken_method_fails_just_the_check_that_is_meant_for_it(checks, message, method):
    if checks in ("settings", "scenarios", "bare_classes", "restates_class"):
        method = changed(method, **CLAIMS)
    with pytest.raises(InputError, match=message) as raised:
        check_method(method)
    assert re.findall(r"^- (\w+):", str(raised.value), re.MULTILINE) == checks.split()


def test_every_check_has_a_method_that_fails_it():
    assert {name for checks, *_ in BROKEN for name in checks.split()} == {"declaration", *CHECKS}


def test_the_checks_that_apply_are_listed_and_some_can_be_skipped(empty_cache):
    passed = check_method(changed(**CLAIMS))
    assert {"settings", "scenarios", "bare_classes", "restates_class", "heat_maps"} < set(passed)
    assert "scenarios" in check_method(changed(scenarios=["online"]), {"seed": 3})
    backwards = after("logits", lambda logits, *_: -logits)
    assert {"accuracy", "settings", "scenarios"}.isdisjoint(check_method(backwards, skip=["accuracy"]))
    assert not (empty_cache / "tokens").exists()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"method": Sound(None)}, InputError, "must be a class or a name"),
        ({"method": Sound, "skip": ["acuracy"]}, InputError, "Did you mean 'accuracy'"),
        ({"method": Sound, "config": {"train.epoch": 1}}, ConfigError, "Did you mean 'train.epochs'"),
        ({"method": "region_votes"}, ConfigError, "only with pretrained encoders"),
        ({"method": "gmm"}, ConfigError, "only with pretrained encoders"),
        ({"method": "ssf"}, ConfigError, "only with pretrained encoders"),
    ],
)
def test_a_mistake_in_the_call_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        check_method(**arguments)


@pytest.mark.parametrize(
    ("file", "name"),
    [("plugin.py", "prototypes"), pytest.param("focal_mucil.py", "focal_mucil", marks=pytest.mark.slow)],
)
def test_an_example_passes(file, name):
    mucil_jax.load_config(EXAMPLES / file)
    assert "resuming" in check_method(name, ONE_PIECE)


SMALL = {
    "ridge_cbm": {"options.width": 64},
    "icicle": {"options.width": 8, "options.prototypes": 2},
    "mucil_plus": {"options.draws_per_class": 12, "options.teacher_width": 64},
}


@pytest.mark.parametrize(
    "name", [name if name == "ridge_cbm" else pytest.param(name, marks=pytest.mark.slow) for name in _BUILT_IN]
)
def test_a_built_in_method_passes(name, encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(ridge, "WIDTH", 100)
    config = SMALL.get(name, {})
    skip = []
    is_seeing = name in ("region_votes", "grounded_cbm")
    if _BUILT_IN[name].startswith("image_text") or is_seeing:
        text = "siglip" if is_seeing else "bert"
        config = {
            "image_encoder.name": encoders / "vit",
            "image_encoder.size": 12,
            "text_encoder.name": encoders / text,
        }
    if name == "gmm":
        config = {"image_encoder.name": tiny_smolvlm.write_smolvlm(tmp_path), "text_encoder.name": encoders / "bert"}
        config |= {"options.question": "", "options.opening": ""}
        skip = ["accuracy"]  # A random language model cannot be steered to whole words.
    assert "settings" in check_method(name, config | ONE_PIECE, skip=skip)
