"""What methods declare about themselves, and the warnings of settings that they have no use for."""

import pytest

import mucil_jax
from mucil_jax import ConfigError, Tags
from mucil_jax.config.files import shipped_configs
from mucil_jax.config.resolving import FlagText, flatten
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.methods.tags import scenarios_of
from mucil_jax.methods.unused_settings import chosen_keys, warn_of_unused


def warn(values):
    warn_of_unused([(resolve_config(values), chosen_keys(values))])


@pytest.mark.parametrize(
    ("method", "flags", "unused"),
    [
        ("ridge_cbm", "train.epochs=10 train.micro_batch_size=4 options.width=8", "train.epochs"),
        ("grounded_cbm", "model.depth=3", "model.depth"),
        ("mucil", "replay.strategy=none replay.size=9", "replay.size"),
        ("mucil", "replay.distill_weight=2 loss.concept_weight=1 model.depth=1", "replay.distill_weight"),
        ("mucil", "replay.strategy=derpp replay.distill_weight=2 data.texts=a.csv", "data.texts"),
        ("iciap_joint", "loss.grounding_weight=2 loss.concept_weight=1", "loss.grounding_weight"),
        ("exemplar_masking", "replay.size=9 replay.budget=2", "replay.size"),
        ("l2p", "data.concepts=a.json train.epochs=1", "data.concepts"),
        ("l2p", "text_encoder.name= text_encoder.contextual=true", "text_encoder.contextual"),
        ("ssf", "data.name=food101 data.captions=3 data.text_tokens=9", "data.captions"),
        ("ssf", "data.name=cub data.captions=3 data.texts=a.csv", "data.captions"),
    ],
)
def test_a_setting_that_a_built_in_method_does_not_use_is_named(log, method, flags, unused):
    warn({"method": method} | {key: FlagText(text) for key, text in (flag.split("=") for flag in flags.split())})
    assert [message.partition(" will have no effect")[0] for message in log.messages] == [f"`{unused}`"]


def test_settings_inherited_from_a_shipped_config_are_not_warned_of(log):
    for name in shipped_configs():
        values = {key: value for key, value in flatten(mucil_jax.load_config(name)).items() if "options." not in key}
        for method in METHODS.names():
            if values["scenario"] in scenarios_of(METHODS[method]):
                warn(values | {"method": method})
    assert not log.messages
    warn({"method": "ridge_cbm", "train.epochs": 77})
    assert "`train.epochs` will have no effect on ridge_cbm" in log.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("train.epoch",), "Did you mean 'train.epochs'"),
        (("data.path",), "'data.path' is none"),
        ("train", r"Write \('train',\)"),
    ],
)
def test_a_mistake_in_the_declared_settings_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        Tags(settings=settings)


def test_tags_of_another_type_are_refused_when_the_method_is_registered():
    with pytest.raises(ConfigError, match=r"Mine's 'tags' must be a Tags.*rename it"):
        mucil_jax.register_method("mine", type("Mine", (), {"tags": ["baseline"]}))
    assert "mine" not in METHODS
