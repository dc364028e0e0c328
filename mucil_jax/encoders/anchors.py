"""Text anchors: the frozen text encoder's vector for each concept and class name."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.protocols import TextEncoder
from mucil_jax.runtime import storage


def anchors(encoder: TextEncoder, phrases: Sequence[str]) -> Float[np.ndarray, "phrase width"]:
    """Returns the phrases' vectors, from the cache if this list was encoded before.

    Unit-length vectors are multiplied by sqrt(width). That gives them the scale of a LayerNorm's output, which other
    text encoders and all image tokens have.
    """
    key = hashlib.sha256(json.dumps([encoder.fingerprint, list(phrases)]).encode()).hexdigest()
    path = storage.cache_dir() / "anchors" / f"{key[:32]}.npz"
    try:
        with np.load(path) as saved:  # A zip file has a checksum.
            vectors = saved["vectors"]
    except Exception:  # Missing or damaged; the zip and NumPy parsers raise many types.
        vectors = np.asarray(encoder.encode(phrases), np.float32)
        with storage.cache_errors(), storage.staged(path) as staging, staging.open("wb") as stream:
            np.savez(stream, vectors=vectors)
    is_unit = np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    return vectors * np.float32(np.sqrt(vectors.shape[1])) if is_unit else vectors
