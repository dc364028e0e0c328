import numpy as np
import pytest

from mucil_jax import ArrayImage, ConceptLists, Dataset, MucilError, Split, register_dataset
from mucil_jax.benchmark.protocol import load_benchmark
from mucil_jax.concepts.reading import shipped_concepts
from mucil_jax.config.resolving import resolve
from mucil_jax.datasets import demo, imagenet100
from mucil_jax.files import names


def catalogs(classes, lists, vocabulary=()):
    """Returns what a benchmark knows after each class."""
    images = Split([ArrayImage(name, np.zeros((1, 1), np.uint8)) for name in classes], np.arange(len(classes)))
    dataset = Dataset(classes, images, images, lambda: ConceptLists(lists, vocabulary=vocabulary))
    register_dataset("listed", lambda _: dataset)
    return load_benchmark(resolve({"data.name": "listed", "num_experiences": len(classes)}, {})).catalogs


def test_concepts_are_numbered_by_first_appearance_in_class_order():
    built = catalogs(["b", "a", "c"], {"a": ["x", "y"], "c": ["x"], "b": ["y", "z"], "unused": ["w"]})
    assert [list(catalog.concepts) for catalog in built] == [["y", "z"], ["y", "z", "x"], ["y", "z", "x"]]
    np.testing.assert_array_equal(built[-1].matrix, [[1, 1, 0], [1, 0, 1], [0, 0, 1]])


def test_a_vocabulary_is_known_from_the_start():
    (catalog,) = catalogs(["a"], {"a": ["y"]}, vocabulary=["x", "y", "z"])
    assert list(catalog.concepts) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("folder", "key"),
    [
        ("aquarium_fish", "Aquarium Fish"),
        ("001.Black_footed_Albatross", "black-footed albatross"),
        ("cafe\u0301", "caf\u00e9"),
        ("001. apple", "apple"),
        ("022.Chuck_will_Widow", "Chuck will Widow"),
    ],
)
def test_names_match_however_they_are_spelt(folder, key):
    assert names.match([folder, "other"], {}, ["other", key], "file") == {folder: key, "other": "other"}


def test_names_that_differ_in_meaning_do_not_match():
    assert names.match(["c++", "1.5"], {}, ["c", "5", "15"], "file") == {}
    assert names.match(["A-", "-1"], {}, ["A", "1"], "file") == {}
    assert names.match(["Apple", "apple"], {}, ["apple", "Apple"], "file") == {"Apple": "Apple", "apple": "apple"}


def test_an_ambiguous_name_is_refused():
    with pytest.raises(MucilError, match="Cannot tell how 'Oak Tree', 'oak tree'"):
        names.match(["oak_tree"], {}, ["oak tree", "Oak Tree"], "file")


@pytest.mark.parametrize("key", ["n01514668", "cock", "rooster", "Rooster"])
def test_imagenet_classes_match_by_wnid_or_any_usual_name(key):
    synsets = imagenet100.synsets()
    found = names.match(list(synsets), synsets, [key, "tench, Tinca tinca"], "file")
    assert found == {"n01514668": key, "n01440764": "tench, Tinca tinca"}


@pytest.mark.parametrize("lists", [{"aple": ["x"]}, {"apple": []}])
def test_a_class_without_concepts_is_named(lists):
    with pytest.raises(MucilError, match=r"No concepts for 'apple'.*data\.concepts"):
        catalogs(["apple"], lists)


def test_a_class_gets_the_lists_of_all_its_spellings():
    (catalog,) = catalogs(["oak_tree"], {"oak_tree": ["x"], "Oak Tree": ["y"], "001.oak tree": ["z"]})
    assert catalog.lists[0] == ("x", "y", "z")


@pytest.mark.parametrize(("name", "classes"), [("cifar100", 100), ("imagenet100", 100), ("demo", 10)])
def test_shipped_lists_follow_the_recipe(name, classes):
    lists = shipped_concepts(name).by_class
    assert len({frozenset(concepts) for concepts in lists.values()}) == len(lists) == classes
    assert all(10 <= len(concepts) <= 20 and max(map(len, concepts)) <= 30 for concepts in lists.values())
    rows = list(lists.values())
    early = {concept for row in rows[: classes // 2] for concept in row}
    assert np.mean([concept in early for row in rows[classes // 2 :] for concept in row]) > 0.25


def test_shipped_lists_cover_their_classes():
    assert list(shipped_concepts("imagenet100").by_class) == list(imagenet100.synsets())
    assert tuple(shipped_concepts("demo").by_class) == demo.CLASSES


def test_concepts_that_differ_only_in_case_are_warned_of(log):
    catalogs(["a", "b"], {"a": ["cool", "red"], "b": ["Cool", "red."]})
    assert "'cool', 'Cool', 'red', 'red.'" in log.text
