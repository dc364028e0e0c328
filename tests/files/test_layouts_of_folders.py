"""Which folders are classes, which reader is used, and what is refused."""

import json

import pytest

from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets.registry import DATASETS
from mucil_jax.errors import InputError
from mucil_jax.files import photos
from mucil_jax.files.listing import unlabelled
from tests.files.test_exports import files, make, read, table, within, write_export

STATIONS = {"North/1.png": "gull", "North/2.png": "tern", "South/1.png": "tern", "South/2.png": "gull"}


def birds(pattern):
    return {pattern.format(label): label for label in ("gull", "tern")}


def listed(rows):
    return "path,label\n" + "".join(f"{path},{label}\n" for path, label in rows.items())


@pytest.mark.parametrize(
    "outer", ["images", "download/birds", "train/images", "birds/birds/JPEGImages", "part_1", "DCIM/2024-05"]
)
def test_folders_that_only_wrap_the_classes_are_stepped_through(tmp_path, log, outer):
    expected = birds(outer + "/{}/a.png")
    assert read(make(tmp_path, *expected)) == expected
    assert "with the layout folders: 2 images in 2 classes: gull (1), tern (1)." in log.text


@pytest.mark.parametrize(
    "inner", [("2024", "2025"), ("100CANON", "101CANON"), ("pier",), ("images",), ("cam1", "cam2")]
)
def test_one_class_keeps_its_subfolders(tmp_path, inner):
    expected = {f"gull/{name}/a.png": "gull" for name in inner}
    assert read(make(tmp_path, *expected)) == expected


def test_a_class_that_the_model_knows_is_no_wrapper(tmp_path):
    make(tmp_path, "gull/pier/a.png", "gull/marsh/a.png")
    assert set(read(tmp_path, class_ids=lambda: {"Gull": 0}).values()) == {"gull"}


@pytest.mark.parametrize("parts", [("train_0", "train_1"), ("part_1", "part_2"), ("2023", "2024 pier")])
def test_numbered_parts_are_joined(tmp_path, parts):
    expected = birds(parts[0] + "/{}/a.png") | birds(parts[1] + "/{}/a.png")
    assert read(make(tmp_path, *expected)) == expected


@pytest.mark.parametrize("pattern", ["{{}}/{}/a.png", "birds/{{}}/{}/a.png", "{{}}/2024/{}/a.png"])
def test_splits_may_lie_inside_the_classes(tmp_path, pattern):
    train, val, test = (birds(pattern.format(split)) for split in ("train", "val", "test"))
    make(tmp_path, *train, *val, *test)
    assert read(tmp_path) == train
    assert read(tmp_path, is_training=False) == test


@pytest.mark.parametrize("outer", ["train", "images"])
def test_a_folder_beside_the_class_folders_is_named(tmp_path, log, outer):
    make(tmp_path, *birds(outer + "/{}/a.png"), "samples/a.png")
    assert read(tmp_path) == birds(outer + "/{}/a.png")
    assert "not the images in 'samples'" in log.text
    make(tmp_path, *birds(outer + "/{}/b.png"), "docs/a.png", "figures/a.png")
    assert set(read(tmp_path).values()) == {"gull", "tern"}


def test_classes_that_may_hold_classes_are_named(tmp_path, log):
    assert set(read(make(tmp_path, *birds("North/{}/a.png"), *birds("South/{}/a.png"))).values()) == {"North", "South"}
    assert "as one class, with its folders 'gull', 'tern'" in log.text


@pytest.mark.parametrize("classes", [("valid", "invalid"), ("test", "control")])
def test_classes_named_like_splits_may_have_subfolders(tmp_path, classes):
    expected = {f"{name}/{side}/a.png": name for name in classes for side in ("front", "back")}
    assert read(make(tmp_path, *expected)) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["images"],
        ["images", "masks"],
        ["train", "test", "more"],
        ["train_0", "train_1"],
        ["HAM_images_part_1", "HAM_images_part_2"],
    ],
)
def test_names_of_storage_are_classes_only_on_request(tmp_path, names):
    expected = {f"{name}/a.png": name for name in names}
    with pytest.raises(InputError, match="no class folders"):
        read(make(tmp_path, *expected))
    assert read(tmp_path, layout="folders") == expected


def test_bins_and_raw_twins_are_passed_over(tmp_path):
    bins = ["#recycle/a.png", "@Recycle/a.png", "gull/@Recently-Snapshot/a.png", "#snapshot/gull/a.png"]
    make(tmp_path, *birds("{}/a.png"), *bins, gull__a_NEF="raw")
    assert read(tmp_path) == birds("{}/a.png")
    assert len(unlabelled(tmp_path)) == 2


