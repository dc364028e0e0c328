"""Concept tables whose cells hold lists, whose columns hold notes, or whose rows are photos; and very long ones."""

import json

import pytest

from mucil_jax.concepts.photo_labels import read_photo_concepts
from mucil_jax.concepts.reading import read_concept_file
from mucil_jax.errors import InputError
from mucil_jax.files import tables
from mucil_jax.runtime import limits


@pytest.fixture
def read(tmp_path):
    def read(text, name="c.csv", **more):
        (tmp_path / name).write_text(text)
        return read_concept_file(tmp_path / name, ["a", "b", "c"], **more)

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "warm, dark red",
        "warm; dark red",
        "warm | dark red",
        "warm\ndark red",
        "- warm\n- dark red",
        "warm\uff0cdark red",
        "['warm', 'dark red']",
        "['warm' 'dark red']",
        "('warm', 'dark red')",
        "{'warm', 'dark red'}",
        '[""warm"", ""dark red""]',
        'c(""warm"", ""dark red"")',
        "[warm, dark red]",
    ],
)
@pytest.mark.parametrize("header", ["class,concepts\n", "class,concept\n", ""])
@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ("b,cool\nc,pale\n", {"b": ["cool"], "c": ["pale"]}),
        ('b,"cool, wet"\nc,"pale; dry"\n', {"b": ["cool", "wet"], "c": ["pale", "dry"]}),
        ('b,"cool, wet"\nc,pale\nb,dry\n', {"b": ["cool", "wet", "dry"], "c": ["pale"]}),
    ],
)
def test_a_list_is_split_whatever_the_other_cells_hold(read, header, cell, others, expected):
    assert read(f'{header}a,"{cell}"\n{others}').by_class == {"a": ["warm", "dark red"], **expected}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("a long, forked tail; wet", ["a long, forked tail", "wet"]),
        ("a long, forked tail;", ["a long, forked tail"]),
        ("""['a long, forked tail', ""cat's eye"", 'caf\\xe9']""", ["a long, forked tail", "cat's eye", "café"]),
        ("1,000 spots, wings (long, thin)", ["1,000 spots", "wings (long, thin)"]),
        ("(mostly) white (or grey)", ["(mostly) white (or grey)"]),
        ("[]", []),
    ],
)
def test_a_comma_that_is_surely_part_of_a_phrase_stays(read, cell, expected):
    assert read(f'class,concepts\na,"{cell}"\nb,cool\n').by_class["a"] == expected


def test_a_doubtful_comma_is_pointed_out_either_way(read, log):
    assert read('class,concept\na,"long, thin"\na,wet\nb,dry\nb,hot\n').by_class["a"] == ["long, thin", "wet"]
    assert "'long, thin'" in log.text
    assert "as one concept" in log.text
    assert read('class,concepts\na,"long, thin"\nb,dry\n').by_class["a"] == ["long", "thin"]
    assert "split at its commas" in log.text


@pytest.mark.parametrize(
    "text",
    [
        "class,description,notes\na,warm,ask Bob\nb,cool,\n",
        "class,Comments,colour,source,example image\na,ask Bob,warm,a book,a.jpg\nb,,cool,,b.jpg\n",
        "Tier,Merkmal,Bemerkung\na,warm,ask Bob\nb,cool,\n",
        ",class,concepts\n0,a,['warm']\n1,b,['cool']\n",
        "class,warm,cool,source\na,1,0,a book\nb,0,1,Bob\n",
        json.dumps([{"class": "a", "concepts": ["warm"], "notes": "ask Bob"}, {"class": "b", "concepts": ["cool"]}]),
    ],
)
def test_notes_are_not_concepts(read, text):
    assert read(text).by_class == {"a": ["warm"], "b": ["cool"]}


@pytest.mark.parametrize("header", ["", "class,concept 1,concept 2\n"])
def test_a_numbered_class_is_not_a_heading(read, header):
    expected = {"Class 1": ["warm", "dry"], "Class 2": ["cool", "wet"]}
    assert read(f"{header}Class 1,warm,dry\nClass 2,cool,wet\n").by_class == expected


def test_a_table_of_notes_alone_is_refused(read):
    with pytest.raises(InputError, match="Cannot find the concepts"):
        read("class,notes\na,ask Bob\n")


