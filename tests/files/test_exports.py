"""Data sets as Roboflow, Hugging Face, Kaggle and Label Studio hand them out, and other tables of images."""

import base64
import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from mucil_jax.errors import InputError
from mucil_jax.files import photos
from mucil_jax.files.listing import unlabelled
from tests import tiny

BIRDS = {"g0": "gull", "g1": "gull", "t0": "tern", "t1": "tern"}
TEST = {"g8": "gull", "t9": "tern"}


def make(root, *images, **tables):
    """Writes images, and texts. In a text's name, `__` stands for a slash and the last `_` for the dot."""
    for name in images:
        tiny.write_image(root / name)
    for name, text in tables.items():
        path = root / ".".join(name.replace("__", "/").rsplit("_", 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


def files(folder, birds=BIRDS):
    return [f"{folder}/{name}.png" for name in birds]


def table(header, row, birds=BIRDS):
    return "\n".join([header, *(row.format(name=name, label=label) for name, label in birds.items())]) + "\n"


def read(root, given="", is_training=True, **more):
    found = photos.labelled(root / given, None, None, is_training, **more)
    by_path = {photo.path.removeprefix(f"{root}/"): photo.label for photo in found}
    assert len(by_path) == len(found)
    return by_path


def within(folder, birds=BIRDS):
    return dict(zip(files(folder, birds), birds.values(), strict=True))


def one_hot(birds):
    rows = [f"{name}.png, {int(it == 'gull')}, {int(it == 'tern')}, {int(it == 'none')}" for name, it in birds.items()]
    return "\n".join(["filename, gull, tern, Unlabeled", *rows])


def test_roboflow_with_a_table_in_each_split(tmp_path, log):
    make(tmp_path, *files("train"), "train/x.png", "train/y.png", *files("valid", TEST))
    (tmp_path / "train/_classes.csv").write_text(one_hot(BIRDS | {"x": "none", "y": ""}))
    (tmp_path / "valid/_classes.csv").write_text(one_hot(TEST))
    assert read(tmp_path) == read(tmp_path, "train") == read(tmp_path, "train/_classes.csv") == within("train")
    assert "Leaving out 2 images" in log.text
    assert read(tmp_path, is_training=False) == within("valid", TEST)


def test_roboflow_classes_may_be_named_like_headings(tmp_path):
    make(tmp_path, "a.png", "b.png", "c.png")
    (tmp_path / "_classes.csv").write_text("filename, 0, group, target\na.png, 1, 0, 0\nb.png, 0, 1, 0\nc.png, 0, 0, 1")
    found = photos.labelled(tmp_path, None, None, True)
    assert [(photo.label, photo.group) for photo in found] == [("0", ""), ("group", ""), ("target", "")]


def test_rows_with_several_classes_are_named(tmp_path):
    make(tmp_path, *files("train"))
    (tmp_path / "train/_classes.csv").write_text("filename, a, b\ng0.png, 1, 0\ng1.png, 1, 1\nt0.png, 1, 1\n")
    with pytest.raises(InputError, match=r"line 3, 'g1.png' has several classes: 'a', 'b'. So has line 4\."):
        read(tmp_path)


def test_roboflow_with_class_folders_groups_augmented_copies_and_drops_the_unlabelled(tmp_path):
    names = ["gull/a_jpg.rf.1f.png", "gull/a_jpg.rf.2e.png", "tern/a_jpg.rf.3d.png", "Unlabeled/b_jpg.rf.4c.png"]
    make(tmp_path, *(f"train/{name}" for name in names))
    (tmp_path / "README.roboflow.txt").write_text("birds - v1")
    found = [(photo.label, photo.group) for photo in photos.labelled(tmp_path, None, None, True)]
    assert found == [("gull", "gull/a_jpg"), ("gull", "gull/a_jpg"), ("tern", "")]


def write_metadata(folder, form, entries):
    if form == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(entries), folder / "metadata.parquet")
    elif form == "jsonl":
        (folder / "metadata.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    else:
        (folder / "metadata.csv").write_text(as_csv(entries))


def as_csv(entries):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, sorted({key for entry in entries for key in entry}), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(entries)
    return stream.getvalue()


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("outer", "inner"), [("", ""), ("data/", ""), ("", "/images")])
def test_hugging_face_with_a_table_in_each_split(tmp_path, form, outer, inner):
    for split, birds in (("train", BIRDS), ("test", TEST)):
        make(tmp_path, *files(outer + split + inner, birds))
        entries = [
            {"file_name": f"{inner}/{name}.png"[1:], "label": it, "text": "a bird"} for name, it in birds.items()
        ]
        write_metadata(tmp_path / outer / split, form, entries)
    assert read(tmp_path) == read(tmp_path, f"{outer}train/metadata.{form}") == within(f"{outer}train{inner}")
    assert read(tmp_path, is_training=False) == within(f"{outer}test{inner}", TEST)


def test_hugging_face_with_one_table_for_all_splits_and_names_on_its_card(tmp_path):
    every = within("train") | within("test", TEST)
    make(tmp_path, *every, "train/x.png")
    entries = [{"file_name": name, "label": int(label == "tern")} for name, label in every.items()]
    write_metadata(tmp_path, "jsonl", [*entries, {"file_name": "train/x.png", "label": -1}])
    (tmp_path / "README.md").write_text(
        "---\ndataset_info:\n  features:\n  - name: image\n    dtype: image\n  - name: label\n    dtype:\n"
        "      class_label:\n        names:\n          '0': gull\n          '1': tern\n---\n# Birds\n"
    )
    assert read(tmp_path) == within("train")
    assert read(tmp_path, is_training=False) == within("test", TEST)
    assert read(tmp_path, "metadata.jsonl") == every


@pytest.mark.parametrize(("column", "values"), [("text", ["a gull", "a tern"]), ("label", [0, 1])])
def test_class_folders_stay_the_classes_if_their_table_says_no_more(tmp_path, column, values):
    expected = {"train/gull/a.png": "gull", "train/tern/b.png": "tern"}
    make(tmp_path, *expected)
    entries = [{"file_name": name[6:], column: value} for name, value in zip(expected, values, strict=True)]
    write_metadata(tmp_path / "train", "csv", entries)
    assert read(tmp_path) == expected


@pytest.mark.parametrize("other", ["tern", "photos"])
def test_a_table_beside_class_folders_is_named_and_not_obeyed(tmp_path, log, other):
    make(tmp_path, "gull/a.png", f"{other}/b.png", quality_csv=f"path,label\ngull/a.png,sharp\n{other}/b.png,soft\n")
    assert read(tmp_path) == {"gull/a.png": "gull", f"{other}/b.png": other}
    assert "quality.csv, name that table" in log.text


@pytest.mark.parametrize(
    ("name", "header", "row", "folder"),
    [
        ("train.csv", "image,label", "{name}.png,{label}", "train"),
        ("train.csv", "image_id,label", "{name}.png,{label}", "train_images"),
        ("labels.csv", "id,breed", "{name},{label}", "train"),
        ("trainLabels.csv", "id,label", "{name},{label}", "train/train"),
        ("train.csv", "id_code,diagnosis", "{name},{label}", "train_images"),
        ("train.csv", "Id,Category", "{name},{label}", "images"),
        ("train.csv", "id,has_wings", "{name}.png,{label}", "train"),
        ("train.csv", "image_name,sex,age,target", "{name},f,3,{label}", "jpeg/train"),
        ("Training_set.csv", "filename,label", "{name}.PNG,{label}", "train"),
        ("train.csv", ",image_id,class", "0,{name}.jpg,{label}", "birds"),
        ("annotations/train.csv", "path,label", "/kaggle/input/birds/train/{name}.png,{label}", "train"),
        ("train.tsv", "My birds\n\nLABEL\tImage ID", "{label}\t{name}", "train"),
    ],
)
def test_a_competitions_table_finds_its_images(tmp_path, name, header, row, folder):
    make(tmp_path, *files(folder), "test/z.png", sample_submission_csv="id,label\nz,gull\n", test_csv="id\nz\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(table(header, row))
    found = read(tmp_path, name)
    assert found == read(tmp_path) == read(tmp_path, is_training=False) == within(folder)


def test_numbered_images_are_not_mixed_up_with_those_of_another_split_or_with_labels(tmp_path):
    make(tmp_path, "train/1.png", "train/2.png", "test/1.png", "test/2.png")
    make(tmp_path, train_csv="label,id\n2,1\n1,2\n", test_csv="id,label\n1,7\n2,8\n")
    assert read(tmp_path) == {"train/1.png": "2", "train/2.png": "1"}
    assert read(tmp_path, is_training=False) == {"test/1.png": "7", "test/2.png": "8"}


def test_a_column_for_each_class_and_a_column_for_the_split(tmp_path):
    make(tmp_path, *files("images"), labels_csv="image_id,split,gull,tern\ng0,train,1,0\nt0,train,0,1\ng1,test,1,0\n")
    assert read(tmp_path) == {"images/g0.png": "gull", "images/t0.png": "tern"}
    assert read(tmp_path, is_training=False) == {"images/g1.png": "gull"}


def test_two_matches_are_an_error(tmp_path):
    make(tmp_path, *files("train"), "images/g1.png", train_csv=table("image,label", "{name}.png,{label}"))
    for given in ("", "train.csv"):
        with pytest.raises(InputError, match=r"line 3, 'g1.png' could be 'images/g1.png', 'train/g1.png'"):
            read(tmp_path, given)


def test_a_missing_photo_is_not_replaced_by_another_of_its_name(tmp_path):
    make(tmp_path, "g0.png", "g1.png", "t0.png", "old/t1.png", t_csv=table("path,label", "{name}.png,{label}"))
    assert list(read(tmp_path, "t.csv")) == ["g0.png", "g1.png", "t0.png", "t1.png"]


def task(number, address, *answers, cancelled=False):
    results = [[{"from_name": "choice", "type": "choices", "value": {"choices": it.split("+")}}] for it in answers]
    return {
        "id": number,
        "annotations": [{"id": number, "result": result, "was_cancelled": cancelled} for result in results],
        "predictions": [{"result": [{"from_name": "choice", "type": "choices", "value": {"choices": ["puffin"]}}]}],
        "data": {"image": address},
    }


def write_export(path, form, tasks):
    """Writes the full JSON, or else a flat row for each answer as Label Studio's converter does."""
    rows = []
    for own in tasks:
        for annotation in [it for it in own["annotations"] if not it["was_cancelled"]] or [{"id": None, "result": []}]:
            row = {**own["data"], "id": own["id"], "annotator": 1, "annotation_id": annotation["id"], "lead_time": 1.5}
            for result in annotation["result"]:
                value = result["value"]["choices"][0] if len(result["value"]["choices"]) == 1 else result["value"]
                row[result["from_name"]] = json.dumps(value) if form == "csv" and isinstance(value, dict) else value
            rows.append(row)
    path.write_text(as_csv(rows) if form == "csv" else json.dumps(tasks if form == "json" else rows, indent=1))
    return path


FORMS = pytest.mark.parametrize(("form", "name"), [("json", "p.json"), ("json-min", "p.json"), ("csv", "p.csv")])


@FORMS
@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0a1b2c3d-{}.png", "images/{}.png"),
        ("/data/upload/3/0a1b2c3d-{}.png", "upload/3/0a1b2c3d-{}.png"),
        ("/data/upload/3/0a1b2c3d-caf%C3%A9_{}_1.png", "café {} (1).png"),
        ("/storage-data/uploaded/?filepath=upload/3/0a1b2c3d-{}.png", "birds/{}.png"),
        ("/data/local-files/?d=home/ann/my%20birds/{}.png", "my birds/{}.png"),
        ("s3://bucket/birds/{}.png", "images/{}.png"),
        ("https://example.org/{}.png?Expires=1&Signature=a.b", "{}.png"),
    ],
)
def test_label_studio(tmp_path, log, form, name, address, file):
    make(tmp_path, *map(file.format, [*BIRDS, "x", "y", "z"]))
    tasks = [task(number, address.format(it), BIRDS[it], BIRDS[it]) for number, it in enumerate(BIRDS)]
    tasks += [task(7, address.format("x")), task(8, address.format("y"), "gull", cancelled=True)]
    write_export(tmp_path / name, form, [*tasks, task(9, address.format("z"), "gull", "tern")])
    assert read(tmp_path) == read(tmp_path, name) == {file.format(it): label for it, label in BIRDS.items()}
    assert "Leaving out 2 images" in log.text
    assert "annotations disagree" in log.text
    assert "Passing over the columns" not in log.text


