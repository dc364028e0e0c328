"""Photos as the default method sees them, from the feature cache, for benchmarks that fit it many times."""

from collections.abc import Sequence
from pathlib import Path

from mucil_jax.encoders.features import Features
from mucil_jax.files.listing import unlabelled
from mucil_jax.methods.votes.regions import REGIONS
from mucil_jax.model.components import Components
from mucil_jax.model.settings import given_settings, model_config


def features_of(paths: Sequence[Path]) -> Features:
    """Encodes those photos that the cache lacks."""
    store = Components.of(model_config(given_settings({"method": "region_votes"}), None), None).encoders.frozen().store
    images = [photo.image for photo in unlabelled(paths)]
    digests = store.digests(images)
    store.fill(REGIONS, images, digests)
    return Features(store, REGIONS, images, digests)
