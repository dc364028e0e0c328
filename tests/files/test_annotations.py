"""COCO, YOLO, Timelapse and Camtrap DP, and the tables in which a model has written its guesses."""

import json

import pytest

from mucil_jax.errors import InputError
from mucil_jax.files import photos
from mucil_jax.files.sorted_folder import SortedFolder
from tests import tiny
from tests.files.test_exports import BIRDS, TEST, files, make, read, within
from tests.files.test_layouts_of_folders import STATIONS

BOX = " 0.5 0.5 0.1 0.1\n"


def fields(path, *names):
    return [tuple(getattr(photo, name) for name in names) for photo in photos.labelled(path, None, None, True)]


def coco(classes_of, **more):
    """Writes COCO's JSON. `classes_of` has each file's classes, joined by `+`, and `more` a list for further fields."""
    ids = {"gull": 7, "tern": 0}
    images = [
        {"id": at, "file_name": it} | {key: own[at] for key, own in more.items()} for at, it in enumerate(classes_of)
    ]
    pairs = [(at, ids[name]) for at, own in enumerate(classes_of.values()) for name in own.split("+") if name]
    annotations = [{"image_id": image, "category_id": category} for image, category in pairs]
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def bare(birds):
    return {f"{name}.png": label for name, label in birds.items()}


@pytest.mark.parametrize(
    ("folder", "file"),
    [
        ("images", "annotations/{}.json"),
        ("all_images_sm", "annotation_files/cis_{}_annotations.json"),
        ("{}2017", "annotations/instances_{}2017.json"),
        ("{}", "{}/_annotations.coco.json"),
    ],
)
def test_coco(tmp_path, log, folder, file):
    for split, birds in (("train", BIRDS | {"g1": "gull+gull", "x": ""}), ("val", TEST)):
        make(tmp_path, *files(folder.format(split), birds), annotations__notes_txt="", annotation_files__notes_txt="")
        (tmp_path / file.format(split)).write_text(coco(bare(birds)))
    assert read(tmp_path) == read(tmp_path, file.format("train")) == within(folder.format("train"))
    assert "Leaving out 1 image with no class: 'x.png'" in log.text
    assert "with the layout coco: 4 images in 2 classes: gull (2), tern (2)." in log.text
    assert read(tmp_path, is_training=False) == within(folder.format("val"), TEST)
    assert set(fields(tmp_path, "source")) == {(str(tmp_path / file.format("train")),)}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_coco_camera_traps_are_grouped_by_sequence_or_else_by_place(tmp_path, encoding):
    text = coco(STATIONS, seq_id=["a", "a", None, None], location=[0, 0, 0, 1])
    (make(tmp_path, *STATIONS) / "traps.json").write_text(text, encoding)
    assert fields(tmp_path, "label", "group") == list(zip(STATIONS.values(), "aa01", strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            coco(bare(BIRDS | {"g1": "gull+tern", "t1": "tern+gull"})),
            r"g1.png' has several classes: .* So has 't1.png'",
        ),
        (coco(bare(BIRDS)).replace('"category_id": 7', '"category_id": 8'), "lacks the field or the id '8'"),
        (coco(bare(BIRDS)).replace('"id": 1,', '"id": 0,'), "'g0.png' and 'g1.png' have one id"),
        (coco(bare(BIRDS)).replace('"gull"', "null"), "category or image 7 has no name"),
    ],
    ids=["several", "category", "image", "name"],
)
def test_coco_that_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, *files("images"), result_json=text))


def write_yolo(root, images, labels, birds):
    make(root, *files(images, birds))
    (root / labels).mkdir(parents=True, exist_ok=True)
    for name, label in birds.items():
        (root / labels / f"{name}.txt").write_text(2 * f"{int(label == 'tern')}{BOX}" if label else "")