@FORMS
def test_label_studio_with_its_own_name_for_the_question_and_its_own_copy(tmp_path, monkeypatch, form, name):
    monkeypatch.setenv("LABEL_STUDIO_BASE_DATA_DIR", str(tmp_path / "studio"))
    make(tmp_path, "studio/media/upload/1/0a1b2c3d-a.png", "export/b.png")
    bucket = "/tasks/2/resolve/?fileuri=" + base64.urlsafe_b64encode(b"s3://birds/b.png").decode()
    tasks = [task(1, "/data/upload/1/0a1b2c3d-a.png", "gull"), task(2, bucket, "tern")]
    write_export(tmp_path / "export" / name, form, json.loads(json.dumps(tasks).replace('"choice"', '"bird"')))
    assert read(tmp_path, f"export/{name}") == {"studio/media/upload/1/0a1b2c3d-a.png": "gull", "export/b.png": "tern"}


@FORMS
def test_label_studio_with_several_choices_or_without_its_images(tmp_path, form, name):
    path = write_export(tmp_path / name, form, [task(1, "/data/upload/1/0a1b2c3d-a.png", "gull+tern")])
    with pytest.raises(InputError, match="several classes: 'gull', 'tern'"):
        read(tmp_path, name)
    write_export(path, form, [task(1, "/data/upload/1/0a1b2c3d-a.png", "gull")])
    with pytest.raises(InputError, match="The export holds no images: copy them"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("images", "tables", "message"),
    [
        (["train/a.png", "test/b.png"], {}, "no table of labels.* holds test/ with 1 image; train/ with 1 image"),
        (["a.png", "b.png"], {"notes_txt": ""}, r"holds 2 images directly in it; 1 other file \('notes.txt'\)"),
        ([], {"train_csv": "id,label\na,gull\n", "train_zip": ""}, "Cannot find any image.*unpack 'train.zip'"),
        (
            ["train/a.png"],
            {"train__metadata_csv": "file_name,text\na.png,a gull\n"},
            "metadata.csv has no label column",
        ),
        (["a.png"], {"a_csv": "path,label\na.png,x\n", "b_csv": "path,label\na.png,y\n"}, "several tables.*'a.csv'"),
        (["train/a.png"], {"train__metadata_jsonl": '{"file_name": "a.png", "la'}, "not valid JSON"),
    ],
)
def test_a_refusal_describes_the_folder_as_it_is(tmp_path, images, tables, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, *images, **tables))