def test_a_table_labels_the_photos_in_part_folders_whatever_its_size(tmp_path):
    expected = {"HAM_images_part_1/a.png": "nv", "HAM_images_part_1/b.png": "mel", "HAM_images_part_2/c.png": "nv"}
    rows = "".join(f"x,{path[-5]},{label},{'y' * 2**21}\n" for path, label in expected.items())
    assert read(make(tmp_path, *expected, HAM_metadata_csv="lesion_id,image_id,dx,notes\n" + rows)) == expected


@pytest.mark.parametrize(
    ("expected", "name", "text"),
    [
        (STATIONS, "sheet.csv", listed(STATIONS)),
        (STATIONS, "labels.csv", listed(STATIONS).replace("label", "animal")),
        (
            {"train/0/a/0a1.png": "7", "train/0/b/0b1.png": "8", "train/a/1/a11.png": "7"},
            "train.csv",
            "id,url,landmark_id\n0a1,https://example.org/x.jpg,7\n0b1,https://example.org/y.jpg,8\na11,,7\n",
        ),
    ],
)
def test_a_table_that_cuts_across_the_folders_is_a_second_claim(tmp_path, expected, name, text):
    make(tmp_path, *expected).joinpath(name).write_text(text)
    with pytest.raises(InputError, match=rf"as table \(.*{name}\) and as folders"):
        read(tmp_path)
    assert read(tmp_path, layout="table") == read(tmp_path, name) == expected
    assert len(set(read(tmp_path, layout="folders").values()) - set(expected.values())) == 2


def test_a_layout_that_does_not_fit_is_refused(tmp_path):
    make(tmp_path, *STATIONS)
    with pytest.raises(InputError, match="does not have the layout coco"):
        read(tmp_path, layout="coco")
    with pytest.raises(InputError, match="no `layout` 'voc'"):
        read(tmp_path, layout="voc")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("North/1.xml", "<annotation><object><name>gull</name></object></annotation>"),
        ("North/1.json", '{"version": "5", "shapes": [{"label": "gull"}], "imagePath": "1.png"}'),
        ("task.xml", '<?xml version="1.0"?><annotations><image name="North/1.png"/></annotations>'),
        ("result.json", '{"images": [{"id": 1, "file_name": "North/1.png"}], "annotations": [{"id'),
        ("result.json", '{"images": [{"id": 1, "file_name": "North/1.png"}], "annotations": [{"category_id": 1}]}'),
        ("annotations/train.json", ""),
        ("labels.json", '{"North/1.png": "gull", "North/2.png": "tern"}'),
        ("labels.csv", "path,animal,weather\nNorth/1.png,gull,wet\n"),
        ("sheet.csv", 'path,label\n"North/1.png,gull\n'),
        ("TimelapseData.csv", ""),
        ("export.csv", "File,RelativePath,Species\n"),
        ("North/1.txt", "0 0.5 0.5 0.1 0.1\n"),
        ("TimelapseData.ddb", "SQLite format 3 CREATE TABLE DataTable (File, RelativePath)"),
    ],
)
def test_annotations_that_cannot_be_read_are_refused_by_name(tmp_path, name, text, encoding):
    file = make(tmp_path, *STATIONS) / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(text, encoding)
    with pytest.raises(InputError, match=name):
        read(tmp_path)
    assert set(read(tmp_path, layout="folders").values()) == {"North", "South"}


def test_ordinary_sidecars_do_not_block_class_folders(tmp_path):
    takeout = json.dumps({"title": "a.png", "description": "", "geoData": {"latitude": 1}, "people": [{"name": "Al"}]})
    beside = {
        "gull/a.png.xmp": "<x:xmpmeta/>",
        "gull/a.png.supplemental-metadata.json": takeout,
        "gull/cut short.json": takeout,
        "gull/metadata.json": '{"title": "Gulls"}',
        "gull/a.txt": "2 gulls on a pier",
        "LICENSE.txt": "CC BY",
        "concepts.json": '{"gull": ["white"], "tern": ["forked tail"], "images": []}',
        "concepts.csv": "class,concept,example image\ngull,white,gull/a.png\ntern,forked tail,tern/a.png\n",
        "shown/labels.csv": "path,concept,present\n../gull/a.png,white,1\n../gull/a.png,wet,0\n",
        "answers.csv": "path,label,status,predicted\ngull/a.png,tern,ok,tern\ntern/a.png,tern,ok,tern",
    }
    make(tmp_path, *birds("{}/a.png")).joinpath("shown").mkdir()
    for name, text in beside.items():
        (tmp_path / name).write_text(text)
    found = photos.labelled(tmp_path, None, None, True)
    assert [(it.label, it.source, it.authority) for it in found] == [
        (it, str(tmp_path / it / "a.png"), "listed") for it in ("gull", "tern")
    ]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("labels", ["scab", "rust", "scab rust"]),
        ("label", ["healthy", "rust scab", "scab rust"]),
        ("labels", ["healthy", "healthy", "scab;rust"]),
        ("label", ["scab", "healthy", "scab|rust"]),
        ("label", ["scab", "rust", '"scab, rust"']),
    ],
)
def test_several_classes_in_one_cell_are_refused(tmp_path, heading, cells):
    make(
        tmp_path,
        *files("images", "abc"),
        train_csv=table(f"image,{heading}", "{name}.png,{label}", dict(zip("abc", cells, strict=True))),
    )
    with pytest.raises(InputError, match=r"png' has several classes: '(scab|rust)', '(scab|rust)'"):
        read(tmp_path)