@pytest.mark.parametrize(
    ("images", "labels", "name", "text"),
    [
        ("{}/images", "{}/labels", "data.yaml", "train: ../train/images\nval: ../val/images\nnames: ['gull', 'tern']"),
        ("images/{}", "labels/{}", "birds.yml", "path: /content/birds\nnames:\n  1: tern\n  0: gull"),
        ("images/{}", "labels/{}", "classes.txt", "\ufeffgull\r\ntern\r\n\r\n"),
        ("obj_{}_data", "obj_{}_data", "obj.names", "gull\ntern"),
    ],
)
def test_yolo(tmp_path, log, images, labels, name, text):
    for split, birds in (("train", BIRDS | {"x": ""}), ("val", TEST)):
        write_yolo(tmp_path, images.format(split), labels.format(split), birds)
    (tmp_path / name).write_text(text)
    assert read(tmp_path) == read(tmp_path, name) == within(images.format("train"))
    assert "Leaving out 1 image with no class: 'x.png'" in log.text
    assert read(tmp_path, is_training=False) == within(images.format("val"), TEST)


@pytest.mark.parametrize(
    "names", [{"obj_names": "gull\ntern"}, {"d_yaml": "val: val.txt\ntrain: [images]\nnames: [gull, tern]"}]
)
def test_yolos_splits_may_be_lists_of_photos(tmp_path, names):
    write_yolo(tmp_path, "images", "labels", BIRDS | TEST)
    make(tmp_path, val_txt="data/images/g8.png\ndata/images/t9.png\n", **names)
    assert read(tmp_path) == within("images")
    assert read(tmp_path, is_training=False) == within("images", TEST)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"labels__g0_txt": f"0{BOX}1{BOX}"}, r"g0.png' has several classes: 'gull', 'tern'"),
        ({"labels__g0_txt": f"2{BOX}"}, r"g0.txt .* class number with no name"),
        ({"labels__g0_txt": "0 0.5"}, r"g0.txt .* is no box"),
        ({"classes_txt": "gull\n\ntern"}, "remove the blank line"),
        ({"data_yaml": "names: [tern, gull]"}, "give the classes different names"),
        ({"result_json": coco(bare(BIRDS))}, r"as yolo \(.*\) and as coco \(.*result.json\)"),
    ],
)
def test_yolo_that_is_refused(tmp_path, more, message):
    write_yolo(tmp_path, "images", "labels", BIRDS)
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, **{"classes_txt": "gull\ntern"} | more))


def test_boxes_of_one_class_do_not_replace_class_folders(tmp_path):
    for name in ("gull", "tern"):
        write_yolo(tmp_path, name, name, {"a": "bird"})
    with pytest.raises(InputError, match=r"as yolo .* and as folders"):
        read(make(tmp_path, classes_txt="bird"))


@pytest.mark.parametrize("column", ["Species", "img_species", "label"])
@pytest.mark.parametrize("name", ["TimelapseData.csv", "exports/ImageData.csv"])
def test_timelapse(tmp_path, log, column, name):
    rows = [f"r,{path[6:]},{path[:5]}\\May,false,false,{label}" for path, label in STATIONS.items()]
    rows += ["r,1.png,,false,TRUE,", "r,2.png,,false,false,", "r,3.png,,true,false,gull", "r,4.AVI,,false,false,gull"]
    expected = {path.replace("/", "/May/"): label for path, label in STATIONS.items()} | {"1.png": "empty"}
    make(tmp_path, *expected, "2.png", "3.png", exports__notes_txt="")
    (tmp_path / name).write_text("\n".join([f"RootFolder,File,RelativePath,DeleteFlag,Empty,{column}", *rows]))
    assert read(tmp_path) == read(tmp_path, name) == expected
    for notice in ("layout timelapse", "no class: '2.png'", "deletion: '3.png'", "videos or sounds: '4.AVI'"):
        assert notice in log.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("Species1,Species2", "several classes"),
        ("PlantSpecies,AnimalSpecies", "which column"),
        ("Deer,Elk", "which column"),
    ],
)
def test_timelapse_that_is_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        read(make(tmp_path, *STATIONS, t_csv=f"File,RelativePath,{columns}\n1.png,North,1,2\n1.png,South,1,2\n"))


def test_timelapses_multiple_choices_are_refused(tmp_path):
    rows = '1.png,North,gull\n2.png,North,tern\n1.png,South,"gull,tern"\n'
    with pytest.raises(InputError, match=r"line 4, 'South/1.png' has several classes"):
        read(make(tmp_path, *STATIONS, t_csv="File,RelativePath,Species\n" + rows))


