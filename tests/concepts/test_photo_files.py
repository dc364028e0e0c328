"""Labels of single photos, clicks and flat lists, as people save them."""

import json

import pytest

from mucil_jax.concepts import checking, suggesting
from mucil_jax.concepts.photo_labels import read_photo_concepts
from mucil_jax.concepts.points import Point, read_points
from mucil_jax.concepts.reading import given_concepts, read_concept_file
from mucil_jax.errors import InputError
from mucil_jax.runtime import limits
from tests.concepts.test_concept_files import write
from tests.datasets.test_layouts import write_cub

LABELS = {"a.png": {"black cap": True, "hooked bill": False}, "b.png": {"hooked bill": True}}


def saved(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def labels(path):
    return {file.relative_to(path.parent).as_posix(): own for file, own in read_photo_concepts(path).items()}


@pytest.mark.parametrize(
    "text",
    [
        "path,concept,present\na.png,black cap,yes\na.png,hooked bill,no\nb.png,hooked bill,1\nb.png,black cap,\n",
        "June\n\nOK;Attribute;File;notes\nTRUE;black  cap;a.png;hm\nFALSE;hooked bill;a.png\nTRUE;hooked bill;b.png",
        "a.png,black cap\n./a.png,hooked bill,0\nb.png,hooked bill\nb.png,black cap,?\nb.png,hooked bill\n",
        "image,label,present\na.png,black cap,1\na.png,hooked bill,0\nb.png,hooked bill,1\n",
        "path,concept,label\na.png,black cap,1\na.png,hooked bill,0\nb.png,hooked bill,1\n",
        "path,concept,label\na.png,black cap,present\na.png,hooked bill,absent\nb.png,hooked bill,present\n",
        "path,concept,status\na.png,black cap,positive\na.png,hooked bill,Negative\nb.png,hooked bill,positive\n",
        "path,concept,absent\na.png,black cap,0\na.png,hooked bill,1\nb.png,hooked bill,no\nb.png,black cap,\n",
        "path,present,absent\na.png,black cap,hooked bill\nb.png,hooked bill,\n",
        "id,photo,class,black_cap,hooked_bill,notes\n1,a.png,tern,1,0,odd\n2,b.png,gull,NA,1.0\n3,c.png,gull,?\n",
        "Bild\tblack cap\thooked bill\na.png\t✓\t✗\nb.png\t\t✓\n",
        "image_id,black_cap,hooked_bill,weight\na.png,1,-1,310\nb.png,,1,95.5\n",
        json.dumps(LABELS | {"c.png": {"black cap": None}}),
    ],
)
def test_each_layout_of_labels(tmp_path, text):
    assert labels(saved(tmp_path, "labels.txt", text)) == LABELS


def test_labels_in_a_workbook_and_without_marks(tmp_path):
    rows = [["Birds"], ["path", "black cap", "hooked bill"], ["a.png", "1", "0"], ["b.png", "", "1"]]
    assert labels(write(tmp_path / "labels.xlsx", rows)) == LABELS
    assert labels(saved(tmp_path, "l.csv", "path,concept\na.png,wet\n")) == {"a.png": {"wet": True}}
    assert labels(saved(tmp_path, "l.csv", "path,concept,label\na.png,wet,gull\n")) == {"a.png": {"wet": True}}
    assert labels(saved(tmp_path, "l.yaml", "a.png: {wet: true, dry: false}")) == {"a.png": {"wet": True, "dry": False}}
    with pytest.raises(InputError, match="labels no photo"):
        labels(saved(tmp_path, "l.csv", "path,concept,verdict\na.png,wet,?\n"))


def test_a_column_of_words_gives_a_concept_for_each_and_the_column_with_real_files_names_the_photo(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.png").touch()
    text = "photo,bill_size,sex,file\na.png,large,f,in\\a.png\nb.png,small; Large,m,in/b.png\nc.png,?,f,in/c.png\n"
    assert labels(saved(tmp_path, "l.csv", text)) == {
        "in/a.png": {"bill size: large": True, "bill size: small": False, "sex: f": True, "sex: m": False},
        "in/b.png": {"bill size: large": True, "bill size: small": True, "sex: f": False, "sex: m": True},
        "in/c.png": {"sex: f": True, "sex: m": False},
    }


def test_a_word_that_is_typed_another_way_is_the_same_word(tmp_path):
    found = labels(saved(tmp_path, "l.csv", "path,size\na.png,LARGE.\nb.png,large\nc.png,large\n"))
    assert list(found.values()) == [{"size: large": True}] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,wet,1\nb.png,wet,0\nx/../a.png,wet,0\n", "line 3, 'wet' is absent .* further up it is present"),
        ('{"a.png": {"wet": true}, "a.png": {"wet": false}}', "'wet' is absent"),
        ("path,wet\na.png,yes\nb.png,no\nc.png,yse\n", "line 4, column 2, 'yse' is neither"),
        ("path,wet\na.png,1\nb.png,0\nc.png,-1\n", "line 4, column 2, '-1' is neither"),
        ("path,concept,present\na.png,wet,1\nb.png,,1\n", "line 3, there is no concept"),
        ("path,wet\na.png,1\n,0\n", "line 3, there is no path"),
        ("path,wet\na.png,1,0\n", "line 2 has more cells"),
        ("a.png,1,0\n", "line 1 has no headings"),
        ("path,label\na.png,gull\n", "labels no photo"),
        ("gull,wet\n", "which column"),
        ("path,concept,present\na.png,,yes\na.png,,no\n", "the column 'concept' is empty"),
        ("path,concept,present\na.png,,yes\nb.png,,no\n", "the column 'concept' is empty"),
        ("path,attribute,label,notes\na.png,,1\n", "the column 'attribute' is empty"),
        ("path,concept,absent\na.png,,1\n", "the column 'concept' is empty"),
        ("path,part,present\na.png,,1\n", "the column 'part' is empty"),
        ("path,concept,present\na.png,12,1\nb.png,14,0\n", "none of its columns .* names a concept in words"),
        ("path,present\na.png,yes\nb.png,no\n", "none of its columns .* names a concept in words"),
        ("path,concept,present\na.png,wet,\n", "every answer in it is blank or unknown"),
        ("path,wet,dry\na.png,,\n", "the column 'wet', 'dry' is empty"),
        ("path,concept,present\n", "has headings, and no rows"),
        ("", "is empty"),
        ("{}", "is empty"),
        ('{"a.png": ["wet"]}', "true, false or null"),
        ('{"a.png": ', "line 1, column"),
        pytest.param("a.png," + "w" * 1001, "line 1.*1,000 characters", id="long"),
        ("path,p,q,r\na.png,1,1,1\nb.png,1,1,1\n", "5 labels"),
    ],
)
def test_bad_labels_get_the_line_and_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(limits, "PHOTO_LABELS", 5)
    with pytest.raises(InputError, match=message):
        read_photo_concepts(saved(tmp_path, "labels.txt", text))


