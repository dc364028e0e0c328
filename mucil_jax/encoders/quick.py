"""Encoding photos with ONNX Runtime, which on a CPU is quicker than JAX to start, and in 8 bits quicker to run.

The encoder's graph is written into the cache once. From then on neither JAX nor the checkpoint is needed.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.details import detailed
from mucil_jax.encoders.kinds import Kind, pool
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.protocols import Box, ImageEncoder, pixels_for
from mucil_jax.encoders.store import FeatureStore, require_finite
from mucil_jax.encoders.tuned import TunedEncoder
from mucil_jax.errors import DamagedError, ResourceError
from mucil_jax.files import folders
from mucil_jax.files.images import ImageSource, file_image
from mucil_jax.runtime import cluster, graphs, stopping, storage, telemetry

# With more error than this in an encoder's pooled features, it is not exported in 8 bits. DINOv2-small's is 0.14.
MOST_ERROR = 0.2

_GRAPH_VERSION = 5  # Raise it when `vision_graph.py` writes another graph, or its description changes.
_TRIAL_PHOTOS = 5
_IMAGES_AHEAD = 256  # The most tokens that wait in memory for a slower reader.


def _session(graph: bytes | Path) -> Any:
    """Loads a graph for one thread a photo, which keeps each photo's numbers in one core's cache."""
    import onnxruntime

    telemetry.turn_off()  # Again, for the Windows builds that heed no variable.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _written(encoder: ImageEncoder, int8: bool) -> bytes:
    from mucil_jax.encoders.vision_graph import VisionGraph  # It needs Flax, which is slow to import.

    network = VisionGraph.of(encoder, int8)
    assert network is not None
    graph = graphs.Graph()
    pixels = graph.input("pixels", np.uint8, [1, *[network.preprocessing.size] * 2, 3])
    count, width = encoder.token_shape
    graph.output("attended", network.attended(pixels.astype(np.float32)), np.float32, [1, count, width + 1])
    return graph.to_bytes()


def int8_error(encoder: ImageEncoder) -> float:
    """Measures the relative error that 8 bits give an encoder's pooled features, on photos from the package."""
    paths = [folders.entries(folder)[0] for folder in folders.subfolders(storage.RESOURCES / "photos" / "train")]
    photos = [encoder.preprocess(file_image(path, path.name).load())[None] for path in paths[:_TRIAL_PHOTOS]]
    exact, rough = (
        np.concatenate([pool(session.run(None, {"pixels": it})[0][..., :-1]) for it in photos], dtype=np.float32)
        for session in (_session(_written(encoder, int8)) for int8 in (False, True))
    )
    return float(np.nan_to_num(np.linalg.norm(rough - exact) / np.linalg.norm(exact), nan=1.0))


class QuickEncoder:
    """An `ImageEncoder` whose network is a graph in the cache. It is in 8 bits if `image_encoder.precision` is `int8`.

    Args:
        fingerprint: That of the encoder.
        config: Names it. If that is a folder and its files change, the encoder is loaded and checked again.
        load: Loads the encoder itself, and checks it. It is called only if the cache lacks the graph.
    """

    def __init__(self, fingerprint: str, config: ImageEncoderConfig, load: Callable[[], ImageEncoder]) -> None:
        self.fingerprint = fingerprint
        self._load = load
        self._is_int8 = config.precision == "int8"
        files = [it for it in sorted(storage.user_path(config.name).glob("*")) if it.is_file()]
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = hashlib.sha256(json.dumps([_GRAPH_VERSION, fingerprint, config.name, versions]).encode()).hexdigest()
        self._file = storage.cache_dir() / "graphs" / f"{key[:32]}.onnx"
        self._weights_file = self._file.with_suffix(".weights")
        self._unsaved = b""
        try:
            self._adopt(storage.read_json(self._file.with_suffix(".json")))
        except (DamagedError, LookupError, TypeError):
            self._write()

    def _adopt(self, facts: dict[str, Any]) -> None:
        self.preprocessing = Preprocessing(**facts["preprocessing"])
        self.token_shape: tuple[int, int] = tuple(facts["token_shape"])
        self._checksums = list(facts["checksums"])

    def _write(self) -> bytes:
        """Writes the graph and its weights, and then the file that describes them. Returns the graph, whole."""
        encoder = self._load()
        pretrained: Any = encoder.base if isinstance(encoder, TunedEncoder) else encoder
        graph = _written(encoder, self._is_int8)
        parts = graphs.with_weights_apart(graph, self._weights_file.name)
        facts = {
            "preprocessing": dataclasses.asdict(pretrained.preprocessing),
            "token_shape": encoder.token_shape,
            "checksums": [storage.checksum(part) for part in parts],
        }
        self._adopt(facts)
        self._unsaved = graph
        with contextlib.suppress(ResourceError), storage.cache_errors():  # Without a cache it is only slower.
            for file, part in zip((self._file, self._weights_file), parts, strict=True):
                with storage.staged(file) as staging:
                    staging.write_bytes(part)
            storage.write_json(self._file.with_suffix(".json"), facts)
            self._unsaved = b""
        return graph

    def _is_whole(self) -> bool:
        """Tells whether the graph's files are in the cache, undamaged."""
        try:
            found = [storage.checksum(np.memmap(file, mode="r")) for file in (self._file, self._weights_file)]
        except (OSError, ValueError):  # An empty file cannot be mapped.
            return False
        return found == self._checksums

    @functools.cached_property
    def session(self) -> Any:
        """The graph, loaded in ONNX Runtime. It is written again if it is missing or damaged."""
        return _session(self._unsaved or (self._file if self._is_whole() else self._write()))

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return self.preprocessing.pixels(image)

    def view(self, width: int, height: int) -> Box:
        return self.preprocessing.view(width, height)

    @property
    def draft_side(self) -> int:
        return self.preprocessing.draft_side

    @property
    def revision(self) -> str:
        return self._load().revision

    @property
    def params(self) -> Any:
        return self._load().params

    def apply(self, params: Any, pixels: Any) -> Any:
        return self._load().apply(params, pixels)


class QuickStore(FeatureStore):
    """Encodes photos with an encoder's graph."""

    def __init__(self, encoder: QuickEncoder, is_detailed: bool = False) -> None:
        super().__init__(encoder, is_detailed=is_detailed)
        self._quick = encoder

    def _encode(self, images: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yields each image's tokens. Each core decodes and encodes one image at a time."""
        session = self._quick.session

        def encode(image: ImageSource) -> np.ndarray:
            pixels = pixels_for(self._quick, image)[None]
            attended = require_finite(session.run(None, {"pixels": pixels})[0].astype(np.float16))
            return detailed(attended, pixels) if self.tokens.is_detailed else attended[..., :-1]

        threads = ThreadPoolExecutor(cluster.cores())
        try:
            for start in range(0, len(images), _IMAGES_AHEAD):
                for tokens in threads.map(encode, images[start : start + _IMAGES_AHEAD]):
                    stopping.check_cancelled()
                    yield tokens
        finally:
            threads.shutdown(cancel_futures=True)


class AnswerStore(QuickStore):
    """Encodes every photo afresh. The cache holds JAX's rounding, and what is in it must not decide a close call."""

    def read(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> np.ndarray:
        return np.concatenate([self.computed(kind, tokens) for tokens in self._encode(images)])

    def read_with_tokens(self, kind: Kind, images: Sequence[ImageSource], digests: Sequence[str]) -> list[np.ndarray]:
        parts = [(tokens, self.computed(kind, tokens)) for tokens in self._encode(images)]
        return [np.concatenate(own) for own in zip(*parts, strict=True)]
