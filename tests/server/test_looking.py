"""The second look and boxes over HTTP."""

import json

from PIL import Image

from tests.learner.test_second_look import BOX, COLOURS, WINDOW, detected, frame, megadetector


def test_boxes_and_the_choice_reach_lessons_answers_and_sorting(serve, tmp_path):
    client = serve()
    paths = [
        frame(tmp_path / f"{label}/{at}.jpg", label, (0, 0, 1200, 900 - at), at) for label in COLOURS for at in (1, 450)
    ]
    labels = {row["id"]: path.parent.name for row, path in zip(client.upload(paths).json(), paths, strict=True)}
    box = dict(zip(("left", "top", "right", "bottom"), BOX, strict=True))
    lesson = {"labels": labels, "concepts": {it: [it] for it in COLOURS}, "second_look": "on"}
    outside = [{"photo": next(iter(labels)), **box, "right": 1300}]
    assert "outside the photo" in client.ended(client.post("/api/learn", json=lesson | {"boxes": outside}))["error"]
    client.result("/api/learn", **lesson)
    assert client.get("/api/model").json()["takes_second_look"]
    client.result("/api/edit", second_look="off")
    assert not client.get("/api/model").json()["takes_second_look"]

    photo = Image.open(frame(tmp_path / "a.jpg", "red", (0, 0, 1200, 900), 0))
    photo.paste("blue", WINDOW)
    photo.save(tmp_path / "a.jpg")
    image = ("a.jpg", (tmp_path / "a.jpg").read_bytes())

    def post(route, field, boxes):
        return client.post(route, files={field: image, "boxes": ("boxes.json", boxes)})

    (plain,) = client.post("/api/predict", files={"images": image}).json()
    (boxed,) = post("/api/predict", "images", megadetector(detected("camera/a.jpg", BOX))).json()
    assert boxed["probabilities"]["blue"] > plain["probabilities"]["blue"]
    shown = post("/api/explain", "image", json.dumps([{"path": "a.jpg", **box}])).json()["explanation"]
    assert (shown["second_look"], shown["answer"]["probabilities"]) == ([WINDOW], boxed["probabilities"])
    assert post("/api/predict", "images", "{").status_code == 400
    assert client.post("/api/predict", files={"images": image}, data={"second_look": "yes"}).status_code == 422

    (waiting,) = client.upload([tmp_path / "a.jpg"]).json()
    (placed,) = client.result("/api/sort", boxes=[{"photo": waiting["id"], **box}])
    assert placed["label"] == boxed["label"]
    refused = client.post("/api/sort", json={"boxes": [{"photo": waiting["id"], **box, "right": 1300}]})
    assert "outside the photo" in client.ended(refused)["error"]
