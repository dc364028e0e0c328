"""The routes that change the model or the uploads. A read-only server refuses them all."""

import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, Body, UploadFile

from mucil_jax.errors import InputError
from mucil_jax.files import label_lists, names
from mucil_jax.learner.outputs import Change
from mucil_jax.runtime.progress import Listener
from mucil_jax.server import uploads
from mucil_jax.server.jobs import Job, Jobs
from mucil_jax.server.library import Entry, Library, image_of, is_present
from mucil_jax.server.page_words import change_fields, error_fields


@dataclasses.dataclass(frozen=True)
class Point:
    """A click on a part in the photo with an id. `x` and `y` run from 0 to 1."""

    photo: str
    part: str
    x: float
    y: float


@dataclasses.dataclass(frozen=True)
class Box:
    """A box in the photo with an id, in pixels of the upright photo, as the audit gives them."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    photo: str
    left: float
    top: float
    right: float
    bottom: float


@dataclasses.dataclass(frozen=True)
class Lesson:
    """The class of each photo, by id; and lists of concepts, if the model is not to choose them.

    The labels are taken to be a person's corrections. For a folder's names or the model's guesses, set `overrule` to
    false: earlier corrections then hold. `groups` names photos' groups, by id; it, `bursts`, `burst_gap`, `boxes` and
    `second_look` are as in `mucil learn`. With `multi_label`, which the model remembers, a photo has a list of classes.
    """

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    labels: dict[str, str | list[str]]
    concepts: dict[str, list[str]] | None = None
    overrule: bool = True
    groups: dict[str, str] | None = None
    bursts: bool | None = None
    burst_gap: float | None = None
    boxes: tuple[Box, ...] = ()
    second_look: Literal["auto", "on", "off"] | None = None
    multi_label: bool = False


@dataclasses.dataclass(frozen=True)
class Edit:
    """Corrections, as `mucil edit` takes them. `forget` lists photos by id, and `release` former names.

    `name` and `ignore` take the ids of motifs, which the audit lists.
    """

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    rename: dict[str, str] | None = None
    merge: dict[str, str] | None = None
    remove: tuple[str, ...] = ()
    forget: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    concepts: dict[str, list[str]] | None = None
    points: tuple[Point, ...] = ()
    name: dict[str, str] | None = None
    ignore: tuple[Annotated[int, Body(strict=True)] | str, ...] = ()
    ignore_boxes: tuple[Box, ...] = ()
    set_aside: str | None = None
    miss_rate: float | None = None
    second_look: Literal["auto", "on", "off"] | None = None


def routes(library: Library, jobs: Jobs) -> APIRouter:
    """Makes the routes."""
    router = APIRouter()
    learner = library.learner

    def start(title: str, change: Callable[[Listener, threading.Event], Change]) -> Job:
        return jobs.start(title, lambda listener, cancel: change_fields(change(listener, cancel)), is_change=True)

    @router.post("/photos")
    def upload(images: list[UploadFile]) -> list[dict[str, Any]]:
        """Keeps photos in the inbox. Each gets an `id`, or else an `error` and its `error_fields`."""
        rows = []
        for file, image in zip(images, uploads.images_of(images), strict=True):
            row: dict[str, Any] = {"name": file.filename, "id": None, "error": None, "error_fields": None}
            try:
                row["id"] = library.add(image)
            except InputError as error:
                row["error_fields"] = error_fields(error)
                row["error"] = row["error_fields"]["text"]
            rows.append(row)
        return rows

    @router.post("/photos/delete", status_code=204)
    def delete(ids: Annotated[list[str], Body(embed=True)]) -> None:
        """Deletes uploaded photos from the disk. What the model has learned from them stays."""
        library.delete(ids)

    @router.post("/learn", status_code=202)
    def learn(lesson: Lesson) -> Job:
        """Starts a job that gives photos their classes: it learns those of the inbox, and relabels learned ones."""
        entries = library.chosen(lesson.labels)
        if not entries:
            raise InputError("Give at least one photo a class.")
        if strays := sorted((lesson.groups or {}).keys() - lesson.labels.keys()):
            raise InputError(f"The photo {strays[0]!r} has a group but no class. Give it both.")
        boxes = rows_of(lesson.boxes, library)

        def work(listener: Listener, cancel: threading.Event) -> Change:
            labels = list(lesson.labels.values())
            pairs = list(zip(map(_picture, entries), labels, strict=True))
            told: dict[str, Any] = {"concepts": lesson.concepts, "on_progress": listener, "cancel": cancel}
            told["second_look"] = lesson.second_look
            classes = learner.classes if library.has_model else {}
            lists = [label_lists.of_value(it, classes if learner.is_multi_label else None) for it in labels]
            lists = list(map(label_lists.real, lists)) if learner.is_multi_label else lists
            is_relabelling = _is_relabelling(entries, lists, classes)
            is_same = all(
                it.label is not None and list(it.labels) == own for it, own in zip(entries, lists, strict=True)
            )
            is_switch = lesson.multi_label and not learner.is_multi_label
            if lesson.groups or lesson.bursts or lesson.burst_gap is not None:
                told["groups"] = [(lesson.groups or {}).get(photo) for photo in lesson.labels]
            elif ((lesson.overrule and is_relabelling) or is_same) and not (is_switch or boxes):
                return learner.edit(relabel=pairs, **told)  # That needs no files.
            told |= {"bursts": lesson.bursts, "burst_gap": lesson.burst_gap, "multi_label": lesson.multi_label}
            told["boxes"] = boxes
            return learner.learn([str(image_of(it).path) for it in entries], labels, overrule=lesson.overrule, **told)

        return start("Learning", work)

    @router.post("/edit", status_code=202)
    def edit(edit: Edit) -> Job:
        """Starts a job that corrects the model, as one revision."""
        forgotten = library.chosen(edit.forget)
        clicked = library.chosen(point.photo for point in edit.points)
        boxes = rows_of(edit.ignore_boxes, library)

        def work(listener: Listener, cancel: threading.Event) -> Change:
            sizes = map(library.size_of, clicked)
            points = [
                (_picture(entry), point.part, point.x * width, point.y * height)
                for point, entry, (width, height) in zip(edit.points, clicked, sizes, strict=True)
            ]
            return learner.edit(
                rename=edit.rename,
                merge=edit.merge,
                remove=edit.remove,
                forget=list(map(_picture, forgotten)),
                release=edit.release,
                concepts=edit.concepts,
                points=points or None,
                name=edit.name,
                ignore=edit.ignore,
                ignore_boxes=boxes,
                second_look=edit.second_look,
                set_aside=edit.set_aside,
                miss_rate=edit.miss_rate,
                on_progress=listener,
                cancel=cancel,
            )

        return start("Changing the model", work)

    @router.post("/undo", status_code=202)
    def undo() -> Job:
        """Starts a job that goes back to the revision before the last change. It can be repeated."""
        return start("Undoing", lambda _listener, _cancel: learner.undo())

    @router.post("/redo", status_code=202)
    def redo() -> Job:
        """Starts a job that makes the change again that was last undone. It can be repeated."""
        return start("Redoing", lambda _listener, _cancel: learner.redo())

    return router


def rows_of(boxes: Sequence[Box], library: Library) -> list[tuple[str, float, float, float, float]] | None:
    """Returns boxes as a `Learner` takes them; None if there are none."""
    pairs = zip(library.chosen(box.photo for box in boxes), boxes, strict=True)
    return [(_picture(entry), box.left, box.top, box.right, box.bottom) for entry, box in pairs] or None


def _picture(entry: Entry) -> str:
    if entry.path is None:
        raise InputError("That image was learned from memory, so only a program that still has it can change it.")
    if Path(entry.path).is_file() and not is_present(entry):
        raise InputError(f"{entry.path} now holds another photo. Move that file away to change the one that was there.")
    return entry.path


def _is_relabelling(entries: Sequence[Entry], lists: Sequence[Sequence[str]], classes: Mapping[str, Any]) -> bool:
    """Tells whether learned photos only move between the classes that there are."""
    given = {names.loose(label) for own in lists for label in own}
    return all(entry.label is not None for entry in entries) and given <= set(map(names.loose, classes))
