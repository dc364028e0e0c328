"""Keywords and Timelapse's file over HTTP, where no file is ever written."""

from mucil_jax.files.xmp import Packet
from mucil_jax.files.xmp_keywords import guessed, of_people
from tests.files.test_xmp import flat
from tests.folders import snapshot


def test_sidecars_come_back_as_text_and_their_keywords_as_labels(serve, learner, colours, monkeypatch):
    client = serve(is_read_only=True)
    monkeypatch.chdir(colours / "test")
    names = ["red/00.png", "blue/00.png"]
    images = [("images", (it, (colours / "test" / it).read_bytes())) for it in names]
    (colours / "test/red/00.png.xmp").write_text(flat("only on the server"))
    before = snapshot(colours)

    rows = client.post("/api/xmp", files=[*images, ("sidecars", ("blue/00.xmp", flat("海").encode("utf-16")))]).json()
    assert [(it["photo"], it["path"]) for it in rows] == [(names[0], "red/00.png.xmp"), (names[1], "blue/00.xmp")]
    saved = {it["path"]: it["text"].encode(it["encoding"]) for it in rows}
    packets = [Packet(data, name) for name, data in saved.items()]
    assert [(guessed(it), of_people(it)) for it in packets] == [(["red"], []), (["blue"], [("海",)])]
    assert saved["blue/00.xmp"].startswith("<?xpacket".encode("utf-16"))

    assert client.post("/api/keywords", files=images + [("sidecars", it) for it in saved.items()]).json() == [
        {"photo": names[0], "labels": [], "guesses": ["red"]},
        {"photo": names[1], "labels": ["海"], "guesses": ["blue"]},
    ]
    events = client.post("/api/xmp", files=images, data={"groups": ["visit", "visit"]}).json()
    assert [set(guessed(Packet(it["text"].encode(), "it"))) for it in events] == [{"red", "blue"}] * 2
    for sidecar, cause in (("red/00.xmp", "cannot be parsed"), ("00.xmp", "is not the sidecar"), (".", "a name")):
        refusal = client.post("/api/xmp", files=[*images, ("sidecars", (sidecar, b"<a"))])
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (400, True)
    assert snapshot(colours) == before


def test_timelapse_gets_the_same_file_as_from_python(serve, learner, colours):
    client = serve()
    names = ["red/00.png", "blue/00.png"]
    images = [("images", (it, (colours / "test" / it).read_bytes())) for it in names]
    expected = learner.as_timelapse(learner.predict([colours / "test" / it for it in names]))
    assert [it["file"] for it in expected["images"]] == names
    assert client.post("/api/timelapse", files=images).json() == expected
    assert client.post("/api/timelapse", files=images, data={"groups": ["a", "b"], "by_day": True}).status_code == 400
