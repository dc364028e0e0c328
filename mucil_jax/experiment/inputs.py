"""All that a run reads: its benchmark, encoders and encoded images."""

import functools
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from mucil_jax import parallel
from mucil_jax.config.schema import Config
from mucil_jax.console import log
from mucil_jax.data.benchmark import load_benchmark
from mucil_jax.data.dataset import Split
from mucil_jax.encoders.anchors import anchors
from mucil_jax.encoders.cache import Kind
from mucil_jax.encoders.features import Features, FeatureStore
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.methods.abilities import Locating, TakesBareClasses
from mucil_jax.methods.protocol import Examples, Known, Method


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Inputs:
    """Building it finds every mistake that can be found cheaply. The long work waits for `encode`."""

    def __init__(self, config: Config, method: Method) -> None:
        self._config, self._kind = config, method.input
        self.benchmark = benchmark = load_benchmark(config, allow_bare=isinstance(method, TakesBareClasses))
        is_located = config.eval.concepts and isinstance(method, Locating)
        self.parts = benchmark.parts() if is_located and benchmark.parts else None
        self._text_encoder = load_text_encoder(config.text_encoder)
        self.store = FeatureStore(load_image_encoder(config.image_encoder))
        self._announce()
        self.train, self.validation = self._survey(benchmark.train), self._survey(benchmark.validation)
        self.test = self.validation if benchmark.test is benchmark.validation else self._survey(benchmark.test)

    def _announce(self) -> None:
        config, benchmark, devices = self._config, self.benchmark, parallel.describe_devices()
        log.info("Device: %d x %s", len(devices), devices[0])
        tokens, width = self.store.encoder.token_shape
        log.info("Image encoder: %s (%d tokens of width %d)", config.image_encoder.name, tokens, width)
        log.info("Text encoder: %s", config.text_encoder.name)
        log.info(
            "Data: %s; %d classes in %d experiences, %d concepts, %d training and %d %s images",
            *(config.data.name, len(benchmark.classes), len(benchmark.experiences), len(benchmark.bank.concepts)),
            *(len(benchmark.train), len(benchmark.test), config.data.score_on),
        )

    def _survey(self, split: Split) -> Examples:
        return Examples(Features(self.store, self._kind, split.images, self.store.survey(split.images)), split.labels)

    @property
    def _cached_kind(self) -> Kind:
        return self._kind if self._config.image_encoder.cache else "pooled"

    def _all_features(self) -> Sequence[Features]:
        return [examples.features for examples in (self.train, self.validation, self.test)]

    def images_to_encode(self) -> int:
        return self.store.missing(self._cached_kind, [d for part in self._all_features() for d in part.digests])

    def encode(self) -> None:
        if self.parts and self._config.image_encoder.cache:  # Heat maps need tokens, whatever the method learns from.
            self.store.fill("tokens", self.test.features.images, self.test.features.digests)
        splits = self._all_features()
        images, digests = [i for it in splits for i in it.images], [d for it in splits for d in it.digests]
        self.store.fill(self._cached_kind, images, digests)

    @functools.cached_property
    def _anchors(self) -> list[np.ndarray]:
        phrases, concepts = self.benchmark.phrases, self.benchmark.bank.concepts
        return np.split(anchors(self._text_encoder, [*phrases, *concepts]), [len(phrases)])

    def known(self, experience: int) -> Known:
        """The classes and concepts up to and including that experience."""
        bank, classes = self.benchmark.bank, self.benchmark.experiences[experience].stop
        concepts, (class_anchors, concept_anchors) = bank.known(classes), self._anchors
        return Known(
            self.benchmark.classes[:classes],
            bank.concepts[:concepts],
            bank.matrix[:classes, :concepts],
            class_anchors[:classes],
            concept_anchors[:concepts],
        )

    def encoders(self) -> dict[str, dict[str, str]]:
        named: dict[str, Any] = {
            "image": (self._config.image_encoder.name, self.store.encoder),
            "text": (self._config.text_encoder.name, self._text_encoder),
        }
        return {
            role: {"name": name, "revision": encoder.revision, "fingerprint": encoder.fingerprint}
            for role, (name, encoder) in named.items()
        }

    def content(self) -> dict[str, str]:
        """A digest of each input, whatever its path."""
        benchmark = self.benchmark
        splits = {"training images": self.train, "validation images": self.validation, "test images": self.test}
        return {
            "classes and their order": _digest(benchmark.classes, benchmark.phrases),
            "concepts": _digest(benchmark.bank.concepts, np.argwhere(benchmark.bank.matrix).tolist()),
            **{name: _digest(list(it.features.digests), it.labels.tolist()) for name, it in splits.items()},
            "image encoder": self.store.encoder.fingerprint,
            "text encoder": self._text_encoder.fingerprint,
        }
