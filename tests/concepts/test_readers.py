"""Which reader takes a concept file, what it says, and how another is chosen."""

import pytest

from mucil_jax.concepts import LAYOUTS
from mucil_jax.concepts.reading import READERS, read_concept_file
from mucil_jax.errors import InputError
from mucil_jax.files import tables

BIRDS = {"gull": ["grey", "big"], "tern": ["grey"]}
SAMPLES = {
    "mapping": '{"gull": ["grey", "big"], "tern": ["grey"]}',
    "rows": "gull,grey,big\ntern,grey\n",
    "columns": "gull,tern\ngrey,grey\nbig,\n",
    "matrix": ",grey,big\ngull,1,1\ntern,1,0\n",
    "matrix-columns": ",gull,tern\ngrey,1,1\nbig,1,0\n",
    "flat": "grey\nbig\n",
    "photos": "path,grey,big\ngull/1.jpg,1,1\ntern/1.jpg,1,0\n",
}


@pytest.fixture
def read(tmp_path):
    def read(text, classes=tuple(BIRDS), encoding="utf-8", **more):
        (tmp_path / "c.txt").write_text(text, encoding)
        return read_concept_file(tmp_path / "c.txt", classes, **more)

    return read


def test_the_command_line_knows_every_reader():
    assert tuple(READERS) == LAYOUTS == tuple(SAMPLES)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_reader_is_named_with_its_counts(read, log, layout, encoding):
    lists = read(SAMPLES[layout], encoding=encoding)
    assert (lists.by_class, lists.vocabulary) == (({}, ["grey", "big"]) if layout == "flat" else (BIRDS, ()))
    (notice,) = log.messages
    assert f"c.txt as {layout} (" in notice
    assert notice.endswith(f"{0 if layout == 'flat' else 2} classes and 2 concepts.")


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        (
            ",gull,tern\ngull,1,1\ntern,0,1\n",
            {
                "matrix": {"gull": ["gull", "tern"], "tern": ["tern"]},
                "matrix-columns": {"gull": ["gull"], "tern": ["gull", "tern"]},
            },
        ),
        (
            "gull,tern\ntern,slim\nbig,grey\n",
            {
                "rows": {"gull": ["tern"], "tern": ["slim"], "big": ["grey"]},
                "columns": {"gull": ["tern", "big"], "tern": ["slim", "grey"]},
            },
        ),
        (
            "class,concept,image\ngull,grey,1.jpg\ngull,grey,2.jpg\ngull,big,3.jpg\n",
            {"rows": {"gull": ["grey", "big"]}, "photos": {"gull": ["grey"]}},
        ),
    ],
)
def test_two_claims_are_an_error_that_the_layout_settles(read, text, readings):
    first, second = readings
    with pytest.raises(InputError, match=rf"could be read as {first} \(.* or as {second} \(.*`concepts_layout`"):
        read(text)
    assert {layout: read(text, layout=layout).by_class for layout in readings} == readings


def test_the_layout_overrides_the_one_claim(read):
    assert read(SAMPLES["columns"], classes=(), layout="columns").by_class == BIRDS
    assert read("long, thin\nwing: blue\n", layout="flat").vocabulary == ["long, thin", "wing: blue"]
    with pytest.raises(InputError, match="must be one of mapping, rows"):
        read(SAMPLES["rows"], layout="pairs")


@pytest.mark.parametrize(
    ("sample", "layout"),
    [("mapping", "rows"), ("mapping", "flat"), ("rows", "mapping"), ("rows", "matrix"), ("rows", "photos")],
)
def test_a_layout_that_cannot_fit_is_refused(read, sample, layout):
    with pytest.raises(InputError, match=r"c\.txt"):
        read(SAMPLES[sample], layout=layout)


@pytest.mark.parametrize(
    "text",
    [
        "class,concept,present\ngull,grey,✓\ngull,big,✓\ntern,grey,✓\ntern,big,✗\n",
        "class,concept,absent\ngull,grey,no\ngull,big,no\ntern,grey,no\ntern,big,yes\n",
        "gull,grey,yes\ngull,big,yes\ntern,grey,yes\ntern,big,no\n",
        "class,first,second\ngull,grey,big\ntern,grey,NA\n",
        "gull,tern\ngrey,grey\nbig,-\n",
        "Version,2\n,grey,big\ngull,1,1\ntern,1,0\n",
        "ok,class,concept\n1,gull,grey\n1,gull,big\n1,tern,grey\n0,tern,big\n",
        "Made by,Ann\ngull,tern\ngrey,grey\nbig,\n",
        "Made by,Ann\n,gull,tern,notes\nwet,-,-,ask Bob\ngrey,x,x\nbig,x,-\n",
        "#,,grey,big\n1,gull,x,x\n2,tern,x,-\n",
        "grey,big,class\n1,1,gull\n1,0,tern\n",
        "tern,gull,concept\nyes,yes,grey\nno,yes,big\n",
        "path,label,grey,big\n1.jpg,gull,1,1\n2.jpg,GULL,1,0\n3.jpg,tern,1,0\n",
        "class,concept,example image\ngull,grey,1.jpg\ngull,big,2.jpg\ntern,grey,3.jpg\n",
        "example image,class,concept\n1.jpg,gull,grey\n2.jpg,gull,big\n3.jpg,tern,grey\n",
    ],
)
def test_marks_placeholders_and_examples_are_no_concepts(read, text):
    assert read(text).by_class == BIRDS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (",,\n,,\n", "is empty"),
        ("[]", "is empty"),
        ("concept\n", "has headings, and no concepts"),
        ("class,concept\n", "has headings, and no concepts"),
        ("class,grey,big\n", "has headings, and no concepts"),
        ("path,concept,present\n", "has headings, and no"),
        ("class,concept\ngull,\ntern,\n", "the column 'concept' is empty"),
        ("class,grey,big\ngull,,\ntern,,\n", "the column 'grey', 'big' is empty"),
        ("class,concept,present\ngull,,1\ntern,,1\n", "the column 'concept' is empty"),
        ("class,concept,present\ngull,grey,0\n", "no row is marked as present"),
        ("class,concept\n,grey\n,big\n", "line 2, there are concepts but no class"),
        ("path,concept,present\ngull/1.jpg,,yes\ngull/1.jpg,,no\n", "the column 'concept' is empty"),
        ("class,colour,flies\ngull,grey,1\ntern,white,0\n", "column 3 holds marks or numbers"),
        ("class,grey,big\ngull,NaN,0\ntern,0,1\n", "line 2, column 2, 'NaN' is neither yes nor no"),
        ("gull,tern\nyes,no\nno,yes\n", "no first column that names their concepts"),
        ("gull,grey,0.9\ntern,white,0.2\n", "column 3 holds marks or numbers"),
    ],
)
def test_the_message_names_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_flat_list_may_have_notes_beside_it(read):
    assert read("concept,notes\ngrey,ask Bob\nbig,checked\n").vocabulary == ["grey", "big"]


def test_a_tick_far_below_crosses_is_not_read_as_if_both_meant_yes(read, monkeypatch):
    monkeypatch.setattr(tables, "_FIRST_CELLS", 10)
    rows = "".join(f"bird {number},x,\n" for number in range(20))
    assert read(f"class,grey,big\n{rows}gull,X,x\n").by_class["gull"] == ["grey", "big"]
    with pytest.raises(InputError, match="line 22, column 2, '✓' is not the mark that is used further up"):
        read(f"class,grey,big\n{rows}gull,✓,x\n")
