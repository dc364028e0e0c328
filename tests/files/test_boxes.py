"""The boxes in COCO, YOLO and Camtrap DP reach the photos, in the pixels of the upright picture."""

import json

import pytest
from PIL import ExifTags, Image

from mucil_jax.files import images, photos
from tests.files.test_exports import make

BOX = (20, 10, 60, 40)  # In a photo of 200 by 100 pixels.


def boxes_in(folder, size=(200, 100)):
    (photo,) = photos.labelled(folder, None, None, True)
    assert {box.label for box in photo.boxes} <= {photo.label} == {"gull"}
    return [pytest.approx(box.in_pixels(*size)) for box in photo.boxes]


def coco(folder, annotation, **image):
    data = {
        "images": [{"id": 1, "file_name": "a.png", **image}],
        "annotations": [{"image_id": 1, "category_id": 0, **annotation}],
        "categories": [{"id": 0, "name": "gull"}],
    }
    return make(folder, "a.png", result_json=json.dumps(data))


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        ({"bbox": [20, 10, 40, 30]}, [BOX]),
        ({"bbox": ["20", "10", "40.0", "30"]}, [BOX]),
        ({"bbox_relative": [0.1, 0.1, 0.2, 0.3]}, [BOX]),
        ({"bbox": [], "segmentation": [[20, 10, 30, 10, 25, 20], [50, 30, 60, 30, 55, 40]]}, [BOX]),
        ({"bbox": [25, 5, 30, 40], "attributes": {"rotation": 90}}, [BOX]),
        ({"bbox": [-5, 50, 500, 500]}, [(0, 50, 200, 100)]),
        ({"bbox": [20, 10, 40, 30], "iscrowd": 1}, []),
        ({"bbox": None, "segmentation": {"counts": "x"}, "attributes": []}, []),
        *(({"bbox": it}, []) for it in ([1, 2, 0, 4], [9, 9, -4, 4], [1, 2, 3], "1234", 7, [1, 2, 3, float("nan")])),
    ],
)
@pytest.mark.parametrize("image", [{}, {"width": 200, "height": 100}, {"width": -1, "height": None}])
def test_coco(tmp_path, annotation, image, expected):
    assert boxes_in(coco(tmp_path, annotation, **image)) == expected


def test_coco_boxes_follow_a_photo_that_was_scaled_but_not_one_of_another_shape(tmp_path):
    coco(tmp_path, {"bbox": [200, 100, 400, 300]}, width=2000, height=1000)
    assert boxes_in(tmp_path) == [BOX]
    assert boxes_in(tmp_path, (100, 200)) == [(0, 0, 0, 0)]


@pytest.mark.parametrize(
    ("lines", "more", "expected"),
    [
        ("0 0.2 0.25 0.2 0.3\n0 0.5 0.5 1 1", "", [BOX, (0, 0, 200, 100)]),
        ("0 0,2 0,25 0,2 0,3 0,97", "", [BOX]),
        ("0 0.1 0.1 0.3 0.2 0.2 0.4", "", [BOX]),
        ("0 0.2 0.1 0.3 0.2 0.2 0.4 0.1 0.3", "", [BOX]),
        ("0 0.2 0.25 0.2 0.3 0.9 0.9 0.8 0.8", "kpt_shape: [2, 2]", [BOX]),
        ("0 0.5 0.5 0 0\n0 0.5 0.5 0.1.1 0.1", "", []),
    ],
)
def test_yolo(tmp_path, lines, more, expected):
    make(tmp_path, "images/a.png", labels__a_txt=lines, data_yaml=f"names: [gull]\n{more}")
    assert boxes_in(tmp_path) == expected


def test_another_programs_yaml_does_not_stop_yolo_from_being_read(tmp_path):
    others = {"job_yaml": "a: 1\n---\nb: 2", "notes_yml": "\t{"}
    make(tmp_path, "images/a.png", labels__a_txt="0 0.2 0.25 0.2 0.3", data_yaml="names: [gull]", **others)
    assert boxes_in(tmp_path) == [BOX]


@pytest.mark.parametrize(
    ("line", "is_outside"),
    [
        ("0 0.9 0.5 0.22 0.2", False),
        ("0 0.8 0.5 0.6 0.2", True),
        ("0 1.01 0.5 0.02 0.2", True),
        ("0 40.0 25 40 30", True),
    ],
)
def test_a_box_may_jut_out_only_a_little(tmp_path, line, is_outside):
    make(tmp_path, "images/a.png", labels__a_txt=line, data_yaml="names: [gull]")
    (photo,) = photos.labelled(tmp_path, None, None, True)
    assert [box.is_outside(1, 1) for box in photo.boxes] == [is_outside]


def test_camtrap_dp(tmp_path):
    observations = "mediaID,observationType,scientificName,bboxX,bboxY,bboxWidth,bboxHeight\n"
    observations += "1,animal,gull,0.1,0.1,0.2,0.3\n1,animal,gull,NA,NA,NA,NA\n1,unknown,,0.5,0.5,0.1,0.1\n"
    make(tmp_path, "a.png", media_csv="mediaID,filePath\n1,a.png\n", observations_csv=observations)
    assert boxes_in(tmp_path) == [BOX]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("width,height,xmin,ymin,xmax,ymax", ["400,200,40,20,120,80", "400,200,0,0,400,200"]),
        ("x_min,y_min,x_max,y_max,width,height", ["20,10,60,40,40,30", "0,0,200,100,200,100"]),
        ("XMin,XMax,YMin,YMax", ["0.1,0.3,0.1,0.4", "0,1,0,1"]),
    ],
)
def test_a_table_with_a_row_for_each_box(tmp_path, header, cells):
    make(tmp_path, "a.png", t_csv=f"filename,class,{header}\n" + "".join(f"a.png,gull,{it}\n" for it in [*cells, "?"]))
    found = photos.labelled(tmp_path, None, None, True)
    expected = [pytest.approx(BOX), (0, 0, 200, 100)]
    assert [[box.in_pixels(200, 100) for box in photo.boxes] for photo in found] == [expected] * 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize(("orientation", "size"), [(3, (64, 32)), (6, (32, 64))])
def test_the_upright_size_is_that_of_the_loaded_photo(tmp_path, monkeypatch, suffix, orientation, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    Image.new("RGB", (64, 32)).save(path, exif=exif)
    loaded = images.file_image(path, "a")
    loaded.load(shortest_side=8)
    monkeypatch.delattr(images.pixels, "Decoded")
    assert images.upright_size(images.file_image(path, "a")) == images.upright_size(loaded) == size
