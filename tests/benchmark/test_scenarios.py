"""The scenarios, with scores worked out by hand for a method whose answers are known."""

import json
import shutil
from typing import ClassVar

import numpy as np
import pytest

import mucil_jax
from mucil_jax import ConfigError, InputError, Prediction, State
from mucil_jax.benchmark import scenarios
from mucil_jax.benchmark.paper import row_flags
from mucil_jax.benchmark.protocol import load_benchmark
from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.datasets import cifar100_superclasses
from mucil_jax.datasets.registry import DATASETS
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model import checkpoints
from mucil_jax.runtime import registry
from mucil_jax.training.replay import buffer as buffers
from tests import tiny

ORDER = ("red", "green", "blue", "yellow")


class Scripted:
    """Prefers the highest label, or after `options.turn` images the lowest. It notes what each lesson shows it."""

    input = "pooled"
    scenarios = ("class", "task", "domain", "online")
    defaults: ClassVar = {"replay.strategy": "none", "train.epochs": 7, "options.turn": 1000}
    shown: ClassVar = []

    def __init__(self, config):
        self.turn = config.options["turn"]

    def learn(self, state, experience):
        self.shown.append([image.name for image in experience.train.features.images])
        return State(model={"images": np.array(len(experience.train) + (state.model["images"] if state else 0))})

    def predictor(self, model, known):
        logits = np.arange(len(known.classes), dtype=np.float32) * (-1 if model["images"] > self.turn else 1)
        return lambda pooled: Prediction(np.tile(logits, (len(pooled), 1)))


@pytest.fixture
def scripted(settings, colours, monkeypatch):
    """Settings for four classes, with 6 training images each and 1, 2, 3 and 3 test images."""
    monkeypatch.setitem(METHODS._entries, "scripted", Scripted)
    monkeypatch.setattr(Scripted, "shown", [])
    for name in ("red/01", "red/02", "green/02"):
        (colours / "test" / f"{name}.png").unlink()
    del settings["train.epochs"]
    return settings | {"method": "scripted", "data.class_order": ORDER}


def write_domains(root, layout="{domain}/{split}/{name}", counts=(("day", 1, 3), ("night", 2, 2), ("rain", 4, 1))):
    """Writes two classes in each domain, with 3 training images each. `counts` has the test images of each."""
    seeds = iter(range(1000))
    for domain, *tests in counts:
        for name, count in zip(("red", "green"), tests, strict=True):
            for split, images in (("train", 3), ("test", count)):
                for index in range(images):
                    folder = root / layout.format(domain=domain, split=split, name=name)
                    tiny.write_image(folder / f"{split}{index}.png", tiny.COLOURS[name], next(seeds))
    return {"scenario": "domain", "data.name": "domains", "data.path": str(root), "data.class_order": ORDER[:2]}


def benchmark_of(settings):
    return load_benchmark(resolve_config(settings))


def test_a_larger_first_experience(scripted, tmp_path):
    assert scenarios.split_into_experiences(100, 6, first=50) == tuple(
        range(start, stop) for start, stop in [(0, 50), (50, 60), (60, 70), (70, 80), (80, 90), (90, 100)]
    )
    results = mucil_jax.run(scripted | {"first_classes": 3}, tmp_path / "run")
    # It answers blue, which 3 of the first 6 test images are; and then yellow.
    assert results["accuracy_matrix"] == [[3 / 6], [0, 1]]
    assert [entry["train_images"] for entry in results["experiences"]] == [18, 6]


def test_with_tasks_only_the_classes_of_an_images_own_task_count(scripted, tmp_path):
    results = mucil_jax.run(scripted | {"scenario": "task"}, tmp_path / "task")
    # It answers green in the first task, which 2 of 3 images are, and yellow in the second, which 3 of 6 are.
    assert results["accuracy_matrix"] == [[2 / 3], [2 / 3, 1 / 2]]
    assert (results["faa"], results["af"]) == pytest.approx((7 / 12, 0))
    lines = [json.loads(line) for line in (tmp_path / "task" / "predictions.jsonl").read_text().splitlines()]
    assert [line["predicted"] for line in lines] == ["green"] * 3 + ["yellow"] * 6
    assert [line["probability"] for line in lines] == pytest.approx([1 / (1 + np.exp(-1))] * 9)
    assert results["calibration_error"] == pytest.approx(1 / (1 + np.exp(-1)) - 5 / 9)
    assert mucil_jax.run(scripted, tmp_path / "class")["accuracy_matrix"] == [[2 / 3], [0, 1 / 2]]


