"""The `Encoders` of image + text methods: one backbone that reads pixels and words together."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from mucil_jax.config.schema import Config
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.kinds import Kind
from mucil_jax.encoders.pair import Download, FrozenEncoders, Versions
from mucil_jax.encoders.text_families import load_tokenizer
from mucil_jax.encoders.weights import Params
from mucil_jax.errors import Message, Setting, UnsupportedError, listing
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.image_text import modalities, samples
from mucil_jax.methods.image_text.backbone import Backbone, load_backbone
from mucil_jax.methods.image_text.base import StreamMethod
from mucil_jax.methods.protocol import Examples, Known, Method, Predictor
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.wording import counted


class SampleEncoders:
    """Prepares images with their texts. A missing text is an empty one, and a long one is cut.

    `methods.inputs.Encoders` describes the members. Nothing is encoded ahead, because the backbone is being tuned.
    """

    reads_texts: ClassVar[bool] = True
    tunes_backbone: ClassVar[bool] = True

    def __init__(self, config: Config, method: Method) -> None:
        self.tuned: Params | None = None
        self._config = config
        self._method = method
        self._without_text: list[str] = []
        self._cut = 0

    @functools.cached_property
    def _backbone(self) -> Backbone:
        return self._method.backbone if isinstance(self._method, StreamMethod) else load_backbone(self._config)

    @property
    def token_shape(self) -> tuple[int, int]:
        words = self._config.data.text_tokens if self._backbone.tokenizer else 0
        return 1 + self._backbone.most_patches + words, self._backbone.spec.block.width

    def frozen(self) -> FrozenEncoders:
        raise UnsupportedError(
            f"{self._config.method} needs a text with each image, so it runs only as a benchmark: see "
            "docs/image-and-text.md. Its workdir has each test image's answer in predictions.jsonl."
        )

    def load(self) -> None:
        _ = self._backbone

    def versions(self) -> Versions:
        # The texts count by their token ids, in the samples' digests.
        config = self._config
        image_revision, text_revision = self._backbone.revisions
        whole = self._backbone.fingerprint
        with_modality = hashlib.sha256(json.dumps([whole, config.data.modality]).encode()).hexdigest()
        image_digest = with_modality if self._backbone.tokenizer else whole  # Alone, it is as other methods have it.
        return {
            "image": {"name": config.image_encoder.name, "revision": image_revision, "fingerprint": image_digest},
            "text": {"name": config.text_encoder.name, "revision": text_revision, "fingerprint": whole},
        }

    def anchors(self, phrases: Sequence[str]) -> np.ndarray:
        return np.zeros((len(phrases), 0), np.float32)

    def read(self, images: Sequence[ImageSource], texts: Mapping[str, str]) -> samples.Captioned:
        captioned, cut = samples.prepare(self._backbone, images, [texts.get(image.name, "") for image in images])
        self._cut += cut
        if texts:
            self._without_text += [image.name for image in images if image.name not in texts]
        return dataclasses.replace(captioned, modality=self._config.data.modality)

    def report_texts(self) -> dict[str, int]:
        if self._without_text:
            log.warning("These images have no text, and get an empty one: %s.", listing(self._without_text, 3))
        if self._cut:
            most = Setting("data.text_tokens")
            log.warning(
                Message(f"Cutting {counted(self._cut, 'text')} to ", most, f", {self._config.data.text_tokens}.")
            )
        return {"missing": len(self._without_text), "cut": self._cut}

    def encode(self, splits: Sequence[samples.Captioned], kind: Kind | None = None) -> None:
        return None

    def encoding_flops(self, splits: Sequence[samples.Captioned]) -> float:
        return 0.0

    def frozen_features(self, features: samples.Captioned) -> None:
        return None

    def final_measures(self, model: Any, known: Known, predictor: Predictor, test: Examples) -> dict[str, Any]:
        if self._config.data.modality != "both":
            return {}
        measures: dict[str, Any] = {"modalities": modalities.accuracy_alone(predictor, test.features, test.labels)}
        if isinstance(self._method, modalities.Masking):
            measures["masks"] = modalities.mask_examples(self._method.masker(model), test, known)
        return measures

    def downloads(self) -> list[Download]:
        image = self._config.image_encoder
        text = self._config.text_encoder

        def try_tokenizer() -> None:
            load_tokenizer(HubModel(text.name, text.revision, "text_encoder.name")).split(["a test"], 8)

        backbone = Download((image, text), f"the backbone {image.name}", self.load)
        tokenizer = Download((text, "tokenizer"), f"the tokenizer of {text.name}", try_tokenizer)
        return [backbone, tokenizer] if text.name else [backbone]
