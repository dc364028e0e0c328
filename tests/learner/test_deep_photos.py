"""One white level and one page for a model, on every way in."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from mucil_jax import Learner
from mucil_jax.errors import ConfigError, InputError
from mucil_jax.files.images import file_image
from mucil_jax.server.library import Library
from mucil_jax.server.previews import preview

CONCEPTS = {"dim": ["dark"], "bright": ["light"]}
LABELS = ["dim"] * 3 + ["bright"] * 3
FIXTURES = Path(__file__).parents[1] / "fixtures"


def frame(peak, seed=0):
    values = np.random.RandomState(seed).randint(peak // 2, peak, (8, 8)).astype(np.uint16)
    values[0, 0] = peak
    return values


def in_8_bits(values, white):
    return np.rint(values * (255 / white)).astype(np.uint8)


def saved(folder, frames):
    paths = [folder / f"{number}.png" for number in range(len(frames))]
    for path, values in zip(paths, frames, strict=True):
        Image.fromarray(values).save(path)
    return paths


def verdicts(learner, images):
    return [(it.label, pytest.approx(it.probability), pytest.approx(it.concepts)) for it in learner.predict(images)]


# Each judged alone, all six would come out equally bright.
FRAMES = [frame(peak, seed) for peak in (1023, 4095) for seed in range(3)]


def test_a_models_deep_photos_share_the_first_lessons_white_level(new, tmp_path):
    paths = saved(tmp_path, FRAMES)
    new().learn(paths, LABELS, concepts=CONCEPTS)
    learner = Learner(tmp_path / "model")
    assert learner.image_settings.white_level == 4095
    forms = [paths[0], paths[0].read_bytes(), Image.open(paths[0]), FRAMES[0], np.dstack([FRAMES[0]] * 3)]
    (right,) = learner.predict(in_8_bits(FRAMES[0], 4095))
    assert right.label == "dim"
    assert verdicts(learner, forms) == [(right.label, right.probability, right.concepts)] * 5
    assert learner.explain(FRAMES[0]).answer.probability == pytest.approx(right.probability)
    assert [it.label for it in learner.predict([frame(1023, 7), frame(1024, 7)])] == ["dim", "dim"]
    assert learner.evaluate([frame(1000, 8), frame(4000, 9)], ["dim", "bright"]).accuracy == 1

    library = Library(learner, "model", tmp_path / "uploads")
    shown = Image.open(io.BytesIO(preview(library.shown(file_image(paths[0], "dim")), 8)))
    assert np.mean(shown) == pytest.approx(in_8_bits(FRAMES[0], 4095).mean(), abs=2)
    learner.export(tmp_path / "model.onnx")
    metadata = {it.key: json.loads(it.value) for it in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert metadata["levels"] == {"black": 0, "white": 4095}

    with pytest.raises(InputError, match=r"image 0: its values run from 0 to 5000.*white_level=16383"):
        learner.learn([frame(5000)], ["bright"])
    assert len(learner.predict([frame(5000), frame(4000)], skip_damaged=True)) == 1
    with pytest.raises(ConfigError, match=r"white_level` is 4095\.0, and cannot change"):
        new(**{"image_encoder.white_level": 65535}).predict(paths[0])
    assert learner.learn([FRAMES[0]], ["dim"]).summary == []
    learner.edit(forget=[FRAMES[0]])
    assert [it.path for it in learner.photos] == list(map(str, paths[1:]))


def test_the_level_waits_for_the_first_deep_photos_or_is_set_and_no_model_gets_anothers_features(new, tmp_path):
    late = new("late")
    late.learn([in_8_bits(it, 4095) for it in FRAMES], LABELS, concepts=CONCEPTS)
    assert late.image_settings.white_level == 0
    late.learn([frame(900, 5), frame(3000, 6)], ["dim", "bright"])
    assert late.image_settings.white_level == 4095

    wide = new("wide", **{"image_encoder.white_level": 16383})
    wide.learn([frame(900, 5), frame(3000, 6)], ["dim", "bright"], concepts=CONCEPTS)
    for name, white in (("late", 4095), ("wide", 16383)):
        deep, plain = Learner(tmp_path / name).predict([frame(3000, 6), in_8_bits(frame(3000, 6), white)])
        assert deep.concepts == pytest.approx(plain.concepts)


def test_stored_answers_are_not_reused_at_another_white_level(new, tmp_path):
    new().learn([in_8_bits(it, 4095) for it in FRAMES], LABELS, concepts=CONCEPTS)
    paths = saved(tmp_path, [frame(4095, 7)])
    narrow, wide = (new(**{"image_encoder.white_level": it}) for it in (4095, 16383))
    narrow.predict(paths, out=tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"another choice of `image_encoder\.white_level`"):
        wide.predict(paths, out=tmp_path / "a.csv")
    assert [it.sort(paths, tmp_path / "sorted")[0].label for it in (narrow, wide)] == ["bright", "dim"]


@pytest.mark.parametrize("has_deep_photos", [True, False])
def test_a_model_from_before_the_white_level_reads_its_deep_photos_as_it_did(new, tmp_path, has_deep_photos):
    paths = saved(tmp_path, FRAMES if has_deep_photos else [in_8_bits(it, 4095) for it in FRAMES])
    new(**{"image_encoder.white_level": -1}).learn(paths, LABELS, concepts=CONCEPTS)
    learner = Learner(tmp_path / "model")
    learner.learn([frame(900, 5), frame(3000, 6)], ["dim", "bright"])
    deep, plain = learner.predict([frame(1000), in_8_bits(frame(1000), 1023 if has_deep_photos else 4095)])
    assert deep.concepts == pytest.approx(plain.concepts)


def test_a_released_model_has_no_shared_level(tmp_path):
    folder = shutil.copytree(FIXTURES / "model_format_1", tmp_path / "model")
    assert Learner(folder).image_settings.white_level == -1


def test_a_chosen_page_is_learned_and_kept(new, tmp_path):
    pictures = [in_8_bits(it, 4095) for it in FRAMES]
    paths = [tmp_path / f"{number}.tif" for number in range(6)]
    for path, picture in zip(paths, pictures, strict=True):
        Image.new("L", (8, 8)).save(path, save_all=True, append_images=[Image.fromarray(picture)])
    with pytest.raises(InputError, match=r"0\.tif: it has 2 pages.*image_encoder\.page=1"):
        new().learn(paths, LABELS, concepts=CONCEPTS)
    new(**{"image_encoder.page": 2}).learn(paths, LABELS, concepts=CONCEPTS)
    learner = Learner(tmp_path / "model")
    assert [it.label for it in learner.predict(paths)] == [it.label for it in learner.predict(pictures)] == LABELS
