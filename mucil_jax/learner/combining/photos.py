"""Joining the records of several models. A photo that several have counts once, with what each knows of it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from mucil_jax.files import names
from mucil_jax.learner import burst_groups
from mucil_jax.learner.combining.classes import Classes
from mucil_jax.learner.combining.sources import Source
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.records import Dropped, Record
from mucil_jax.model.shards import Records

_AT_ONCE = 16_384


class Pool:
    """The records of all the sources, one after another. Of each photo's copies, the first is the one that is kept.

    Attributes:
        records: All of them.
        forgotten: The photos that any source was told to forget. They stay out, as they would of a lesson.
        is_forgotten: Whether each record is of one of those.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        own = [it.model.archive.records for it in sources]
        self.records = Records(shard for records in own for shard in records.shards)
        self._owners = np.repeat(np.arange(len(own)), list(map(len, own)))
        self._firsts = _first_copies(self.records.index.rows["identities"])
        self._copies = np.flatnonzero(self._firsts != np.arange(len(self.records)))
        self.forgotten = [it for source in sources for it in source.model.archive.dropped if not it.with_class]
        found = self.records.index.with_identities(key for it in self.forgotten for key in it.identities)
        self.is_forgotten = np.isin(self._firsts, self._firsts[[row for rows in found.values() for row in rows]])

    @property
    def shared(self) -> int:
        """How many photos are in several of the sources."""
        return len(np.unique(self._firsts[self._copies[~self.is_forgotten[self._copies]]]))

    @property
    def left_out(self) -> int:
        """How many photos one source has, and another was told to forget."""
        return len(np.unique(self._firsts[self.is_forgotten]))

    def keys_of_copies(self) -> dict[int, int]:
        """Maps a copy's key to that of the copy that is kept, where their files differ."""
        own, kept = (self.records.index.keys[rows] for rows in (self._copies, self._firsts[self._copies]))
        return dict(zip(own[own != kept].tolist(), kept[own != kept].tolist(), strict=True))

    def shared_names(self) -> set[tuple[str, str]]:
        """Returns the pairs of class names, in their loose form and in both orders, that some shared photo has."""
        classes = np.column_stack([self._owners, self.records.index.class_ids])
        pairs = np.unique(np.hstack([classes[self._copies], classes[self._firsts[self._copies]]]), axis=0)
        found = set()
        for pair in pairs.reshape(-1, 2, 2).tolist():
            one, other = (names.loose(self._sources[at].model.catalog.classes.get(it, "")) for at, it in pair)
            found |= {(one, other), (other, one)}
        return found

    def joined(self, classes: Classes) -> Records:
        """Returns one record for each photo, with the result's class ids."""
        return Records.joined(self._parts(classes))

    def _parts(self, classes: Classes) -> Iterator[Records]:
        kept = np.flatnonzero((self._firsts == np.arange(len(self.records))) & ~self.is_forgotten)
        for start in range(0, len(kept), _AT_ONCE):
            part = kept[start : start + _AT_ONCE]
            rows = np.flatnonzero(np.isin(self._firsts, part))
            copies: dict[int, list[Record]] = {first: [] for first in part.tolist()}
            for row, record in self.records.by_position(rows).items():
                owner = self._owners[row]
                own = _renumbered(record, self._sources[owner].model.catalog, classes.ids[owner], classes.catalog)
                copies[self._firsts[row]].append(own)
            merged = (as_one(own, classes.catalog) for own in copies.values())
            yield self.records.select(part).amended(dict(enumerate(merged)))

    def dropped(self, records: Records, catalog: Catalog) -> tuple[Dropped, ...]:
        """Returns the photos that are to stay out of the result. A removed class is back if any source has it."""
        removed = [it for source in self._sources for it in source.model.archive.dropped if it.with_class]
        learned = records.find(key for it in removed for key in it.identities)
        gone = [it for it in removed if not (catalog.find(it.labels) or any(key in learned for key in it.identities))]
        return tuple({(*it.identities, *it.labels): it for it in (*self.forgotten, *gone)}.values())


