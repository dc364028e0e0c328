"""Labels of single photos in a run, and the measures of single photos in its results."""

import json
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import mucil_jax
from mucil_jax import MucilError, Prediction, State
from mucil_jax.benchmark import covered_photos
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.benchmark.report import comparison
from mucil_jax.encoders import pair
from mucil_jax.methods import registry
from mucil_jax.methods.abilities import HeatMaps, Sight
from mucil_jax.model import migration
from mucil_jax.model.components import Components
from tests import tiny

RIDGE = {"method": "ridge_cbm", "options.width": 32}
LABELS = """path,concept,present
train/blue/00.png,cool,no
train/blue/00.png,bright,yes
train/blue/05.png,speckled,yes
yellow/04.png,bright,no
test/blue/00.png,torn,yes
elsewhere/1.png,cool,yes
"""


def with_labels(settings, colours, text=LABELS):
    (colours / "labels.csv").write_text(text)
    return settings | RIDGE | {"data.photo_concepts": str(colours / "labels.csv")}


def labelled(examples, concepts):
    rows, columns = np.nonzero(examples.photo_concepts)
    names = [examples.features.images[row].name for row in rows]
    return sorted(zip(names, np.array(concepts)[columns], examples.photo_concepts[rows, columns], strict=True))


def test_a_lesson_has_its_photos_labels_for_the_concepts_known_by_then(settings, colours, log):
    values = with_labels(settings, colours) | {"data.validation_fraction": 0.2, "data.score_on": "validation"}
    inputs = RunInputs(Components.of(registry.resolve_config(values)))
    first, second = inputs.lesson(0), inputs.lesson(1)
    known = list(first.catalog.concepts)
    assert known == ["speckled", "bluish", "cool", "greenish", "reddish", "warm"]
    assert first.train.photo_concepts.shape == (15, 6)
    assert labelled(first.train, known) == [("train/blue/00.png", "cool", -1)]
    assert labelled(first.validation, known) == [("train/blue/05.png", "speckled", 1)]
    assert list(second.catalog.concepts) == [*known, "bright"]
    assert labelled(second.train, [*known, "bright"]) == [("train/yellow/04.png", "bright", -1)]
    assert inputs.test.photo_concepts is None
    assert "elsewhere/1.png" in log.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("blue/00.png,cool", "could be 'test/blue/00.png', 'train/blue/00.png'"),
        ("other.png,cool", "names no image of the data set"),
        ("blue/05.png,cool,1\ntrain/blue/05.png,cool,0", "both present and absent in train/blue/05.png"),
    ],
)
def test_labels_that_do_not_fit_the_images_are_refused(settings, colours, tmp_path, text, message):
    with pytest.raises(MucilError, match=message):
        mucil_jax.run(with_labels(settings, colours, text), tmp_path / "run")


def test_a_flat_list_is_refused(settings, colours, tmp_path):
    (colours / "concepts.json").write_text('["warm", "cool"]')
    with pytest.raises(MucilError, match="no classes, and a benchmark needs"):
        mucil_jax.run(settings, tmp_path / "run")


def test_a_run_goes_on_only_with_the_labels_that_it_began_with(settings, colours, tmp_path):
    plain = settings | RIDGE
    given = with_labels(settings, colours, "train/blue/00.png,cool,0")
    assert set(mucil_jax.run(given, tmp_path / "a")["content"]) - set(mucil_jax.run(plain, tmp_path / "b")["content"])
    (colours / "labels.csv").write_text("train/blue/00.png,cool,1")
    for values, workdir in ((given, "a"), (plain, "a"), (given, "b")):
        with pytest.raises(MucilError, match="the labels of single photos changed"):
            mucil_jax.run(values, tmp_path / workdir)


class PatchColours:
    """An image encoder whose tokens are the mean colours of 4 x 4 patches."""

    revision = ""
    fingerprint = "c0104"
    token_shape = (17, 3)
    params: ClassVar = {}

    def preprocess(self, image):
        return np.asarray(image.resize((4, 4), Image.Resampling.BOX))

    def apply(self, params, pixels):
        patches = pixels.reshape(-1, 16, 3) / 255
        return jnp.concatenate([patches.mean(axis=1, keepdims=True), patches], axis=1)


class Redness:
    """Finds red, and calls it the first concept. The second has a fixed score, and the third the opposite one."""

    input = "pooled"
    defaults: ClassVar = {"replay.strategy": "none"}

    def __init__(self, config):
        pass

    def learn(self, state, experience):
        return State({"none": np.zeros(1)})

    def predictor(self, model, known):
        def predict(pooled):
            red = np.float32(pooled[:, 0, :1] - pooled[:, 0, 1:2])
            return Prediction(np.zeros((len(red), len(known.classes))), red * [1, 0, -1])

        return predict

    def concept_locator(self, model, known, block, head):
        return lambda tokens: HeatMaps(np.float32(tokens[:, None, 1:, 0] - tokens[:, None, 1:, 1]).repeat(3, axis=1))

    def concept_finder(self, model, columns=None):
        def find(tokens):
            heat = self.concept_locator(model, None, None, None)(tokens).concepts
            heat = heat if columns is None else heat[:, columns]
            return Sight(heat, heat.max(axis=-1) > 0.1)

        return find


