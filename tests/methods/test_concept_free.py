"""ICICLE and GMM, the baselines on frozen features that name no concepts."""

import shutil

import jax
import numpy as np
import pytest

import mucil_jax
from mucil_jax import ConfigError, Experience, Learner, MucilError, UnsupportedError
from mucil_jax.benchmark.fetching import fetch
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import smolvlm
from mucil_jax.methods.concept_free import icicle
from mucil_jax.methods.registry import resolve_config
from mucil_jax.nn import prototypes
from mucil_jax.training.monitor import Monitor
from tests import tiny, tiny_smolvlm
from tests.methods import toy

SMALL = {"options.width": 8, "options.prototypes": 2, "train.batch_size": 16, "train.learning_rate": 0.03}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny_smolvlm.write_smolvlm(tmp_path_factory.mktemp("smolvlm"))


@pytest.fixture
def settings(settings):
    """The toy run, without its concept lists."""
    return {key: value for key, value in settings.items() if not key.startswith(("model.", "replay.", "data.conc"))}


def test_a_class_logit_sums_its_prototypes_best_similarities():
    patches = np.array([[[0.0, 0], [1, 0]]])
    found = prototypes.distances(patches, np.array([[[0.0, 0], [1, 1]], [[0, 2], [1, 0]]]))
    assert found.tolist() == [[[[0, 1], [2, 1]], [[4, 5], [1, 0]]]]
    expected = [np.log(1e4) + np.log(2 / 1.0001), np.log(5 / 4.0001) + np.log(1e4)]
    np.testing.assert_allclose(prototypes.class_logits(found), [expected], rtol=1e-5)


def test_drift_counts_only_where_the_old_map_was_highest():
    before = np.array([[[[1.0, 9, 2, 8]]]])
    now = before + np.array([50, 3, 50, -4])
    np.testing.assert_allclose(prototypes.drift(now, before, share=0.5), [5])
    np.testing.assert_allclose(prototypes.drift(now, before, share=0.03), [3])


def test_each_old_task_is_raised_until_it_wins_its_share():
    logits = np.column_stack([np.zeros(101), -np.ones(101), np.arange(101) / 2, np.arange(101)])
    assert icicle.task_offsets(logits, np.array([0, 0, 1, 2]), 0.1).tolist() == [10, 10, 5, 0]


def test_the_drift_loss_holds_old_prototypes_still_on_new_images():
    matrix = np.eye(4, dtype=bool)
    parts = [toy.images(matrix, counts, seed=0, noise=0.1) for counts in ([20, 20, 0, 0], [0, 0, 20, 20])]
    test = toy.images(matrix, 20, seed=1, noise=0.1)
    changes = {}
    for weight in (0.0, 3.0):
        method = toy.method("icicle", **SMALL, **{"options.drift_weight": weight})
        logits = []
        state = None
        for index, part in enumerate(parts):
            known = toy.known(matrix, 2 * index + 2)
            state = method.learn(state, Experience(index, known, part, part.select([]), Monitor(), 0))
            logits.append(
                method.predictor(state.model, known)(test.features.values).class_logits - state.model["offsets"]
            )
        changes[weight] = np.abs(logits[1][40:, :2] - logits[0][40:]).mean()
        assert weight or (logits[1][40:, 2:].argmax(axis=1) + 2 == test.labels[40:]).all()
    assert changes[3.0] < changes[0.0] / 3


def test_icicle_learns_without_concept_lists_and_only_as_a_benchmark(settings, encoders, tmp_path):
    more = {"method": "icicle", "train.epochs": 10, "scenario": "task", "eval.concepts": True}
    results = mucil_jax.run(settings | SMALL | more, tmp_path / "run")
    assert [row[-1] for row in results["accuracy_matrix"]] == [1, 1]
    assert (results["concepts"], results["memory_bytes"]) == (None, 0)
    with pytest.raises(UnsupportedError, match="only as a benchmark"):
        Learner(tmp_path / "run").predict(tiny.mixed_colours())
    with pytest.raises(UnsupportedError, match="only as a benchmark"):
        Learner(tmp_path / "new", {"method": "icicle"}).learn(settings["data.path"] + "/train")


def test_generating_with_a_cache_equals_reading_the_whole_answer(checkpoint):
    speaker = smolvlm.load_speaker(smolvlm.open_checkpoint(ImageEncoderConfig(name=str(checkpoint))))
    given = (jax.device_put(speaker.params), speaker.connector, speaker.prompt("what", "a"))
    tokens = np.random.RandomState(0).randn(3, 17, 16)
    words = speaker.generate(*given, tokens, most=5)
    assert len(np.unique(words)) > 3
    np.testing.assert_array_equal(speaker.answer_logits(*given, tokens, words).argmax(axis=-1), words)
    assert speaker.end not in speaker.ids("<end_of_utterance>")
    assert speaker.text([*speaker.ids("red"), speaker.end, 7, -1]) == "red"


def test_gmm_learns_to_name_the_classes(settings, colours, checkpoint, tmp_path):
    for folder in list(
        colours.glob("*/*/")
    ):  # A random language model can be steered to one letter, but not to a word.
        folder.rename(folder.with_name(folder.name[0]))
    more = {"method": "gmm", "image_encoder.name": str(checkpoint), "options.question": "", "options.opening": ""}
    more |= {"train.epochs": 60, "train.learning_rate": 0.03, "data.num_classes": 3, "replay.strategy": "er"}
    results = mucil_jax.run(settings | more, tmp_path / "run")
    assert results["seen_accuracy"]["last"] == 1
    assert mucil_jax.run(None, tmp_path / "run", mode="eval")["accuracy_matrix"] == results["accuracy_matrix"]
    untrained = mucil_jax.run(settings | more | {"train.epochs": 1, "train.learning_rate": 0.0}, tmp_path / "untrained")
    assert untrained["seen_accuracy"]["last"] < 0.7


def test_gmms_tokenizer_is_fetched_and_is_missed_before_any_image_is_encoded(settings, checkpoint, tmp_path):
    partial = shutil.copytree(checkpoint, tmp_path / "partial", ignore=shutil.ignore_patterns("tokenizer.json"))
    settings = settings | {"method": "gmm", "image_encoder.name": str(partial)}
    with pytest.raises(MucilError, match=r"The language model in .*tokenizer\.json"):
        fetch([resolve_config(settings)])
    with pytest.raises(MucilError, match=r"tokenizer\.json"):
        mucil_jax.run(settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_gmm_names_an_encoder_or_a_size_that_it_cannot_use(settings, checkpoint, tmp_path):
    with pytest.raises(ConfigError, match="is no SmolVLM"):
        mucil_jax.run(settings | {"method": "gmm"}, tmp_path / "run")
    more = {"method": "gmm", "image_encoder.name": str(checkpoint), "image_encoder.size": 12}
    with pytest.raises(ConfigError, match="squares of 8 pixels"):
        mucil_jax.run(settings | more, tmp_path / "run")