def _first_copies(identities: np.ndarray) -> np.ndarray:
    """Returns for each row the first that is linked to it by any of their identities. 0 is no identity."""
    count = len(identities)
    rows, columns = np.nonzero(identities)
    order = np.argsort(identities[rows, columns], kind="stable")
    numbers, rows = identities[rows, columns][order], rows[order]
    links = np.flatnonzero(numbers[1:] == numbers[:-1])
    graph = scipy.sparse.coo_array((np.ones(len(links), bool), (rows[links], rows[links + 1])), (count, count))
    _, photos = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return np.unique(photos, return_index=True)[1][photos]


def _renumbered(record: Record, own: Catalog, ids: Mapping[int, int], catalog: Catalog) -> Record:
    """Gives a record the result's class ids. Of the classes that its own model lacks, it says nothing."""
    classes = {ids[it.class_id]: it for it in record.classes if it.class_id in ids}
    lacking = record.absent if own.is_multi_label or not catalog.is_multi_label else ids.keys()
    return dataclasses.replace(
        record,
        classes=tuple(dataclasses.replace(it, class_id=class_id) for class_id, it in classes.items()),
        absent=tuple(sorted({ids[it] for it in lacking} - classes.keys())),
        boxes=tuple(dataclasses.replace(it, class_id=ids[it.class_id]) for it in record.boxes if it.class_id in ids),
    )


def as_one(copies: Sequence[Record], catalog: Catalog) -> Record:
    """Makes one record of a photo's copies, with the features of the first.

    A person's correction goes before any other label. A label that another copy has since replaced goes after, and a
    model's guess last. Otherwise the first holds. Each label that loses, unless it is a guess, is noted as a dispute
    for `review`.
    """
    first = copies[0]
    if len(copies) == 1:
        return first
    ranked = sorted(copies, key=lambda it: (it.is_guess, _is_outdated(it, copies, catalog), not _is_corrected(it)))
    best, *others = ranked
    labels = {it.class_id: it for it in best.classes}
    absent = set(best.absent)
    for other in others if catalog.is_multi_label else ():
        labels |= {it.class_id: it for it in other.classes if it.class_id not in {*labels, *absent}}
        absent |= set(other.absent) - labels.keys()
    disputes = [it for own in ranked for it in own.disputes]
    for other in others:
        said = (labels.keys() - other.absent) | set(other.class_ids) if catalog.is_multi_label else {*other.class_ids}
        if said != labels.keys() and not other.is_guess:
            disputes.append(tuple(catalog.classes[it] for it in sorted(said)))

    record = dataclasses.replace(
        first,
        classes=tuple(labels.values()),
        absent=tuple(sorted(absent)),
        boxes=(),
        # A guess says nothing of a photo that is known already. With a second claim, `best` would be no guess.
        claims=tuple(dict.fromkeys(claim for it in ranked if it is best or not it.is_guess for claim in it.claims)),
        disputes=tuple(dict.fromkeys(disputes)),
        is_kept=not disputes and any(it.is_kept for it in copies),
    )
    for other in reversed(ranked):
        record = _with_notes(record, other, is_view_same=other.has_view_of(first))
    return record


def _is_outdated(record: Record, copies: Sequence[Record], catalog: Catalog) -> bool:
    """Tells whether another copy has had every label that this one has had, and has been relabelled since."""
    if catalog.is_multi_label or record.is_kept:
        return False

    def replaced(own: Record) -> set[int | str]:
        labels = [it.label for it in own.claims if it.is_replaced]
        ids = catalog.find(labels) if labels else {}
        return {ids.get(it, names.loose(it)) for it in labels}

    return any(
        it.class_ids != record.class_ids and replaced(record).union(record.class_ids) <= replaced(it) for it in copies
    )


def _is_corrected(record: Record) -> bool:
    return "correction" in {it.source.kind for it in record.classes} | {it.source.kind for it in record.claims}


def _with_notes(record: Record, other: Record, is_view_same: bool) -> Record:
    """Adds a copy's path, group, concept answers, clicks and boxes, in place of those that they contradict."""
    group = burst_groups.kept(other.group, record.group)
    record = dataclasses.replace(record, path=record.path or other.path, group=group)
    for answers in other.answers:
        record = record.with_answers(answers.shown, answers.source)
    if not is_view_same:
        return record
    boxes = [it for it in other.boxes if it.class_id in record.class_ids]
    boxes += [it for it in record.boxes if it.class_id not in {box.class_id for box in boxes}]
    return dataclasses.replace(record.with_points(other.points, record.size or other.size), boxes=tuple(boxes))
