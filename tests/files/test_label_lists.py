"""Reading several classes for one photo."""

import numpy as np
import pytest

from mucil_jax import InputError
from mucil_jax.files.photos import labelled
from tests import tiny

EXPECTED = [("leaf rust", "miner"), ("miner",), ()]


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in "abc"]
    for seed, path in enumerate(paths):
        tiny.write_image(path, (90, 90, 90), seed)
    return paths


def classes(given, labels=None):
    return [it.classes for it in labelled(given, labels, None, True, is_multi_label=True)]


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.png,leaf rust;miner\nb.png,miner\nc.png,\n",
        "path,label\na.png,leaf rust | miner\nb.png,miner\nc.png,no class\n",
        'path,label\na.png,"leaf rust, miner"\nb.png,miner\nc.png,\n',
        "path,labels\na.png,\"['leaf rust', 'miner']\"\nb.png,['miner']\nc.png,[]\n",
        'path,labels\na.png,"[leaf rust, miner]"\nb.png,[miner]\nc.png,[]\n',
        "path,label\na.png,leaf rust\nb.png,miner\na.png,miner\nc.png,\n",
        "path,label1,label2\na.png,leaf rust,miner\nb.png,miner,\nc.png,,\n",
        "path,leaf rust,miner\na.png,1,1\nb.png,0,1\nc.png,0,0\n",
    ],
)
def test_tables(paths, tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    assert classes(tmp_path / "labels.csv") == EXPECTED
    assert classes(tmp_path) == EXPECTED
    with pytest.raises(InputError, match="`multi_label`"):
        labelled(tmp_path / "labels.csv", None, None, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('path,labels\na.png,"[1, 0, 1]"\nb.png,"[0, 1, 0]"\n', "rows of 0 and 1"),
        ("path,rust,miner,phoma\na.png,1,1,0\nb.png,0,1,?\n", r"line 3, '\?' under 'phoma' is neither yes nor no"),
    ],
)
def test_marks_that_cannot_be_read_are_refused(paths, tmp_path, text, cause):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        classes(tmp_path / "labels.csv")


def test_a_later_table_need_not_show_each_class_alone(paths, tmp_path):
    (tmp_path / "labels.csv").write_text("path,labels\na.png,rust miner\nb.png,miner+rust\nc.png,leaf spot\n")
    photos = labelled(tmp_path, None, None, True, lambda: {"rust": 0, "miner": 1}, is_multi_label=True)
    assert [it.classes for it in photos] == [("rust", "miner"), ("miner", "rust"), ("leaf spot",)]


def test_one_column_of_marks_is_one_class(paths, tmp_path):
    (tmp_path / "labels.csv").write_text("path,rust\na.png,1\nb.png,0\nc.png,0\n")
    assert classes(tmp_path / "labels.csv") == [("rust",), (), ()]


def test_yolo_keeps_every_class_and_box(paths, tmp_path):
    (tmp_path / "classes.txt").write_text("leaf rust\nminer\n")
    (tmp_path / "a.txt").write_text("0 0.2 0.2 0.1 0.1\n1 0.5 0.5 0.2 0.2\n0 1.5 0.8 0.1 0.1\n")
    (tmp_path / "b.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    photos = labelled(tmp_path, None, None, True, is_multi_label=True)
    assert [it.classes for it in photos] == EXPECTED
    assert [(it.label, it.is_outside(1, 1)) for it in photos[0].boxes] == [
        ("leaf rust", False),
        ("miner", False),
        ("leaf rust", True),
    ]


def test_a_programs_lists(paths):
    assert classes(paths, [["leaf rust", "miner"], "miner", []]) == EXPECTED
    assert classes(paths, ["leaf rust | miner", "miner", "no class"]) == EXPECTED
    assert classes(paths, [{"miner", "leaf rust"}, np.array(["miner"]), ()]) == EXPECTED
    assert classes(paths, [{"leaf rust": a, "miner": b} for a, b in [(1, 1), (0, 1), (0, 0)]]) == EXPECTED
    with pytest.raises(InputError, match="rows of 0 and 1"):
        classes(paths, np.array([[1, 1], [0, 1], [0, 0]]))
    with pytest.raises(InputError, match=r"Image 2 has no label.*empty list"):
        classes(paths, [["a"], ["b"], None])
