"""Answers through ONNX Runtime: as JAX's, from few imports, and the same from every command."""

import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mucil_jax import InputError, Learner
from mucil_jax.encoders import quick
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.files.images import bytes_image
from mucil_jax.files.pixels import full_size
from mucil_jax.learner import batches
from mucil_jax.runtime import graphs, parallel
from tests import tiny

pytestmark = pytest.mark.skipif(not parallel.has_only_cpus(), reason="An accelerator answers through JAX.")


def probabilities(learner, images=None):
    return np.array([it.probability for it in learner.predict(tiny.mixed_colours() if images is None else images)])


def test_jax_gives_the_same_answers(copied, tmp_path, monkeypatch, empty_cache):
    through_graphs = probabilities(copied)
    assert list(empty_cache.glob("graphs/*.onnx"))
    monkeypatch.setattr(graphs, "is_installed", lambda: False)
    np.testing.assert_allclose(probabilities(Learner(tmp_path / "model")), through_graphs, atol=2e-3)


@pytest.mark.parametrize("method", ["region_votes", "ridge_cbm"])
def test_a_warm_command_imports_nothing_slow(default, colours, tmp_path, method):
    learner = default(method=method)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    photo = colours / "test" / "red" / "00.png"
    learner.predict(photo)
    program = "import sys; from mucil_jax.cli.commands import main; main(); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", program, "predict", tmp_path / "model", photo], text=True)
    assert " red " in printed
    slow = {"jax", "flax", "optax", "orbax", "tensorstore", "transformers", "onnx", "huggingface_hub", "scipy.special"}
    assert not slow & set(printed.split())


