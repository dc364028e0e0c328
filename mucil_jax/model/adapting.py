"""`image_encoder.adapt`: tuning adapters on the first lesson, and keeping them only if they help on held-out images.

Later lessons bring classes that the adapters never saw. So some whole classes are held out, and those decide.
"""

import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import filelock
import numpy as np
from jaxtyping import Bool, Float, Int

from mucil_jax.config.schema import Config
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.encoders.pair import FrozenEncoders
from mucil_jax.encoders.store import cache_keys, waiting
from mucil_jax.encoders.vision import PretrainedImageEncoder
from mucil_jax.encoders.weights import Params
from mucil_jax.errors import DamagedError
from mucil_jax.model import holdout
from mucil_jax.model.adaptation import Adaptation, Sample, keys_of
from mucil_jax.model.calibration import class_statistics
from mucil_jax.nn.bottleneck import unit_features
from mucil_jax.runtime import hosts, storage
from mucil_jax.runtime.arrays import load_tree, save_tree
from mucil_jax.training import adapters
from mucil_jax.training.monitor import SECONDS_FILE, Monitor

_CLASSES_FOR_ONE_HELD_OUT = 5
_FEWEST_OF_A_CLASS = 4
_FEWEST_CHECKED = 20
_MOST_CHECKED = 400
_STANDARD_ERRORS = 2.0  # The gain must be at least this many.


def adapt(
    encoders: FrozenEncoders, config: Config, lesson: Sample, cached_kind: Kind | None
) -> tuple[FrozenEncoders, Adaptation]:
    """Returns the encoders that the model is to use, and how that was decided.

    Args:
        encoders: The frozen encoders.
        config: The model's settings.
        lesson: The first lesson's images. Of a large one, only a part is used.
        cached_kind: The features to leave in the cache for later. With None, no features or trained weights are left
            there; only, in 8 bits, the encoder's graph, as answers leave it too.
    """
    rows = np.unique(np.array(lesson.digests), return_index=True)[1]  # No copies, in an order of their own.
    wanted = max(config.image_encoder.adapt_steps * adapters.BATCH_SIZE, _MOST_CHECKED)
    sample = lesson.select(rows[_evenly(lesson.labels[rows], wanted)])

    pooled = _pooled(encoders, sample, cached_kind)
    labels = sample.labels
    groups = holdout.groups(pooled, labels, sample.groups, class_statistics(pooled, labels, labels.max() + 1))
    is_unseen = _of_held_out_classes(labels, config.seed)
    is_held = is_unseen | holdout.choose(groups, labels, first=0)
    trained = np.flatnonzero(~is_held)
    checked = np.flatnonzero(is_held)[_evenly(labels[is_held], _MOST_CHECKED)]

    before = retrieval_precision(pooled[checked], labels[checked], groups[checked])
    counts = np.isfinite(before)
    if (counts & is_unseen[checked]).sum() >= _FEWEST_CHECKED:
        counts &= is_unseen[checked]
    if counts.sum() < _FEWEST_CHECKED or len(np.unique(labels[trained])) < 2:
        return encoders, Adaptation()

    weights = _trained(encoders, config, sample.select(trained), pooled[trained, 0], uses_cache=bool(cached_kind))
    adapted = encoders.with_tuned(weights)
    after = retrieval_precision(_pooled(adapted, sample.select(checked), cached_kind), labels[checked], groups[checked])
    is_kept = is_clear_gain((after - before)[counts])
    return adapted if is_kept else encoders, Adaptation(
        is_kept=is_kept,
        frozen=float(before[counts].mean()),
        adapted=float(after[counts].mean()),
        images=int(counts.sum()),
        trained_on=keys_of(sample.select(trained).digests) if is_kept else [],
    )


def _pooled(encoders: FrozenEncoders, sample: Sample, cached_kind: Kind | None) -> holdout.Pooled:
    if cached_kind:
        encoders.store.fill(cached_kind, sample.images, sample.digests)
    return encoders.store.compute([POOLED], sample.images, sample.digests)[0].astype(np.float32)


def _at_own_size(
    encoder: PretrainedImageEncoder, config: Config, sample: Sample, uses_cache: bool
) -> Float[np.ndarray, "image width"] | None:
    """Returns the images' first tokens at the checkpoint's own size, or None if they are not to be distilled."""
    if encoder.own_size <= encoder.preprocessing.size or not config.image_encoder.adapt_distillation:
        return None
    at_own_size = dataclasses.replace(config.image_encoder, size=encoder.own_size)
    larger = FrozenEncoders(dataclasses.replace(config, image_encoder=at_own_size), POOLED)
    return _pooled(larger, sample, POOLED if uses_cache else None)[:, 0]


