from PIL import Image

from mucil_jax.files import videos
from tests.cameras import film, shoot


def test_bursts_and_videos_are_answered_for(learner, serve, colours, tmp_path, monkeypatch):
    red, blue = (Image.open(colours / "test" / it / "00.png").convert("RGB") for it in ("red", "blue"))
    paths = [shoot(tmp_path / name, red, f"01 06:00:0{name[2]}") for name in ("a/1.jpg", "a/3.jpg", "b/2.jpg")]
    paths.append(film(tmp_path / "b/9.mp4", [blue] * 2))
    client = serve()

    def predict(**fields):
        files = [("images", (path.relative_to(tmp_path).as_posix(), path.read_bytes())) for path in paths]
        return client.post("/api/predict", files=files, data=fields).json()

    events = predict(bursts=True)
    assert [(it["label"], it["path"], it["frames"]) for it in events] == [
        ("red", "a/1.jpg", ["a/1.jpg", "a/3.jpg"]),
        ("red", "b/2.jpg", ["b/2.jpg"]),
        ("blue", "b/9.mp4", ["b/9.mp4#t=0", "b/9.mp4#t=0.2"]),
    ]
    assert [(it["day"], it["events"]) for it in predict(by_day=True, burst_gap=1)] == [("2024-05-01", 3), (None, 1)]
    assert [len(it["frames"]) for it in predict(groups=["x", "y", "y", "y"])] == [1, 4]
    assert "it is a video" in predict()["detail"]
    monkeypatch.setattr(videos, "can_be_read", lambda: False)
    assert "1 video 'b/9.mp4'" in predict(bursts=True)["detail"]

    ids = [it["id"] for it in client.upload(sorted(colours.glob("test/green/*"))).json()]
    assert (
        "capture time"
        in client.ended(client.post("/api/learn", json={"labels": {ids[0]: "green"}, "bursts": True}))["error"]
    )
    assert client.post("/api/learn", json={"labels": {ids[0]: "green"}, "groups": {ids[1]: "x"}}).status_code == 400