def write_birds(root):
    """Writes two species in CUB's layout. Every other bird has a red head, and people saw its bill and belly as red."""
    files = [f"{species}/{number}.png" for species in "ab" for number in range(22)]
    tables = {
        "classes.txt": ["1 a", "2 b"],
        "attributes.txt": ["1 has_bill_color::red", "2 has_head_pattern::plain", "3 has_belly_color::red"],
        "attributes/class_attribute_labels_continuous.txt": ["50 100 0", "50 0 0"],
        "parts/parts.txt": ["1 beak", "2 left eye", "3 crown", "4 belly"],
    }
    for number, file in enumerate(files, 1):
        is_red = number % 2
        pixels = np.full((16, 16, 3), 128, np.uint8)
        pixels[:4, :4, 0] = 255 if is_red else 128
        (root / "images" / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "images" / file)
        rows = {
            "images.txt": [file],
            "image_class_labels.txt": [1 + (number > 22)],
            "train_test_split.txt": [int(number % 22 in (1, 2))],
            "parts/part_locs.txt": ["1 0 0 1", "2 2 2 1", "3 4 4 1", "4 12 12 1"],
            "attributes/image_attribute_labels.txt": [f"1 {is_red} 3 0", "2 1 1 0", f"3 {is_red} 3 0"],
        }
        for name, own in rows.items():
            tables.setdefault(name, []).extend(f"{number} {row}" for row in own)
    for name, lines in tables.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(lines))
    return root


def test_a_run_on_birds_gets_each_measure_and_older_results_still_open(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(pair, "load_image_encoder", lambda config: PatchColours())
    monkeypatch.setitem(registry.METHODS._entries, "redness", Redness)
    monkeypatch.setattr(covered_photos, "Seeing", Redness)  # It has only the part of that protocol which is measured.
    values = tiny.settings(write_birds(tmp_path / "cub"), encoders) | {"data.name": "cub", "data.concepts": ""}
    results = mucil_jax.run(values | {"method": "redness", "eval.concepts": True}, tmp_path / "run")
    concepts = results["concepts"]
    assert concepts["auc"] == {
        "all": 0.5,  # The bill is always right, and the belly, which no class lists, always wrong.
        "listed": 1,
        "listed_within_class": 1,
        "listed_unseen": 1,
        "listed_unseen_by_experience": [1, None],
        "concepts": 2,
        "listed_concepts": 1,
    }
    # Half of the birds have no red, so the thresholds are 0 and nothing falls below them.
    assert concepts["covering"] == {
        "score": 0,
        "map_height": 0,
        "seen_plain": 1,
        "seen_head_covered": 0,
        "photos": 40,
        "trials": 60,
        "ticked": 20,
        "control": "belly",
    }
    assert concepts["five_concept_accuracy"] == 0.5
    report = tmp_path / "run" / "report.html"
    assert 'id="covering"' in report.read_text()
    assert "true of the photo" in report.read_text()

    last = max((tmp_path / "run").rglob("scores.json"))
    scores = json.loads(last.read_text())
    for key in ("auc", "covering", "five_concept_accuracy"):
        del scores["final"]["concepts"][key]
    last.write_text(json.dumps(scores))
    (tmp_path / "run" / "results.json").unlink()
    mucil_jax.run(values | {"method": "redness", "eval.concepts": True}, tmp_path / "run")
    assert "true of the photo" not in report.read_text()

    for image in (tmp_path / "cub" / "images").glob("*/*.png"):
        image.write_bytes((tmp_path / "cub" / "images" / "a" / "0.png").read_bytes())
    all_red = mucil_jax.run(values | {"method": "redness", "eval.concepts": True}, tmp_path / "red")["concepts"]
    # Of the scores, the bill's 40 fall and the head pattern's 20 do not. All the maps fall.
    assert (all_red["covering"]["score"], all_red["covering"]["map_height"]) == (40 / 60, 1)

    older = json.loads(json.dumps(results))
    del older["config"]["data"]["photo_concepts"]
    for key in ("auc", "covering", "five_concept_accuracy"):
        del older["concepts"][key]
    metrics = ["auc", "auc_listed", "auc_within", "auc_unseen", "covering", "covering_map", "seen_plain"]
    metrics += ["seen_covered", "five_concepts"]
    (now,), (then,) = (
        comparison.compare({tmp_path: migration.run_results(it)}, metrics).rows for it in (results, older)
    )
    assert [figure.mean for figure in now.figures] == [0.5, 1, 1, 1, 0, 0, 1, 0, 0.5]
    assert then.figures == [None] * 9