@pytest.mark.parametrize("classes", [["train"], ["bus", "train"], ["train_station", "test_tube"], ["valid", "invalid"]])
def test_classes_may_be_named_like_splits(tmp_path, classes):
    expected = {f"{name}/a.png": name for name in classes}
    assert read(make(tmp_path, *expected, concepts_csv="class,concept\ntrain,long\n")) == expected


def test_every_broken_link_is_named(tmp_path, log):
    make(tmp_path, "gull/a.png")
    links = [*(f"class {number}" for number in range(7)), "St. Kilda wren", "gull/2024"]
    for name in links:
        (tmp_path / name).symlink_to(tmp_path / "disk" / name)
    for collect in (read, unlabelled):
        log.clear()
        assert len(collect(tmp_path)) == 1
        assert [log.text.count(f"{tmp_path / name}: it links to") for name in links] == [1] * len(links)
    (tmp_path / "gull/a.png").unlink()
    with pytest.raises(InputError, match="8 broken links"):
        read(tmp_path)


@pytest.mark.parametrize("first", ["IMG_1", "photo", "scan one"])
def test_a_first_row_whose_photo_has_no_extension_is_data(tmp_path, first):
    make(tmp_path, "a.png", "b.png", t_csv=f"{first},red\na.png,red\nb.png,blue\n")
    tiny.write_image(tmp_path / "x.png").rename(tmp_path / first)
    assert read(tmp_path, "t.csv") == {first: "red", "a.png": "red", "b.png": "blue"}


