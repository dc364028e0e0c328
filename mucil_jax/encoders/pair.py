"""A model's frozen image and text encoders: loading them, and checking that they are the ones it was trained with."""

import contextlib
import copy
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from mucil_jax.config.schema import Config, TextEncoderConfig
from mucil_jax.encoders.anchors import anchors
from mucil_jax.encoders.features import Features
from mucil_jax.encoders.kinds import POOLED, TOKENS, Kind
from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder
from mucil_jax.encoders.quick import AnswerStore, QuickEncoder, QuickStore
from mucil_jax.encoders.registry import (
    is_plug_in,
    load_image_encoder,
    load_text_encoder,
    plug_in_of,
    register_image_encoder,
)
from mucil_jax.encoders.slots import Slot, Version
from mucil_jax.encoders.store import FeatureStore, Twin, cache_keys
from mucil_jax.encoders.tuned import TunedEncoder, tuned_fingerprint
from mucil_jax.encoders.weights import Params
from mucil_jax.errors import UnsupportedError
from mucil_jax.files.images import ImageSource
from mucil_jax.runtime import cluster, graphs, parallel
from mucil_jax.runtime.deferred import jax

Versions = Mapping[str, Version]  # By role: "image" or "text".


@dataclasses.dataclass(frozen=True)
class Download:
    """Something that a run needs. Those with one `key` are the same thing, and `load` fetches and tries it."""

    key: object
    name: str
    load: Callable[[], object]