@pytest.fixture(scope="module")
def wide_encoder(tmp_path_factory):
    """An encoder that is wide enough for 8 bits to be quicker, so that a shortcut would be taken if there were one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiny, "WIDTH", 128)
        tiny.write_vit(folder := tmp_path_factory.mktemp("wide") / "vit")
    return {"image_encoder.name": str(folder)}


def verdict(answer):
    return answer.label, answer.status, answer.seen


@pytest.mark.parametrize("method", ["region_votes", "grounded_cbm", "ridge_cbm"])
def test_every_command_gives_a_photo_the_same_answer(default, wide_encoder, colours, tmp_path, method):
    learner = default(method=method, **wide_encoder, **{"image_encoder.fast": True})  # As a released model has it.
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    paths = [tmp_path / f"{number}.jpg" for number in range(40)]
    for path, image in zip(paths, tiny.mixed_colours(len(paths)), strict=True):
        Image.fromarray(image).resize((200, 200)).save(path)  # Large enough to be decoded at a smaller scale.
    answers = learner.predict(paths)
    assert len({it.status for it in answers}) > 1
    assert answers == Learner(tmp_path / "model", {"image_encoder.fast": False}).predict(paths)

    score = learner.evaluate(paths, [it.label for it in answers])
    assert score.images > len(paths) / 2
    assert score.accuracy == 1
    for path, answer in zip(paths, answers, strict=True):
        explained = learner.explain(path.read_bytes())  # As the page sends it.
        assert verdict(explained.answer) == verdict(answer)
        assert explained.answer.probability == pytest.approx(answer.probability, abs=1e-5)
        if method != "ridge_cbm":
            own = set(learner.classes[answer.label])
            assert {it.concept for it in explained.seen} & own == set(answer.seen)
            assert {it.concept for it in learner.find(path) if it.seen} & own == set(answer.seen)


@pytest.fixture
def other_rounding(monkeypatch):
    """Makes ONNX Runtime differ from JAX in the last bit, as it does here and there with a real encoder."""
    encode = quick.QuickStore._encode
    monkeypatch.setattr(quick.QuickStore, "_encode", lambda *own: (np.nextafter(it, 0 * it) for it in encode(*own)))


def test_what_the_cache_holds_changes_no_answer(new, colours, tmp_path, empty_cache, other_rounding):
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    with_cache = learner.predict(colours / "train")
    shutil.rmtree(empty_cache)
    assert Learner(tmp_path / "model").predict(colours / "train") == with_cache


def test_evaluate_knows_a_learned_photo_in_another_file(new, colours, tmp_path, other_rounding):
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    Image.open(colours / "train" / "red" / "00.png").save(tmp_path / "copy.bmp")
    assert learner.evaluate([tmp_path / "copy.bmp"], ["blue"]).left_out == {"learned by the model": 1}


@pytest.mark.parametrize("victim", ["*.onnx", "*.weights", "*.json"])
def test_a_damaged_graph_is_written_again(copied, tmp_path, empty_cache, victim):
    before = probabilities(copied)
    (file,) = (empty_cache / "graphs").glob(victim)
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    assert (probabilities(Learner(tmp_path / "model")) == before).all()
    assert file.read_bytes() == whole


def test_a_file_that_is_damaged_in_its_middle_is_named_or_skipped(copied, colours, tmp_path, monkeypatch, log):
    monkeypatch.setattr(batches, "IMAGES_AT_ONCE", 2)
    sound = sorted(colours.glob("test/*/00.png"))
    data = sound[0].read_bytes()
    (tmp_path / "bad.png").write_bytes(data[:45] + bytes(len(data) - 57) + data[-12:])
    paths = [*sound[:3], tmp_path / "bad.png", *sound[3:]]
    with pytest.raises(InputError, match=r"(?s)bad\.png.*skip_damaged"):
        copied.predict(paths)
    assert [it.path for it in copied.predict(paths, skip_damaged=True)] == list(map(str, sound))
    assert log.text.count("Skipping it") == 1


@pytest.mark.parametrize(("stored", "drafted"), [((1600, 1200), (300, 400)), ((999, 1000), (250, 250))])
def test_a_large_jpeg_is_decoded_at_a_smaller_scale_and_upright(stored, drafted):
    stream = io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", stored, "red").save(stream, "JPEG", exif=exif)
    picture = bytes_image(stream.getvalue(), "a").load(shortest_side=224)
    assert (picture.size, full_size(picture)) == (drafted, stored[::-1])


@pytest.fixture
def jpegs(tmp_path, empty_cache, monkeypatch):
    """Returns two JPEGs of 160 x 200, and a list that gets the size of each picture that is brought to an encoder."""
    paths = [tmp_path / f"{number}.jpg" for number in range(2)]
    for path, image in zip(paths, tiny.mixed_colours(2), strict=True):
        Image.fromarray(image).resize((160, 200)).save(path)
    sizes = []
    pixels = Preprocessing.pixels
    monkeypatch.setattr(Preprocessing, "pixels", lambda own, image: sizes.append(image.size) or pixels(own, image))
    return paths, sizes


def test_a_model_that_drafts_jpegs_reads_a_class_s_colours_from_drafts_too(default, jpegs):
    paths, sizes = jpegs
    learner = default(**{"image_encoder.size": 24, "image_encoder.resize": "draft"})
    learner.learn(paths, ["red", "blue"], concepts={"red": ["reddish"], "blue": ["bluish"]})
    assert sizes.count((160, 200)) == len(paths)  # Only SigLIP gets them whole.


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_a_model_that_drafts_jpegs_does_so_in_lessons_and_in_answers(new, tmp_path, jpegs, log, precision):
    paths, sizes = jpegs
    settings = {"image_encoder.size": 24, "image_encoder.precision": precision}

    def sizes_seen(resize):
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        learner = new(**settings, **{"image_encoder.resize": resize})
        learner.learn(paths, ["red", "blue"], concepts={"red": ["reddish"], "blue": ["bluish"]})
        learned = sizes.copy()
        sizes.clear()
        Learner(tmp_path / "model").predict([paths[0], paths[1].read_bytes()])
        assert sizes == learned
        sizes.clear()
        return learned

    assert sizes_seen("bicubic") == [(160, 200)] * 2
    assert sizes_seen("draft") == [(40, 50)] * 2  # The cache has the other model's features, which must not serve.
    Learner(tmp_path / "model").export(tmp_path / "model.onnx")
    assert "Close calls may differ" in log.text