def test_cubs_answers(tmp_path):
    root = write_cub(tmp_path)
    text = "1 1 1 3 2.5\n1 2 0 4 0  1.509\n1 3 0 1 0\n\n2 1 1 1 0\n3 3 1 2 0\n"
    with pytest.raises(InputError, match="Head the columns path, concept and present"):
        read_photo_concepts(saved(root / "attributes", "some.txt", text))
    with pytest.raises(InputError, match="Put it in CUB_200_2011/attributes"):
        read_photo_concepts(saved(root, "image_attribute_labels.txt", text))
    path = saved(root / "attributes", "image_attribute_labels.txt", text)
    assert read_photo_concepts(path) == {
        root / "images/001.Black_footed_Albatross/b.jpg": {"wing color: blue": True, "size: small (5 - 9 in)": False},
        root / "images/002.Laysan_Albatross/c.jpg": {"shape: owl": True},
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("9 1 1 3 0", "line 3, the image is not in"),
        ("1 9 1 3 0", "line 3, the attribute is not in"),
        ("1 2 7 3 0", "line 3, the third number"),
        ("1 1 0 3 0", "line 1, the answer is contradicted"),
        ("1 2", "line 3 of"),
    ],
)
def test_bad_lines_in_cubs_answers(tmp_path, line, message):
    path = saved(write_cub(tmp_path) / "attributes", "image_attribute_labels.txt", f"1 1 1 3 0\n\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_photo_concepts(path)


@pytest.mark.parametrize(
    "text",
    [
        "a.png,left wing,1.5,20\nb.png,bill,0,3.25\n",
        "a.png;left wing;1,5;20\nb.png;bill;0;3,25\n",
        "Clicks\n\nY;X (px);Part;label;Image\n20;1,5;left wing;gull;a.png\n3,25;0;bill;tern;b.png\n",
        "path,concept,row,col\na.png,left wing,20,1.5\nb.png,bill,3.25,0\n",
        "path,concept,top,left\na.png,left wing,20,1.5\nb.png,bill,3.25,0\n",
        "row,path,concept,posY,posX\n1,a.png,left wing,20,1.5\n2,b.png,bill,3.25,0\n",
        "path,part,x,y,visible\na.png,left wing,1.5,20,1\na.png,tail,0,0,0\nb.png,bill,0,3.25,1\n",
        "Datei\tTeil\ty\tx\na.png\tleft wing\t20\t1.5\nb.png\tbill\t3.25\t0\n",
    ],
)
def test_each_layout_of_points(tmp_path, text):
    assert read_points(saved(tmp_path, "points.csv", text)) == [
        Point(tmp_path / "a.png", "left wing", 1.5, 20),
        Point(tmp_path / "b.png", "bill", 0, 3.25),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,bill,1,2\na.png,bill,-1,2\n", "line 2, x is '-1'"),
        ("a.png,bill,1,nan\n", "line 1, y is 'nan'"),
        ('a.png,bill,"1,320",2\n', "'1,320' may have a thousands separator"),
        ("a.png;bill;1.320;2,5\n", "'1.320' may have a thousands separator"),
        ("a.png,bill,inf,1\n", "x is 'inf'"),
        ("path,concept,x,y\na.png,bill,1\n", "line 2, y is ''"),
        ("path,concept,x,y\na.png,bill,1,5,2,5\n", "line 2 has more cells"),
        ("path,concept,x,y\na.png,,1,2\n", "line 2, there is no concept"),
        ("path,x,y\na.png,1,2\n", "line 1, cannot tell which columns"),
        ("path,concept,x,y\n", "has headings, and no rows"),
        ("path,concept,x,y,visible\na.png,bill,1,2,0\n", "every row is marked as not visible"),
        ("\n", "is empty"),
    ],
)
def test_bad_points_get_the_line_and_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_points(saved(tmp_path, "points.csv", text))