def test_the_reference_classifiers_are_told_the_task_too(scripted, colours, tmp_path):
    for split in ("train", "test"):  # Only the task can tell these twins apart.
        for twin, name in (("red", "blue"), ("green", "yellow")):
            shutil.rmtree(colours / split / name)
            shutil.copytree(colours / split / twin, colours / split / name)
    for scenario, expected in (("task", 1), ("class", 0.5)):
        results = mucil_jax.run(scripted | {"scenario": scenario, "eval.yardsticks": True}, tmp_path / scenario)
        assert results["yardsticks"]["nearest_class_mean"] == pytest.approx(expected)


def test_each_domain_is_an_experience_with_all_the_classes(scripted, tmp_path):
    settings = scripted | write_domains(tmp_path / "data") | {"options.turn": 12}
    results = mucil_jax.run(settings, tmp_path / "run")
    # It answers green after two domains, and red after the third.
    assert results["accuracy_matrix"] == [[3 / 4], [3 / 4, 2 / 4], [1 / 4, 2 / 4, 4 / 5]]
    assert results["af"] == pytest.approx((1 / 2 + 0) / 2)
    assert results["seen_accuracy"]["last"] == pytest.approx(7 / 13)
    assert [(it["domain"], it["classes"]) for it in results["experiences"]] == [
        (domain, ["red", "green"]) for domain in ("day", "night", "rain")
    ]
    assert [{name.split("/")[0] for name in names} for names in Scripted.shown] == [{"day"}, {"night"}, {"rain"}]
    lines = [json.loads(line) for line in (tmp_path / "run" / "predictions.jsonl").read_text().splitlines()]
    assert [line["image"].split("/")[2] for line in lines] == [line["label"] for line in lines]
    with pytest.raises(ConfigError, match="domains changed"):
        mucil_jax.run(settings | {"data.domain_order": ("rain", "day", "night")}, tmp_path / "run")


def test_online_shows_each_image_once_and_scores_along_the_way(scripted, tmp_path):
    settings = scripted | {"scenario": "online", "online_lessons": 2, "options.turn": 6}
    results = mucil_jax.run(settings, tmp_path / "run")
    assert results["config"]["train"]["epochs"] == 1
    assert len({name for names in Scripted.shown for name in names}) == 24
    assert [[name.split("/")[1] for name in names] for names in Scripted.shown] == [
        *[["red"] * 3 + ["green"] * 3] * 2,
        *[["blue"] * 3 + ["yellow"] * 3] * 2,
    ]
    # It answers green after the first lesson, and red from then on.
    anytime = results["anytime_accuracy"]
    assert anytime["images"] == [6, 12, 18, 24]
    assert anytime["by_lesson"] == pytest.approx([2 / 3, 1 / 3, 1 / 9, 1 / 9])
    assert anytime["average"] == pytest.approx(11 / 36)
    assert results["accuracy_matrix"] == [[1 / 3], [1 / 3, 0]]
    assert "Anytime accuracy" in (tmp_path / "run" / "report.html").read_text()
    assert (benchmark_of(settings).dealt != benchmark_of(settings | {"seed": 1}).dealt).any()


def test_an_online_run_stopped_within_an_experience_is_scored_and_goes_on(settings, tmp_path, monkeypatch):
    settings = settings | {"scenario": "online", "online_lessons": 2, "train.epochs": 1, "eval.concepts": True}
    settings |= {"method": "cbm_joint", "data.class_order": ORDER}
    unbroken = mucil_jax.run(settings, tmp_path / "unbroken")
    learn = METHODS["cbm_joint"].learn
    with monkeypatch.context() as patch:
        patch.setattr(METHODS["cbm_joint"], "learn", lambda *args: 1 / 0 if args[2].index == 3 else learn(*args))
        with pytest.raises(ZeroDivisionError):
            mucil_jax.run(settings, tmp_path / "run")
    so_far = mucil_jax.run(None, tmp_path / "run", mode="eval")
    assert not so_far["complete"]
    assert so_far["anytime_accuracy"]["by_lesson"] == unbroken["anytime_accuracy"]["by_lesson"][:3]
    resumed = mucil_jax.run(settings, tmp_path / "run")
    for key in ("accuracy_matrix", "anytime_accuracy", "concepts"):
        assert resumed[key] == unbroken[key]


