"""No message in the page or the API tells a person to pass an argument or a flag, and programs get its fields."""

import io

import pytest
from PIL import Image

from mucil_jax.errors import Argument, Call, Fix, ImageName, Message, Setting
from mucil_jax.server.page_words import PAGE
from tests import tiny


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            Message("Cut short.\n", Fix("To go on without them, use ", Argument("skip_damaged"), ".")),
            "Cut short.\nLeave those out, and try again.",
        ),
        (
            Message("x has no weights.", Fix("Set ", Setting("image_encoder.name"), " to another model.")),
            "x has no weights. Set the server's setting image_encoder.name to another model. "
            "Only whoever starts the server can choose that.",
        ),
        (
            Message("No concepts for 'Ann. Use `learn`'.", Fix("Name a file with ", Argument("concepts"), ".")),
            "No concepts for 'Ann. Use `learn`'. Give each new class at least one concept.",
        ),
        (
            Message("It has records.", Fix("Drop them with ", Call("edit", "drop_records", "True"), "."), "Or wait."),
            "It has records. Or wait.",
        ),
        (Message("Forgot ", ImageName(f"/uploads/{'0a' * 10}-my `gull`.jpg"), "."), "Forgot my `gull`.jpg."),
    ],
)
def test_the_advice_is_replaced_and_the_cause_and_the_users_text_stay(message, shown):
    assert message.worded(PAGE) == shown


def test_an_upload_with_pages_gets_advice_for_the_page_or_is_shown_at_the_chosen_one(serve, encoders, tmp_path):
    first, second = (Image.new("RGB", (16, 16), colour) for colour in ("white", "black"))
    first.save(file := tmp_path / "scan.tif", save_all=True, append_images=[second])
    (refused,) = serve().upload([file]).json()
    assert "Whoever starts the server can choose one for a new model. Or save the one" in refused["error"]
    client = serve(settings=tiny.learner_settings(encoders) | {"image_encoder.page": 2})
    shown = client.get(f"/api/photos/{client.upload([file]).json()[0]['id']}")
    assert Image.open(io.BytesIO(shown.content)).getpixel((8, 8)) == (0, 0, 0)


def test_a_refusal_and_a_failed_job_are_reworded(serve, colours, encoders):
    client = serve(settings={"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")})
    photo = colours / "test/red/00.png"
    assert client.upload([photo], "/api/predict").json()["detail"].endswith("Teach it some classes first, under Teach.")
    labels = {client.upload([photo]).json()[0]["id"]: "red"}
    job = client.ended(client.post("/api/learn", json={"labels": labels}))
    assert job["error"].endswith("cannot choose any. Give each new class at least one concept.")
    assert job["error_fields"]["text"] == job["error"]
    assert job["error_fields"]["cause"].endswith("cannot choose any.")
    assert job["error_fields"]["fixes"] == [
        {"text": "Give each new class at least one concept.", "names": [{"kind": "argument", "name": "concepts"}]}
    ]


def test_a_refusal_says_which_upload_it_means(serve, learner, colours):
    refusal = serve().upload([colours / "test/red/00.png", colours / "concepts.json"], "/api/predict").json()
    assert refusal["detail_fields"]["type"] == "InputError"
    assert refusal["detail_fields"]["names"] == [{"kind": "image", "name": "concepts.json", "position": 1}]


def test_a_change_and_a_suspect_name_photos_without_their_folders(serve, learner, colours, tmp_path):
    client = serve()
    with Image.open(colours / "train/red/00.png") as photo:
        photo.save(twin := tmp_path / "a from b, which.jpg", quality=100, subsampling=0)
    own = client.upload([twin]).json()[0]["id"]
    client.result("/api/learn", labels={own: "blue"})
    (suspect,) = [it for it in client.get("/api/review").json() if it["twin"] and it["twin"]["label"] == "blue"]
    assert "the same as a from b, which.jpg, which is labelled 'blue'" in suspect["short_reason"]
    change = client.result("/api/learn", labels={own: "green"})
    assert change["summary"] == ["Relabelled a from b, which.jpg from 'blue' to 'green'."]
    assert change["events"][0]["path"] == str(tmp_path / "uploads" / f"{own}-{twin.name}")
