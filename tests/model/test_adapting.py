"""Adapters are tuned once, kept only for a clear gain, and go wherever the model goes."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import mucil_jax
from mucil_jax import ConfigError, Learner
from mucil_jax.files.images import file_image
from mucil_jax.model import adapting, checkpoints
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import stopping
from mucil_jax.training import adapters
from mucil_jax.training.monitor import Monitor
from tests import tiny, tiny_siglip

ADAPT = {"image_encoder.adapt": True, "train.micro_batch_size": adapters.BATCH_SIZE}
CONCEPTS = {name: [f"{name} green"] for name in ("no", "little", "some", "much", "all")}


@pytest.fixture(scope="module")
def greens(tmp_path_factory):
    """Classes that differ in their green alone, while red and blue vary far more. Adapters learn to ignore those."""
    root = tmp_path_factory.mktemp("greens")
    random = np.random.RandomState(0)
    for split, count in (("train", 60), ("test", 20)):
        for level, name in enumerate(CONCEPTS):
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = random.randint(0, 256, (2, 2, 3), np.uint8).repeat(4, 0).repeat(4, 1)
                pixels[..., 1] = 30 + 50 * level
                Image.fromarray(pixels).save(root / split / name / f"{index:02d}.png")
    (root / "concepts.json").write_text(json.dumps(CONCEPTS))
    return root


@pytest.fixture(autouse=True)
def trainings(monkeypatch, empty_cache):
    """The number of images in each training so far. The tiny encoder's activations need a higher learning rate."""
    sizes = []
    train = adapters.train

    def counting(encoder, images, *rest):
        sizes.append(len(images))
        return train(encoder, images, *rest)

    monkeypatch.setattr(adapters, "train", counting)
    monkeypatch.setattr(adapters, "_LEARNING_RATE", 0.03)
    return sizes


def learner(folder, encoders, **more):
    return Learner(folder, tiny.learner_settings(encoders, **ADAPT | more))


def saved(folder):
    return ModelFolder(folder).read(lambda revision: revision.saved.model)


def features(folder, greens):
    """What a saved model's encoder makes of the test images."""
    model = saved(folder)
    images = [file_image(path, path.name) for path in sorted((greens / "test").glob("*/*"))]
    return Components.of(model.config, model).encoders.frozen().read(images, {}).pooled()


def run_settings(greens, encoders, **more):
    own = {"method": "ridge_cbm", "num_experiences": 1, "replay.strategy": "none"} | ADAPT
    return tiny.settings(greens, encoders) | own | {"options.width": 100} | more


def test_retrieval_precision_by_hand():
    angles = np.radians([0, 10, 25, 45, 1])
    pooled = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, None]
    found = adapting.retrieval_precision(pooled, np.array([0, 1, 0, 2, 0]), np.array([0, 1, 2, 3, 0]))
    # Image 0 may not find image 4, of its own group, and finds image 2 second. Image 2 finds its two last of four.
    np.testing.assert_allclose(found, [1 / 2, np.nan, (1 / 3 + 2 / 4) / 2, np.nan, 1 / 2])


def test_a_gain_within_the_noise_does_not_count():
    noise = np.tile([0.1, -0.1], 50)  # Its standard error is 0.01.
    assert [adapting.is_clear_gain(noise + gain) for gain in (-0.03, 0, 0.019, 0.021)] == [False, False, False, True]
    assert not adapting.is_clear_gain(np.zeros(100))


@pytest.mark.parametrize(
    ("size", "draws", "box"),
    [
        ((10, 20), [[0, 0], [0, 0]], (0, 0, 6, 12)),
        ((10, 20), [[0, 0.5], [1, 0.5]], (4, 2, 10, 18)),
        ((10, 20), [[1, 1], [1, 1]], (0, 0, 10, 20)),
        ((1, 1), [[0, 0], [1, 1]], (0, 0, 1, 1)),
    ],
)
def test_crops_by_hand(size, draws, box):
    image = Image.fromarray(np.arange(size[0] * size[1], dtype=np.uint8).reshape(size[::-1]))
    np.testing.assert_equal(np.asarray(adapters.cropped(image, np.array(draws))), np.asarray(image.crop(box)))


def test_of_many_classes_some_are_taken_with_enough_images_to_compare():
    labels = np.arange(10_000) % 500
    assert np.bincount(labels[adapting._evenly(labels, 400)]).tolist() == [4] * 100
    assert np.bincount(labels[adapting._evenly(labels, 3000)]).tolist() == [6] * 500
    assert len(adapting._evenly(np.arange(500), 400)) == 400


def test_training_sees_crops(tmp_path, encoders, greens, monkeypatch, empty_cache):
    monkeypatch.setattr(adapting, "is_clear_gain", lambda gains: True)
    learner(tmp_path / "cropped", encoders).learn(greens / "train", concepts=CONCEPTS)
    shutil.rmtree(empty_cache)
    monkeypatch.setattr(adapters, "_SHORTEST_CROP", 1.0)
    learner(tmp_path / "whole", encoders).learn(greens / "train", concepts=CONCEPTS)
    assert not np.allclose(*(saved(tmp_path / name).tuned_encoder["positions"] for name in ("cropped", "whole")))