def test_a_closed_form_ends_the_same_in_every_scenario(settings, tmp_path):
    settings = settings | write_domains(tmp_path / "data") | {"method": "ridge_cbm", "options.width": 100}
    weights = []
    for scenario, last in (("class", 0), ("domain", 2), ("online", 4)):
        more = {"scenario": scenario, "num_experiences": 1, "train.epochs": 1, "eval.concepts": scenario == "domain"}
        mucil_jax.run(settings | more, tmp_path / scenario)
        found = checkpoints.load(tmp_path / scenario / "checkpoints" / f"experience_{last:02d}")
        weights.append(found.state.model["weights"])
    np.testing.assert_allclose(weights[1:], [weights[0]] * 2, atol=1e-5)


def test_every_lesson_keeps_an_even_share_of_a_classs_exemplars():
    buffer = None
    for lesson in range(3):
        new = {"inputs": np.arange(12) % 6 + 10 * lesson, "labels": np.arange(12) // 6}
        buffer = buffers.shared_among_lessons(buffer, new, np.array([6, 3]), lesson)
    kept = [sorted(np.asarray(buffer["inputs"])[np.asarray(buffer["labels"]) == label]) for label in (0, 1)]
    assert kept == [[0, 1, 10, 11, 20, 21], [0, 10, 20]]


def test_a_run_over_domains_keeps_exemplars_of_each(settings, tmp_path):
    more = {"method": "cbm_joint", "replay.strategy": "er", "replay.size": 6, "train.epochs": 1}
    mucil_jax.run(settings | write_domains(tmp_path / "data") | more, tmp_path / "run")
    buffer = checkpoints.load(tmp_path / "run" / "checkpoints" / "experience_02", with_memory=True).state.memory
    kept = zip(np.asarray(buffer["labels"]).tolist(), np.asarray(buffer["lessons"]).tolist(), strict=True)
    assert sorted(kept) == [(label, domain) for label in range(2) for domain in range(3)]


def test_with_one_slot_a_class_every_lesson_is_kept_by_some_classes():
    buffer = None
    for lesson in range(4):
        buffer = buffers.shared_among_lessons(buffer, {"labels": np.arange(200)}, np.ones(200, int), lesson)
    assert 35 < min(np.bincount(buffer["lessons"])) <= max(np.bincount(buffer["lessons"])) < 65


@pytest.mark.parametrize("layout", ["{domain}/{split}/{name}", "{split}/{domain}/{name}"])
def test_domains_with_their_own_splits(settings, tmp_path, layout):
    more = write_domains(tmp_path / "data", layout) | {"data.domain_order": ("rain", "day"), "data.train_per_class": 2}
    benchmark = benchmark_of(settings | more)
    assert benchmark.domains == ("rain", "day")
    assert benchmark.train.labels.tolist() == [0, 0, 1, 1] * 2
    assert benchmark.test.labels.tolist() == [0, 0, 0, 0, 1, 0, 1, 1, 1]
    assert ["rain" in image.name for image in benchmark.test.images] == [True] * 5 + [False] * 4


def test_domains_without_splits_give_every_fifth_image_to_the_test(settings, tmp_path):
    more = write_domains(tmp_path / "data", "{domain}/{name}")
    (tmp_path / "data" / "night" / "green").rename(tmp_path / "data" / "night" / "Green")
    (tmp_path / "data" / "lists").mkdir()
    (tmp_path / "data" / "lists" / "day.txt").write_text("day/red/train0.png 0")
    benchmark = benchmark_of(settings | more)
    (tmp_path / "wrapper").mkdir()
    (tmp_path / "data").rename(tmp_path / "wrapper" / "data")
    assert benchmark_of(settings | more | {"data.path": str(tmp_path / "wrapper")}).domains == ("day", "night", "rain")
    assert [image.name for image in benchmark.test.images] == [
        "day/green/train1.png",
        "night/red/train2.png",
        "night/Green/train2.png",
        "rain/red/train0.png",
    ]
    assert benchmark.test.labels.tolist() == [1, 0, 1, 0]


def test_pooled_domains_use_the_same_images_as_domains_in_turn(settings, tmp_path):
    settings = settings | write_domains(tmp_path / "data") | {"num_experiences": 1}
    settings |= {"data.train_per_class": 2, "data.test_per_class": 1, "data.validation_fraction": 0.5}
    in_turn = benchmark_of(settings)
    pooled = benchmark_of(settings | {"scenario": "class"})
    for part in ("train", "validation", "test"):
        names = [[image.name for image in getattr(it, part).images] for it in (in_turn, pooled)]
        assert sorted(names[0]) == sorted(names[1])
        assert [name.split("/")[0] for name in names[1]] == ["day", "night", "rain"] * 2
        assert getattr(pooled, part).labels.tolist() == [0, 0, 0, 1, 1, 1]


def test_office_31s_classes_are_found_under_images(settings, tmp_path):
    benchmark = benchmark_of(settings | write_domains(tmp_path / "data", "{domain}/images/{name}"))
    assert (benchmark.classes, benchmark.domains) == (("red", "green"), ("day", "night", "rain"))


def test_a_test_domain_without_its_match_and_a_domain_without_test_images_are_named(settings, tmp_path, log):
    settings = settings | write_domains(tmp_path / "data", "{split}/{domain}/{name}")
    (tmp_path / "data" / "test" / "rain").rename(tmp_path / "data" / "test" / "rian")
    benchmark_of(settings)
    assert "Leaving out 'rian' in" in log.text
    assert "1 of 3 domains have no test images, so no score covers them: 'rain'." in log.text


def test_a_class_may_be_missing_from_any_domain_but_the_first(settings, tmp_path):
    settings = settings | write_domains(tmp_path / "data")
    shutil.rmtree(tmp_path / "data" / "day" / "train" / "red")
    with pytest.raises(InputError, match=r"'red' in the first domain, 'day'"):
        benchmark_of(settings)
    assert np.bincount(benchmark_of(settings | {"data.domain_order": ("rain", "day")}).lesson_of).tolist() == [6, 3]


def test_cifars_superclasses_show_one_kind_in_each_domain(settings, tmp_path):
    for kind in ("whale", "beaver", "dolphin", "aquarium fish", "flatfish", "trout"):
        for split in ("train", "test"):
            tiny.write_image(tmp_path / "cifar" / split / kind / "0.png")
    more = {"scenario": "domain", "data.name": "cifar100_superclasses", "data.path": str(tmp_path / "cifar")}
    benchmark = benchmark_of(settings | more | {"data.concepts": "", "data.num_classes": 2})
    assert benchmark.classes == ("aquatic mammals", "fish")
    assert benchmark.domains == ("kind 1", "kind 2", "kind 5")
    kinds = [image.name.split("/")[1] for image in benchmark.train.images]
    assert kinds == ["beaver", "aquarium fish", "dolphin", "flatfish", "whale", "trout"]
    assert sorted(" ".join(cifar100_superclasses.KINDS.values()).split()) == sorted(
        shipped_concepts("cifar100").by_class
    )
    assert list(shipped_concepts("cifar100_superclasses").by_class) == list(cifar100_superclasses.KINDS)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"scenario": "online"}, "train.epochs=1"),
        ({"scenario": "online", "train.epochs": 1, "image_encoder.adapt": True}, "image_encoder.adapt"),
        ({"scenario": "online", "train.epochs": 1, "online_lessons": 7}, "Lower `online_lessons` to 6"),
        ({"scenario": "online", "train.epochs": 1, "method": "cbm_sequential"}, "serves class, task, domain\\."),
        ({"scenario": "domain", "method": "ease"}, "ease cannot serve"),
        ({"scenario": "domain", "method": "ssf"}, "ssf cannot serve"),
        ({"scenario": "domain"}, "has no domains"),
        ({"scenario": "domain", "first_classes": 2}, "Unset `first_classes`"),
        ({"scenario": "domain", "data.name": "domains"}, "two or more domains"),
        ({"first_classes": 5}, "too few are left"),
        ({"first_classes": 2, "num_experiences": 1}, "counts the first experience too"),
    ],
)
def test_what_cannot_run_is_refused_before_the_encoder_is_opened(settings, tmp_path, more, message):
    with pytest.raises(ConfigError, match=message):
        mucil_jax.run(settings | {"image_encoder.name": str(tmp_path / "absent")} | more, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_another_method_in_an_online_sweep_keeps_to_one_epoch():
    base = {"scenario": "online", "train.epochs": 1, "train.batch_size": 7}
    assert row_flags(base, {"method": "cbm_joint"}) == {"method": "cbm_joint", "train.batch_size": 48}


def test_a_plug_in_keeps_a_name_that_has_since_been_built_in(monkeypatch):
    monkeypatch.setattr(DATASETS, "_entries", dict(DATASETS._entries))
    monkeypatch.setattr(registry, "_CODE", {})
    mucil_jax.register_dataset("domains", write_domains)
    assert DATASETS["domains"] is write_domains
