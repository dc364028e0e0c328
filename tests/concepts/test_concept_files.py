"""Concept files as people save them."""

import csv
import io
import json
import zipfile

import openpyxl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mucil_jax import ConceptLists
from mucil_jax.concepts.lists import lists_by_class
from mucil_jax.concepts.reading import READERS, read_concept_file
from mucil_jax.errors import InputError
from mucil_jax.files import names
from mucil_jax.runtime import limits

FRUIT = {"apple": ["round", "red skin"], "crème pear": ["green, rough", "round"], "fig": ["très doux"]}


def read(path, classes=tuple(FRUIT)):
    found = lists_by_class(classes, {}, read_concept_file(path, classes))[0]
    return {name: set(concepts) for name, concepts in found.items()}


def as_sets(lists):
    return {name: set(concepts) for name, concepts in lists.items()}


def table(layout, lists, yes="1", no="0"):
    concepts = list(dict.fromkeys(concept for own in lists.values() for concept in own))
    matrix = [
        ["class", *concepts],
        *([name, *(yes if it in own else no for it in concepts)] for name, own in lists.items()),
    ]
    longest = max(map(len, lists.values()))
    return {
        "pairs": [["class", "concept"], *([name, it] for name, own in lists.items() for it in own)],
        "bare pairs": [[name, it] for name, own in lists.items() for it in own],
        "swapped pairs": [["Concept", "Class name"], *([it, name] for name, own in lists.items() for it in own)],
        "merged cells": [[name * (i == 0), it] for name, own in lists.items() for i, it in enumerate(own)],
        "numbered": [[str(i), name, *own] for i, (name, own) in enumerate(lists.items())],
        "rows": [[name, *own] for name, own in lists.items()],
        "columns": [list(lists), *([(*own, *[""] * longest)[i] for own in lists.values()] for i in range(longest))],
        "matrix": matrix,
        "matrix across": [["", *lists], *list(zip(*matrix, strict=True))[1:]],
    }[layout]


LAYOUTS = [
    "pairs",
    "bare pairs",
    "swapped pairs",
    "merged cells",
    "numbered",
    "rows",
    "columns",
    "matrix",
    "matrix across",
]


def write(path, rows, separator=",", encoding="utf-8"):
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([int(cell) if cell.isdecimal() else cell or None for cell in row])
        book.save(path)
    else:
        stream = io.StringIO()
        csv.writer(stream, delimiter=separator).writerows(rows)
        path.write_bytes(stream.getvalue().encode(encoding))
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("name", "separator", "encoding"),
    [("c.csv", ",", "utf-8-sig"), ("c.csv", ";", "cp1252"), ("c.txt", "\t", "utf-16"), ("c.xlsx", "", "")],
)
def test_every_layout_in_every_form_under_a_title(tmp_path, layout, name, separator, encoding):
    first, *rest = table(layout, FRUIT)
    rows = [["My fruit, June"], [], first, ["", ""], *([f" {cell} " if cell else "" for cell in row] for row in rest)]
    assert read(write(tmp_path / name, rows, separator, encoding)) == as_sets(FRUIT)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("WAHR", "FALSCH"),
        ("VRAI", "FAUX"),
        ("x", ""),
        ("X", "-"),
        ("✓", "✗"),
        ("TRUE", "FALSE"),
        ("1.0", "0.0"),
        ("yes", "x"),
        ("o", ""),
        ("●", "○"),
    ],
)
def test_the_marks_of_a_matrix(tmp_path, yes, no):
    assert read(write(tmp_path / "c.csv", table("matrix", FRUIT, yes, no))) == as_sets(FRUIT)


@pytest.mark.parametrize("layout", ["pairs", "bare pairs", "swapped pairs", "rows", "matrix"])
def test_the_usual_layouts_need_no_class_names(tmp_path, layout):
    path = write(tmp_path / "c.csv", [["Fruit"], *table(layout, FRUIT)])
    assert as_sets(read_concept_file(path).by_class) == as_sets(FRUIT)


def words_of(letters):
    return st.text(letters, min_size=1, max_size=8).map(lambda text: names.spaced(f"qu{text}z"))


