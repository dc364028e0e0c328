"""On a real cluster of two nodes and a real S3 server, results are those of a plain run, whatever is killed."""

import csv
import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mucil_jax
from tests import tiny
from tests.cluster.site import HEAD, MUCIL, SECOND, SECRET, until

pytestmark = pytest.mark.ray

GATED = f"--plugin={Path(__file__).with_name('gated_encoder.py')}"
MANY = 310  # Three batches.


@pytest.fixture(scope="module")
def nodes(site):
    """The head and the second node. A test that kills the second puts another in its place."""
    site.start_store()
    site.on_ray = f"--ray={site.address}"
    tiny.write_colours(site.buckets / "photos")
    return [site.start_node(HEAD), site.start_node(SECOND, NODE="second")]


@pytest.fixture(scope="module")
def gated(site, nodes, encoders):
    """Learns `model`, on the gated encoder, and returns the file that a plain run writes for the bucket `many`."""
    (site.buckets / "many").mkdir()
    for number, colour in enumerate(np.random.RandomState(0).randint(0, 255, (MANY, 3)).tolist()):
        Image.new("RGB", (13 if number == 300 else 8, 8), tuple(colour)).save(site.buckets / f"many/{number:03}.png")
    settings = tiny.learner_settings(encoders) | {"image_encoder.name": "gated"}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    site.mucil("learn", "model", "buckets/photos/train", "--concepts=buckets/photos/concepts.json", GATED, *flags)
    site.mucil("predict", "model", "s3://many", "--out=plain.csv", GATED)
    expected = (site.folder / "plain.csv").read_bytes()
    assert len({row["probability"] for row in csv.DictReader(expected.decode().splitlines())}) > MANY / 4
    return expected


def stopped_at_gate(site, out, node=""):
    """Starts a run, and returns its process and the number of a worker's, once that is in the middle of a batch."""
    waiting = site.folder / "waiting"
    waiting.unlink(missing_ok=True)
    (site.folder / "gate").write_text(node)
    driver = site.start(*MUCIL, "predict", "model", "s3://many", f"--out={out}", GATED, site.on_ray)
    until(lambda: (waiting.exists() and waiting.read_text()) or driver.poll() is not None)
    assert driver.poll() is None, (site.folder / "log").read_text()
    return driver, int(waiting.read_text())


# It notes each photo that the driver decodes or hashes, and does all three commands with Ray and without.
_BOTH_WAYS = """
import dataclasses, json, os, sys
from mucil_jax import Learner
from mucil_jax.files.images import EncodedImage
from mucil_jax.model.folder import ModelFolder

opened = []
stream = EncodedImage._stream
EncodedImage._stream = lambda self: opened.append(self.name) or stream(self)
found = {}
for way, ray in (("ray", sys.argv[1]), ("plain", None)):
    os.environ["MUCIL_CACHE_DIR"] = os.path.abspath(f"cache-{way}")
    learner = Learner(way, json.loads(sys.argv[2]))
    opened.clear()
    boxes = [("buckets/large/0.jpg", 100, 100, 300, 300)]
    learner.learn("buckets/large/labels.csv", boxes=boxes, second_look="on", ray=ray)
    answers = learner.predict(["s3://photos/test", "buckets/large"], ray=ray, skip_damaged=True)
    by_driver = sorted(set(opened))
    placed = learner.sort("s3://photos/test", f"sorted-{way}", skip_damaged=True, ray=ray)
    records = ModelFolder(way).current().saved.archive.records
    found[way] = {
        "opened": by_driver,
        "records": [(it.digest, it.pixels, it.features, it.size, it.path) for it in records],
        "summaries": records.read("summary", range(len(records))).tobytes().hex(),
        "answers": [dataclasses.asdict(it) for it in answers],
        "one_look": [it.probabilities for it in learner.predict("buckets/large", second_look="off")],
        "sorted": [(it.path, it.folder) for it in placed],
    }
print(json.dumps(found))
"""


def test_the_default_method_learns_looks_again_and_sorts_as_without_ray(site, nodes, encoders):
    large = site.buckets / "large"
    large.mkdir()
    random = np.random.RandomState(0)
    for number in range(8):
        noise = random.randint(0, 128, (6, 14, 3)) + [127 * (number % 2), 0, 0]  # noqa: RUF005
        Image.fromarray(noise.astype(np.uint8)).resize((1400, 600)).save(large / f"{number}.jpg")
    (large / "labels.csv").write_text("path,label\n" + "".join(f"{it}.jpg,{'ab'[it % 2]}\n" for it in range(8)))
    (site.buckets / "photos/test/red/broken.png").write_bytes(b"no picture")
    settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}

    found = json.loads(site.run(sys.executable, "-c", _BOTH_WAYS, site.address, json.dumps(settings)))
    # The driver reads only to confirm the damage, and for the few crops by which a lesson names its motifs.
    assert {it for it in found["ray"].pop("opened") if "large" not in it} == {"s3://photos/test/red/broken.png"}
    assert len({it for it in found["plain"].pop("opened") if it.startswith("s3://")}) == 16
    for key in found["plain"]:
        assert found["ray"][key] == found["plain"][key], key
    assert [it["probabilities"] for it in found["ray"]["answers"][15:]] != found["ray"]["one_look"]
    assert "broken.png" in site.errors


