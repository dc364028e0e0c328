"""An image encoder with tuned weights, which replace some of its own or are added to them."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator

import numpy as np
from PIL import Image

from mucil_jax.encoders.protocols import Box, Cropping, Drafting, ImageEncoder, Network, attending
from mucil_jax.encoders.weights import Params


def merged(params: Params, weights: Params) -> Params:
    """Returns nested dicts of parameters with `weights` in place of theirs, or beside them."""
    return params | {
        name: merged(params.get(name, {}), own) if isinstance(own, dict) else own for name, own in weights.items()
    }


def tuned_fingerprint(base: str, weights: Params | None) -> str:
    """Returns the fingerprint of an encoder with tuned weights, from its own. It needs neither the encoder nor JAX."""
    if not weights:
        return base
    digest = hashlib.sha256(base.encode())
    for name, array in _named_arrays(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _named_arrays(weights: Params, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, own in sorted(weights.items()):
        if isinstance(own, dict):
            yield from _named_arrays(own, f"{prefix}{name}/")
        else:
            yield prefix + name, own


@dataclasses.dataclass(frozen=True, eq=False)
class TunedEncoder:
    """An `ImageEncoder` with a fingerprint of its own, so that it never shares cached features with `base`.

    Attributes:
        base: The pretrained encoder, whose parameters are nested dicts.
        weights: The parameters that differ from it, nested in the same way.
    """

    base: ImageEncoder
    weights: Params

    @property
    def revision(self) -> str:
        return self.base.revision

    @functools.cached_property
    def fingerprint(self) -> str:
        return tuned_fingerprint(self.base.fingerprint, self.weights)

    @property
    def token_shape(self) -> tuple[int, int]:
        return self.base.token_shape

    @functools.cached_property
    def params(self) -> Params:
        return merged(self.base.params, self.weights)

    def preprocess(self, image: Image.Image) -> np.ndarray:
        return self.base.preprocess(image)

    def view(self, width: int, height: int) -> Box:
        return self.base.view(width, height) if isinstance(self.base, Cropping) else (0, 0, width, height)

    @property
    def draft_side(self) -> int:
        return self.base.draft_side if isinstance(self.base, Drafting) else 0

    @property
    def apply(self) -> Network:
        return self.base.apply

    @property
    def attend(self) -> Network:
        return attending(self.base)
