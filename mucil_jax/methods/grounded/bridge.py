"""The bridge: a linear map from the image encoder's patches into SigLIP's space, fitted on a few photos that both saw.

Through it any sentence has a map, and SigLIP's image tower is not needed again.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.details import Detailed, plain
from mucil_jax.methods.grounded.sketches import Regions, cluster
from mucil_jax.nn.vectors import unit_length

Taught = Float[np.ndarray, "image 1+cluster teacher_width"]  # SigLIP's embedding of a photo, and of each cluster.

# The patches' penalty is this times the square root of the number of photos. That keeps the maps' height steady.
_PATCH_PENALTY = 0.007
_WHOLE_PENALTY = 0.3
# Each of SigLIP's patches also describes the whole photo, which lights up the background. This much of that is removed.
_LEAK = 0.5


class Bridge(NamedTuple):
    """Predicts SigLIP's embeddings, less their means.

    Attributes:
        patch: Maps a patch.
        patch_mean: The mean of SigLIP's patches.
        whole: Maps `Regions.whole`, less `whole_mean`, to the embedding of the whole photo.
        whole_mean: The mean of `Regions.whole`.
    """

    patch: Float[np.ndarray, "width teacher_width"]
    patch_mean: Float[np.ndarray, " teacher_width"]
    whole: Float[np.ndarray, "2*width teacher_width"]
    whole_mean: Float[np.ndarray, " 2*width"]


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float, weights: np.ndarray | None = None) -> np.ndarray:
    """Fits a weighted ridge regression with no intercept."""
    weighted = inputs if weights is None else inputs * weights[:, None]
    gram = (weighted.T @ inputs).astype(np.float64) + penalty * np.eye(inputs.shape[1])
    return np.linalg.solve(gram, weighted.T @ targets).astype(np.float32)


def resampling(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Returns the matrix that takes a square grid of `old` patches to one of `new`, bilinearly."""
    old_side = math.isqrt(old)
    new_side = math.isqrt(new)
    centres = np.clip((np.arange(new_side) + 0.5) * old_side / new_side - 0.5, 0, old_side - 1)
    along = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(old_side)))
    return np.kron(along, along).astype(np.float32)


def by_cluster(tokens: Detailed, teacher_tokens: np.ndarray) -> Taught:
    """Averages SigLIP's patches over the clusters of each photo's sketch."""
    onto_patches = resampling(teacher_tokens.shape[1] - 1, tokens.shape[1] - 1)
    taught = unit_length(teacher_tokens.astype(np.float32))
    averaging, _ = cluster(plain(tokens)[:, 1:].astype(np.float32))
    return np.concatenate([taught[:, :1], averaging @ onto_patches @ taught[:, 1:]], axis=1).astype(np.float16)


def fit_bridge(regions: Regions, taught: Taught) -> Bridge:
    """Fits the bridge to photos and what SigLIP made of them."""
    photos = len(taught)
    whole = taught[:, 0].astype(np.float32)
    clusters = taught[:, 1:].astype(np.float32)
    photo_means = regions.shares[:, None] @ clusters
    patch_mean = photo_means.mean(axis=(0, 1))
    shares = regions.shares.ravel()
    targets = (clusters - patch_mean - _LEAK * (photo_means - patch_mean)).reshape(len(shares), -1)
    whole_mean = regions.whole.mean(axis=0)
    patches = regions.patches.reshape(len(shares), -1)
    return Bridge(
        patch=ridge(patches, targets, _PATCH_PENALTY * math.sqrt(photos), shares),
        patch_mean=patch_mean,
        whole=ridge(regions.whole - whole_mean, whole - whole.mean(axis=0), _WHOLE_PENALTY),
        whole_mean=whole_mean,
    )
