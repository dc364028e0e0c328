"""Encoding photos with ONNX Runtime, which on a CPU is quicker than JAX to start, and in 8 bits quicker to run.

The encoder's graphs are written into the cache once. From then on neither JAX nor the checkpoint is needed.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import Image

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.kinds import pool
from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.protocols import Box, ImageEncoder
from mucil_jax.encoders.store import FeatureStore, require_finite
from mucil_jax.encoders.tuned import TunedEncoder
from mucil_jax.errors import DamagedError, ResourceError
from mucil_jax.files import folders
from mucil_jax.files.images import EncodedImage, ImageSource, file_image
from mucil_jax.runtime import graphs, stopping, storage, telemetry
from mucil_jax.runtime.progress import log

# With more error than this in an encoder's pooled features, 8 bits are not used for it. DINOv2-small's is 0.14.
MOST_ERROR = 0.2

_GRAPH_VERSION = 2  # Raise it when `vision_graph.py` writes another graph.
_NARROWEST_FOR_INT8 = 128  # A narrower encoder is no quicker in 8 bits.
_TRIAL_PHOTOS = 5
_IMAGES_AHEAD = 256  # The most tokens that wait in memory for a slower reader.
# For answers in 8 bits, this share of the patches is also merged, if there are this many. docs/speed.md has the cost.
_MERGED = 3 / 16
_FEWEST_PATCHES_TO_MERGE = 196


def _session(graph: bytes) -> Any:
    """Loads a graph for one thread a photo, which keeps each photo's numbers in one core's cache."""
    import onnxruntime

    telemetry.turn_off()  # Again, for the Windows builds that heed no variable.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _written(encoder: ImageEncoder, int8: bool, merged: float = 0) -> bytes:
    from mucil_jax.encoders.vision_graph import VisionGraph  # It needs Flax, which is slow to import.

    network = VisionGraph.of(encoder, int8)
    assert network is not None
    graph = graphs.Graph()
    pixels = graph.input("pixels", np.uint8, [1, *[network.preprocessing.size] * 2, 3])
    graph.output("tokens", network.tokens(pixels.astype(np.float32), merged), np.float32, [1, *encoder.token_shape])
    return graph.to_bytes()


def int8_error(encoder: ImageEncoder) -> float:
    """Measures the relative error that 8 bits give an encoder's pooled features, on photos from the package."""
    return _error(encoder, _written(encoder, int8=False), _written(encoder, int8=True))


def _error(encoder: ImageEncoder, *both: bytes) -> float:
    paths = [folders.entries(folder)[0] for folder in folders.subfolders(storage.RESOURCES / "photos" / "train")]
    photos = [encoder.preprocess(file_image(path, path.name).load())[None] for path in paths[:_TRIAL_PHOTOS]]
    exact, rough = (
        np.concatenate([pool(session.run(None, {"pixels": it})[0]) for it in photos], dtype=np.float32)
        for session in map(_session, both)
    )
    return float(np.nan_to_num(np.linalg.norm(rough - exact) / np.linalg.norm(exact), nan=1.0))


