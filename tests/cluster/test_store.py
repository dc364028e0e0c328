"""Photos, tables and answers on a real S3 server, without Ray."""

import json
import shutil
import sys

import pytest

from tests import tiny
from tests.cluster.site import MUCIL, SECRET

pytestmark = pytest.mark.ray  # It needs the same server and namespace.


@pytest.fixture(scope="module")
def photos(site, encoders):
    """The bucket `photos`, from which the model `model` has learned."""
    site.start_store()
    photos = tiny.write_colours(site.buckets / "photos")
    flags = [f"--config.{key}={value}" for key, value in tiny.learner_settings(encoders).items()]
    site.mucil("learn", "model", "s3://photos/train", "--concepts=s3://photos/concepts.json", *flags)
    return photos


_READ_BOTH = """
import json, sys
from mucil_jax.files.photos import labelled

def read(start, name):
    found = labelled(start + name, None, None, is_training=True)
    return [(it.place.partition("sets/")[2], it.classes, it.boxes, it.image.digest()) for it in found]

print(json.dumps({name: [read(it, name) for it in ("s3://sets/", "buckets/sets/")] for name in sys.argv[1:]}))
"""


def test_layouts_are_read_in_a_bucket_as_on_a_disk(site, photos):
    sets = site.buckets / "sets"
    shutil.copytree(photos, sets / "folders")
    tiny.write_image(sets / "folders/train/red/année #1 100%+?.png", (200, 0, 0), 77)
    shutil.copy(photos / "test/red/00.png", sets / "folders/train/red/no suffix")
    for name in ("table", "coco", "yolo"):
        shutil.copytree(photos / "test" / "red", sets / name / "images")
    (sets / "table/labels.csv").write_text("path,label\nimages/00.png,a\nimages/../images/01.png,b\n")
    (sets / "table/ids.tsv.txt").write_text("id\tlabel\n00\ta\n02\tb\n")
    coco = {
        "images": [{"id": it, "file_name": f"0{it}.png", "width": 8, "height": 8} for it in range(2)],
        "annotations": [{"id": it, "image_id": it, "category_id": it, "bbox": [1, 1, 4, 4]} for it in range(2)],
        "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}],
    }
    (sets / "coco/annotations.json").write_text(json.dumps(coco))
    (sets / "yolo/data.yaml").write_text("train: images\nnames: [a, b]\n")
    (sets / "yolo/labels").mkdir()
    for number in range(3):
        (sets / f"yolo/labels/0{number}.txt").write_text(f"{number % 2} 0.5 0.5 0.2 0.2\n")

    counts = {"folders": 32, "table": 2, "table/labels.csv": 2, "table/ids.tsv.txt": 2, "coco": 2, "yolo": 3}
    found = json.loads(site.run(sys.executable, "-c", _READ_BOTH, *counts))
    assert {name: len(in_store) for name, (in_store, _) in found.items()} == counts
    for in_store, on_disk in found.values():
        assert in_store == on_disk


def test_answers_are_those_for_the_same_files_on_a_disk_and_only_the_store_is_called(site, photos):
    on_disk = site.mucil("predict", "model", "buckets/photos/test", "--format=csv")
    command = [*MUCIL, "predict", "model", "s3://photos/test/", "--format=csv"]
    in_store = site.inside.run(*command, environment=site.environment)
    assert in_store == on_disk.replace("buckets/", "s3://")
    assert in_store.count("s3://photos/test/") == 15
    assert site.inside.attempts() == {("127.0.0.1", 9000)}


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_file_of_answers_in_the_store_is_that_on_a_disk(site, photos, suffix):
    (site.buckets / suffix).mkdir()
    for out in (f"all.{suffix}", f"s3://{suffix}/all.{suffix}"):
        site.mucil("predict", "model", "s3://photos/test", f"--out={out}")
    assert (site.buckets / suffix / f"all.{suffix}").read_bytes() == (site.folder / f"all.{suffix}").read_bytes()


def test_sort_copies_from_the_store_with_sidecars_and_adds_nothing_twice(site, photos):
    shutil.copytree(photos / "test", site.buckets / "inbox")
    (site.buckets / "inbox/red/00.xmp").write_text("notes")

    def sorted_from(source, out):
        site.mucil("sort", "model", source, f"--out={out}")
        files = [it for it in (site.folder / out).glob("[!.]*/*") if it.is_file()]
        return {it.relative_to(site.folder / out): it.read_bytes() for it in files}

    expected = sorted_from("buckets/inbox", "from-disk")
    assert len(expected) == 16
    assert sorted_from("s3://inbox", "from-store") == expected
    assert sorted_from("s3://inbox", "from-store") == expected
    assert "--link" in site.mucil("sort", "model", "s3://inbox", "--out=links", "--link", status=1)


def test_a_store_that_refuses_is_no_damaged_photo(site, photos):
    arguments = ["predict", "model", "s3://photos/test/red/00.png", "s3://photos/test/red/01.png", "--skip-damaged"]
    said = site.mucil(*arguments, status=1, AWS_SECRET_ACCESS_KEY=f"not-{SECRET}")
    assert "credentials" in said
    assert "Skipping" not in said


def test_a_missing_object_is_named(site, photos):
    assert "s3://photos/none.png: No such file" in site.mucil("predict", "model", "s3://photos/none.png", status=1)


def test_what_needs_a_disk_is_refused_and_nothing_is_made(site, photos):
    for arguments in (
        ["learn", "s3://photos/model", "s3://photos/train"],
        ["sort", "model", "s3://photos/test", "--out=s3://photos/sorted"],
        ["predict", "model", "s3://photos/test", "--xmp"],
    ):
        assert "needs a disk" in site.mucil(*arguments, status=1)
    assert not list(site.folder.glob("s3*"))
    assert sorted(it.name for it in photos.iterdir()) == ["concepts.json", "test", "train"]


def test_the_model_has_the_addresses_and_no_secret(site, photos):
    contents = b"".join(it.read_bytes() for it in (site.folder / "model").rglob("*") if it.is_file())
    assert SECRET.encode() not in contents
    program = "from mucil_jax import Learner; print(Learner('model').photos[0].path)"
    assert site.run(sys.executable, "-c", program).startswith("s3://photos/train/")
