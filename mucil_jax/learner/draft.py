"""A change to a model while it is being put together. Each part of a lesson or an edit returns a new `Draft`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Self

import numpy as np

from mucil_jax.files.images import ImageSource
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.protocol import State
from mucil_jax.methods.votes.unnamed import is_unnamed
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.components import Components
from mucil_jax.model.events import Event
from mucil_jax.model.looking import SecondLook
from mucil_jax.model.miss_rate import Aside
from mucil_jax.model.model import Archive, Model
from mucil_jax.model.records import Dropped, Record
from mucil_jax.model.shards import Positions, Records


@dataclasses.dataclass(frozen=True, kw_only=True)
class Draft:
    """The classes, concepts and records that a model is to have. The step `solve` makes the model from it.

    A record's *position* counts through the old model's records and then through `added`. It stays the same while the
    draft is worked on, whatever is dropped.

    Attributes:
        old: The model so far, without the method's memory and the statistics; None before the first lesson.
        load_old: Returns all of that model. Only a change that needs it calls it.
        catalog: The classes and concepts afterwards.
        added: The records of the photos that are new.
        amended: What becomes of the record at a position; None if it is dropped.
        clicked: The records of the photos that have been clicked on, but not learned.
        images: The lesson's photos themselves, by digest.
        dropped: The photos that have been taken out of the model, now or before.
        keeps_records: Whether the model keeps its records.
        aside: The class to set aside, by its id before any merge, and its miss rate.
        second_look: Whether it looks at large photos again.
        merged: Maps a merged class's id to its target's id.
        prepared: The method's state with what has been prepared for the next fit, such as clicks.
        named: The same state, if all that it has gained is names for motifs, which need no fit.
        events: What has changed; nothing, if there are none.
    """

    old: Model | None = None
    load_old: Callable[[], Model] | None = None
    catalog: Catalog = dataclasses.field(default_factory=Catalog)
    added: Records = dataclasses.field(default_factory=Records)
    amended: Mapping[int, Record | None] = dataclasses.field(default_factory=dict)
    clicked: Records = dataclasses.field(default_factory=Records)
    images: Mapping[str, ImageSource] = dataclasses.field(default_factory=dict)
    dropped: tuple[Dropped, ...] = ()
    keeps_records: bool = True
    aside: Aside | None = None
    second_look: SecondLook = dataclasses.field(default_factory=SecondLook)
    merged: Mapping[int, int] = dataclasses.field(default_factory=dict)
    prepared: State | None = None
    named: State | None = None
    events: tuple[Event, ...] = ()

    @classmethod
    def of(cls, old: Model, load_old: Callable[[], Model]) -> Self:
        """Returns the draft that changes nothing."""
        return cls(
            old=old,
            load_old=functools.cache(load_old),
            catalog=old.catalog,
            clicked=old.archive.clicked,
            dropped=old.archive.dropped,
            keeps_records=old.archive.keeps_records,
            aside=old.calibration.aside,
            second_look=old.second_look,
        )

    def noting(self, *events: Event) -> Self:
        return dataclasses.replace(self, events=(*self.events, *events))

    def amending(self, changes: Mapping[int, Record | None]) -> Self:
        """Puts other records at some positions. None drops one."""
        return dataclasses.replace(self, amended={**self.amended, **changes})

    @property
    def old_catalog(self) -> Catalog:
        return self.old.catalog if self.old else Catalog()

    @property
    def old_records(self) -> Records:
        return self.old.archive.records if self.old else Records()

    @property
    def is_unnamed(self) -> bool:
        """Whether the old model still lacks the second stage of a lesson."""
        return self.old is not None and is_unnamed(self.old.state)

    def whole_old(self) -> Model:
        """Returns the model so far, with the method's memory and the statistics."""
        assert self.load_old is not None
        return self.load_old()

    def state(self) -> State | None:
        """Returns the method's whole state, as the next fit would find it; None before the first lesson."""
        return self.prepared or (self.whole_old().state if self.old else None)

    @property
    def awaits_fit(self) -> bool:
        """Whether something has been prepared that only a fit puts to work."""
        return self.prepared is not None and self.prepared is not self.named

    @functools.cached_property
    def at_positions(self) -> Records:
        """The record at each position, as it is to be. One that is dropped is still there."""
        return (self.old_records + self.added).amended({at: it for at, it in self.amended.items() if it})

    def staying(self, positions: Iterable[int]) -> list[int]:
        """Leaves out the positions of the records that are dropped."""
        return [position for position in positions if self.amended.get(position, True)]

    def by_position(self, positions: Positions | None = None) -> dict[int, Record]:
        """Returns the records that stay, as they are to be. Without some `positions`, it parses every shard."""
        wanted = range(len(self.at_positions)) if positions is None else np.asarray(positions, int).tolist()
        return self.at_positions.by_position(self.staying(wanted))

    def of_class(self, class_id: int) -> dict[int, Record]:
        """Returns the same for those that show a class."""
        return self.by_position(self.at_positions.of_class(class_id))

    def with_identities(self, identities: Iterable[str]) -> dict[int, Record]:
        """Returns the same for those that have any of some `Record.identities`."""
        return self.by_position(sorted(set().union(*self.at_positions.index.with_identities(identities).values())))

    def at_paths(self, paths: Iterable[str]) -> dict[int, Record]:
        """Returns the same for those that were last seen at any of some paths."""
        return self.by_position(sorted(set().union(*self.at_positions.at_paths(paths).values())))

    @functools.cached_property
    def records(self) -> Records:
        """The records afterwards: the old ones that stay, and then the new ones."""
        return self.at_positions.amended({at: None for at, it in self.amended.items() if not it})

    @property
    def leaving(self) -> set[str]:
        """The digests of the old records that are dropped, and not learned again."""
        digests = {before.digest for before, after in self._changes if not after}
        return digests.difference(self.new_records.digests())

    @property
    def new_records(self) -> Records:
        """The records afterwards of the photos that are new."""
        first = len(self.old_records)
        return self.added.amended({at - first: record for at, record in self.amended.items() if at >= first})

    def archive(self) -> Archive:
        """Returns what the model is to keep of its photos."""
        return Archive(
            records=self.records if self.keeps_records else Records(),
            clicked=self.clicked if self.keeps_records else Records(),
            keeps_records=self.keeps_records,
            is_complete=self.keeps_records and self.is_all_recorded,
            dropped=self.dropped,
        )

    @property
    def is_all_recorded(self) -> bool:
        """Whether every photo that the model has learned has a record."""
        return self.old is None or self.old.archive.is_complete

    @functools.cached_property
    def _changes(self) -> list[tuple[Record, Record | None]]:
        """Each old record that is amended, with what becomes of it."""
        old = self.old_records.by_position([at for at in self.amended if at < len(self.old_records)])
        return [(record, self.amended[position]) for position, record in old.items()]

    @functools.cached_property
    def must_unlearn(self) -> bool:
        """Whether the model has learned something that no longer holds: a class, a photo, or a photo's labels."""
        if self.old_catalog.classes.keys() - self.catalog.classes.keys() - self.merged.keys():
            return True
        if self.catalog.is_multi_label:
            is_regrouped = bool(self.merged) or not self.old_catalog.is_multi_label
            return is_regrouped or any(not after or _said(after) != _said(before) for before, after in self._changes)
        learned_again = self.added.find(key for old, now in self._changes if not now for key in old.identities())
        return any(
            (after.class_id, after.concepts) != (self.merged.get(before.class_id, before.class_id), before.concepts)
            if after
            else learned_again.keys().isdisjoint(before.identities())
            for before, after in self._changes
        )

    @property
    def has_new_groups(self) -> bool:
        """Whether a learned photo is put into another group."""
        return any(after and after.group != before.group for before, after in self._changes)

    @property
    def confirms_guesses(self) -> bool:
        """Whether a person now stands behind a label that was a model's guess."""
        return any(after and before.is_guess and not after.is_guess for before, after in self._changes)

    def refit_obstacle(self, components: Components) -> str | None:
        """Says why the model cannot be fitted again without its photos; None if it can."""
        if summary_kind(components.method) is None:
            return f"{components.config.method} learns from every patch of a photo, which a model does not keep"
        return None if self.is_all_recorded else "it has no records of all its images"


def _said(record: Record) -> tuple[object, ...]:
    """Returns all that a multi-label model learns from in a record's labels."""
    return set(record.class_ids), record.absent, record.boxes, record.concepts