class QuickEncoder:
    """An `ImageEncoder` whose network is in the cache: an exact graph, and perhaps a rough one in 8 bits.

    With `image_encoder.precision=int8`, the exact graph is in 8 bits itself, and learning uses it too.

    Args:
        fingerprint: That of the encoder.
        config: Names it. If that is a folder and its files change, the encoder is loaded and checked again.
        load: Loads the encoder itself, and checks it. It is called only if the cache lacks the graphs.

    Attributes:
        int8_error: See `int8_error`. It is 1 if there is no rough graph.
    """

    def __init__(self, fingerprint: str, config: ImageEncoderConfig, load: Callable[[], ImageEncoder]) -> None:
        self.fingerprint = fingerprint
        self._load = load
        self._is_int8 = config.precision == "int8"
        files = [it for it in sorted(storage.user_path(config.name).glob("*")) if it.is_file()]
        versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        key = hashlib.sha256(json.dumps([_GRAPH_VERSION, fingerprint, config.name, versions]).encode()).hexdigest()
        self._stem = storage.cache_dir() / "graphs" / key[:32]
        self._unsaved: dict[str, bytes] = {}
        self.session = functools.cache(lambda name: _session(self._graph(name)))
        try:
            self._adopt(storage.read_json(self._stem.with_suffix(".json")))
        except (DamagedError, LookupError, TypeError):
            self._write()

    def _adopt(self, facts: dict[str, Any]) -> None:
        self.preprocessing = Preprocessing(**facts["preprocessing"])
        self.token_shape: tuple[int, int] = tuple(facts["token_shape"])
        self.int8_error: float = facts["int8_error"]
        self._checks = dict(facts["checks"])

    def _write(self) -> dict[str, bytes]:
        """Writes the graphs, and then the file that describes them."""
        encoder = self._load()
        pretrained: Any = encoder.base if isinstance(encoder, TunedEncoder) else encoder
        written = {"exact": _written(encoder, self._is_int8)}
        error = 1.0
        if encoder.token_shape[1] >= _NARROWEST_FOR_INT8 and not self._is_int8:
            log.info("Preparing the encoder for quick answers. That is done once.")
            merged = _MERGED if encoder.token_shape[0] > _FEWEST_PATCHES_TO_MERGE else 0
            written["rough"] = _written(encoder, int8=True, merged=merged)
            error = _error(encoder, written["exact"], written["rough"])
        facts = {
            "preprocessing": dataclasses.asdict(pretrained.preprocessing),
            "token_shape": encoder.token_shape,
            "int8_error": error,
            "checks": {name: storage.checksum(graph) for name, graph in written.items()},
        }
        self._adopt(facts)
        self._unsaved = written
        with contextlib.suppress(ResourceError), storage.cache_errors():  # Without a cache it is only slower.
            for name, graph in written.items():
                with storage.staged(self._stem.with_suffix(f".{name}.onnx")) as staging:
                    staging.write_bytes(graph)
            storage.write_json(self._stem.with_suffix(".json"), facts)
            self._unsaved = {}
        return written

    def _graph(self, name: str) -> bytes:
        """Reads a graph, and writes it again if it is missing or damaged."""
        with contextlib.suppress(OSError):
            graph = self._unsaved.get(name) or self._stem.with_suffix(f".{name}.onnx").read_bytes()
            if storage.checksum(graph) == self._checks[name]:
                return graph
        return self._write()[name]

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return self.preprocessing.pixels(image)

    def view(self, width: int, height: int) -> Box:
        return self.preprocessing.view(width, height)

    @property
    def revision(self) -> str:
        return self._load().revision

    @property
    def params(self) -> Any:
        return self._load().params

    def apply(self, params: Any, pixels: Any) -> Any:
        return self._load().apply(params, pixels)


class QuickStore(FeatureStore):
    """Encodes photos with an encoder's graphs. Answers read what learning has cached, and add nothing to the cache.

    Args:
        encoder: The graphs.
        is_rough: Whether it uses the rough graph, and decodes a large JPEG at a smaller scale.
        is_for_learning: Whether the cache is filled with what it computes.
    """

    def __init__(self, encoder: QuickEncoder, is_rough: bool = False, is_for_learning: bool = False) -> None:
        super().__init__(encoder)
        self._repairs_cache = is_for_learning
        self._graphs = encoder
        self._is_rough = is_rough

    def _encode(self, images: Sequence[ImageSource]) -> Iterator[np.ndarray]:
        """Yields each image's tokens. Each core decodes and encodes one image at a time."""
        session = self._graphs.session("rough" if self._is_rough else "exact")
        preprocessing = self._graphs.preprocessing

        def encode(image: ImageSource) -> np.ndarray:
            if self._is_rough and isinstance(image, EncodedImage):
                picture = image.load(shortest_side=preprocessing.resize)
            else:
                picture = image.load()
            return require_finite(
                session.run(None, {"pixels": preprocessing.pixels(picture)[None]})[0].astype(np.float16)
            )

        threads = ThreadPoolExecutor(
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        try:
            for start in range(0, len(images), _IMAGES_AHEAD):
                for tokens in threads.map(encode, images[start : start + _IMAGES_AHEAD]):
                    stopping.check_cancelled()
                    yield tokens
        finally:
            threads.shutdown(cancel_futures=True)