words = words_of("abcdeé ,;:'\"|#-")
# In a table, a semicolon or a bar makes a cell a list, and so do commas in every cell.
phrases = words_of("abcdeé ,:'\"#-")
concept_lists = st.dictionaries(
    words.map(lambda word: f"K{word}"),
    st.lists(phrases, min_size=1, max_size=3, unique=True).map(lambda own: [*own, "plain"]),
    min_size=2,
    max_size=4,
).filter(lambda lists: len(set(map(names.loose, lists))) == len(lists))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("concepts")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    concept_lists,
    st.sampled_from([*LAYOUTS, "json", "yaml"]),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_what_is_written_is_read_back(scratch, lists, layout, separator, encoding):
    path = scratch / f"written.{layout if layout in ('json', 'yaml') else 'txt'}"
    if layout in LAYOUTS:
        write(path, table(layout, lists), separator, encoding)
    else:
        path.write_bytes((json.dumps if layout == "json" else yaml.safe_dump)(lists).encode(encoding))
    assert read(path, list(lists)) == as_sets(lists)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.binary(max_size=40) | st.text('ab,;\t\n\r"[]{}:-&*!1x ', max_size=40).map(str.encode),
    st.sampled_from([".json", ".yaml", ".csv", ".txt"]),
    st.none() | st.sampled_from(list(READERS)),
)
def test_any_bytes_give_tidy_lists_or_a_message_that_names_the_file(scratch, data, suffix, layout):
    path = scratch / f"any{suffix}"
    path.write_bytes(data)
    try:
        outcome = [
            it == names.spaced(it) != ""
            for own in read_concept_file(path, ["a"], layout=layout).by_class.values()
            for it in own
        ]
    except InputError as error:
        outcome = [path.name in str(error)]
    assert all(outcome)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("c.json", '{"a": [" x  y ", "", "x y"], "a": ["z"], "b": null}', {"a": ["x y", "z"], "b": []}),
        ("c.txt", '{"a": ["x"]}', {"a": ["x"]}),
        ("c.json", '```json\n{"a": ["x"]}\n```\n', {"a": ["x"]}),
        ("c.csv", "id,p,q,r,class,Remarks\n1,1.0e+00,0,1,a,checked\n2,0,1,0,b,\n", {"a": ["p", "r"], "b": ["q"]}),
        (
            "c.yml",
            "no: [yes, 1.10]\n007:\n  - wing color: blue\nb:\n",
            {"no": ["yes", "1.10"], "007": ["wing color: blue"], "b": []},
        ),
        ("c.txt", "a:\n  - x\n  - y\n", {"a": ["x", "y"]}),
        ("c.txt", "a: x1, y1\nb: z1, x1\n", {"a": ["x1", "y1"], "b": ["z1", "x1"]}),
        ("c.csv", 'class,concepts\na,"p; q"\nb,"r; p"\n', {"a": ["p", "q"], "b": ["r", "p"]}),
        ("c.csv", "sep=;\na;p, q;r\nb;s\n", {"a": ["p, q", "r"], "b": ["s"]}),
        ("c.csv", "id,class,concept,notes\n1,a,p,checked\n2,a,q,\n", {"a": ["p", "q"]}),
        ("c.csv", "class,concept,is_present\na,p,1\na,q,0\nb,q,1\n", {"a": ["p"], "b": ["q"]}),
        ("c.csv", '"p","q"\n"a",1,0\n"b",1,1\n', {"a": ["p"], "b": ["p", "q"]}),
        ("c.csv", "a,a\na,warm\nbrick,a\nrose,a\n", {"a": ["a", "warm"], "brick": ["a"], "rose": ["a"]}),
        ("c.csv", "brick,a\nrose,b\n", {"brick": ["a"], "rose": ["b"]}),
        ("c.csv", "Colours, March 2024\n,p,notes\nc,,\na,x,\nb,,x\n", {"c": [], "a": ["p"], "b": ["notes"]}),
        ("c.csv", "class,feature_1,feature_2\na,1,0\nb,0,1\n", {"a": ["feature_1"], "b": ["feature_2"]}),
        ("c.csv", "a,round,1\na,long,0\nb,long,1\n", {"a": ["round"], "b": ["long"]}),
        ("c.csv", ",c,a,d\np,1,0,1\nq,0,1,1\n", {"c": ["p"], "a": ["q"], "d": ["p", "q"]}),
        ("c.csv", 'a,"p; q"\nb,r\nc,s\n', {"a": ["p", "q"], "b": ["r"], "c": ["s"]}),
        ("c.csv", "a\rb,p,q\r", {"a": [], "b": ["p", "q"]}),
    ],
)
def test_other_ways_of_writing(tmp_path, name, text, expected):
    (tmp_path / name).write_bytes(text.encode())
    assert read_concept_file(tmp_path / name, ["a", "b"]).by_class == expected


