"""A model's settings, and the method and encoders that they name."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mucil_jax.benchmark.workdir import with_absolute_paths
from mucil_jax.config.resolving import OPERATIONAL_KEYS, flatten
from mucil_jax.config.schema import Config
from mucil_jax.encoders.anchors import anchors
from mucil_jax.encoders.cache import Kind
from mucil_jax.encoders.features import FeatureStore, refuse_damaged
from mucil_jax.encoders.protocols import TextEncoder
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.errors import MucilError
from mucil_jax.files.photos import Photo
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.runtime.progress import log

# docs/results.md has the measurements behind these.
_DEFAULTS = {
    "method": "ridge_cbm",
    "text_encoder.name": "sentence-transformers/all-MiniLM-L6-v2",
    "model.width": 128,
    "model.heads": 2,
    "model.hidden": 384,
    "model.cls_token": False,
    "model.logit_scale": 2 / 128**0.5,
}
_IMAGE_ENCODER = {
    "image_encoder.name": "facebook/dinov2-small",
    "image_encoder.size": 224,
    "image_encoder.resize": "bicubic",
}
# An encoder may move, because it is known by its weights.
_MOVABLE = OPERATIONAL_KEYS | {"image_encoder.name", "text_encoder.name"}
_BENCHMARKS_ONLY = ("data.", "eval.", "num_experiences", "train.keep")


def _settings(given: Mapping[str, Any], checkpoint: Checkpoint | None) -> Config:
    for key in given:
        if key.startswith(_BENCHMARKS_ONLY):
            raise MucilError(f"{key} is a setting of benchmarks, and has no effect on a model. Leave it out.")
    if checkpoint is None:
        is_other = given.get("image_encoder.name") not in (None, _IMAGE_ENCODER["image_encoder.name"])
        return resolve_config(
            with_absolute_paths(resolve_config(_DEFAULTS | ({} if is_other else _IMAGE_ENCODER) | dict(given)))
        )
    saved = flatten(checkpoint.config)
    if given.get("method", saved["method"]) != saved["method"]:
        raise MucilError(f"This model's method is {saved['method']}, and cannot change. Learn a new model instead.")
    wanted = flatten(with_absolute_paths(resolve_config(saved | dict(given))))
    for key in sorted(given.keys() - _MOVABLE):
        if wanted[key] != saved.get(key):
            raise MucilError(f"This model's {key} is {saved.get(key)!r}, and cannot change. Learn a new model instead.")
    for role, used in checkpoint.encoders.items():
        if wanted[f"{role}_encoder.name"] == saved[f"{role}_encoder.name"]:
            wanted[f"{role}_encoder.revision"] = used["revision"]
    return resolve_config(wanted)


class Tools:
    """`checkpoint` is the model so far, if there is one. Encoders are loaded when they are first needed."""

    def __init__(self, given: Mapping[str, Any], checkpoint: Checkpoint | None) -> None:
        self.config = _settings(given, checkpoint)
        self.method = METHODS[self.config.method](self.config)
        if self.method.input == "samples":
            raise MucilError(
                f"{self.config.method} needs a text with each image, so it runs only as a benchmark: see "
                "docs/image-and-text.md. Its workdir has each test image's answer in predictions.jsonl."
            )
        self.kind: Kind = self.method.input
        self.encoders = dict(checkpoint.encoders) if checkpoint else {}

    def _use(self, role: str, name: str, encoder: Any) -> None:
        if role in self.encoders and self.encoders[role]["fingerprint"] != encoder.fingerprint:
            raise MucilError(
                f"The {role} encoder {name} has changed since this model was trained: its weights or its settings "
                f"differ. Put the old one back, or name a copy of it with `{role}_encoder.name`."
            )
        self.encoders[role] = {"name": name, "revision": encoder.revision, "fingerprint": encoder.fingerprint}

    @functools.cached_property
    def store(self) -> FeatureStore:
        encoder = load_image_encoder(self.config.image_encoder)
        self._use("image", self.config.image_encoder.name, encoder)
        return FeatureStore(encoder, self.config.train.micro_batch_size)

    @functools.cached_property
    def text_encoder(self) -> TextEncoder:
        encoder = load_text_encoder(self.config.text_encoder)
        self._use("text", self.config.text_encoder.name, encoder)
        return encoder

    def anchors(self, phrases: Sequence[str]) -> np.ndarray:
        return anchors(self.text_encoder, phrases)

    def readable(self, photos: Sequence[Photo], skip_damaged: bool) -> tuple[list[Photo], list[str]]:
        """The photos that can be read, and their digests."""
        found = self.store.inspect([photo.image for photo in photos])
        if not skip_damaged:
            refuse_damaged(found, *["To go on without them, add --skip-damaged."] * (len(photos) > 1))
        for error in found:
            if isinstance(error, MucilError):
                log.warning("%s Skipping it.", error)
        good = [(photo, digest) for photo, digest in zip(photos, found, strict=True) if isinstance(digest, str)]
        if photos and not good:
            raise MucilError("None of the images can be read.")
        return [photo for photo, _ in good], [digest for _, digest in good]
