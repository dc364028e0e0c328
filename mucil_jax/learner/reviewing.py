"""`review`: finding the learned photos that deserve a look, from their records alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from mucil_jax.errors import UnsupportedError
from mucil_jax.learner.outputs import Suspect
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import class_boost
from mucil_jax.model import holdout
from mucil_jax.model.calibration import HeldOutSet, class_statistics
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.records import Record, pooled_of
from mucil_jax.nn.vectors import unit_length

_WIDTH = 1500  # Of the random features. More find no more wrong labels.
_BALANCE = 0.5
_FEWEST_FOR_OUTLIERS = 5
_OUTLIER = 2.2  # Times the usual squared distance from a class's mean.
_LEAST_SPREAD = 0.05  # The usual distance counts as at least this share of the variance of all the photos.
_ROWS_AT_ONCE = 1024


def review(records: Sequence[Record], catalog: Catalog) -> list[Suspect]:
    """Lists probable wrong labels, the most suspect first; then near-duplicates across classes; and then outliers."""
    if not records:
        raise UnsupportedError("This model keeps no records of its photos, so there is nothing to review them by.")
    classes = list(catalog.classes.values())
    pooled = pooled_of(records)
    labels = catalog.labels(record.class_id for record in records)
    statistics = class_statistics(pooled, labels, len(classes))
    images = HeldOutSet.of(pooled, labels, [record.group for record in records], statistics)
    rivals, leads = _rivals(images, len(classes))
    features = np.concatenate([it.astype(np.float32) for _, it in ridge.normalised_chunks(pooled)])
    twins = dict(_twins(features, labels, holdout.reach(statistics) / 2))

    def twin_of(row: int) -> str:
        twin = twins[row]
        return f"nearly the same as {records[twin].path or 'an image'}, which is labelled {classes[labels[twin]]!r}"

    found: dict[int, tuple[int | None, str]] = {}
    for row in np.argsort(-leads, kind="stable")[: np.count_nonzero(leads > 0)].tolist():
        reason = f"perhaps mislabelled: without it, the other photos would call it {classes[rivals[row]]!r}"
        found[row] = rivals[row], f"{reason}; and a near-duplicate: {twin_of(row)}" if row in twins else reason
    for row, twin in twins.items():
        found.setdefault(row, (labels[twin], f"a near-duplicate: {twin_of(row)}"))
    for row in _outliers(features, labels, statistics):
        found.setdefault(row, (None, f"an outlier: it is unlike the other photos of {classes[labels[row]]!r}"))
    for row in reversed(list(found)):  # Twins that each took the other's class would be no better off.
        if row in twins and found.get(twins[row], (None,))[0] == labels[row]:
            found[row] = None, found[row][1]
    return [
        Suspect(
            path=records[row].path or None,
            label=classes[labels[row]],
            suggested=None if suggested is None else classes[suggested],
            reason=reason,
            digest=records[row].digest,
            learned=classes[labels[row]],
        )
        for row, (suggested, reason) in found.items()
    ]


def _rivals(images: HeldOutSet, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each image's best other class, and its lead over the image's own, with the image's group held out.

    The scores are a ridge classifier's. Its penalty is high, so that it does not bend to the wrong labels.
    """
    labels = images.labels
    pooled = unit_length(images.pooled.astype(np.float32))
    pooled -= pooled.mean(axis=0)  # Or that penalty would drown the differences between photos that are all alike.
    projection = ridge.random_projection(0, pooled[0].size, _WIDTH)
    sums = ridge.Sums.empty(_WIDTH).added(ridge.random_feature_chunks(projection, pooled), labels, classes)
    penalty = max(np.trace(sums.gram) / len(labels), 1e-6)
    scores = ridge.held_out(sums, penalty, projection, pooled, labels, images.groups) * class_boost(sums, _BALANCE)
    rows = np.arange(len(labels))
    own = scores[rows, labels]
    scores[rows, labels] = -np.inf
    scores[:, sums.counts == 0] = -np.inf
    return scores.argmax(axis=1), np.where(images.is_alone, -np.inf, scores.max(axis=1) - own)


def _twins(features: np.ndarray, labels: np.ndarray, reach: float) -> Iterator[tuple[int, int]]:
    """Yields each row whose nearest in another class is within a squared distance of `reach`, with that row."""
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        distances = 4 - 2 * features[rows] @ features.T  # Every squared length is 2.
        distances[labels[rows, None] == labels] = np.inf
        for row in np.flatnonzero(distances.min(axis=1) <= reach).tolist():
            yield start + row, int(distances[row].argmin())


def _outliers(features: np.ndarray, labels: np.ndarray, statistics: ridge.Sums) -> list[int]:
    """Lists the rows that are far from the rest of their class, for that class and for most; the farthest first."""
    counts = statistics.counts[labels]
    means = (statistics.by_class / np.maximum(statistics.counts, 1)[:, None]).astype(np.float32)
    distances = ((features - means[labels]) ** 2).sum(axis=1) * (counts / np.maximum(counts - 1, 1)) ** 2
    can_tell = counts >= _FEWEST_FOR_OUTLIERS
    if not can_tell.any():
        return []
    of_class = {label: np.median(distances[labels == label]) for label in np.unique(labels)}
    least = max(np.median(distances[can_tell]), _LEAST_SPREAD * features.var(axis=0).sum(), 1e-6)
    usual = np.maximum([of_class[label] for label in labels], least)
    ratios = can_tell * distances / usual
    return np.argsort(-ratios, kind="stable")[: np.count_nonzero(ratios > _OUTLIER)].tolist()