_TUNED = """
import dataclasses, json, os, sys
from pathlib import Path
import numpy as np
from PIL import Image
from mucil_jax import Learner
from mucil_jax.model import adapting
from mucil_jax.model.folder import ModelFolder
from mucil_jax.runtime import cluster
from tests.cameras import film, shoot

adapting.is_clear_gain = lambda gains: True
pixels = list(np.random.RandomState(0).randint(0, 256, (150, 8, 8, 3), np.uint8))
pictures = list(map(Image.fromarray, pixels[:2]))
events = [shoot(Path("trap/1.jpg"), pictures[0], "01 06:00:00")]
events.append(film(events[0].with_name("2.mp4"), pictures))
found = {}
for way, ray in (("ray", sys.argv[1]), ("plain", None)):
    os.environ["MUCIL_CACHE_DIR"] = os.path.abspath(f"tuned-cache-{way}")
    learner = Learner(f"tuned-{way}", json.loads(sys.argv[2]))
    with cluster.using(ray):  # One connection for all three calls.
        learner.learn(pixels, list("abc") * 50, concepts={it: [it] for it in "abc"})
        answers = learner.predict([*pictures, pixels[2], events[0].read_bytes()]) + learner.predict(events, bursts=True)
    saved = ModelFolder(f"tuned-{way}").current().saved
    assert saved.model.tuned_encoder
    found[way] = [[it.features for it in saved.archive.records], list(map(dataclasses.asdict, answers))]
print(json.dumps(found, default=str))
"""


def test_a_tuned_encoder_images_in_memory_and_videos_give_the_same(site, nodes, encoders):
    settings = tiny.learner_settings(encoders, **{"image_encoder.adapt": True, "image_encoder.adapt_steps": 3})
    found = json.loads(site.run(sys.executable, "-c", _TUNED, site.address, json.dumps(settings)))
    assert len(set(found["ray"][0])) == 150
    assert found["ray"] == found["plain"]


def test_a_killed_worker_loses_nothing(site, gated):
    driver, worker = stopped_at_gate(site, "worker.csv")
    os.kill(worker, signal.SIGKILL)
    (site.folder / "gate").unlink()
    assert driver.wait(120) == 0
    assert (site.folder / "worker.csv").read_bytes() == gated
    assert "Warning: Ray says: A worker died" in (site.folder / "log").read_text()
    assert "(raylet)" not in (site.folder / "log").read_text()  # Ray's own lines would go to standard output.


def test_a_killed_driver_goes_on_from_the_rows_in_the_store(site, gated):
    (site.buckets / "answers").mkdir()
    driver, _ = stopped_at_gate(site, "s3://answers/all.csv")
    out = site.buckets / "answers/all.csv"
    until(lambda: driver.poll() is not None or (out.exists() and out.read_bytes().count(b"s3://many/") >= 128))
    assert driver.poll() is None
    site.kill(driver)
    (site.folder / "gate").unlink()

    site.mucil("predict", "model", "s3://many", "--out=s3://answers/all.csv", GATED, site.on_ray)
    assert re.search("which has (128 rows: 182|256 rows: 54) ", site.errors)  # The second batch may have been waiting.
    assert out.read_bytes() == gated


def test_a_killed_node_loses_nothing(site, nodes, gated):
    driver, worker = stopped_at_gate(site, "node.csv", node="second")
    site.kill(nodes.pop())
    until(lambda: not site.is_running(worker))
    assert driver.wait(120) == 0
    (site.folder / "gate").unlink()
    assert (site.folder / "node.csv").read_bytes() == gated


_TAKE_THE_HEADS_CORE = """
import ray, sys, time
ray.init(sys.argv[1])
group = ray.util.placement_group([{"CPU": 1, f"node:{sys.argv[2]}": 0.01}])
group.wait(60)
print("It is taken.")
time.sleep(600)
"""


def test_a_node_with_other_code_or_other_weights_is_refused(site, nodes, gated):
    edited = shutil.copytree(Path(mucil_jax.__file__).parent, site.folder / "edited" / "mucil_jax")
    with (edited / "errors.py").open("a") as file:
        file.write("# Another version.\n")
    for node in nodes[1:]:
        site.kill(node)
    site.start(sys.executable, "-uc", _TAKE_THE_HEADS_CORE, site.address, HEAD, log="taken")
    until(lambda: "It is taken" in (site.folder / "taken").read_text())
    for variables, words in (
        ({"PYTHONPATH": str(edited.parent)}, f"The worker on {SECOND} has mucil-jax"),
        ({"OTHER_WEIGHTS": "07e4"}, f"On the worker at {SECOND}: The image encoder gated has changed"),
    ):
        node = site.start_node(SECOND, **variables)
        assert words in site.mucil("predict", "model", "s3://many", GATED, site.on_ray, status=1)
        site.kill(node)


_ON_GPUS = """
import os, sys
from mucil_jax.runtime import cluster

def gpu(item):
    return item, os.environ.get("CUDA_VISIBLE_DEVICES", "")

with cluster.using(sys.argv[1]):
    print(list(cluster.mapped(gpu, range(3), suits_gpus=True)))
"""


def test_work_that_suits_gpus_goes_to_a_node_that_claims_one(site, nodes):
    site.start_node(SECOND, "--num-gpus=1")  # Ray takes its word for it.
    assert site.run(sys.executable, "-c", _ON_GPUS, site.address) == "[(0, '0'), (1, '0'), (2, '0')]\n"


def test_no_secret_is_in_a_model_an_answer_or_a_log(site, gated):
    for file in [*site.folder.rglob("*"), *site.logs.rglob("*")]:
        assert not file.is_file() or SECRET.encode() not in file.read_bytes(), file