def test_camtrap_dp(tmp_path, log):
    media = ["mediaID,deploymentID,timestamp,filePath,fileName,fileMediatype"]
    media += [f"{it},d,2024-05-01T08:0{at}:00+02:00,media/{it}.png,{it}.png,image/png" for at, it in enumerate("abcde")]
    media += [f"{it},d,2024-05-01T06:00:00Z,https://example.org/{it},{it}.png,image/png" for it in "fg"]
    observations = [
        "deploymentID,mediaID,eventID,eventStart,eventEnd,observationType,scientificName,classificationMethod",
        "d,NA,e1,2024-05-01T06:00:00Z,2024-05-01T06:01:00Z,animal,Larus,human",
        "other,,e9,2024-05-01T06:00:00Z,2024-05-01T07:00:00Z,animal,Sterna,human",
        "d,b,e1,,,blank,,human",
        "d,b,e1,,,animal,Sterna,machine",
        "d,c,e2,,,animal,Sterna,machine",
        "d,d,e2,,,unknown,,human",
    ]
    make(tmp_path, *files("media", "abcdef"), media_csv="\n".join(media), observations_csv="\n".join(observations))
    expected = [
        ("Larus", "e1", "listed"),
        ("blank", "e1", "listed"),
        ("Sterna", "e2", "guessed"),
        ("Larus", "e1", "listed"),
    ]
    for name in ("", "datapackage.json", "observations.csv"):
        assert fields(make(tmp_path, datapackage_json="{}") / name, "label", "group", "authority") == expected
    assert list(read(tmp_path)) == files("media", "abcf")
    assert "with no class: 'd.png', 'e.png'" in log.text
    assert "only on the web: 'g.png'" in log.text


def test_camtrap_dp_whose_ids_a_data_frame_has_written_with_a_point(tmp_path):
    observations = "deploymentID,mediaID,sequenceID,observationType\n1,,5,human\n1,2.0,5,blank\n"
    media = "mediaID,deploymentID,sequenceID,filePath\n1,1,5,a.png\n2,1,5,b.png\n"
    make(tmp_path, "a.png", "b.png", media_CSV=media, observations_csv=observations)
    assert read(tmp_path) == {"a.png": "human", "b.png": "blank"}


ANSWERS = [
    ("a.png", "gull", "ok", "gull"),
    ("b.png", "tern", "ok", "gull"),
    ("c.png", "gull", "uncertain", "gull"),
    ("d.png", "gull", "unfamiliar", "gull"),
    ("e.png", "auk", "uncertain", "gull"),
    ("f.png", "", "ok", "gull"),
]


@pytest.mark.parametrize("form", ["csv", "spreadsheet", "pandas", "json", "json with ids"])
def test_a_guess_is_told_from_a_correction(tmp_path, log, form):
    rows = [
        dict(zip(("path", "label", "status", "predicted"), it, strict=True), probability=0.5, class_id=3)
        for it in ANSWERS
    ]
    lines = [",".join(map(str, it)) for it in [rows[0], *(row.values() for row in rows)]]
    text = {
        "csv": "\n".join(lines),
        "spreadsheet": "\ufeff" + "\r\n".join(lines).replace(",", ";").replace("0.5", "0,5"),
        "pandas": "\n".join(f"{at or ''},{line}" for at, line in enumerate(lines)).replace(",3", ",3.0"),
        "json": json.dumps(rows),
        "json with ids": json.dumps([{key: it[key] for key in it if key != "predicted"} for it in rows]),
    }[form]
    file = make(tmp_path, *files(".", "abcdef")) / f"answers.{'json' if 'json' in form else 'csv'}"
    file.write_text(text)
    expected = [("gull", "guessed"), ("tern", "corrected"), ("auk", "corrected")]
    assert fields(file, "label", "authority") == expected
    assert fields(file, "source")[0] == (str(file),)
    assert "Leaving out 2 images that the model was unsure of" in log.text


def test_the_table_of_sort(tmp_path):
    rows = ["a.png,a_b,a/b,,a/b", "b.png,uncertain,gull,,gull", "c.png,new-1,auk,,gull", "d.png,tern,gull,,gull"]
    make(tmp_path, *files(".", "abcd"), t_csv="\n".join(["path,folder,label,seen,predicted", *rows]))
    assert fields(tmp_path / "t.csv", "label", "authority") == [
        ("a/b", "guessed"),
        ("auk", "corrected"),
        ("tern", "corrected"),
    ]


