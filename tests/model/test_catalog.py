import copy

import pytest

from mucil_jax import InputError
from mucil_jax.model.catalog import Catalog


@pytest.fixture
def catalog():
    return (
        Catalog().with_classes(["cat", "dog", "fox"]).with_lists({0: ["fur", "purrs"], 1: ["barks", "fur"], 2: ["red"]})
    )


def test_an_edit_returns_a_new_catalog_and_leaves_the_old(catalog):
    before = copy.deepcopy(catalog)
    edited = catalog.merged(2, 1).renamed({0: "kitten"}).with_lists({0: ["fur"]}).without_unused_concepts()
    assert catalog == before
    assert edited.lists_by_name() == {"kitten": ["fur"], "dog": ["fur", "barks", "red"]}
    assert edited.matrix.tolist() == [[True, False, False], [True, True, True]]
    assert edited.find(["Fox", "cat", "cow"]) == {"Fox": 1, "cat": 0}


def test_ids_are_never_used_twice_though_labels_shift(catalog):
    edited = catalog.without_class(0).without_unused_concepts().with_classes(["cat"]).with_lists({3: ["purrs"]})
    assert edited.labels([1, 2, 3]).tolist() == [0, 1, 2]
    assert edited.concepts == {"fur": 0, "barks": 2, "red": 3, "purrs": 4}


def test_names_can_be_swapped_but_not_shared(catalog):
    swapped = catalog.renamed({0: "dog", 1: "cat"})
    assert (swapped.require("dog"), swapped.former_names) == (0, {})
    with pytest.raises(InputError, match="already"):
        catalog.renamed({0: "Dog"})
