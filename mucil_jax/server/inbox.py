"""The inbox: the last sort and the last picks, as they stand now that photos have been learned and classes changed."""

import collections
import dataclasses
import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from mucil_jax.errors import NotFoundError
from mucil_jax.files import sorted_names
from mucil_jax.learner.outputs import Answer, Placement, SetAside, Status
from mucil_jax.model.history import History
from mucil_jax.server import renaming
from mucil_jax.server.frames import Frame, frames_of
from mucil_jax.server.library import Entry, Library
from mucil_jax.server.waiting import Waiting

Kind = Literal["unsorted", "new", "uncertain", "class", "aside"]

_ORDER = ("unsorted", "new", "uncertain", "class", "aside")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InboxPhoto:
    """One photo that is not learned.

    Attributes:
        id: As in `/photos`.
        labels: The classes that the sort found likeliest; in a multi-label model, those that it found.
        probability: That of the likeliest.
        status: As in an answer.
        burst: Something that the frames of one burst share; None for a single photo.
        time: When it was taken.
        is_best: Whether it is the frame to show for its burst in its group.
        set_aside: Whether the model's present threshold sets it aside.
        aside_score: Any threshold below this would.
    """

    id: str
    labels: Sequence[str] = ()
    probability: float | None = None
    status: Status | None = None
    burst: str | None = None
    time: str | None = None
    is_best: bool = True
    set_aside: bool = False
    aside_score: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class InboxGroup:
    """Photos that were sorted alike.

    Attributes:
        key: Names it in the API.
        kind: `new` photos are alike, and of no known class. `aside` is the class that the model sets aside.
        labels: For a `class` or `aside`, what accepting it would teach.
        number: That of a new group.
        suggested: For a new group, the candidate that suits it best.
        seen: For a new group, the concepts that most of it shows.
        name: What a person has typed for it.
        photos: By path, with each burst's frames together.
    """

    key: str
    kind: Kind
    labels: Sequence[str] = ()
    number: int | None = None
    suggested: str | None = None
    seen: Sequence[str] = ()
    name: str = ""
    photos: Sequence[InboxPhoto] = ()