@pytest.mark.parametrize(("more", "expected"), [(",learned", ["guessed", "corrected"]), ("", ["listed", "listed"])])
def test_the_table_of_review(tmp_path, more, expected):
    rows = [f"{name}.png,{label},tern,odd{more and ',gull'}" for name, label in (("a", "gull"), ("b", "tern"))]
    make(tmp_path, "a.png", "b.png", t_csv="\n".join([f"path,label,suggested,reason{more}", *rows]))
    assert [authority for (authority,) in fields(tmp_path / "t.csv", "authority")] == expected


def test_a_sorted_photo_is_a_guess_until_it_is_moved(tmp_path):
    inbox = [tiny.write_image(tmp_path / f"{seed}.png", seed=seed) for seed in range(3)]
    folder = SortedFolder(tmp_path / "outer" / "sorted")
    with folder.writing("model"), folder.filling():
        placed = [
            (folder.content(it, it.stem), name) for it, name in zip(inbox, ["gull", "gull", "uncertain"], strict=True)
        ]
        folder.mark({"gull": "gull"}, placed)
        copies = [
            folder.add(photo, own, [name], False, False)[0] for photo, (own, name) in zip(inbox, placed, strict=True)
        ]
    make(folder.path, gull__0_xml="<annotation>", gull__0_txt=f"0{BOX}", gull__0_NEF="raw", tern__notes_txt="")
    copies[1].rename(folder.path / "tern" / "1.png")
    for given in (folder.path, folder.path.parent):
        assert fields(given, "label", "authority") == [("gull", "guessed"), ("tern", "listed")]
    assert fields(folder.path / "gull", "source", "authority") == [(str(copies[0]), "guessed")]


@pytest.mark.parametrize(
    ("yaml", "root"),
    [
        ("train: a.txt\nval: b.txt\ntest:", ""),
        ("path: set\ntrain: north/images\nval: south/images", "set/"),
        ("path: /content/x\ntrain: /content/x/north/images\nval: [../south/images]", ""),
    ],
)
def test_yolo_reads_only_the_photos_of_its_splits(tmp_path, log, yaml, root):
    for site in (f"{root}north", f"{root}south", "runs/predict"):
        write_yolo(tmp_path, f"{site}/images", f"{site}/labels", BIRDS)
    lists = {f"{it}_txt": "\n".join(files(f"./{site}/images")) for it, site in (("a", "north"), ("b", "south"))}
    make(tmp_path, data_yaml=f"{yaml}\nnames: [gull, tern]", **lists)
    assert read(tmp_path) == within(f"{root}north/images")
    assert "Leaving out 4 images that are in none of the data set's splits" in log.text
    assert read(tmp_path, is_training=False) == within(f"{root}south/images")


@pytest.mark.parametrize(("column", "cell"), [("SpeciesCount", "2"), ("NumSpecies", "2"), ("MultipleSpecies", "true")])
def test_timelapses_counts_and_flags_are_no_species(tmp_path, column, cell):
    with pytest.raises(InputError, match="which column"):
        read(make(tmp_path, *STATIONS, t_csv=f"File,RelativePath,Animal,{column}\n1.png,North,gull,{cell}\n"))


def test_timelapses_backups_are_passed_over(tmp_path):
    text = "File,RelativePath,Species\n" + "".join(f"{it[6:]},{it[:5]},{label}\n" for it, label in STATIONS.items())
    make(tmp_path, *STATIONS, TimelapseData_csv=text, Backups__TimelapseData_csv=text.replace("gull", "hare"))
    assert read(tmp_path) == STATIONS


def test_coco_beside_other_photos_says_that_it_finds_none(tmp_path):
    with pytest.raises(InputError, match=r"Cannot find any image that .*x.json names"):
        read(make(tmp_path, *STATIONS, x_json=coco(bare(BIRDS))))


@pytest.mark.parametrize("header", ["path", "path,label"])
def test_a_list_of_test_photos_holds_them_out_of_a_coco_file_beside_class_folders(tmp_path, header):
    train, test = ({f"{label}/{name}.png": label for label in ("gull", "tern")} for name in "ab")
    rows = [",".join(row[: 1 + header.count(",")]) for row in test.items()]
    make(tmp_path, *train, *test, result_json=coco(train | test), test_csv="\n".join([header, *rows]))
    assert read(tmp_path) == train
    assert read(tmp_path, is_training=False) == test
