"""`review`: finding the learned photos that deserve a look, from their records alone."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from mucil_jax.errors import NotFoundError, UnsupportedError
from mucil_jax.files import label_lists
from mucil_jax.learner import several
from mucil_jax.learner.outputs import LearnedPhoto, Suspect
from mucil_jax.model import label_checks, neighbours
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.folder import ModelFolder, Revision
from mucil_jax.model.model import Doubt
from mucil_jax.model.records import Record
from mucil_jax.model.rows import parts
from mucil_jax.model.shards import Records

_MOST_COUNTED_UNASKED = 2000  # Reviewing that many photos takes about a second.

_Kind = Literal["mislabelled", "duplicate", "outlier"]


def of_revision(revision: Revision) -> list[Suspect]:
    """Lists the photos of any model that deserve a look, but none whose label a person has kept.

    Those that combined models disagreed on come first.
    """
    model = revision.saved.model
    records = revision.saved.archive.records
    if model.catalog.is_multi_label:
        others = _doubted(records, model.catalog, model.calibration.doubts)
    else:
        others = review(records, model.catalog)
    disputed = records.select(np.flatnonzero(records.index.is_disputed & ~records.index.is_kept))
    conflicts = {it.digest: found for it in disputed if (found := _conflict(it, model.catalog))}
    return [*conflicts.values(), *(it for it in others if it.digest not in conflicts)]


def _conflict(record: Record, catalog: Catalog) -> Suspect | None:
    """Describes a photo's first dispute that no merge or rename has settled. It suggests no class that is gone."""
    for names in record.disputes:
        ids = catalog.find(names)
        gone = [name for name in names if name not in ids]
        if gone or set(ids.values()) != set(record.class_ids):
            rival = label_lists.joined([*(catalog.classes[it] for it in sorted(set(ids.values()))), *gone])
            return Suspect(
                path=record.path or None,
                label=several.names_of(record.class_ids, catalog),
                suggested=None if gone else rival,
                digest=record.digest,
                kind="conflict",
                rival=rival,
            )
    return None


def _doubted(records: Records, catalog: Catalog, doubts: Sequence[Doubt]) -> list[Suspect]:
    """Lists a multi-label model's photos that clearly seemed to show other classes while they were held out."""
    by_digest: dict[str, list[Doubt]] = {}
    for doubt in doubts:
        by_digest.setdefault(doubt.digest, []).append(doubt)
    record_of = records.known(by_digest)
    found = []
    for digest, own in by_digest.items():
        record = record_of[digest]
        if record.is_kept:
            continue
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
    labels = records.labels(catalog)
    checks = label_checks.check(neighbours.pooled_of(records), labels, records.groups(), len(classes))
    is_open = ~records.index.is_kept
    listed: dict[_Kind, np.ndarray] = {
        "mislabelled": _highest_first(checks.leads, is_open & label_checks.is_mislabelled(checks.leads)),
        "duplicate": np.flatnonzero(is_open & (checks.twins >= 0)),
        "outlier": _highest_first(checks.oddness, is_open & (checks.oddness > label_checks.OUTLIER)),
    }
    files = _files(records, np.concatenate([*listed.values(), checks.twins[listed["duplicate"]]]))
    scores = {"mislabelled": checks.leads, "duplicate": checks.twin_cosines, "outlier": checks.oddness}
    suggestions = {"mislabelled": checks.rivals, "duplicate": labels[checks.twins]}

    def photo(row: int) -> LearnedPhoto:
        label = classes[labels[row]]
        path, digest = files[row]
        return LearnedPhoto(path=path, label=label, digest=digest, labels=[label])

    def suspect(row: int, kind: _Kind) -> Suspect:
        suggested = classes[suggestions[kind][row]] if kind in suggestions else None
        own = photo(row)
        return Suspect(
            path=own.path,
            label=own.label,
            digest=own.digest,
            kind=kind,
            score=float(scores[kind][row]),
            suggested=suggested,
            rival=suggested if kind == "mislabelled" else None,
            twin=photo(checks.twins[row]) if checks.twins[row] >= 0 else None,
        )

    found: dict[int, Suspect] = {}
    for kind, rows in listed.items():
        found |= {row: suspect(row, kind) for row in rows.tolist() if row not in found}
    for row in reversed(list(found)):  # Twins that each took the other's class would be no better off.
        if (other := found.get(checks.twins[row])) and other.suggested == found[row].label:
            found[row] = dataclasses.replace(found[row], suggested=None)
    return list(found.values())


def _highest_first(values: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(is_wanted)
    return rows[np.argsort(-values[rows], kind="stable")]


def _files(records: Records, rows: np.ndarray) -> dict[int, tuple[str | None, str]]:
    """Returns the path and the digest of some records, without keeping the rest of them in memory."""
    return {
        row: (record.path or None, record.digest)
        for _, part in parts(np.unique(rows))
        for row, record in records.by_position(part).items()
    }


def count(folder: Path, only_if_quick: bool = False) -> int | None:
    """Counts the photos that a review of a model lists. It has none if it keeps no records, or has been deleted.

    With `only_if_quick`, a large model is not reviewed, and gives None.
    """

    def of(revision: Revision) -> int | None:
        is_slow = len(revision.saved.archive.records) > _MOST_COUNTED_UNASKED
        return None if only_if_quick and is_slow else len(of_revision(revision))

    try:
        return ModelFolder(folder).read(of)
    except (UnsupportedError, NotFoundError):
        return 0