@dataclasses.dataclass(frozen=True)
class Picks:
    """The photos to label next that are still not learned, each with its `id` and `reason`, and their `revision`."""

    revision: int | None
    picks: list[dict[str, str]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SortedInbox:
    """The photos that are neither learned nor waiting.

    Attributes:
        revision: Of the model that sorted them; None if none has.
        is_stale: Whether the model has since changed in a way that may change its answers.
        names: The candidates that the sort had for new groups.
        groups: Those that have photos.
        next: The last picks.
    """

    revision: int | None
    is_stale: bool
    names: Sequence[str]
    groups: list[InboxGroup]
    next: Picks


class _Placed(NamedTuple):
    """What is kept of a sorted photo. `group` is a new group's key, or ""."""

    labels: Sequence[str]
    probability: float
    status: Status
    is_trusted: bool
    group: str


class Inbox:
    """Keeps what sorts and picks have found, and the names that people type for groups."""

    def __init__(self, library: Library, waiting: Waiting) -> None:
        self._library = library
        self._store = library.store
        self._waiting = waiting

    def version(self) -> str:
        """Returns a text that differs whenever `now` may, for the same photos."""
        return self._store.version("inbox", "group_names")

    def entries(self) -> list[Entry]:
        """Lists the photos that are neither learned nor waiting."""
        waiting = self._waiting.photos()
        return [it for it in self._library.entries().values() if it.label is None and it.id not in waiting]

    def now(self) -> SortedInbox:
        """Returns the inbox as it stands."""
        entries = {it.id: it for it in self.entries()}
        kept = self._store.rows("inbox")
        sort = kept.get("sort")
        picked = kept.get("next", {"revision": None, "picks": []})
        return SortedInbox(
            revision=sort["revision"] if sort else None,
            is_stale=bool(sort and renaming.has_new_answers(self._library.learner.timeline, sort["standing"])),
            names=sort["names"] if sort else (),
            groups=self.groups(entries.values()),
            next=Picks(picked["revision"], [it for it in picked["picks"] if it["id"] in entries]),
        )

    def groups(self, entries: Iterable[Entry]) -> list[InboxGroup]:
        """Puts some photos into their groups."""
        learner = self._library.learner
        sort = self._store.rows("inbox").get("sort") if self._library.has_model else None
        placed = self._followed(sort) if sort else {}
        aside = learner.evaluate().set_aside if sort else None
        frames = frames_of(self._library.files())
        groups: dict[str, InboxGroup] = {}
        photos = collections.defaultdict(list)
        for entry in entries:
            photo = InboxPhoto(id=entry.id, **frames.get(entry.id, Frame())._asdict())
            group = InboxGroup(key="unsorted", kind="unsorted")
            if sort and entry.id in placed:
                photo = _answered(photo, placed[entry.id], aside)
                group = _group_of(photo, placed[entry.id], aside, sort["groups"])
            photos[groups.setdefault(group.key, group).key].append(photo)
        typed = self._store.rows("group_names")
        return [
            dataclasses.replace(it, name=typed.get(it.key, ""), photos=_by_burst(photos[it.key], it.kind))
            for it in sorted(groups.values(), key=lambda it: (_ORDER.index(it.kind), it.number or 0, it.labels))
        ]

    def _followed(self, sort: Mapping[str, Any]) -> dict[str, _Placed]:
        """Returns a sort's photos under their classes' present names, without those whose classes are all gone."""
        learner = self._library.learner
        placed = {own: _Placed(*it) for own, it in sort["photos"].items()}
        classes = learner.classes
        now = renaming.present_names(
            learner.timeline, sort["standing"], {n for it in placed.values() for n in it.labels}
        )
        order = {name: position for position, name in enumerate(classes)}
        found = {}
        for own, it in placed.items():
            labels = sorted({now[name] for name in it.labels if now.get(name) in classes}, key=order.__getitem__)
            if labels or it.group or not it.labels:
                found[own] = it._replace(labels=labels)
        return found

    def keep_sort(
        self,
        timeline: History,
        candidates: Sequence[str],
        placements: Mapping[str, Placement],
        answers: Mapping[str, Answer],
    ) -> None:
        """Keeps a sort, from its photos' placements and answers by id. A typed name follows most of its photos."""
        is_multi_label = bool(answers) and self._library.learner.is_multi_label
        mark = secrets.token_hex(4)
        groups = {}
        photos = {}
        for own, placement in placements.items():
            answer = answers[own]
            is_trusted = not sorted_names.is_unnamed(placement.folder)
            key = "" if is_trusted or placement.folder == sorted_names.UNCERTAIN else f"{placement.folder}-{mark}"
            if key:
                number = int(placement.folder.partition("-")[2])
                groups[key] = {"number": number, "suggested": placement.name, "seen": list(placement.seen)}
            labels = [it.label for it in answer.labels] if is_multi_label else [answer.label]
            photos[own] = list(_Placed(labels, answer.probability, answer.status, is_trusted, key))
        sort = {"revision": timeline.current, "standing": timeline.standing, "names": list(candidates)}
        with self._store.lock:
            names = self._carried_names(photos)
            self._store.write(inbox={"sort": sort | {"groups": groups, "photos": photos}}, group_names=names)

    def _carried_names(self, photos: Mapping[str, Sequence[Any]]) -> dict[str, str | None]:
        """Moves each new group's name to the next sort's group that has over half of its photos that are left."""
        old = self._store.rows("inbox").get("sort", {"groups": {}, "photos": {}})
        names: dict[str, str | None] = dict.fromkeys(old["groups"])
        for key, name in self._store.rows("group_names").items():
            members = [own for own, it in old["photos"].items() if _Placed(*it).group == key and own in photos]
            for successor, count in collections.Counter(_Placed(*photos[it]).group for it in members).most_common(1):
                if successor and 2 * count > len(members):
                    names.setdefault(successor, name)
        return names

    def keep_picks(self, revision: int | None, picks: Sequence[Mapping[str, Any]]) -> None:
        """Keeps what to label next."""
        rows = [{"id": it["id"], "reason": it["reason"]} for it in picks]
        self._store.write(inbox={"next": {"revision": revision, "picks": rows}})

    def name_group(self, key: str, name: str) -> None:
        """Keeps what a person has typed for a group."""
        is_new = key in self._store.rows("inbox").get("sort", {}).get("groups", ())
        if not is_new and key not in {it.key for it in self.now().groups}:
            raise NotFoundError("There is no such group. The inbox may have been sorted again.")
        self._store.write(group_names={key: name or None})


def _answered(photo: InboxPhoto, placed: _Placed, aside: SetAside | None) -> InboxPhoto:
    may_go = aside and placed.labels == [aside.label] and placed.status != "unfamiliar" and not placed.group
    score = placed.probability if may_go else 0.0
    return dataclasses.replace(
        photo,
        labels=placed.labels,
        probability=placed.probability,
        status=placed.status,
        set_aside=bool(aside and aside.threshold is not None and score > aside.threshold),
        aside_score=score,
    )


def _group_of(photo: InboxPhoto, placed: _Placed, aside: SetAside | None, new: Mapping[str, Any]) -> InboxGroup:
    """Decides as `sort` does, but by the class and the threshold that the model now sets aside with."""
    if placed.group:
        return InboxGroup(key=placed.group, kind="new", **new[placed.group])
    if photo.set_aside:
        return InboxGroup(key="aside", kind="aside", labels=placed.labels)
    if (aside and placed.labels == [aside.label]) or not (placed.is_trusted or placed.status == "ok"):
        return InboxGroup(key="uncertain", kind="uncertain")
    key = hashlib.sha256(ascii(placed.labels).encode()).hexdigest()[:12]
    return InboxGroup(key=f"class-{key}", kind="class", labels=placed.labels)


def _by_burst(photos: Sequence[InboxPhoto], kind: Kind) -> list[InboxPhoto]:
    """Puts each burst's frames together, and marks the surest; or of those that are set aside, the most doubtful."""
    frames = collections.defaultdict(list)
    for photo in photos:
        frames[photo.burst or photo.id].append(photo)
    found = []
    for own in frames.values():
        own.sort(key=lambda it: it.time or "")
        best = (min if kind == "aside" else max)(own, key=lambda it: it.probability or 0)
        found += [it if it is best else dataclasses.replace(it, is_best=False) for it in own]
    return found