class FrozenEncoders:
    """The encoders that a config names. Each is loaded when it is first needed.

    Args:
        config: Names them.
        kind: The features that the method takes.
        expected: What a saved model was trained with. An encoder with another fingerprint is refused.
        tuned: Weights that replace some of the image encoder's, or are added to them.
    """

    reads_texts: ClassVar[bool] = False
    tunes_backbone: ClassVar[bool] = False

    def __init__(
        self, config: Config, kind: Kind, expected: Versions | None = None, tuned: Params | None = None
    ) -> None:
        self.kind = kind
        self.tuned = tuned
        self._config = config
        self._expected = dict(expected or {})
        load_image = functools.partial(load_image_encoder, config.image_encoder)
        load_text = functools.partial(self._load_text, config.text_encoder)
        self._image = Slot("image", config.image_encoder.name, load_image, self._expected.get("image"))
        self._text = Slot("text", config.text_encoder.name, load_text, self._expected.get("text"))
        self._anchors: dict[str, np.ndarray] = {}
        self._store: FeatureStore | None = None
        self._quick: QuickEncoder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a cluster's worker have a copy. It loads the weights itself, and refuses others than these."""
        revision = self._image.version["revision"] if self._image.version else self.image.revision
        own = dataclasses.replace(self._config.image_encoder, revision=revision)
        config = dataclasses.replace(self._config, image_encoder=own)
        return _copy, (type(self), plug_in_of(own), config, self.kind, self.versions(), self.tuned)

    @staticmethod
    def _load_text(config: TextEncoderConfig) -> TextEncoder:
        return load_text_encoder(config)

    def frozen(self) -> Self:
        return self

    def with_tuned(self, weights: Params) -> Self:
        """Returns these encoders with tuned weights in the image encoder."""
        encoders = type(self)(self._config, self.kind, self._expected, weights)
        encoders._image.reuse(self._image)
        encoders._text.reuse(self._text)
        return encoders

    def reuse(self, earlier: "FrozenEncoders") -> None:
        """Takes over what `earlier` has loaded and compiled, where the fingerprints show it to be the same."""
        if "text" in self._expected:
            self._text.reuse(earlier._text)
        if "image" not in self._expected:
            return
        self._image.reuse(earlier._image)
        if earlier._quick and earlier._quick.fingerprint == self._fingerprint:
            self._quick = earlier._quick
        if earlier._store and earlier._store.encoder.fingerprint == self._fingerprint and earlier.kind == self.kind:
            self._store = earlier._store

    def unload_text(self) -> None:
        """Lets go of the text encoder, which answering does not need. It is loaded again at its next use."""
        self._text.unload()

    @property
    def image(self) -> ImageEncoder:
        """The pretrained image encoder, without any tuned weights."""
        return self._image.get()

    @property
    def text(self) -> TextEncoder:
        return self._text.get()

    def tuned_image(self) -> ImageEncoder:
        """Returns the image encoder with its tuned weights, if there are any."""
        return _with_weights(self._image, self.tuned)

    @functools.cached_property
    def _fingerprint(self) -> str:
        """That of `tuned_image`. A saved model gives it without loading the encoder."""
        base = self._expected["image"]["fingerprint"] if "image" in self._expected else self.image.fingerprint
        return tuned_fingerprint(base, self.tuned)

    def _graph(self) -> QuickEncoder:
        if self._quick is None:
            # The graph outlives these encoders, and `self.tuned_image` would make it hold them all.
            load = functools.partial(_with_weights, self._image, self.tuned)
            self._quick = QuickEncoder(self._fingerprint, self._config.image_encoder, load)
        return self._quick

    @property
    def _is_int8(self) -> bool:
        config = self._config.image_encoder
        return config.precision == "int8" and not is_plug_in(config)

    @property
    def store(self) -> FeatureStore:
        """Encodes images, with the tuned weights if there are any."""
        if self._store is None and self._is_int8:
            graphs.require_installed("An image encoder in 8 bits")
            self._store = QuickStore(self._graph(), self.kind.is_detailed)
        elif self._store is None:
            self._store = FeatureStore(self.tuned_image(), self._config.train.micro_batch_size, self.kind.is_detailed)
        if cluster.is_on() and self._store.twin is None:
            self._store.twin = Twin(functools.partial(getattr, copy.copy(self), "store"), self.suits_gpus)
        return self._store

    @property
    def suits_gpus(self) -> bool:
        """Whether a cluster's worker, which has the packages that are here, would encode on its GPU."""
        return not self._is_int8 and importlib.util.find_spec("jax_plugins") is not None

    def store_for_answers(self) -> FeatureStore:
        """Returns what encodes photos for all of a saved model's answers: ONNX Runtime on a CPU, or else `store`."""
        if "image" in self._expected and self._answers_by_graph():
            return AnswerStore(self._graph(), self.kind.is_detailed)
        return self.store

    def _answers_by_graph(self) -> bool:
        return not is_plug_in(self._config.image_encoder) and graphs.is_installed() and parallel.has_only_cpus()

    def prepare_answers(self) -> None:
        """Writes the encoder's graph if the cache lacks it, so that the first answer need not load JAX for that."""
        if self._answers_by_graph():
            with contextlib.suppress(UnsupportedError):  # It is too large, which does not stop it from learning.
                self._graph()

    def load(self) -> None:
        """Loads both now, so that a mistake in either is found before any slow work."""
        _ = self.text, self.image, self.store

    @property
    def token_shape(self) -> tuple[int, int]:
        return self.image.token_shape

    def versions(self) -> Versions:
        """Describes each encoder for saving. One that was not needed keeps the description that it had."""
        versions = {"image": self._image.version, "text": self._text.version}
        return {role: version for role, version in versions.items() if version}

    def anchors(self, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
        """Returns each phrase's text anchor. It remembers them, so asking for all at first saves later passes."""
        if new := [phrase for phrase in phrases if phrase not in self._anchors]:
            self._anchors.update(zip(new, anchors(self.text, new), strict=True))
        return np.stack([self._anchors[phrase] for phrase in phrases]) if phrases else np.zeros((0, 0), np.float32)

    def read(self, images: Sequence[ImageSource], texts: Mapping[str, str]) -> Features:
        """Checks the images, and returns their features. Nothing is encoded yet, and `texts` are not used."""
        return Features(self.store, self.kind, images, self.store.digests(images))

    def method_input(self, images: Sequence[ImageSource], features: np.ndarray) -> np.ndarray:
        """Returns what the method takes for some images, given their features of `kind`."""
        return features

    def report_texts(self) -> None:
        """Has nothing to report, since no texts are read."""

    @functools.cached_property
    def cached_kind(self) -> Kind:
        """What the cache keeps of each image."""
        return POOLED if self.kind == TOKENS and not self._config.image_encoder.cache else self.kind

    def encode(self, splits: Sequence[Features], kind: Kind | None = None) -> None:
        """Fills the cache with the method's input, or with another kind of features."""
        images = [image for split in splits for image in split.images]
        digests = [digest for split in splits for digest in split.digests]
        self.store.fill(kind or self.cached_kind, images, digests)

    def encoding_flops(self, splits: Sequence[Features]) -> float:
        """Estimates the arithmetic that `encode` has left to do."""
        weights = sum(leaf.size for leaf in jax.tree.leaves(self.image.params))
        keys = [key for split in splits for key in cache_keys(split.images, split.digests)]
        missing = self.store.missing(self.cached_kind, keys)
        cost = 1.0 if self._is_int8 else 2.0  # Products in 8 bits are about twice as quick.
        return cost * weights * self.token_shape[0] * missing

    def frozen_features(self, features: Features) -> Float[np.ndarray, "image 2 width"]:
        """Returns the features on which unfamiliar images are told."""
        return features.pooled()

    def final_measures(self, *_: object) -> dict[str, Any]:
        """Has no measures of its own."""
        return {}

    def downloads(self) -> list[Download]:
        image = self._config.image_encoder
        text = self._config.text_encoder
        return [
            Download(image, f"the image encoder {image.name}", lambda: self.image),
            Download(text, f"the text encoder {text.name}", lambda: self.text.encode(["a test"])),
        ]


def _copy(kind: type[FrozenEncoders], plug_in: Any, config: Config, *arguments: Any) -> FrozenEncoders:
    if plug_in and not is_plug_in(config.image_encoder):
        load = functools.partial(plug_in)
        vars(load)["code_version"] = "a copy"  # Or registering would parse all of its caller's package, which is Ray.
        register_image_encoder(config.image_encoder.name, load)
    return kind(config, *arguments)


def _with_weights(image: Slot[ImageEncoder], tuned: Params | None) -> ImageEncoder:
    return TunedEncoder(image.get(), tuned) if tuned else image.get()
