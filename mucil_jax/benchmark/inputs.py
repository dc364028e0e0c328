"""All that a run reads: its benchmark, encoders and encoded images."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mucil_jax.benchmark.protocol import Benchmark, load_benchmark
from mucil_jax.config.schema import Config
from mucil_jax.datasets.dataset import Parts, Split
from mucil_jax.encoders.anchors import anchors
from mucil_jax.encoders.cache import Kind
from mucil_jax.encoders.features import Features, FeatureStore
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.errors import listing
from mucil_jax.methods.abilities import Locating, TakesBareClasses
from mucil_jax.methods.image_text import samples
from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.image_text.base import StreamMethod
from mucil_jax.methods.protocol import Examples, Known, Method
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def benchmark_for(config: Config, method: Method) -> Benchmark:
    return load_benchmark(config, isinstance(method, TakesBareClasses), with_texts=method.input == "samples")


class Inputs:
    """Building it finds every mistake that can be found cheaply. The long work waits for `encode`.

    Attributes:
        token_shape: (tokens, width) of one image as the method's network sees it.
        texts: How many images lack a text or had theirs cut short; None for a method that reads no texts.
    """

    train: Examples
    validation: Examples
    test: Examples
    token_shape: tuple[int, int]
    parts: Parts | None = None
    texts: dict[str, int] | None = None

    def __init__(self, config: Config, method: Method) -> None:
        self._config, self.benchmark = config, benchmark_for(config, method)

    def _read(self, survey: Callable[[Split], Any]) -> None:
        config, benchmark, devices = self._config, self.benchmark, parallel.describe_devices()
        log.info("Device: %d x %s", len(devices), devices[0])
        log.info("Image encoder: %s (%d tokens of width %d)", config.image_encoder.name, *self.token_shape)
        log.info("Text encoder: %s", config.text_encoder.name)
        log.info(
            "Data: %s; %d classes in %d experiences, %d concepts, %d training and %d %s images",
            *(config.data.name, len(benchmark.classes), len(benchmark.experiences), len(benchmark.bank.concepts)),
            *(len(benchmark.train), len(benchmark.test), config.data.score_on),
        )
        self.train, self.validation = (
            Examples(survey(it), it.labels) for it in (benchmark.train, benchmark.validation)
        )
        is_held_out = benchmark.test is benchmark.validation
        self.test = self.validation if is_held_out else Examples(survey(benchmark.test), benchmark.test.labels)

    def encoding_flops(self) -> float:
        """Roughly the arithmetic that `encode` has left to do."""
        return 0.0

    def encode(self) -> None:
        """Does the work on the images that is the same in every epoch."""

    def _anchors(self) -> Sequence[np.ndarray]:
        """Of all the classes, and of all the concepts."""
        return np.zeros((len(self.benchmark.classes), 0), np.float32), np.zeros((0, 0), np.float32)

    def _versions(self) -> tuple[tuple[str, str], tuple[str, str]]:
        """The revision and fingerprint of the image encoder, and of the text encoder."""
        raise NotImplementedError

    def known(self, experience: int) -> Known:
        """The classes and concepts up to and including that experience."""
        bank, classes = self.benchmark.bank, self.benchmark.experiences[experience].stop
        concepts, (class_anchors, concept_anchors) = bank.known(classes), self._anchors()
        return Known(
            self.benchmark.classes[:classes],
            bank.concepts[:concepts],
            bank.matrix[:classes, :concepts],
            class_anchors[:classes],
            concept_anchors[:concepts],
        )

    def encoders(self) -> dict[str, dict[str, str]]:
        names = {"image": self._config.image_encoder.name, "text": self._config.text_encoder.name}
        return {
            role: {"name": name, "revision": revision, "fingerprint": fingerprint}
            for (role, name), (revision, fingerprint) in zip(names.items(), self._versions(), strict=True)
        }

    def content(self) -> dict[str, str]:
        """A digest of each input, whatever its path."""
        benchmark = self.benchmark
        splits = {"training images": self.train, "validation images": self.validation, "test images": self.test}
        return {
            "classes and their order": _digest(benchmark.classes, benchmark.phrases),
            "concepts": _digest(benchmark.bank.concepts, np.argwhere(benchmark.bank.matrix).tolist()),
            **{name: _digest(list(it.features.digests), it.labels.tolist()) for name, it in splits.items()},
            **{f"{role} encoder": encoder["fingerprint"] for role, encoder in self.encoders().items()},
        }


class _EncodedInputs(Inputs):
    """For a method on a frozen encoder's outputs."""

    def __init__(self, config: Config, method: Method, kind: Kind) -> None:
        super().__init__(config, method)
        is_located = config.eval.concepts and isinstance(method, Locating)
        self.parts = self.benchmark.parts() if is_located and self.benchmark.parts else None
        self._text_encoder = load_text_encoder(config.text_encoder)
        self._store = store = FeatureStore(load_image_encoder(config.image_encoder), config.train.micro_batch_size)
        self._cached_kind: Kind = kind if config.image_encoder.cache else "pooled"
        self.token_shape = store.encoder.token_shape
        self._read(lambda split: Features(store, kind, split.images, store.survey(split.images)))
        splits = [examples.features for examples in (self.train, self.validation, self.test)]
        self._images, self._digests = [i for it in splits for i in it.images], [d for it in splits for d in it.digests]

    def encoding_flops(self) -> float:
        weights = sum(leaf.size for leaf in jax.tree.leaves(self._store.encoder.params))
        return 2.0 * weights * self.token_shape[0] * self._store.missing(self._cached_kind, self._digests)

    def encode(self) -> None:
        if self.parts and self._config.image_encoder.cache:  # Heat maps need tokens, whatever the method learns from.
            self._store.fill("tokens", self.test.features.images, self.test.features.digests)
        self._store.fill(self._cached_kind, self._images, self._digests)

    def _anchors(self) -> Sequence[np.ndarray]:
        phrases, concepts = self.benchmark.phrases, self.benchmark.bank.concepts
        return np.split(anchors(self._text_encoder, [*phrases, *concepts]), [len(phrases)])

    def _versions(self) -> tuple[tuple[str, str], tuple[str, str]]:
        image, text = self._store.encoder, self._text_encoder
        return (image.revision, image.fingerprint), (text.revision, text.fingerprint)


