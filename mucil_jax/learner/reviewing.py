"""`review`: finding the learned photos that deserve a look, from their records alone."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from mucil_jax.errors import NotFoundError, UnsupportedError
from mucil_jax.learner import several
from mucil_jax.learner.outputs import LearnedPhoto, Suspect
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import class_boost
from mucil_jax.model import holdout
from mucil_jax.model.calibration import HeldOutSet, class_statistics
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.folder import ModelFolder, Revision
from mucil_jax.model.model import Doubt
from mucil_jax.model.shards import Records
from mucil_jax.nn.vectors import unit_length

_WIDTH = 1500  # Of the random features. More find no more wrong labels.
_BALANCE = 0.5
_FEWEST_FOR_OUTLIERS = 5
_OUTLIER = 2.2  # Times the usual squared distance from a class's mean.
_LEAST_SPREAD = 0.05  # The usual distance counts as at least this share of the variance of all the photos.
_ROWS_AT_ONCE = 1024

_Kind = Literal["mislabelled", "duplicate", "outlier"]


class _Twin(NamedTuple):
    """A photo's near-duplicate in another class, and the cosine of their features."""

    row: int
    cosine: float


def of_revision(revision: Revision) -> list[Suspect]:
    """Lists the photos of any model that deserve a look."""
    model = revision.saved.model
    records = revision.saved.archive.records
    if model.catalog.is_multi_label:
        return _doubted(records, model.catalog, model.calibration.doubts)
    return review(records, model.catalog)


def _doubted(records: Records, catalog: Catalog, doubts: Sequence[Doubt]) -> list[Suspect]:
    """Lists a multi-label model's photos that clearly seemed to show other classes while they were held out."""
    by_digest: dict[str, list[Doubt]] = {}
    for doubt in doubts:
        by_digest.setdefault(doubt.digest, []).append(doubt)
    record_of = {record.digest: record for record in records}
    found = []
    for digest, own in by_digest.items():
        record = record_of[digest]
        suggested = several.names_of(set(record.class_ids) ^ {it.class_id for it in own}, catalog)
        found.append(
            Suspect(
                path=record.path or None,
                label=several.names_of(record.class_ids, catalog),
                suggested=suggested,
                digest=digest,
                score=own[0].strength,
                rival=suggested,
            )
        )
    return found


def review(records: Records, catalog: Catalog) -> list[Suspect]:
    """Lists probable wrong labels, the most suspect first; then near-duplicates across classes; and then outliers."""
    if not records:
        raise UnsupportedError("This model keeps no records of its photos, so there is nothing to review them by.")
    classes = list(catalog.classes.values())
    pooled = records.pooled()
    labels = catalog.labels(record.class_id for record in records)
    statistics = class_statistics(pooled, labels, len(classes))
    images = HeldOutSet.of(pooled, labels, [record.group for record in records], statistics)
    rivals, leads = _rivals(images, len(classes))
    features = np.concatenate([it.astype(np.float32) for _, it in ridge.normalised_chunks(pooled)])
    twins = dict(_twins(features, labels, holdout.reach(statistics) / 2))

    def photo(row: int) -> LearnedPhoto:
        return LearnedPhoto(
            path=records[row].path or None,
            label=classes[labels[row]],
            digest=records[row].digest,
            labels=[classes[labels[row]]],
        )

    def suspect(row: int, kind: _Kind, score: float, suggested: str | None) -> Suspect:
        rival = suggested if kind == "mislabelled" else None
        twin = photo(twins[row].row) if row in twins else None
        own = photo(row)
        return Suspect(
            path=own.path,
            label=own.label,
            digest=own.digest,
            kind=kind,
            score=float(score),
            suggested=suggested,
            rival=rival,
            twin=twin,
        )

    found: dict[int, Suspect] = {}
    for row in np.argsort(-leads, kind="stable")[: np.count_nonzero(leads > 0)].tolist():
        found[row] = suspect(row, "mislabelled", leads[row], classes[rivals[row]])
    for row, twin in twins.items():
        found.setdefault(row, suspect(row, "duplicate", twin.cosine, classes[labels[twin.row]]))
    for row, ratio in _outliers(features, labels, statistics).items():
        found.setdefault(row, suspect(row, "outlier", ratio, None))
    for row in reversed(list(found)):  # Twins that each took the other's class would be no better off.
        if row in twins and (other := found.get(twins[row].row)) and other.suggested == found[row].label:
            found[row] = dataclasses.replace(found[row], suggested=None)
    return list(found.values())


def count(folder: Path) -> int:
    """Counts the photos that a review of a model lists. It has none if it keeps no records, or has been deleted."""
    try:
        return len(ModelFolder(folder).read(of_revision))
    except (UnsupportedError, NotFoundError):
        return 0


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


def _twins(features: np.ndarray, labels: np.ndarray, reach: float) -> Iterator[tuple[int, _Twin]]:
    """Yields each row whose nearest in another class is within a squared distance of `reach`, with that one."""
    for start in range(0, len(features), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        distances = 4 - 2 * features[rows] @ features.T  # Every squared length is 2.
        distances[labels[rows, None] == labels] = np.inf
        for row in np.flatnonzero(distances.min(axis=1) <= reach).tolist():
            yield start + row, _Twin(int(distances[row].argmin()), 1 - distances[row].min() / 4)


def _outliers(features: np.ndarray, labels: np.ndarray, statistics: ridge.Sums) -> dict[int, float]:
    """Finds the rows that are far from the rest of their class, for that class and for most; the farthest first.

    Each comes with its squared distance, as a multiple of the usual one.
    """
    counts = statistics.counts[labels]
    means = (statistics.by_class / np.maximum(statistics.counts, 1)[:, None]).astype(np.float32)
    distances = ((features - means[labels]) ** 2).sum(axis=1) * (counts / np.maximum(counts - 1, 1)) ** 2
    can_tell = counts >= _FEWEST_FOR_OUTLIERS
    if not can_tell.any():
        return {}
    of_class = {label: np.median(distances[labels == label]) for label in np.unique(labels)}
    least = max(np.median(distances[can_tell]), _LEAST_SPREAD * features.var(axis=0).sum(), 1e-6)
    usual = np.maximum([of_class[label] for label in labels], least)
    ratios = can_tell * distances / usual
    rows = np.argsort(-ratios, kind="stable")[: np.count_nonzero(ratios > _OUTLIER)].tolist()
    return {row: ratios[row] for row in rows}
