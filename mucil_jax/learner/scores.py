"""Scoring a model on labelled images, leaving out those that it has in effect seen."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.errors import NotFoundError, listing
from mucil_jax.files.photos import Photo
from mucil_jax.learner import setting_aside
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.burst_groups import Grouping
from mucil_jax.learner.corrections import source_of
from mucil_jax.learner.outputs import Answer, Recall, Score
from mucil_jax.model import holdout, neighbours, presence, sampling
from mucil_jax.model.calibration import class_statistics
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.labels import ClassLabel
from mucil_jax.model.model import Tally
from mucil_jax.model.records import Record, RecordIndex
from mucil_jax.model.shards import Records
from mucil_jax.runtime.progress import log

_SAME_BUT_FOR_ROUNDING = 0.998  # The cosine of two images' features, less the error of an approximate search.
_MOST_FOR_SPREAD = 10_000  # Learned images by which to judge how near a near-duplicate is.


def score_of(tally: Tally, classes: Mapping[int, str], revision: int) -> Score:
    """Turns counts by class id into accuracy and recalls by class name."""
    if tally.by_class:
        return _score_of_several(tally, classes, revision)
    answers = {class_id: collections.Counter[int]() for class_id in classes}
    for true, predicted, count in tally.counts:
        answers[true][predicted] = count
    recalls = {
        classes[true]: Recall(
            correct=given[true],
            images=given.total(),
            recall=given[true] / given.total() if given else None,
            mistaken_for={classes[other]: count for other, count in given.most_common() if other != true},
        )
        for true, given in answers.items()
    }
    images = sum(it.images for it in recalls.values())
    shares = [it.recall for it in recalls.values() if it.recall is not None]
    return Score(
        basis=tally.basis,
        images=images,
        accuracy=sum(it.correct for it in recalls.values()) / images if images else None,
        mean_recall=sum(shares) / len(shares) if shares else None,
        classes=recalls,
        left_out=dict(tally.left_out),
        revision=revision,
        caveats=_caveats(recalls),
    )


def _score_of_several(tally: Tally, classes: Mapping[int, str], revision: int) -> Score:
    """The same for a multi-label model."""
    recalls = {}
    unchecked = []
    for class_id, found, missed, false, lacking, average_precision in tally.by_class:
        recalls[classes[class_id]] = Recall(
            correct=found,
            images=found + missed,
            recall=found / (found + missed) if found + missed else None,
            mistaken_for={},
            precision=found / (found + false) if found + false else None,
            average_precision=average_precision,
        )
        if found + missed and not false + lacking:
            unchecked.append(classes[class_id])
    shares = [it.recall for it in recalls.values() if it.recall is not None]
    areas = [it.average_precision for it in recalls.values() if it.average_precision is not None]
    right, images = tally.all_right
    caveat = f"No scored image is known to lack {listing(unchecked)}, so this says nothing of false alarms for that."
    return Score(
        basis=tally.basis,
        images=images,
        accuracy=right / images if images else None,
        mean_recall=sum(shares) / len(shares) if shares else None,
        classes=recalls,
        left_out=dict(tally.left_out),
        revision=revision,
        caveats=[caveat] if unchecked else [],
        is_multi_label=True,
        mean_average_precision=sum(areas) / len(areas) if areas else None,
    )


def _caveats(recalls: Mapping[str, Recall]) -> list[str]:
    """Says why an accuracy means less than it seems to."""
    scored = [name for name, tally in recalls.items() if tally.images]
    if scored and len(recalls) == 1:
        return [
            "The model has only one class and gives it to every image, so this accuracy means nothing. "
            "Teach it a second class."
        ]
    if len(scored) == 1:
        return [f"Only images of {scored[0]!r} were scored, so this says nothing of the other classes."]
    return []


def evaluate(answerer: Answerer, photos: Sequence[Photo], grouping: Grouping, skip_damaged: bool) -> Score:
    """Scores the model on labelled photos."""
    catalog = answerer.model.catalog
    archive = answerer.revision.saved.archive
    photos = grouping.apply(photos, archive.records, catalog, is_lesson=False)
    labels = list(dict.fromkeys(label for photo in photos for label in photo.classes))
    class_ids = catalog.find(labels)
    if labels and not class_ids:
        raise NotFoundError(f"The model has none of these classes: {listing(labels)}.")
    if unknown := [label for label in labels if label not in class_ids]:
        only = "images with no other" if catalog.is_multi_label else "those images"
        log.warning("The model has no class %s, so %s are not scored.", listing(unknown), only)
    if not archive.is_complete:
        log.warning("This model has no records of some images that it has learned. Any among these flatter it.")

    of_known_class = [photo for photo in photos if class_ids.keys() & photo.classes or not photo.classes]
    read: list[Photo] = []
    digests: list[str] = []
    pooled: list[np.ndarray] = []
    answers: list[Answer] = []
    for reading in answerer.read(of_known_class, skip_damaged):
        read += reading.photos
        digests += reading.digests
        pooled += list(reading.pooled)
        answers += reading.answers

    features = _with_copies_as_learned(answerer, read, digests, np.array(pooled), archive.records)
    given = [
        Record(
            digest=digest,
            features=features_digest(own),
            group=photo.group,
            classes=tuple(
                ClassLabel(class_id=class_ids[it], source=source_of(photo)) for it in photo.classes if it in class_ids
            ),
        )
        for photo, digest, own in zip(read, digests, features, strict=True)
    ]
    reasons = _reasons_to_leave_out(Records.of(given, {"pooled": features}), archive.records, catalog)
    left_out = {
        "of a class that the model does not have": len(photos) - len(of_known_class),
        "damaged": len(of_known_class) - len(given),
        **collections.Counter(reason for reason in reasons if reason),
    }
    rows = [row for row, reason in enumerate(reasons) if reason is None]
    basis = "the images given" if rows else "all the images were left out"
    if catalog.is_multi_label:
        probabilities = np.reshape(
            [list(answers[row].probabilities.values()) for row in rows], (-1, len(catalog.classes))
        )
        tally = presence.tally_of(basis, _marks_of_copies(given, catalog)[rows], probabilities, catalog, left_out)
    else:
        tally = Tally.of(
            basis, [given[row].class_id for row in rows], [answers[row].class_id for row in rows], left_out
        )
    aside = setting_aside.on_photos(answerer.model, [given[row] for row in rows], [answers[row] for row in rows])
    return dataclasses.replace(score_of(tally, catalog.classes, answerer.revision.number), set_aside=aside)


def _marks_of_copies(given: Sequence[Record], catalog: Catalog) -> presence.Marks:
    """Marks each class as present or absent. A photo's first copy gets the classes of all its copies."""
    marks = np.where(presence.marks_of(given, catalog) > 0, 1, -1).astype(np.int8)
    index = RecordIndex()
    for row, record in enumerate(given):
        if (first := index.find(record)) is None:
            index.add(record, row)
        else:
            marks[first] = np.maximum(marks[first], marks[row])
    return marks


