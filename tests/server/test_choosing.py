"""The miss rate and what to label next, through the HTTP API."""

from tests import tiny


def test_a_class_is_set_aside_and_the_inbox_is_picked_from(serve, learner, colours, tmp_path):
    client = serve()
    assert client.get("/api/curve.png").status_code == 400
    assert client.result("/api/next") == []
    found = client.result("/api/edit", set_aside="blue", miss_rate=0.2)["score"]["set_aside"]
    assert client.get("/api/model").json()["score"]["set_aside"] == found
    assert found["curve"][0]["set_aside"] == 1
    photos = [colours / "test" / name / "00.png" for name in ("blue", "red")]
    assert [it["set_aside"] for it in client.upload(photos, "/api/predict").json()] == [True, False]
    assert client.get("/api/curve.png").content.startswith(b"\x89PNG")

    strange = tiny.write_image(tmp_path / "strange.png", (255, 0, 255))
    ids = [it["id"] for it in client.upload([*photos, strange]).json()]
    (row,) = client.result("/api/next", count=1)
    assert (row["id"], row["reason"]) == (ids[2], "unlike the learned photos: perhaps a new class")
