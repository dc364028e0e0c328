"""Concept files with row numbers, descriptions and NumPy's wrappers in them."""

import pytest

from mucil_jax.concepts.reading import read_concept_file
from mucil_jax.errors import InputError


def read(folder, text, classes=("gull", "tern")):
    (folder / "concepts.txt").write_text(text)
    return read_concept_file(folder / "concepts.txt", classes)


@pytest.mark.parametrize("text", ["id,concept\n1,grey\n2,big", ",concept\n0,grey\n1,big", "    1\tgrey\n    2\tbig"])
def test_a_flat_list_may_have_a_column_of_row_numbers(tmp_path, text):
    assert read(tmp_path, text).vocabulary == ["grey", "big"]


@pytest.mark.parametrize(("header", "classes"), [("class,concept\n", ()), ("", ("0", "1"))])
def test_numbered_classes_are_no_row_numbers(tmp_path, header, classes):
    assert read(tmp_path, f"{header}0,grey\n1,big", classes).by_class == {"0": ["grey"], "1": ["big"]}


def test_a_flat_list_may_end_in_phrases_with_commas(tmp_path):
    phrases = ["grey back", "black cap", "red bill", "big", "a long, forked tail", "webbed, orange feet"]
    assert read(tmp_path, "\n".join(phrases)).vocabulary == phrases


def test_classes_with_bullets_below_them_are_no_flat_list(tmp_path):
    with pytest.raises(InputError, match="Cannot find the concepts"):
        read(tmp_path, "puffin\n- small\n- round\ngull\n- grey\n- big")


def test_a_description_beside_other_columns_is_passed_over(tmp_path, log):
    found = read(tmp_path, "class,colour,shape,description\ngull,grey,stout,ask Bob\ntern,white,slim,")
    assert found.by_class == {"gull": ["grey", "stout"], "tern": ["white", "slim"]}
    assert "Passing over the columns 'description'" in log.text


def test_a_list_of_numpy_strings_or_with_missing_values(tmp_path):
    found = read(tmp_path, "class,concepts\ngull,\"[np.str_('grey'), np.str_('big')]\"\ntern,\"['white', nan, None]\"")
    assert found.by_class == {"gull": ["grey", "big"], "tern": ["white"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gull,grey; big\ntern,white; slim\n", {"gull": ["grey", "big"], "tern": ["white", "slim"]}),
        ("gull, herring\tgrey\ntern, arctic\twhite\n", {"gull, herring": ["grey"], "tern, arctic": ["white"]}),
        ("gull,grey\tback\ntern,white\n", {"gull": ["grey back"], "tern": ["white"]}),
    ],
    ids=["the first", "a tab", "the one in every row"],
)
def test_the_separator_where_no_heading_or_class_shows_it(tmp_path, text, expected):
    assert read(tmp_path, text, classes=()).by_class == expected