def test_a_row_for_each_of_a_photos_classes_is_refused(tmp_path):
    make(tmp_path, "a.png", t_csv="path,label\na.png,scab\na.png,rust\n")
    with pytest.raises(InputError, match=r"'a.png' has several classes: 'scab', 'rust'"):
        read(tmp_path)


def test_names_of_several_words_are_one_class(tmp_path):
    names = dict(zip("abcdef", ["gull", "herring gull", "tench, Tinca tinca", "R&D", "3+4", "4+3"], strict=True))
    make(tmp_path, *files("images", names), t_csv=table("image,labels", '{name}.png,"{label}"', names))
    assert read(tmp_path) == within("images", names)


def test_a_table_with_only_headings_is_told_so(tmp_path):
    with pytest.raises(InputError, match="has headings, but no rows"):
        read(make(tmp_path, t_csv="path,label\n"), "t.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,gull\nb.png,NA\n", "line 3, there is no label"),
        ("path,probability,status,class_id,predicted\na.png,1,ok,3,gull\n", "lost its column label"),
    ],
)
def test_what_stands_in_a_missing_labels_place_is_no_class(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, "a.png", "b.png", t_csv=text), "t.csv")


def test_a_named_table_keeps_its_test_rows_out_of_training(tmp_path):
    make(tmp_path, *files(".", "abc"), t_csv="path,label,split\na.png,1.0,train\nb.png,2.0,test\nc.png,2.0,\n")
    assert read(tmp_path, "t.csv") == {"a.png": "1", "c.png": "2"}
    assert read(tmp_path, "t.csv", is_training=False) == {"b.png": "2"}


def test_a_column_of_folders_is_part_of_the_path(tmp_path):
    rows = "".join(f"{path.replace('/', ',')},{label}\n" for path, label in STATIONS.items())
    make(tmp_path, *STATIONS, "1.png", "2.png", t_csv="Directory,FileName,Species\n" + rows)
    assert read(tmp_path, "t.csv") == STATIONS


@pytest.mark.parametrize("column", ["label", "category", "name"])
@pytest.mark.parametrize(("form", "name"), [("json-min", "p.json"), ("csv", "p.csv")])
def test_label_studios_task_data_is_never_taken_for_the_answer(tmp_path, form, name, column):
    result = [{"from_name": "bird", "value": {"choices": ["gull"]}}]
    tasks = [
        {
            "id": 1,
            "data": {"image": "a.png", column: "old"},
            "annotations": [{"id": 1, "result": result, "was_cancelled": False}],
        }
    ]
    write_export(make(tmp_path, "a.png") / name, form, tasks)
    with pytest.raises(InputError, match=r"Cannot tell which of the columns .*'bird'.*Export the full JSON"):
        read(tmp_path)
    write_export(tmp_path / "full.json", "json", tasks)
    assert read(tmp_path, "full.json") == {"a.png": "gull"}


def test_a_benchmark_uses_the_same_readers(tmp_path):
    make(tmp_path, *birds("birds/{}/train/a.png"), "birds/tern/test/b.png")
    dataset = DATASETS["folder"](DataConfig(path=str(tmp_path)))
    assert dataset.classes == ["gull", "tern"]
    assert [image.name for image in dataset.train.images] == list(birds("birds/{}/train/a.png"))
    assert ([image.name for image in dataset.test.images], dataset.test.labels.tolist()) == (
        ["birds/tern/test/b.png"],
        [1],
    )


@pytest.mark.parametrize(
    "folders",
    [
        ["treated/test1", "treated/test2", "control/ctrl1"],
        ["embryo/dev1", "embryo/dev2", "adult"],
        ["cracked", "cracked/Test 2", "sound"],
        ["train/steam", "train/diesel", "bus", "car"],
        ["raw/beef", "raw/pork", "cooked"],
        ["photos/a", "photos/b", "drawings", "screenshots"],
    ],
)
def test_a_name_like_a_splits_or_a_stores_takes_no_class_away(tmp_path, folders):
    expected = {f"{name}/a.png": name.partition("/")[0] for name in folders}
    assert read(make(tmp_path, *expected)) == expected


