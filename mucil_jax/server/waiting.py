"""The folders that wait in Teach: which files were announced, which have arrived, and the class that each is to get."""

import dataclasses
import secrets
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Literal

from fastapi import APIRouter, Response

from mucil_jax.errors import BusyError, InputError, NotFoundError
from mucil_jax.files import names
from mucil_jax.server.jobs import Jobs
from mucil_jax.server.library import Entry, Library

_BY_PATH = ("classes", "sizes", "modified")


@dataclasses.dataclass(frozen=True, kw_only=True)
class WaitingFile:
    """One photo of a waiting folder.

    Attributes:
        path: As it was announced.
        label: The class that it is to get; "" for none yet.
        photo: Its id, once it has arrived.
        error: Why it was refused, if it was.
        state: It is `learned` if the model has it in that class, or it has been labelled elsewhere since it arrived.
    """

    path: str
    label: str
    photo: str | None
    error: str | None
    state: Literal["missing", "refused", "waiting", "learned"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WaitingFolder:
    """A dropped folder. `layout` and `notes` are the client's own. It cannot be changed while it `is_learning`."""

    id: str
    name: str
    layout: str | None
    notes: Any
    is_learning: bool
    files: list[WaitingFile]


@dataclasses.dataclass(frozen=True)
class Announcement:
    """A folder whose photos are about to be uploaded: each one's path with its class, or "".

    Their `sizes` in bytes, and the times when they were `modified`, in any unit, tell it from another with those paths.
    """

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    name: str
    classes: dict[str, str]
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    modified: dict[str, float] = dataclasses.field(default_factory=dict)
    layout: str | None = None
    notes: Any = None


@dataclasses.dataclass(frozen=True)
class Amendment:
    """Other `classes` for some paths; classes to `rename`; paths to `drop`, whose photos go to the inbox."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    classes: dict[str, str] = dataclasses.field(default_factory=dict)
    rename: dict[str, str] = dataclasses.field(default_factory=dict)
    drop: tuple[str, ...] = ()
    layout: str | None = None
    notes: Any = None


class Waiting:
    """The waiting folders. What has come of each file is stored apart, so no upload rewrites its folder."""

    def __init__(self, library: Library, jobs: Jobs) -> None:
        self._library = library
        self._store = library.store
        self._jobs = jobs

    def version(self) -> str:
        """Returns a text that differs whenever `folders` may, for the same photos."""
        return f"{self._store.version('waiting', 'arrivals')} {sorted(self._learning())}"

    def folders(self) -> list[WaitingFolder]:
        """Lists them, the oldest first."""
        return [self._folder(own, row) for own, row in self._store.rows("waiting").items()]

    def photos(self) -> set[str]:
        """Returns the ids of the photos that wait."""
        return {str(it.photo) for folder in self.folders() for it in folder.files if it.state == "waiting"}

    def get(self, own: str) -> WaitingFolder:
        """Returns one, or raises."""
        return self._folder(own, self._row(own))

    def announce(self, given: Announcement) -> tuple[str, bool]:
        """Adds a folder, and returns its id and whether it is new. The same one dropped again only gains new paths."""
        if not given.classes:
            raise InputError("Name at least one photo of the folder, with its class or an empty one.")
        new = dataclasses.asdict(given)
        with self._store.lock:
            for own, row in self._store.rows("waiting").items():
                shared = row["classes"].keys() & given.classes.keys()
                # Cameras use the same names on every card, and uncompressed photos all have one size.
                is_alike = all(
                    row[name].get(path, it) == it for name in ("sizes", "modified") for path, it in new[name].items()
                )
                if row["name"] == given.name and shared and is_alike:
                    self._store.write(waiting={own: row | {name: new[name] | row[name] for name in _BY_PATH}})
                    return own, False
            self._store.write(waiting={(own := secrets.token_hex(8)): new})
            return own, True

    def require_announced(self, own: str, paths: Iterable[str] = ()) -> None:
        """Raises unless there is such a folder, and it has these paths."""
        classes = self._row(own)["classes"]
        if strays := [it for it in paths if it not in classes]:
            raise InputError(f"That folder has no file {strays[0]!r}. Announce the folder again, with all its paths.")

    def require_as_seen(self, folders: Iterable[str], labels: Mapping[str, str | list[str]]) -> None:
        """Raises unless each photo of a lesson is still in one of some folders, under a class that it is to get."""
        held = {(it.photo, names.loose(it.label)) for own in folders for it in self.get(own).files}
        for photo, own in labels.items():
            if not any((photo, names.loose(it)) in held for it in ([own] if isinstance(own, str) else own)):
                raise BusyError("Nothing was learned, because the waiting folders have changed since you looked.")

    def note_arrivals(self, own: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Notes what has come of some uploads, each with its `path`, and its `id` or `error`."""
        entries = self._library.entries()
        with self._store.lock:
            classes = self._store.rows("waiting").get(own, {}).get("classes", {})  # It may have been removed meanwhile.
            arrivals = {
                f"{own}/{it['path']}": {"photo": it["id"], "error": it["error"], "had": _had(entries.get(it["id"]))}
                for it in rows
                if it["path"] in classes
            }
            self._store.write(arrivals=arrivals)

    def amend(self, own: str, given: Amendment) -> None:
        """Changes a folder. One that is left with no file is gone."""
        with self._store.lock:
            self._require_idle(own)
            self.require_announced(own, [*given.classes, *given.drop])
            row = self._row(own)
            classes = {path: given.rename.get(it, it) for path, it in row["classes"].items()} | given.classes
            chosen = {name: it for name in ("layout", "notes") if (it := getattr(given, name)) is not None}
            self._save(own, row | chosen | {"classes": classes}, set(given.drop))

    def remove(self, own: str) -> None:
        """Takes a folder away. Its photos go to the inbox."""
        with self._store.lock:
            self._require_idle(own)
            row = self._row(own)
            self._save(own, row, row["classes"].keys())

    def drop_learned(self, folders: Collection[str], taught: Collection[str]) -> None:
        """Takes off some folders the photos that a lesson has been given, and those that needed none.

        One that the lesson left out, since it had been forgotten or its class removed, goes on waiting.
        """
        taken = {own for own, it in self._library.entries().items() if own in taught and it.label is not None}
        for folder in self.folders():
            if folder.id in folders:
                self._drop(folder.id, {it.path for it in folder.files if it.photo in taken or it.state == "learned"})

    def drop_photos(self, ids: Collection[str]) -> None:
        """Takes some photos off every folder."""
        places = [key.split("/", 1) for key, it in self._store.rows("arrivals").items() if it["photo"] in ids]
        for folder in {own for own, _ in places}:
            self._drop(folder, {path for own, path in places if own == folder})

    def _drop(self, own: str, paths: Collection[str]) -> None:
        with self._store.lock:
            if row := self._store.rows("waiting").get(own):
                self._save(own, row, paths)

    def _save(self, own: str, row: Mapping[str, Any], dropped: Collection[str]) -> None:
        left = {name: {path: it for path, it in row[name].items() if path not in dropped} for name in _BY_PATH}
        self._store.write(
            waiting={own: {**row, **left} if left["classes"] else None},
            arrivals=dict.fromkeys(f"{own}/{path}" for path in dropped),
        )

    def _row(self, own: str) -> dict[str, Any]:
        if (row := self._store.rows("waiting").get(own)) is None:
            raise NotFoundError("That folder is no longer waiting. It has been learned, or removed.")
        return dict(row)

    def _learning(self) -> set[str]:
        return {own for job in self._jobs.running() if job.kind == "learn" for own in job.request["waiting"]}

    def _require_idle(self, own: str) -> None:
        if own in self._learning():
            raise BusyError("That folder is being learned. Cancel the lesson to change it, or rename its class later.")

    def _folder(self, own: str, row: Mapping[str, Any]) -> WaitingFolder:
        entries = self._library.entries()
        arrivals = self._store.rows("arrivals")
        files = [_file(path, it, arrivals.get(f"{own}/{path}"), entries) for path, it in row["classes"].items()]
        is_learning = own in self._learning()
        return WaitingFolder(
            id=own, name=row["name"], layout=row["layout"], notes=row["notes"], is_learning=is_learning, files=files
        )


def _had(entry: Entry | None) -> list[str] | None:
    return list(entry.labels) if entry and entry.label is not None else None


def _file(path: str, label: str, arrival: Mapping[str, Any] | None, entries: Mapping[str, Entry]) -> WaitingFile:
    entry = entries.get(arrival["photo"]) if arrival else None
    if not (arrival and entry):
        error = arrival["error"] if arrival else None
        return WaitingFile(path=path, label=label, photo=None, error=error, state="refused" if error else "missing")
    has = _had(entry)
    is_learned = has is not None and (has != arrival["had"] or names.loose(label) in map(names.loose, has))
    return WaitingFile(path=path, label=label, photo=entry.id, error=None, state="learned" if is_learned else "waiting")


def routes(waiting: Waiting, changes: APIRouter) -> APIRouter:
    """Makes the route that asks, and adds to `changes` those that a read-only server refuses."""
    router = APIRouter()

    @router.get("/waiting")
    def folders() -> list[WaitingFolder]:
        """The folders that wait to be learned."""
        return waiting.folders()

    @changes.post("/waiting", status_code=201)
    def announce(folder: Announcement, response: Response) -> WaitingFolder:
        """Adds a waiting folder. Then upload its photos with its id. One that waits already is given back, with 200."""
        own, is_new = waiting.announce(folder)
        response.status_code = 201 if is_new else 200
        return waiting.get(own)

    @changes.patch("/waiting/{folder}")
    def amend(folder: str, amendment: Amendment) -> WaitingFolder:
        """Changes a waiting folder. One that is left with no file is gone."""
        before = waiting.get(folder)
        waiting.amend(folder, amendment)
        return next((it for it in waiting.folders() if it.id == folder), dataclasses.replace(before, files=[]))

    @changes.delete("/waiting/{folder}", status_code=204)
    def remove(folder: str) -> None:
        """Takes a waiting folder away. Its photos go to the inbox."""
        waiting.remove(folder)

    return router