@pytest.mark.parametrize("label", ["in the table", "the folder", "given"])
def test_a_row_for_each_photo_gives_each_class_what_half_of_its_photos_show(read, tmp_path, label):
    rows = [("a", "large", "yes"), ("a", "large", "no"), ("a", "small", "no"), ("b", "small", "yes")]
    paths = [f"{name if label == 'the folder' else 'all'}/{row}.png" for row, (name, _, _) in enumerate(rows)]
    lines = [
        f"{path},{size},{hooked}" + f",{name}" * (label == "in the table")
        for path, (name, size, hooked) in zip(paths, rows, strict=True)
    ]
    class_of = {str(tmp_path / path): row[0] for path, row in zip(paths, rows, strict=True) if label == "given"}
    lists = read("\n".join(["path,bill_size,hooked_bill,label", *lines]), class_of=class_of)
    assert lists.by_class == {"a": ["bill size: large"], "b": ["bill size: small", "hooked bill"]}
    assert lists.by_photo[tmp_path / paths[0]] == {
        "bill size: large": True,
        "bill size: small": False,
        "hooked bill": True,
    }


def long_file(layout, classes, concepts):
    names = [f"class{number}" for number in range(classes)]
    own = [f"phrase{number}" for number in range(concepts)]
    lines = {
        "pairs": ["class,concept,notes", *(f"{name},{it},fine" for name in names for it in own)],
        "bare pairs, indented": [f",{name},{it}" for name in names for it in own],
        "marked pairs": [f"{name},{it},{mark}" for name in names for it in own for mark in (1, 0)],
        "rows": [",".join([name, *own]) for name in names],
        "cells": ["sep=;", *(f'{name};"{", ".join(own)}"' for name in names)],
        "matrix": ["Title", ",".join(["class", *own, "none"]), *(name + ",yes" * concepts + ",x" for name in names)],
        "json": [json.dumps(dict.fromkeys(names, own))],
        "records": [json.dumps([{"class": name, "concept": it} for name in names for it in own])],
        "yaml": [f"{name}:\n" + "\n".join(f"  - {it}" for it in own) for name in names],
    }[layout]
    return "\n".join(lines), "c.yaml" if layout == "yaml" else "c.txt"


# A file that ends like this is refused for it, unless the reader has stopped before.
NEVER_REACHED = '\n"[never closed'


@pytest.mark.parametrize(
    "layout", ["pairs", "bare pairs, indented", "marked pairs", "rows", "cells", "matrix", "json", "records", "yaml"]
)
def test_a_file_at_the_limit_is_read_and_one_past_it_is_refused_by_counting(read, monkeypatch, layout):
    monkeypatch.setattr(tables, "_FIRST_CELLS", 100)
    monkeypatch.setattr(limits, "CLASS_CONCEPT_PAIRS", 1500)
    assert sum(map(len, read(*long_file(layout, 300, 5)).by_class.values())) == 1500
    with pytest.raises(InputError, match="limit of 1,500 concepts over all classes"):
        read(*long_file(layout, 301, 5))
    if layout not in ("json", "cells"):  # These are counted once they have been split.
        text, name = long_file(layout, 310, 5)
        with pytest.raises(InputError, match="limit of 1,500 concepts over all classes"):
            read(text + NEVER_REACHED, name)


@pytest.mark.parametrize(
    ("header", "row", "reader", "message"),
    [
        ("class,concept", "a,phrase{}", read_concept_file, "limit of 10,000 concepts"),
        ("concept", "phrase number{}", read_concept_file, "limit of 10,000 concepts"),
        ("class,concept\nb,p\nb," + "q" * 1001, "a,one phrase", read_concept_file, "line 3.*1,000 characters"),
        ("path,concept", "a.png,phrase{}", read_photo_concepts, "limit of 10,000 concepts"),
        ("path,wet,dry", "{}.png,1,0", read_photo_concepts, "15,000 labels"),
        ("path,wet,dry", "{}.png,1,0", read_concept_file, "15,000 labels"),
    ],
    ids=lambda value: value[:13] if isinstance(value, str) else "",
)
def test_the_other_limits_are_found_by_counting_too(tmp_path, monkeypatch, header, row, reader, message):
    monkeypatch.setattr(limits, "CONCEPTS", 10_000)
    monkeypatch.setattr(limits, "PHOTO_LABELS", 15_000)
    (tmp_path / "c.csv").write_text(
        "\n".join([header, *map(row.format, range(10_001))]) + NEVER_REACHED * ("characters" not in message)
    )
    monkeypatch.setattr(tables, "_FIRST_CELLS", 100)
    with pytest.raises(InputError, match=message):
        reader(tmp_path / "c.csv")
