"""The classes that the page offers for dropped folders."""

import pytest

from mucil_jax.server import dropped

STATIONS = ["drop/North/a.jpg", "drop/South/b.jpg"]


def birds(pattern, is_class=True):
    return {pattern.format(name): name * is_class for name in ("gull", "tern")}


@pytest.mark.parametrize(
    "expected",
    [
        birds("{}/a.jpg"),
        birds("download/birds/{}/a.jpg"),
        birds("images/{}/a.jpg") | {"samples/a.jpg": ""},
        birds("part_1/{}/a.jpg") | birds("part_2/{}/a.jpg"),
        birds("{}/train/a.jpg") | birds("{}/test/a.jpg", False),
        birds("birds/train/{}/a.jpg") | birds("birds/valid/{}/a.jpg", False),
        birds("birds/test/{}/a.jpg", False),
        birds("test/{}/a.jpg"),
        {"gull/a.jpg": "gull", "gull/2024/no suffix": "gull", "gull/test/a.jpg": "", "gull/@eaDir/a.jpg": ""},
        {"a.jpg": "", "gull/a.jpg": "gull", "images/a.jpg": ""},
        {"images/a.jpg": ""},
        {"part_1/a.jpg": "", "part_2/a.jpg": ""},
        {"gull/images/a.jpg": "gull"},
        birds("out/{}/a.jpg") | {"out/.sorted.json": "", "out/sorted.csv": "", "out/new-1/a.jpg": ""},
    ],
)
def test_each_photo_is_offered_with_its_class_folder(expected):
    assert dropped.offer(list(expected), {}, ()).classes == {path: name for path, name in expected.items() if name}


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("result.json", '{"info": {}, "images": [{"id": 1, "file_name": "North/a.jpg"}, {"file_name": "b.jpg"'),
        ("annotations/train.json", '{"info": {'),
        ("labels/a.txt", "0 0.5 0.5 0.1 0.1\n"),
        ("North/a.xml", "<annotation><object>"),
        ("sheet.csv", "\ufffd\ufffd" + "\0".join("File,RelativePath,Species\na.jpg,North,fox\nb.jpg,South,elk")),
        ("train.csv", "id,label\na,1\nb,2\n"),
        ("list.txt", "North/a.jpg 1\nSouth/b.jpg 2\n"),
        ("observations.csv", "observationID,observationType\n"),
        ("sheet.xlsx", ""),
    ],
)
def test_beside_labels_that_the_page_cannot_use_no_folder_is_a_class(name, start):
    found = dropped.offer([*STATIONS, f"drop/{name}"], {f"drop/{name}": start}, ())
    assert found.classes == {}
    assert f"'drop/{name}', which the page cannot use" in found.warnings[0]


def test_a_class_whose_folders_may_be_classes_is_named():
    found = dropped.offer([*birds("North/{}/a.jpg"), *birds("South/{}/a.jpg")], {}, ())
    assert set(found.classes.values()) == {"North", "South"}
    assert found.warnings[0] == "Offering 'North' as one class, with its folders 'gull', 'tern'."


def test_notes_sidecars_and_concept_files_change_nothing():
    starts = {
        "drop/North/a.jpg.json": '{"title": "a.jpg"}',
        "drop/North/a.txt": "2 gulls on a pier",
        "drop/LICENSE.txt": "This is a licence for a photo.",
        "drop/traits.csv": "class,concept\nNorth,cold\n",
        "drop/concepts.xlsx": "",
    }
    found = dropped.offer([*STATIONS, *starts], starts, ())
    assert (found.classes, found.warnings) == (dict(zip(STATIONS, ["North", "South"], strict=True)), [])


@pytest.mark.parametrize(
    ("paths", "first", "others"),
    [
        (["Bobolink/2023/a.jpg", "Bobolink/2024/b.jpg"], ["Bobolink"] * 2, [["2023", "2024"]]),
        (["Bobolink/male/a.jpg", "Bobolink/female/b.jpg"], ["male", "female"], [["Bobolink"] * 2]),
        (["N/gull/a.jpg", "N/tern/a.jpg", "S/gull/a.jpg"], ["N", "N", "S"], [["gull", "tern", "gull"]]),
        (["gull/a.jpg", "tern/a.jpg", "a.jpg"], ["gull", "tern", None], []),
        (["gull/train/a.jpg", "gull/test/a.jpg", "tern/a.jpg"], ["gull", None, "tern"], [["train", None, "tern"]]),
        ([*STATIONS, "drop/sheet.xlsx"], [None] * 3, [["drop", "drop", None], ["North", "South", None]]),
    ],
)
def test_the_folders_at_any_other_depth_are_on_offer_too_but_never_photos_for_testing(paths, first, others):
    found = dropped.offer(paths, {}, ())
    assert list(map(found.classes.get, paths)) == first
    assert [list(map(reading.get, paths)) for reading in found.others] == others


def test_the_route_knows_the_models_classes_and_refuses_other_paths(serve, learner):
    client = serve()
    paths = ["red/pier/a.jpg", "red/marsh/a.jpg", "red/marsh/test/a.jpg"]
    found = client.post("/api/layout", json={"paths": paths}).json()
    assert found["classes"] == dict.fromkeys(paths[:2], "red")
    assert found["warnings"][0] == "Giving no class to 1 photo for testing or validation."
    for path in ("/red/a.jpg", "../a.jpg", "a/" * 2000 + "a.jpg"):
        assert client.post("/api/layout", json={"paths": [path]}).status_code == 400