def _evenly(labels: Int[np.ndarray, " image"], count: int) -> Int[np.ndarray, " row"]:
    """Returns up to `count` rows, in order: each class's first, then each one's second, and so on.

    If that would leave each class too few to compare with each other, the classes that appear first are taken first.
    """
    rank = np.zeros(len(labels), int)
    for place, label in enumerate(dict.fromkeys(labels.tolist())):
        is_spare = place >= count // _FEWEST_OF_A_CLASS
        rank[labels == label] = np.arange((labels == label).sum()) + is_spare * _FEWEST_OF_A_CLASS
    return np.sort(np.argsort(rank, kind="stable")[:count])


def _of_held_out_classes(labels: Int[np.ndarray, " image"], seed: int) -> Bool[np.ndarray, " image"]:
    classes = np.random.RandomState(seed).permutation(np.unique(labels))
    return np.isin(labels, classes[: len(classes) // _CLASSES_FOR_ONE_HELD_OUT])


def retrieval_precision(
    pooled: holdout.Pooled, labels: holdout.Labels, groups: Int[np.ndarray, " image"]
) -> Float[np.ndarray, " image"]:
    """Ranks the images of other groups by their likeness to each image, and returns its class's average precision.

    Unlike accuracy, that is far from 1 even among a few classes. It is NaN for an image with none of its class to find.
    """
    features = unit_features(pooled)
    is_other = groups[:, None] != groups
    order = np.argsort(np.where(is_other, -features @ features.T, np.inf), axis=1)
    hits = np.take_along_axis(is_other & (labels[:, None] == labels), order, axis=1)
    precisions = hits.cumsum(axis=1) / np.arange(1, len(labels) + 1)
    with np.errstate(invalid="ignore"):
        return (precisions * hits).sum(axis=1) / hits.sum(axis=1)


def is_clear_gain(gains: Float[np.ndarray, " image"]) -> bool:
    """Tells whether the mean of the images' gains is too high to be chance."""
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)))


def _trained(
    encoders: FrozenEncoders, config: Config, sample: Sample, first_tokens: np.ndarray, uses_cache: bool
) -> Params:
    """Trains the adapters. With the cache, a killed job goes on from there, and other jobs share the result."""
    encoder = encoders.image
    assert isinstance(encoder, PretrainedImageEncoder)
    labels = np.unique(sample.labels, return_inverse=True)[1]

    def train(folder: Path | None) -> Params:
        monitor = Monitor("Adapting the image encoder", folder)
        targets = _at_own_size(encoder, config, sample, uses_cache)
        return adapters.train(encoder, sample.images, labels, first_tokens, targets, config, monitor)

    if not uses_cache:
        return train(None)
    settings = config.image_encoder
    recipe = [adapters.VERSION, settings.adapt_steps, settings.adapt_distillation, encoder.own_size, config.seed]
    images = cache_keys(sample.images, sample.digests)
    key = hashlib.sha256(json.dumps([recipe, encoder.fingerprint, images, labels.tolist()]).encode())
    return _cached(storage.cache_dir() / "adapters" / key.hexdigest()[:32], train)


def _cached(folder: Path, train: Callable[[Path], Params]) -> Params:
    """Returns the weights in the leading host's `folder`, after training and saving them if they are not there."""
    with contextlib.ExitStack() as stack, storage.cache_errors():
        lock = waiting(filelock.FileLock(folder / ".lock"), "adapting the encoder to these images")
        hosts.leading(stack.enter_context)(lock)
        weights = _load(folder)
        if weights is None:
            weights = train(folder / "partial")
            _save(folder, weights)
        return weights


@hosts.leading
def _load(folder: Path) -> Params | None:
    """Reads the finished weights, if there are any. Whatever is damaged is dropped, to be computed again."""
    for saved in [*folder.glob("weights"), *folder.glob("partial/stage_*")]:
        try:
            tree = load_tree(saved)
        except DamagedError:
            storage.remove(saved)
            continue
        if saved.name == "weights":
            return tree
    return None


@hosts.leading
def _save(folder: Path, weights: Params) -> None:
    with storage.staged(folder / "weights") as staging:
        save_tree(staging, weights, is_plain=True)
    storage.discard(folder / "partial", [SECONDS_FILE])