class _SampleInputs(Inputs):
    """For a method that tunes a model on pixels and text. A missing text is an empty one, and a long one is cut."""

    def __init__(self, config: Config, method: Method) -> None:
        super().__init__(config, method)
        self._backbone = backbone = method.backbone if isinstance(method, StreamMethod) else load_backbone(config)
        self.token_shape = 1 + backbone.most_patches + config.data.text_tokens, backbone.spec.block.width
        texts, missing, cut = self.benchmark.texts, list[str](), list[int]()

        def survey(split: Split) -> samples.Captioned:
            found, count = samples.survey(backbone, split.images, [texts.get(it.name, "") for it in split.images])
            missing.extend(image.name for image in split.images if texts and image.name not in texts)
            cut.append(count)
            return dataclasses.replace(found, modality=config.data.modality)

        self._read(survey)
        self.texts = {"missing": len(missing), "cut": sum(cut)}
        if missing:
            log.warning("These images have no text, and get an empty one: %s.", listing(missing, 3))
        if sum(cut):
            log.warning("Cutting %s to data.text_tokens, %d.", counted(sum(cut), "text"), config.data.text_tokens)

    def _versions(self) -> tuple[tuple[str, str], tuple[str, str]]:
        # The texts count by their token ids, in the samples' digests.
        (image, text), whole = self._backbone.revisions, self._backbone.fingerprint
        return (image, _digest(whole, self._config.data.modality)), (text, whole)


def load_inputs(config: Config, method: Method) -> Inputs:
    return _SampleInputs(config, method) if method.input == "samples" else _EncodedInputs(config, method, method.input)