def _with_copies_as_learned(
    answerer: Answerer, photos: Sequence[Photo], digests: Sequence[str], pooled: np.ndarray, learned: Records
) -> np.ndarray:
    """Gives learning's own features to the photos that may be learned ones, saved in another file.

    Such a copy is known by the last bit of its features, and answers may round otherwise than learning does.
    """
    if not (photos and learned):
        return pooled
    points = neighbours.points_of(neighbours.pooled_of(learned))
    likeness = 1 - neighbours.nearest(neighbours.points_of(pooled), points, 1).distances[:, 0]
    known = learned.find(digests)
    rows = [row for row in np.flatnonzero(likeness > _SAME_BUT_FOR_ROUNDING).tolist() if digests[row] not in known]
    pooled = pooled.copy()
    if rows:
        pooled[rows] = answerer.encoders.store.read(
            POOLED, [photos[it].image for it in rows], [digests[it] for it in rows]
        )
    return pooled


def _reasons_to_leave_out(given: Records, learned: Records, catalog: Catalog) -> list[str | None]:
    """Says for each image why it would flatter the score, or None if it would not."""
    is_near = _has_near_duplicate(given, learned, catalog)
    known = learned.find(key for record in given for key in record.identities())
    is_grouped = (given.index.groups != 0) & np.isin(given.index.groups, learned.index.groups)
    earlier = RecordIndex()
    reasons = []
    for row, record in enumerate(given):
        checks = {
            "learned by the model": not known.keys().isdisjoint(record.identities()),
            "in the same group as a learned image": is_grouped[row],
            "near-duplicates of a learned image": is_near[row],
            "copies of another image here": earlier.find(record) is not None,
        }
        reasons.append(next((reason for reason, holds in checks.items() if holds), None))
        earlier.add(record, row)
    return reasons


def _has_near_duplicate(given: Records, learned: Records, catalog: Catalog) -> np.ndarray:
    if not (given and learned):
        return np.zeros(len(given), bool)
    labels, learned_labels = np.split(presence.one_label_each(given + learned, catalog), [len(given)])
    is_few = len(learned) <= _MOST_FOR_SPREAD
    some = np.arange(len(learned)) if is_few else sampling.of_classes(learned, _MOST_FOR_SPREAD).positions
    statistics = class_statistics(learned.read("pooled", some), learned_labels[some], len(catalog.classes) + 1)
    return holdout.has_near_duplicate(given.pooled(), labels, neighbours.pooled_of(learned), learned_labels, statistics)