def test_the_top_folders_are_the_classes_on_request(tmp_path):
    expected = {f"{name}/a.png": name.partition("/")[0] for name in ("train/steam", "train/diesel", "test", "bus/test")}
    assert read(make(tmp_path, *expected), layout="top-folders") == expected
    with pytest.raises(InputError, match="set `layout` to top-folders"):
        read(make(tmp_path / "parts", "part_1/a.png", "part_2/a.png"))


@pytest.mark.parametrize(
    "lists",
    [
        {"s_csv": "path,label,split\ngull/a.png,gull,train\ngull/b.png,gull,test\ntern/b.png,tern,test\n"},
        {"s_csv": "path,split\ngull/a.png,train\ngull/b.png,test\ntern/b.png,test\n"},
        {"train_csv": listed(birds("{}/a.png")), "test_csv": listed(birds("{}/b.png"))},
        {"meta__train_txt": "gull/a\ntern/a\n", "meta__test_txt": "gull/b\ntern/b\n"},
        {"train_txt": "gull/a.png 0\ntern/a.png 1\n", "val_txt": "gull/b.png 0\ntern/b.png 1\n"},
    ],
)
def test_lists_beside_class_folders_hold_photos_out(tmp_path, lists):
    make(tmp_path, *birds("{}/a.png"), *birds("{}/b.png"), **lists)
    assert read(tmp_path) == birds("{}/a.png")
    assert read(tmp_path, is_training=False) == birds("{}/b.png")


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_labels_in_a_text_file_are_a_claim(tmp_path, separator):
    make(tmp_path, *STATIONS, list_txt="".join(f"{path}{separator}{label}\n" for path, label in STATIONS.items()))
    with pytest.raises(InputError, match=r"as table \(.*list.txt\) and as folders"):
        read(tmp_path)
    assert read(tmp_path, layout="table") == STATIONS


@pytest.mark.parametrize(
    "stray",
    [
        {"training_log_csv": ""},
        {"labels_csv": ""},
        {"test_csv": "path,label\ngull/a.png,x\ntern/a.png,y\n"},
        {"test_notes_csv": 'notes\nsaw gulls, "and\n'},
        {"config_json": '{"bbox": [1, 2, 3, 4]}'},
        {"observations_json": '{"results": [{"annotations": []}]}'},
        {"gull__a_txt": "2024 05 01 12 30\n"},
        {"captions_txt": "gull/a.png\ta gull on a long pier\ntern/a.png\ta tern in the blue sky\n"},
    ],
)
def test_a_stray_file_does_not_block_or_replace_class_folders(tmp_path, stray):
    assert read(make(tmp_path, *birds("{}/a.png"), **stray)) == birds("{}/a.png")


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("label", ['"scab,rust"', '"scab,mildew"', "healthy"]),
        ("tags", ["haze primary", "clear primary", "cloudy"]),
        ("labels", ["scab", "scab rust", "scab mildew"]),
        ("Target", ["16 0", "5", "0"]),
        ("label1,label2", ["scab,", "rust,", "scab,rust"]),
    ],
)
def test_several_classes_are_refused_though_some_never_stand_alone(tmp_path, heading, cells):
    rows = table(f"image,{heading}", "{name}.png,{label}", dict(zip("abc", cells, strict=True)))
    with pytest.raises(InputError, match=r"has several classes.*join its words with underscores"):
        read(make(tmp_path, *files("images", "abc"), train_csv=rows))


@pytest.mark.parametrize("cells", [["turkey", "vulture", "turkey vulture"], ["Gull, Herring", "Gull, Common", "Tern"]])
def test_a_name_may_be_made_of_other_names(tmp_path, cells):
    names = dict(zip("abc", cells, strict=True))
    make(tmp_path, *files("images", names), t_csv=table("image,species", '{name}.png,"{label}"', names))
    assert read(tmp_path) == within("images", names)


def test_a_renamed_guess_and_a_change_in_the_wrong_column_are_no_corrections(tmp_path, log):
    rows = "a.png,crimson,ok,0,red\nb.png,blue,ok,1,blue\nc.png,blue,ok,1,red\nd.png,red,ok,1,blue\n"
    make(tmp_path, *files(".", "abcd"), t_csv="path,label,status,class_id,predicted\n" + rows)
    found = photos.labelled(tmp_path / "t.csv", None, None, True, lambda: {"red": 0, "crimson": 0, "blue": 1})
    assert [(it.path[-5], it.authority) for it in found] == [("a", "guessed"), ("b", "guessed"), ("d", "corrected")]
    assert "1 image whose column predicted was changed" in log.text