@pytest.mark.parametrize("columns", ["group", "patient_id", "split", "notes", "caption", "group,site", "width,height"])
def test_other_columns_are_not_taken_for_labels(tmp_path, columns):
    make(tmp_path, "a.png", t_csv=f"path,{columns}\na.png,{columns}s\n")
    with pytest.raises(InputError, match="has no label column"):
        read(tmp_path, "t.csv")


def test_a_group_has_one_spelling(tmp_path):
    groups = ["North pier", "north_pier", "7", "7.0", "1. day", "2. day"]
    make(tmp_path, "a.png", t_csv="path,label,group\n" + "".join(f"a.png,red,{group}\n" for group in groups))
    found = [photo.group for photo in photos.labelled(tmp_path / "t.csv", None, None, True)]
    assert found == ["North pier", "North pier", "7", "7", "1. day", "2. day"]


@pytest.mark.parametrize("source", ["column", "model", "other rows"])
def test_unfamiliar_rows_that_nobody_corrected_are_left_out_and_counted(tmp_path, log, source):
    rows = [("a", "duck", "unfamiliar"), ("b", "pump", "unfamiliar"), ("c", "Duck", "Unfamiliar")]
    rows += [("d", "duck", "ok")] * (source == "other rows")
    more = ",predicted" * (source == "column")
    lines = [f"{name}.png,{label},0.9,{status},4{more and ',duck'}" for name, label, status in rows]
    make(tmp_path, *files(".", "abcd"), t_csv="\n".join([f"path,label,probability,status,class_id{more}", *lines]))
    found = read(tmp_path, "t.csv", class_ids=lambda: {"duck": 4} if source == "model" else {})
    assert found == {"b.png": "pump"} | ({"d.png": "duck"} if source == "other rows" else {})
    assert "Leaving out 2 images" in log.text