def test_at_a_small_size_the_adapters_learn_the_features_of_the_own_size(tmp_path, encoders, greens, monkeypatch):
    monkeypatch.setattr(adapting, "is_clear_gain", lambda gains: True)

    def first_tokens(name, **settings):
        own = {f"image_encoder.{key}": value for key, value in settings.items()}
        learner(tmp_path / name, encoders, **own).learn(greens / "train", concepts=CONCEPTS)
        return unit_length(features(tmp_path / name, greens)[:, 0])

    own_size = first_tokens("own size", size=0, adapt=False)
    errors = [
        1 - (first_tokens(f"small {weight}", size=4, adapt_distillation=weight) * own_size).sum(axis=1).mean()
        for weight in (0.0, 100.0)
    ]
    assert errors[1] < errors[0] / 3
    # At a size above its own, the encoder has nothing to learn from itself.
    large = [first_tokens(f"large {weight}", size=12, adapt_distillation=weight) for weight in (0.0, 100.0)]
    np.testing.assert_equal(*large)


def test_adapters_that_help_are_kept_and_saved_and_then_frozen(tmp_path, encoders, greens, trainings, empty_cache):
    taught = learner(tmp_path / "model", encoders)
    change = taught.learn(greens / "train", concepts=CONCEPTS)
    model = saved(tmp_path / "model")
    assert change.summary[0].startswith("Adapted the image encoder: on 60 held-out images")
    assert model.adaptation.adapted > model.adaptation.frozen + 0.1
    frozen = learner(tmp_path / "frozen", encoders, **{"image_encoder.adapt": False})
    frozen.learn(greens / "train", concepts=CONCEPTS)
    precisions = [
        adapting.retrieval_precision(features(tmp_path / name, greens), np.arange(100) // 20, np.arange(100)).mean()
        for name in ("model", "frozen")
    ]
    assert precisions[0] > precisions[1] + 0.05

    shutil.rmtree(empty_cache)
    reopened = Learner(tmp_path / "model")
    tiny.assert_same_answers(reopened, taught, 1e-9)
    reopened.learn(greens / "test")
    reopened.edit(rename={"no": "none"})
    assert len(trainings) == 1
    np.testing.assert_equal(saved(tmp_path / "model").tuned_encoder, model.tuned_encoder)
    assert saved(tmp_path / "model").adaptation == model.adaptation


def test_the_held_out_score_leaves_out_what_the_adapters_trained_on(tmp_path, encoders, greens, trainings, log):
    taught = learner(tmp_path / "model", encoders)
    score = taught.learn(greens / "train", concepts=CONCEPTS).score
    (trained,) = trainings
    assert 150 < trained < 4 * 60  # One class is held out, and some groups of each other.
    assert score.left_out["that the encoder was adapted on"] == 300 - score.images >= trained
    assert saved(tmp_path / "model").calibration.familiarity.limit.images == score.images
    taught.edit(forget=sorted((greens / "train").glob("*/0[0-4].png")))
    assert "adapters keep what they learned from" in log.text


def test_adapters_that_do_not_help_leave_the_frozen_model(tmp_path, encoders, greens, monkeypatch):
    monkeypatch.setattr(adapters, "_LEARNING_RATE", 0.0)
    asked = learner(tmp_path / "asked", encoders)
    change = asked.learn(greens / "train", concepts=CONCEPTS)
    plain = learner(tmp_path / "plain", encoders, **{"image_encoder.adapt": False})
    assert change.score.images == plain.learn(greens / "train", concepts=CONCEPTS).score.images == 300
    assert change.summary[0].startswith("Kept the frozen image encoder, for lack of a gain")
    assert saved(tmp_path / "asked").tuned_encoder is None
    tiny.assert_same_answers(asked, plain, 1e-12)


def test_too_few_images_leave_the_frozen_encoder(tmp_path, encoders, colours, trainings):
    change = learner(tmp_path / "model", encoders).learn(colours / "train", concepts=tiny.CONCEPTS)
    assert "too few classes or images" in change.summary[0]
    assert not trainings


def test_without_records_nothing_of_the_images_is_cached(tmp_path, encoders, greens, empty_cache):
    distilling = learner(tmp_path / "model", encoders, **{"image_encoder.size": 4})
    distilling.learn(greens / "train", concepts=CONCEPTS, keep_records=False)
    assert saved(tmp_path / "model").adaptation.images
    assert {path.relative_to(empty_cache).parts[0] for path in empty_cache.rglob("*.np[yz]")} == {"anchors"}


def test_an_adapted_model_exports_and_answers_without_jax(tmp_path, encoders, greens):
    taught = learner(tmp_path / "model", encoders)
    taught.learn(greens / "train", concepts=CONCEPTS)
    taught.export(tmp_path / "model.onnx")
    paths = sorted((greens / "train").glob("*/0[0-3].png"))  # These are answered from JAX's features, in the cache.
    answers = taught.predict(paths)
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    probabilities = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels})[0]
    np.testing.assert_allclose(probabilities.max(axis=1), [it.probability for it in answers], atol=0.01)
    program = "import sys, mucil_jax; mucil_jax.Learner(sys.argv[1]).predict(sys.argv[2]); print('jax' in sys.modules)"
    command = [sys.executable, "-c", program, tmp_path / "model", greens / "test" / "no" / "00.png"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "False\n"


def test_methods_share_the_adapters_and_a_run_keeps_to_its_choice(tmp_path, encoders, greens, trainings, empty_cache):
    settings = run_settings(greens, encoders)
    results = mucil_jax.run(settings, tmp_path / "ridge")
    assert results["adaptation"]["kept"]
    del settings["options.width"]
    siglip = {"method": "region_votes", "text_encoder.name": str(tiny_siglip.write_siglip(tmp_path / "siglip"))}
    for name, own in {"mucil": {"method": "mucil", "train.epochs": 1}, "votes": siglip}.items():
        assert mucil_jax.run(settings | own, tmp_path / name)["adaptation"] == results["adaptation"]
    shutil.rmtree(empty_cache)
    again = mucil_jax.run(None, tmp_path / "ridge", "eval")
    assert [again[key] for key in ("adaptation", "calibration_error")] == [
        results[key] for key in ("adaptation", "calibration_error")
    ]
    assert len(trainings) == 1
    with pytest.raises(ConfigError, match=r"image_encoder\.adapt was True and is now False"):
        mucil_jax.run(run_settings(greens, encoders, **{"image_encoder.adapt": False}), tmp_path / "ridge")


def test_stopped_or_damaged_adapting_ends_with_the_same_adapters(tmp_path, encoders, greens, monkeypatch, empty_cache):
    def weights(name):
        mucil_jax.run(run_settings(greens, encoders), tmp_path / name)
        return checkpoints.load(tmp_path / name / "checkpoints" / "experience_00").tuned_encoder

    steps = []
    monkeypatch.setattr(Monitor, "log", lambda self, step, scalars: steps.append(step))
    unbroken = weights("unbroken")
    all_steps = steps.copy()
    shutil.rmtree(empty_cache)
    steps.clear()
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "is_requested", lambda: len(steps) >= 5)
        with pytest.raises(stopping.Stopped):
            weights("stopped")
    assert 5 <= len(steps) < len(all_steps)
    np.testing.assert_equal(weights("stopped"), unbroken)
    assert steps == all_steps

    (file,) = empty_cache.glob("adapters/*/weights/arrays/*")
    file.write_bytes(file.read_bytes()[:100])
    np.testing.assert_equal(weights("damaged"), unbroken)


