import dataclasses
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from mucil_jax import ArrayImage, MucilError, file_image
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders import store as stores
from mucil_jax.encoders.cache import FeatureCache
from mucil_jax.encoders.kinds import POOLED, TOKENS, Kind
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.runtime import parallel

pytestmark = pytest.mark.usefixtures("empty_cache")

COUNT = 150  # More than two batches on any device.


@dataclasses.dataclass
class Counted:
    """An image that counts how often it is decoded."""

    image: ArrayImage
    loads: int = 0
    fails: bool = False

    def __getattr__(self, name):
        return getattr(self.image, name)

    def load(self):
        if self.fails:
            raise KeyboardInterrupt
        self.loads += 1
        return self.image.load()


@pytest.fixture
def images():
    pixels = np.random.RandomState(0).randint(0, 256, (COUNT, 8, 8, 3), np.uint8)
    return [Counted(ArrayImage(str(index), image)) for index, image in enumerate(pixels)]


@pytest.fixture
def encoder(encoders):
    return load_image_encoder(ImageEncoderConfig(name=str(encoders / "vit")))


def encoded(encoder, images, kind=TOKENS):
    store = FeatureStore(encoder)
    digests = store.digests(images)
    store.fill(kind, images, digests)
    return store.read(kind, images, digests)


def test_no_image_is_encoded_twice(encoder, images):
    first = encoded(encoder, images[:20] + images[:3])
    everything = encoded(encoder, images[::-1])[::-1]
    pooled = encoded(encoder, images, POOLED)
    assert {image.loads for image in images} == {1}
    np.testing.assert_array_equal(first[:20], everything[:20])
    np.testing.assert_array_equal(pooled[:, 0], everything[:, 0])
    np.testing.assert_allclose(pooled[:, 1], everything[:, 1:].astype(float).mean(axis=1), atol=2e-3)
    direct = encoder.apply(encoder.params, np.stack([encoder.preprocess(image.load()) for image in images]))
    np.testing.assert_allclose(everything, direct, atol=3e-3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator takes one batch at a time.")
@pytest.mark.parametrize(("most_rows", "most_at_once"), [(0, 8), (8, 8), (7, 4), (3, 3)])
def test_two_batches_run_at_once_within_the_limit_on_rows(encoder, images, monkeypatch, most_rows, most_at_once):
    running, seen, call, overlapped = [], [], parallel.RowMap.__call__, threading.Event()

    def watched(self, rows):
        running.append(len(rows))
        seen.append(sum(running))
        if len(running) > 1:
            overlapped.set()
        if len(seen) == 2:  # The first batch runs alone. The second gives the third time to start.
            overlapped.wait(60 if most_at_once == 8 else 0.3)
        tokens = call(self, rows)
        running.remove(len(rows))
        return tokens

    monkeypatch.setattr(parallel.RowMap, "__call__", watched)
    store = FeatureStore(encoder, most_rows)
    store.fill(POOLED, images[:40], store.digests(images[:40]))
    assert max(seen) == most_at_once


def test_tokens_beyond_half_precision_are_refused(encoder, images):
    class Overflowing(type(encoder)):
        def apply(self, params, pixels):
            return super().apply(params, pixels) + 1e6 * (pixels == 0).all(axis=(1, 2, 3))[:, None, None]

    images[-1] = ArrayImage("black", np.zeros((8, 8, 3), np.uint8))
    overflowing = Overflowing(**{field.name: getattr(encoder, field.name) for field in dataclasses.fields(encoder)})
    with pytest.raises(MucilError, match="not finite in half precision"):
        encoded(overflowing, images)


def test_an_interrupted_job_keeps_its_finished_shards(encoder, images, monkeypatch):
    monkeypatch.setattr(stores, "_SHARD_SECONDS", -1)
    images[-1].fails = True
    with pytest.raises(KeyboardInterrupt):
        encoded(encoder, images)
    images[-1].fails = False
    assert len(encoded(encoder, images)) == COUNT
    assert {image.loads for image in images[:128]} == {1}


def test_parallel_jobs_share_the_work(encoder, images):
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda _: encoded(encoder, images), range(2))
    assert len(one) == COUNT
    np.testing.assert_array_equal(one, other)
    assert {image.loads for image in images} == {1}


def test_pooled_features_store_no_tokens(encoder, images, empty_cache):
    assert encoded(encoder, images, POOLED).shape == (COUNT, 2, 16)
    assert {path.name for path in empty_cache.rglob("*.npy")} == {"pooled.npy", "sound.npy"}


def test_tokens_that_do_not_fit_are_encoded_on_the_fly_with_the_same_rounding(encoder, images, empty_cache, log):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FeatureCache, "free_bytes", lambda self: 1000)
        on_the_fly = encoded(encoder, images)
    assert "MUCIL_CACHE_DIR" in log.text
    assert not list(empty_cache.rglob("tokens.npy"))
    np.testing.assert_array_equal(on_the_fly, encoded(encoder, images))


def test_a_damaged_shard_is_passed_over(encoder, images, empty_cache, log):
    expected = encoded(encoder, images)
    file = next(empty_cache.rglob("tokens.npy"))
    file.write_bytes(file.read_bytes()[:-100])
    np.testing.assert_array_equal(encoded(encoder, images), expected)
    assert "is damaged" in log.text


def test_a_shard_without_checksums_is_encoded_again(encoder, images, empty_cache):
    expected = encoded(encoder, images)
    shard = next(empty_cache.rglob("checks.json")).parent
    (shard / "checks.json").unlink()
    moved = shard.replace(shard.with_name("shard-" + "0" * 32))  # This process remembers checksums by path.
    np.testing.assert_array_equal(encoded(encoder, images), expected)
    assert not moved.exists()


def test_every_unreadable_image_is_named_before_any_is_encoded(encoder, images, tmp_path):
    (tmp_path / "empty.jpg").touch()
    bad = [file_image(tmp_path / name, name) for name in ("empty.jpg", "gone.jpg")]
    with pytest.raises(MucilError, match=r"(?s)empty\.jpg.*gone\.jpg"):
        encoded(encoder, images + bad)
    assert {image.loads for image in images} == {0}


def test_a_cache_that_cannot_be_written_names_the_variable(encoder, images, empty_cache):
    empty_cache.write_text("a file is in the way")
    with pytest.raises(MucilError, match="MUCIL_CACHE_DIR"):
        encoded(encoder, images)


def test_another_kind_of_features_is_cached_and_is_made_from_cached_tokens(encoder, images, empty_cache):
    brightest = Kind("brightest", lambda tokens: tokens[:, 1:].max(axis=1))
    tokens = encoded(encoder, images[:100])
    found = encoded(encoder, images, brightest)
    np.testing.assert_array_equal(found, encoded(encoder, images, brightest))
    np.testing.assert_array_equal(found[:100], tokens[:, 1:].max(axis=1))
    assert {image.loads for image in images} == {1}
    assert sum(len(np.load(path)) for path in empty_cache.rglob("tokens.npy")) == 100


def test_what_we_did_not_write_in_the_cache_is_never_deleted(encoder, images):
    expected = encoded(encoder, images)
    folder = FeatureCache(encoder.fingerprint).folder
    (shard,) = folder.glob("shard-*")
    (shard / "digests.txt").unlink()
    theirs = [folder / "shard-photos" / "a.jpg", folder / ".staging-area" / "a.jpg", shard / "notes.txt"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path.parent, (0, 0))
    np.testing.assert_array_equal(encoded(encoder, images), expected)
    assert all(path.exists() for path in theirs)
