"""Exports that come with further folders, tables and columns, none of which may be taken for the classes."""

import json

import pytest

from mucil_jax.errors import InputError
from mucil_jax.files import photos
from tests.files.test_exports import FORMS, TEST, files, make, read, table, task, within, write_export


def in_class_folders(folder, name):
    return {f"{folder}/{label}/{name}.png": label for label in ("gull", "tern")}


@pytest.mark.parametrize(
    ("train", "test", "other", "named"),
    [
        ("training_set", "test_set", "single_prediction/x.png", "single_prediction"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred/x.png", "seg_pred"),
        ("xray/train", "xray/test", "xray/xray/train/gull/a.png", "xray"),
        ("data/train", "data/test", "assets/logo.png", "assets"),
        ("train", "test", "train_resized/gull/x.png", "train_resized"),
        ("train", "test", "images/gull/x.png", "images"),
        ("birds_train", "birds_test", "samples/x.png", "samples"),
    ],
)
def test_other_folders_beside_the_splits_are_named_and_left_out(tmp_path, log, train, test, other, named):
    make(tmp_path, *in_class_folders(train, "a"), *in_class_folders(test, "b"), other)
    assert read(tmp_path) == in_class_folders(train, "a")
    assert f"not the images in {named!r}" in log.text
    assert read(tmp_path, is_training=False) == in_class_folders(test, "b")


@pytest.mark.parametrize("column", ["site", "category", "width"])
def test_a_test_table_without_labels_is_not_scored_on_another_column(tmp_path, column):
    make(tmp_path, *files("train"), *files("test", TEST), test_csv=table(f"id,{column}", "{name},x", TEST))
    make(tmp_path, train_csv=table(f"id,{column},label", "{name},x,{label}"))
    assert read(tmp_path, is_training=False) == within("train")


def test_a_table_of_features_beside_one_of_labels(tmp_path):
    make(tmp_path, *files("train_features"), *files("test_features", TEST))
    make(tmp_path, train_features_csv=table("id,site", "{name},x"), train_labels_csv=table("id,bird", "{name},{label}"))
    make(tmp_path, test_features_csv=table("id,site", "{name},y", TEST))
    assert read(tmp_path) == read(tmp_path, is_training=False) == within("train_features")


def test_class_folders_for_training_and_a_table_for_testing(tmp_path):
    make(tmp_path, *in_class_folders("Train", "a"), *files("Test", TEST), "Meta/0.png")
    make(tmp_path, Test_csv=table("Width,ClassId,Path", "8,{label},Test/{name}.png", TEST))
    assert read(tmp_path) == in_class_folders("Train", "a")
    assert read(tmp_path, is_training=False) == within("Test", TEST)


def test_a_map_of_class_names_is_no_table_of_images(tmp_path):
    make(tmp_path, "train/1.png", "train/2.png", "test/3.png", train_csv="id,label\n1,0\n2,3\n")
    make(tmp_path, label_num_to_disease_map_json='{"0": "blight", "3": "mosaic"}')
    assert read(tmp_path, is_training=False) == {"train/1.png": "0", "train/2.png": "3"}


@pytest.mark.parametrize("header", ["file_name,photographer", "file_name,name", "filename,species"])
def test_notes_in_a_metadata_file_do_not_replace_the_class_folders(tmp_path, log, header):
    make(tmp_path, "gull/a.png", "tern/b.png", metadata_csv=f"{header}\ngull/a.png,Ann\ntern/b.png,Bob\n")
    assert read(tmp_path) == {"gull/a.png": "gull", "tern/b.png": "tern"}
    assert "metadata.csv, name that table" in log.text


def test_hugging_faces_labels_replace_the_folders_with_a_warning(tmp_path, log):
    make(tmp_path, "may/a.png", "june/b.png", metadata_csv="file_name,label\nmay/a.png,gull\njune/b.png,tern\n")
    assert read(tmp_path) == {"may/a.png": "gull", "june/b.png": "tern"}
    assert "not the folders' names" in log.text


def test_captions_are_no_classes(tmp_path):
    make(tmp_path, *files("."), metadata_csv=table("file_name,prompt", "{name}.png,this is a photo of bird {name}"))
    with pytest.raises(InputError, match="has no label column"):
        read(tmp_path)


def test_hugging_faces_secret_test_labels_and_a_data_frames_floats(tmp_path):
    make(tmp_path, "train/a.png", "test/b.png", "validation/c.png", test__metadata_csv="file_name,label\nb.png,-1")
    make(tmp_path, train__metadata_csv="file_name,label\na.png,0", validation__metadata_csv="file_name,label\nc.png,1")
    assert read(tmp_path, is_training=False) == {"validation/c.png": "1"}
    card = "---\ndataset_info: {features: [{name: label, dtype: {class_label: {names: [gull]}}}]}\n---\n"
    make(tmp_path, train__metadata_csv="file_name,label\na.png,0.0", README_md=card)
    assert read(tmp_path) == {"train/a.png": "gull"}


@pytest.mark.parametrize("heading", ["Id", "author", "size", "source"])
def test_the_only_other_column_holds_the_classes_if_photos_share_its_values(tmp_path, log, heading):
    make(tmp_path, *files("train"), train_csv=table(f"Image,{heading}", "{name}.png,{label}"))
    assert read(tmp_path) == within("train")
    assert f"Reading the column {heading!r}" in log.text


@pytest.mark.parametrize("given", ["", "train", "train/_classes.csv"])
def test_roboflows_copies_are_grouped_whichever_part_is_named(tmp_path, given):
    make(tmp_path, "train/a.rf.1.png", "train/a.rf.2.png", "train/b.rf.3.png")
    (tmp_path / "README.roboflow.txt").write_text("birds - v1")
    (tmp_path / "train/_classes.csv").write_text("filename, g, t\na.rf.1.png, 1, 0\na.rf.2.png, 1, 0\nb.rf.3.png, 0, 1")
    assert [photo.group for photo in photos.labelled(tmp_path / given, None, None, True)] == ["g/a", "g/a", ""]


def test_a_taxonomys_leaves_of_one_name_stay_apart(tmp_path):
    paths = {"a": ["gull", "young"], "b": ["tern", "young"], "c": ["auk", "puffin"]}
    rows = [{"image": f"{name}.png", "bird": [{"taxonomy": [it]}], "annotation_id": 1} for name, it in paths.items()]
    make(tmp_path, *files(".", paths), p_json=json.dumps(rows))
    assert read(tmp_path) == {"a.png": "gull young", "b.png": "tern young", "c.png": "puffin"}


@FORMS
def test_two_uploads_of_one_name_do_not_share_a_file(tmp_path, form, name):
    make(tmp_path, "images/a.png")
    tasks = [task(1, "/data/upload/1/0a1b2c3d-a.png", "gull"), task(2, "/data/upload/1/ffffffff-a.png", "tern")]
    write_export(tmp_path / name, form, tasks)
    with pytest.raises(InputError, match="the only file for both"):
        read(tmp_path)
