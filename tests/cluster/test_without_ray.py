"""What needs neither Ray nor a store: the refusals, and the copies that workers get."""

import importlib.util
import pickle
import subprocess
import sys

import numpy as np
import pytest

from mucil_jax import Learner
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.encoders.pair import FrozenEncoders
from mucil_jax.errors import ConfigError, InputError, ResourceError
from mucil_jax.files import spreading
from mucil_jax.files.images import file_image
from mucil_jax.files.locating import PhotoFinder
from mucil_jax.learner.steps import encode
from mucil_jax.model.settings import given_settings, model_config
from mucil_jax.runtime import cluster, storage, stores
from tests import tiny


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ResourceError, match=r'pip install "mucil-jax\[ray\]"'):
        Learner(tmp_path / "model").learn(tmp_path, ray="local")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("address", ["", True, "ray://127.0.0.1:10001"])
def test_an_address_that_cannot_work_is_refused(tmp_path, address):
    with pytest.raises(InputError, match="local, auto, or the HOST:PORT"):
        Learner(tmp_path).predict(tmp_path, ray=address)


@pytest.mark.slow
def test_a_plain_run_never_tries_to_import_ray(tmp_path, colours, encoders):
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported.')")
    program = f"""
from mucil_jax import Learner
learner = Learner("model", {tiny.learner_settings(encoders)!r})
learner.learn("colours/train", concepts="colours/concepts.json")
print(len(learner.predict("colours/test")), len(learner.sort("colours/test", "sorted")))
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "15 15\n"


@pytest.mark.parametrize(
    "address", ["s3://key:hush@bucket/a", "s3://key:hu/sh@bucket", "gs://hush@bucket", "s3://bucket/a?secret_key=hush"]
)
def test_an_address_with_a_secret_is_refused_without_repeating_it(address):
    for given in (address, stores.StorePath(address)):
        with pytest.raises(InputError, match="may hold no keys") as raised:
            storage.user_path(given)
        assert "hu" not in str(raised.value)


def test_an_address_keeps_its_form():
    path = storage.user_path("s3://bucket/a/")
    assert str((path / "b" / "me@2x.jpg").with_suffix(".xmp").parent) == "s3://bucket/a/b"
    assert storage.absolute("s3://bucket/a/../me@2x.jpg") == "s3://bucket/me@2x.jpg"
    assert pickle.loads(pickle.dumps(path)) == path
    with pytest.raises(InputError, match="needs a disk"):
        path.mkdir()


def test_a_table_on_a_disk_never_leads_to_a_store(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_bucket", lambda *_: pytest.fail("It asked the store."))
    photo = tiny.write_image(tmp_path / "a.png", (0, 0, 0), 0)
    finder = PhotoFinder(tmp_path / "labels.csv")
    assert finder.direct("s3://bucket/a.png") is None
    assert finder.search("s3://bucket/a.png") == [photo]
    assert not stores.is_address(finder.as_written("s3://bucket/b.png"))


def test_a_copy_of_tuned_encoders_gives_their_features_and_refuses_other_weights(tmp_path, encoders, colours):
    tiny.write_vit(tmp_path / "vit")
    settings = tiny.learner_settings(encoders) | {"image_encoder.name": str(tmp_path / "vit")}
    plain = FrozenEncoders(model_config(given_settings(settings), None), POOLED)
    tuned = plain.with_tuned({"cls": np.linspace(-1, 1, tiny.WIDTH, dtype=np.float32)})
    image = file_image(colours / "test/red/00.png", "red")

    def features(own):
        return own.store.compute([POOLED], [image], [image.digest()])[0]

    sent = pickle.dumps(tuned)
    assert len(sent) < 5000  # The pretrained weights stay behind.
    assert np.array_equal(features(pickle.loads(sent)), features(tuned))
    assert not np.array_equal(features(plain), features(tuned))
    weights = tmp_path / "vit" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32(0.5).tobytes())
    with pytest.raises(ConfigError, match="has changed"):
        features(pickle.loads(sent))


def test_a_photo_that_only_a_worker_lacks_is_not_taken_for_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "is_on", lambda: True)
    there = file_image(tiny.write_image(tmp_path / "a.png", (0, 0, 0), 0), "a")
    spreading.require_damaged([(file_image(tmp_path / "gone.png", "gone"), InputError("No such file."))])
    with pytest.raises(ResourceError, match=r"same paths.*No such file"):
        spreading.require_damaged([(there, InputError("No such file."))])


@pytest.mark.parametrize("lengths", [[1] * 9, [9], [3, 5, 1], [4, 4, 1]])
def test_a_lessons_parts_do_not_depend_on_its_batches(monkeypatch, lengths):
    monkeypatch.setattr(encode, "_ROWS_A_PART", 4)
    batches = [[it, -it] for it in np.split(np.arange(9), np.cumsum(lengths)[:-1])]
    parts = [[it.tolist() for it in part] for part in encode._parts(batches)]
    assert parts == [[[0, 1, 2, 3], [0, -1, -2, -3]], [[4, 5, 6, 7], [-4, -5, -6, -7]], [[8], [-8]]]
