"""The page gets an explanation and its maps from one encoding of the photo."""

import pytest

from mucil_jax.encoders import quick
from mucil_jax.runtime import parallel


@pytest.mark.skipif(not parallel.has_only_cpus(), reason="An accelerator answers through JAX.")
def test_an_explanation_with_its_maps_encodes_the_photo_once(serve, learner, colours, monkeypatch):
    encoded = []
    encode = quick.QuickStore._encode
    monkeypatch.setattr(quick.QuickStore, "_encode", lambda own, images: encoded.extend(images) or encode(own, images))
    shown = serve().post("/api/explain", files={"image": (colours / "test/red/00.png").read_bytes()}).json()
    assert all(shown["maps"][concept]["heat"] for concept in learner.classes["red"])
    assert shown["crops"][str(shown["explanation"]["evidence"][0]["motif"])][0].startswith("data:image/jpeg")
    assert len(encoded) == 1
