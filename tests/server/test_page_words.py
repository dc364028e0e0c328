"""No message in the page or the API tells a person to pass an argument or a flag."""

import ast
import io
import re
from pathlib import Path

import pytest
from PIL import Image

import mucil_jax
from mucil_jax.server.page_words import for_page
from tests import tiny

# No route reads a user's folders or tables of labels, asks a language model, or runs a benchmark.
NOT_SERVED = ("cli/", "benchmark/", "datasets/", "runtime/chat.py", "runtime/download.py", "server/page_words.py")
# Arguments that no route passes, so that no message about them can arise; and the names in a plug-in's own code.
NEVER_PASSED = {
    "out",
    "layout",
    "concepts_layout",
    "points",
    "photo_concepts",
    "Learner.classes",
    "edit(drop_records=True)",
}
FOR_PLUGIN_AUTHORS = {"defaults", "summary", "train_with_replay"}


def messages():
    """Yields each text in the package that is no docstring, with 1 for whatever is filled in."""
    package = Path(mucil_jax.__file__).parent
    for path in package.rglob("*.py"):
        if path.relative_to(package).as_posix().startswith(NOT_SERVED):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        parts = {part for it in nodes if isinstance(it, ast.JoinedStr) for part in it.values}
        docstrings = {it.value for it in nodes if isinstance(it, ast.Expr)}
        for node in set(nodes) - parts - docstrings:
            if isinstance(node, ast.JoinedStr):
                yield "".join(it.value if isinstance(it, ast.Constant) else "1" for it in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_every_argument_that_a_message_names_has_words_for_the_page():
    named = {name: text for text in messages() for name in re.findall(r"`([a-zA-Z][^`\s]*)`", text)}
    assert {"skip_damaged", "edit(release=...)", "image_encoder.name"} <= set(named)
    left = {name for name, text in named.items() if f"`{name}`" in for_page(text)}
    assert left - NEVER_PASSED - FOR_PLUGIN_AUTHORS == set(), "Give these a wording in server/page_words.py."
    assert [text for text in messages() if re.search(r"(^|\s)--[a-z]", text) and " " in text] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (
            "Cannot read a.jpg: cut short.\nTo go on without them, use `skip_damaged`.",
            "Cannot read a.jpg: cut short.\nLeave those out, and try again.",
        ),
        (
            "There is no model in /a. Check the path, or make one with `learn`.",
            "There is no model in /a. Teach it some classes first, under Teach.",
        ),
        (
            "x has no weights. Set `image_encoder.name` to another model.",
            "x has no weights. Set the server's setting image_encoder.name to another model. "
            "Only whoever starts the server can choose that.",
        ),
        (
            "No concepts for 'St. John' and \"Ann's `learn`\". List some in a file, and name it with `concepts`.",
            "No concepts for 'St. John' and \"Ann's `learn`\". Give each new class at least one concept.",
        ),
        ("Cannot read the image my `learn` photo.jpg: cut short.",) * 2,
    ],
)
def test_the_advice_is_replaced_and_the_cause_and_the_users_text_stay(message, shown):
    assert for_page(message) == shown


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
