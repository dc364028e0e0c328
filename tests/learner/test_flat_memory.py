"""`predict` with `out` keeps no object for each photo. The lists go to disk early here, and nothing is encoded."""

import dataclasses
import datetime
import gc
import json
import sys

import pyarrow.fs
import pytest

from mucil_jax.errors import InputError
from mucil_jax.files import capture_times, xmp_sidecars
from mucil_jax.files.listing import stamp, unlabelled
from mucil_jax.learner import batches, predicting
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.given_boxes import GivenBoxes
from mucil_jax.runtime import disk_list, progress, stores

_COUNTS = (20, 300, 1100)  # The first is for the imports.


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(disk_list, "MOST_IN_MEMORY", 96)
    monkeypatch.setattr(disk_list, "_PAGE", 2)
    monkeypatch.setattr(batches, "IMAGES_AT_ONCE", 48)
    monkeypatch.setattr(predicting, "_SECONDS_BETWEEN_WRITES", 0)
    monkeypatch.setattr(xmp_sidecars, "_PHOTOS_AT_ONCE", 48)
    monkeypatch.setattr("os.fsync", lambda _: None)
    gc.freeze()  # Each count starts with a collection, which is then quick.
    yield
    gc.unfreeze()


@pytest.fixture
def predict(copied, colours, monkeypatch):
    """Predicts with one answer for all photos. Every fourth is damaged, and three make a burst."""
    answer = copied.predict(colours / "test" / "red")[0]

    def work(_, batch):
        photos = dict(enumerate(batch.photos))
        errors = {at: InputError(f"{it.path} is damaged.") for at, it in photos.items() if not number(it.image) % 4}
        sound = [it for at, it in photos.items() if at not in errors]
        answers = [dataclasses.replace(answer, path=it.path) for it in sound]
        reading = batches.Reading(sound, [it.image.digest() for it in sound], None, None, answers, None, [])
        return batches.Worked([at for at in photos if at not in errors], errors, [], reading)

    def number(image):
        return int(image.name[-8:-4])

    def capture(image):
        return capture_times.Capture(datetime.datetime(2024, 5, 1) + datetime.timedelta(hours=number(image) // 3))

    monkeypatch.setattr(Answerer, "work", work)
    monkeypatch.setattr(capture_times, "of_image", capture)
    return lambda *given, **more: copied.predict(*given, skip_damaged=True, **more)


def assert_flat(tmp_path, *steps):
    """Takes the steps with few photos and with many, and compares the most objects that are alive at any report."""
    peaks = []
    for count in _COUNTS:
        (folder := tmp_path / str(count) / "photos").mkdir(parents=True)
        for number in range(count):
            (folder / f"{number:04d}.ppm").write_bytes(b"P6 2 1 255\n%06d" % number if number % 4 else b"")
        peaks.append([peak_of(step, folder.parent) for step in steps])
    growth = [(many - few) / (_COUNTS[2] - _COUNTS[1]) for _, few, many in zip(*peaks, strict=True)]
    assert max(growth) < 0.5, growth


def peak_of(step, folder):
    def alive():
        gc.collect()
        return sys.getallocatedblocks()

    def count(_):
        nonlocal most
        most = max(most, alive())

    most = before = alive()
    with progress.listening(count):
        count(step(folder))
    return most - before


@pytest.mark.parametrize(("name", "bursts"), [("a.csv", False), ("a.jsonl", True)])
def test_a_run_its_repeat_and_one_after_a_move(predict, tmp_path, name, bursts):
    def run(folder):
        predict(folder / "photos", out=folder / name, bursts=bursts)

    def moved(folder):
        assert predict((folder / "photos").rename(folder / "moved"), out=folder / name, bursts=bursts).new

    assert_flat(tmp_path, run, run, moved)


def test_sidecars(predict, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.intern", str)  # pathlib interns the sidecars' names, and Python 3.12 never frees those.
    monkeypatch.setattr(xmp_sidecars.Sidecars, "with_guesses", lambda *_: {})
    assert_flat(tmp_path, lambda it: predict(it / "photos", out=it / "a.csv", xmp=True))


def test_boxes(copied, tmp_path):
    config = copied._folder.read(copied._loaded.answerer).config
    found = [{"conf": 0.9, "bbox": [0, 0, 1, 1]}]
    for count in _COUNTS:
        images = [{"file": f"{it:04d}.ppm", "detections": found} for it in range(count)]
        (tmp_path / f"{count}.json").write_text(json.dumps({"images": images}))

    def check(folder):
        assert GivenBoxes(folder.with_suffix(".json"), config).of(unlabelled(folder))[-1] == [(0, 0, 2, 1)]

    assert_flat(tmp_path, check)


def test_the_listing_of_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_bucket", lambda *_: (pyarrow.fs.LocalFileSystem(), str(tmp_path)))

    def list_it(folder):
        photos = unlabelled(f"s3://bucket/{folder.name}")
        (folder / "photos" / "0001.ppm").unlink()
        assert stamp(photos.path(1)).startswith("17 ")  # As it was listed, with no further request.
        return photos

    assert_flat(tmp_path, list_it)