FLAT = ["a red stem", "long, thin leaves", "thorns"]


@pytest.mark.parametrize("classes", [[], ["rose", "fern"]])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.txt", "a red stem\r\nlong, thin leaves\r\n\r\nthorns\r\nthorns"),
        ("c.txt", "# Plants\n- a red stem\n- long, thin leaves\n- thorns\n"),
        ("c.csv", 'Plants\nConcepts\na red stem,\n"long, thin leaves",\nthorns,\n'),
        ("c.json", json.dumps(FLAT)),
        ("c.txt", json.dumps(FLAT)),
        ("c.yaml", "- a red stem\n- long, thin leaves\n- thorns\n"),
    ],
)
def test_a_flat_list(tmp_path, name, text, classes):
    lists = read_concept_file(saved(tmp_path, name, text), classes)
    assert (lists.is_flat, lists.by_class, lists.vocabulary) == (True, {}, FLAT)


def test_other_flat_lists(tmp_path):
    assert read_concept_file(write(tmp_path / "c.xlsx", [[it] for it in ["concept", *FLAT]])).vocabulary == FLAT
    assert read_concept_file(saved(tmp_path, "c.txt", "concept\nleaf: red\nleaf: long\n")).vocabulary == [
        "leaf: red",
        "leaf: long",
    ]
    assert given_concepts((" a red  stem", None, *FLAT)).vocabulary == FLAT
    for bad in ([], [" "], [["thorns"]], "thorns"):
        with pytest.raises(InputError, match="flat list"):
            given_concepts(bad)


def test_classes_are_not_taken_for_a_flat_list(tmp_path):
    titled = saved(tmp_path, "c.csv", "Plants\nJune\nDraft\nrose,thorns\nfern,fronds\n")
    assert read_concept_file(titled).by_class == {"rose": ["thorns"], "fern": ["fronds"]}
    with pytest.raises(InputError, match="Cannot find the concepts"):
        read_concept_file(saved(tmp_path, "c.txt", "rose\nthorns\npetals\nfern\nfronds\n"), ["rose", "fern"])


def test_the_check_and_the_draft_refuse_a_flat_list(tmp_path):
    path = saved(tmp_path, "c.json", json.dumps(FLAT))
    with pytest.raises(InputError, match="no classes"):
        checking.check(read_concept_file(path), ["rose"], {}, encode=None)
    with pytest.raises(InputError, match="no classes"):
        suggesting.suggest(["rose"], {}, path, None, None, "")
    assert json.loads(path.read_text()) == FLAT
