"""A learner lets go of its encoders: all of them when it is dropped, and the text encoder when it is asked to."""

import gc
import subprocess
import sys
import weakref

import pytest

from mucil_jax.encoders import pair, quick, teacher
from mucil_jax.runtime import parallel
from tests import tiny


@pytest.fixture
def alive(monkeypatch, empty_cache):
    """Lists which of the encoders, their copies on the device and their ONNX sessions are still in memory.

    The garbage collector is off meanwhile, since it might not come round to a cycle for a long time.
    """
    made = []

    def watch(module, name, title):
        make = getattr(module, name)

        def make_watched(*given):
            thing = make(*given)
            made.append((title, weakref.ref(thing)))
            return thing

        monkeypatch.setattr(module, name, make_watched)

    watch(pair, "load_image_encoder", "image")
    watch(pair, "load_text_encoder", "text")
    watch(teacher, "_stacked", "SigLIP image")
    watch(teacher, "load_text_encoder", "SigLIP text")
    watch(parallel, "RowMap", "on the device")
    watch(quick, "_session", "session")
    gc.disable()
    yield lambda: {title for title, thing in made if thing() is not None}
    gc.enable()


def test_siglip_is_freed_on_request_and_the_rest_with_the_learner(default, colours, alive, empty_cache):
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    assert alive() >= {"image", "SigLIP image", "SigLIP text", "on the device"}
    photo = colours / "test" / "red" / "00.png"
    found = learner.find(photo, ["a new phrase"])
    learner.edit(rename={"red": "crimson"})

    learner.free_memory()
    assert learner.explain(photo).answer.label == "crimson"
    assert alive() == {"image", "on the device", "session"}

    for sentence in empty_cache.glob("sentences/*/*"):
        sentence.unlink()
    assert learner.find(photo, ["a new phrase"]) == found
    assert "SigLIP text" in alive()

    del learner
    assert alive() == set()


@pytest.mark.parametrize("settings", [{}, {"image_encoder.precision": "int8"}])
def test_a_dropped_learner_frees_its_encoders(new, colours, alive, settings):
    learner = new(**settings)
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    learner.predict(colours / "test" / "red")
    assert alive() >= {"image", "text", "session"}
    del learner
    assert alive() == set()


def test_a_plug_ins_encoder_is_freed(new, colours, monkeypatch, empty_cache):
    class Wrapped:
        def __init__(self, encoder):
            self.encoder = encoder
            made.add(self)

        def __getattr__(self, name):
            return getattr(self.encoder, name)

        def apply(self, params, pixels):
            return self.encoder.apply(params, pixels)

    made = weakref.WeakSet()
    load = pair.load_image_encoder
    monkeypatch.setattr(pair, "load_image_encoder", lambda config: Wrapped(load(config)))
    learner = new()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    assert len(made) == 1
    del learner
    assert not made


_RESIDENT_SIZES = """
import os, sys
from pathlib import Path
from mucil_jax import Learner
from mucil_jax.datasets import demo_photos
from mucil_jax.methods.grounded import subjects

subjects.vocabulary = lambda *_: ["stripes", "spots"]  # Embedding all the shipped phrases would only take longer.

def print_megabytes():
    print(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20)

photos = [it for name in ("bird", "fish") for it in sorted(demo_photos.FOLDER.glob(f"train/{name}/*"))[:2]]
for name in ("a beak", "wings"):
    learner = Learner(Path(sys.argv[1], name))
    learner.learn(photos, [it.parent.name for it in photos], concepts={"bird": [name], "fish": ["fins"]}, about="a pet")
    print_megabytes()
    learner.free_memory()
    print_megabytes()
    del learner
    print_megabytes()
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_system_gets_the_memory_of_the_real_weights_back(tmp_path, empty_cache, monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")  # They slow a real encoder down.
    printed = subprocess.check_output([sys.executable, "-c", _RESIDENT_SIZES, tmp_path], text=True)
    learned, freed, dropped, _, _, dropped_again = map(int, printed.split())
    assert freed < learned - 650  # SigLIP's towers have 700 MB of weights.
    assert dropped < freed - 80  # DINOv2-small has 85.
    assert dropped_again < dropped + 80


def test_a_learner_that_lives_until_the_program_ends_says_nothing_then(tmp_path):
    script = (
        "import sys, __main__, mucil_jax.learner.learner as it; sys.kept = __main__, it; x = it.Learner(sys.argv[1])"
    )
    ended = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert ended.stderr == ""
