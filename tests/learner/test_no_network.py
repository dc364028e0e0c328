"""With its weights in the cache, a default model learns, answers and serves with no attempt to connect."""

import json
import os
import re
import shutil
import sys

import pytest

from mucil_jax.config.schema import ImageEncoderConfig, TextEncoderConfig
from mucil_jax.datasets import demo_photos
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.encoders.teacher import DEFAULT_TEACHER
from tests import watching

pytestmark = pytest.mark.slow

MUCIL = [sys.executable, "-c", "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"]
CONCEPTS = {"bird": ["a beak", "feathers"], "fish": ["an eye", "fins"]}
# What might keep a library quiet or slow it down, and that a user would not have set.
SWITCHES = re.compile("OFFLINE|TELEMETRY|DO_NOT_TRACK|^CI$|^ORT_|XET|^XLA_FLAGS$")


@pytest.fixture
def inside(tmp_path):
    with watching.namespace(tmp_path) as namespace:
        yield namespace


def test_the_watch_sees_a_childs_native_connection_a_datagram_and_a_look_up(inside):
    assert re.findall(r"^\d+: (\w+).*<LOOPBACK,UP", inside.run("ip", "link", "show", "up"), re.MULTILINE) == ["lo"]
    assert inside.attempts() == set()
    inside.run("sh", "-c", "curl --silent --noproxy '*' http://127.0.0.1:9 || true")
    inside.run(sys.executable, "-c", "from socket import *; socket(type=SOCK_DGRAM).sendto(b'', ('127.0.0.1', 7))")
    inside.run("sh", "-c", "getent ahosts control.invalid || true")
    assert inside.attempts() == {("127.0.0.1", 9), ("127.0.0.1", 7), ("127.0.0.1", 53)}


def test_learning_answering_and_serving_try_no_connection(inside, tmp_path, empty_cache):
    for name in ("facebook/dinov2-small", DEFAULT_TEACHER):  # Outside the namespace, this downloads what is missing.
        load_image_encoder(ImageEncoderConfig(name=name))
    load_text_encoder(TextEncoderConfig(name=DEFAULT_TEACHER))
    for label in CONCEPTS:
        (tmp_path / "train" / label).mkdir(parents=True)
        for path in sorted((demo_photos.FOLDER / "train" / label).glob("*.jpg"))[:2]:
            shutil.copy(path, tmp_path / "train" / label)
    (tmp_path / "test" / "bird").mkdir(parents=True)
    photo = shutil.copy(demo_photos.FOLDER / "test" / "bird" / "duck.jpg", tmp_path / "test" / "bird")
    (tmp_path / "concepts.json").write_text(json.dumps(CONCEPTS))
    environment = {key: value for key, value in os.environ.items() if not SWITCHES.search(key)}

    def ask(*arguments):
        return json.loads(inside.run(*MUCIL, *arguments, "--format=json", environment=environment))

    inside.run(*MUCIL, "learn", "model", "train", "--concepts=concepts.json", environment=environment)
    (answer,) = ask("predict", "model", photo)
    assert answer["label"] == "bird"
    assert answer["seen"]  # Only the default method can tell.
    assert ask("evaluate", "model", "test")["accuracy"] == 1
    with inside.started(*MUCIL, "serve", "model", "--port=0", environment=environment) as server:
        address = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
        curl = ["curl", "--silent", "--fail", "--noproxy", "*"]
        assert "<html" in inside.unwatched(*curl, address)
        (served,) = json.loads(inside.unwatched(*curl, "-F", f"images=@{photo}", f"{address}/api/predict"))
        shown = json.loads(inside.unwatched(*curl, "-F", f"image=@{photo}", f"{address}/api/explain"))
    for other in (served, shown["explanation"]["answer"]):
        assert other | {"path": None} == answer | {"path": None}
    assert inside.attempts() == set()