@pytest.mark.parametrize("has_other_adapters", [False, True])
def test_a_first_experience_resumes_only_on_its_own_adapters(
    tmp_path, encoders, greens, monkeypatch, has_other_adapters
):
    settings = run_settings(greens, encoders, **{"method": "mucil", "train.epochs": 1})
    del settings["options.width"]
    titles = []
    monkeypatch.setattr(Monitor, "log", lambda self, step, scalars: titles.append(self.title))
    with monkeypatch.context() as patch:
        patch.setattr(stopping, "is_requested", lambda: "Experience 1/1" in titles)
        with pytest.raises(stopping.Stopped):
            mucil_jax.run(settings, tmp_path / "run")
    if has_other_adapters:
        monkeypatch.setattr(adapters, "VERSION", -1)
        monkeypatch.setattr(adapters, "_LEARNING_RATE", 0.02)
    mucil_jax.run(settings, tmp_path / "run")
    assert (json.loads((tmp_path / "run" / "run.json").read_text())["resumed_from"] is None) == has_other_adapters


def test_what_cannot_be_adapted_is_refused_at_once(tmp_path, encoders, colours):
    mucil_jax.register_image_encoder("not_adaptable", lambda config: pytest.fail("It was loaded."))
    with pytest.raises(ConfigError, match="not a plug-in's"):
        learner(tmp_path / "model", encoders, **{"image_encoder.name": "not_adaptable"}).learn(
            colours / "train", concepts=tiny.CONCEPTS
        )
    with pytest.raises(ConfigError, match="ssf tunes the pretrained model itself"):
        mucil_jax.run({"method": "ssf", "image_encoder.adapt": True}, tmp_path / "run")
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_real_adapters_raise_the_accuracy_on_classes_that_they_never_saw(tmp_path, monkeypatch):
    monkeypatch.setattr(adapters, "_LEARNING_RATE", 1e-3)
    config = mucil_jax.load_config("demo")
    config.method = "ridge_cbm"
    config.num_experiences = 2
    config.data.update(train_per_class=60, test_per_class=30)
    config.image_encoder.size = 56
    config.eval.update(concepts=False, yardsticks=False)
    frozen = mucil_jax.run(config, tmp_path / "frozen")
    config.image_encoder.adapt = True
    adapted = mucil_jax.run(config, tmp_path / "adapted")
    assert adapted["adaptation"]["kept"]
    assert adapted["accuracy_matrix"][1][1] > frozen["accuracy_matrix"][1][1] + 0.03