def test_the_sheet_with_the_classes_is_read(tmp_path, log):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("Lists")
    for row in table("rows", FRUIT):
        sheet.append([None, *row])
    book.save(tmp_path / "c.xlsx")
    assert read(tmp_path / "c.xlsx") == as_sets(FRUIT)
    assert "Reading the sheet 'Lists'" in log.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{"a": ["x"', "line 1, column"),
        ("c.json", '[["a", ["x"]]]', "must map"),
        ("c.json", '{"b": [],\n"a": "x"}', "line 2, the concepts of 'a' must be"),
        ("c.json", " ", "is empty"),
        ("c.yaml", "a:\n\t- x\n", "not valid YAML.*line 2"),
        ("c.yaml", "[a, b]: [x]\n", "a key is a list or a map at line 1"),
        ("c.yaml", "b: [x]\na: [[x]]\n", "line 2, the concepts of 'a'"),
        ("c.csv", 'a,p\nb,"q\nc,r\n', "line 2, a quotation mark"),
        ("c.csv", "class,p,q\na,1,0\nb,0.5,1\n", "line 3, column 2, '0.5' is neither"),
        ("c.csv", "class,p,q\na,x,o\nb,o,x\n", "either could mean yes"),
        ("c.txt", "a:\n  round\nb:\n  long\n", "Cannot find the concepts"),
        ("c.csv", "a,1,0\nb,0,1\n", "line 1 holds marks"),
        ("c.csv", "class,concept\n,p\n", "line 2, there are concepts but no class"),
        ("c.xlsx", "PK\x03\x04 cut short", "as an xlsx workbook"),
        pytest.param("c.json", "[" * 100_000, "nested more than", id="deep JSON"),
        pytest.param("c.yaml", "a: " + "[" * 100_000, "nested more than|nesting depth", id="deep YAML"),
        ("c.yaml", "a: " + "[" * 20 + "]" * 20, "nested more than 16"),
        pytest.param("c.csv", "a,p\nb," + "q" * 1001, "line 2.*limit of 1,000 characters", id="long phrase"),
        pytest.param("c.json", json.dumps({"a": list(map(str, range(100_001)))}), "100,000 concepts", id="many"),
        pytest.param(
            "c.yaml",
            f"a: &x [{'p, ' * 2000}]\n" + "".join(f"b{i}: *x\n" for i in range(9000)),
            "1,000,000 concepts over all",
            id="aliases",
        ),
    ],
)
def test_a_bad_file_gets_a_message_with_the_place_and_the_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message) as raised:
        read_concept_file(tmp_path / name, ["a", "b"])
    assert name in str(raised.value)


def test_a_file_or_workbook_over_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 2**20)
    (tmp_path / "c.csv").write_text("a,b\n" * 2**19)
    with zipfile.ZipFile(tmp_path / "c.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "c.csv")
    for name in ("c.csv", "c.xlsx"):
        with pytest.raises(InputError, match="limit of 1 MB"):
            read_concept_file(tmp_path / name)


def test_yaml_builds_no_objects(tmp_path):
    (tmp_path / "c.yaml").write_text(f"a: !!python/object/apply:os.mkdir ['{tmp_path / 'made'}']")
    assert read_concept_file(tmp_path / "c.yaml").by_class == {"a": [str(tmp_path / "made")]}
    assert not (tmp_path / "made").exists()


def test_rows_that_spell_a_class_with_other_punctuation_are_joined():
    lists = ConceptLists({"apple.": ["round"], "Apple": ["red"], "sea-gull": ["grey"], "sea gull": ["loud"]})
    assert lists_by_class(["apple", "sea_gull"], {}, lists) == (
        {"apple": ["round", "red"], "sea_gull": ["grey", "loud"]},
        [],
    )
