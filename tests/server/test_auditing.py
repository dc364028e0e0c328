"""The routes behind Audit and Find."""

import io

import pytest
from PIL import Image


def test_a_crop_shows_its_box_and_one_that_misses_the_photo_is_refused(serve, tmp_path):
    picture = Image.new("RGB", (4000, 2000), "blue")
    picture.paste("red", (3000, 200, 3400, 600))
    picture.save(tmp_path / "large.jpg")
    client = serve()
    photo = f"/api/photos/{client.upload([tmp_path / 'large.jpg']).json()[0]['id']}"
    assert client.get(f"{photo}/size").json() == [4000, 2000]
    box = {"left": 3000, "top": 200, "right": 3400, "bottom": 600}
    crop = Image.open(io.BytesIO(client.get(f"{photo}/crop", params=box).content))
    assert crop.getpixel((120, 120)) == pytest.approx((255, 0, 0), abs=8)
    assert crop.getpixel((10, 10)) == pytest.approx((0, 0, 255), abs=8)
    for wrong, status in (({"right": 10}, 400), ({"left": 4100, "right": 4200}, 400), ({"top": "nan"}, 422)):
        assert client.get(f"{photo}/crop", params=box | wrong).status_code == status


def test_what_is_ignored_is_listed_until_it_is_undone(serve, learner):
    client = serve()
    motif = next(it for it in learner.audit() if it.kind == "part")
    learner.edit(ignore=motif.motif)
    assert client.get("/api/ignored").json() == [{"motif": motif.motif, "name": motif.name, "images": 0}]
    learner.undo()
    assert client.get("/api/ignored").json() == []


def test_the_last_search_keeps_its_rows_only_for_the_model_that_gave_them(serve, learner):
    client = serve()
    assert client.get("/api/find").json() == {"phrase": "", "part": "", "rows": None}
    rows = client.result("/api/find", phrase="a long beak")
    assert client.get("/api/find").json() == {"phrase": "a long beak", "part": "beak", "rows": rows}
    learner.edit(concepts={"red": ["a red bill"]})
    assert client.get("/api/find").json()["rows"] is None
    assert client.get("/api/parts", params={"name": "Beak"}).json() == {"name": "beak", "concepts": ["a red bill"]}
    assert client.get("/api/parts", params={"name": "red"}).status_code == 400
