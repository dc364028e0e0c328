"""The routes that change the model, each by a job. A read-only server refuses them all."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from fastapi import APIRouter, Body, Depends

from mucil_jax.errors import InputError, ResourceError
from mucil_jax.files import label_lists, names
from mucil_jax.learner.outputs import Change
from mucil_jax.runtime.progress import Listener
from mucil_jax.server.jobs import Job, Jobs, Work
from mucil_jax.server.library import Entry, Library, image_of, is_present
from mucil_jax.server.page_words import change_fields
from mucil_jax.server.revisions import Seen
from mucil_jax.server.waiting import Waiting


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
    `waiting` lists the waiting folders that the photos are from, which lose them once they are learned. With
    `If-Match`, the answer is 409 unless those still have each photo under that class.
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
    waiting: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Edit:
    """Corrections, as `mucil edit` takes them. `forget` and `keep` list photos by id, and `release` former names.

    `name` and `ignore` take the ids of motifs, which the audit lists.
    """

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid"}

    rename: dict[str, str] | None = None
    merge: dict[str, str] | None = None
    remove: tuple[str, ...] = ()
    forget: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    concepts: dict[str, list[str]] | None = None
    points: tuple[Point, ...] = ()
    name: dict[str, str] | None = None
    ignore: tuple[Annotated[int, Body(strict=True)] | str, ...] = ()
    ignore_boxes: tuple[Box, ...] = ()
    set_aside: str | None = None
    miss_rate: float | None = None
    second_look: Literal["auto", "on", "off"] | None = None


_LESSON = pydantic.TypeAdapter(Lesson)
_EDIT = pydantic.TypeAdapter(Edit)
_Changing = Callable[[Listener, threading.Event], Change]


def routes(library: Library, jobs: Jobs, waiting: Waiting) -> APIRouter:
    """Makes the routes."""
    router = APIRouter()
    learner = library.learner

    def define(kind: str, title: str, plan: Callable[[Any], _Changing]) -> None:
        def in_fields(request: Any) -> Work:
            change = plan(request)
            return lambda listener, cancel: change_fields(change(listener, cancel))

        jobs.define(kind, title, in_fields, is_change=True)

    define("learn", "Learning", lambda it: _plan_lesson(library, waiting, _LESSON.validate_python(it)))
    define("edit", "Changing the model", lambda it: _plan_edit(library, _EDIT.validate_python(it)))
    define("undo", "Undoing", lambda _: lambda _listener, _cancel: learner.undo())
    define("redo", "Redoing", lambda _: lambda _listener, _cancel: learner.redo())

    def start(kind: str, seen: Seen, request: Lesson | Edit | None = None) -> Job:
        def check() -> None:
            seen.require_current(library)
            if seen.if_match and isinstance(request, Lesson) and request.waiting:  # No revision counts their changes.
                waiting.require_as_seen(request.waiting, request.labels)

        return jobs.start(kind, request and dataclasses.asdict(request), check)

    @router.post("/learn", status_code=202)
    def learn(lesson: Lesson, seen: Annotated[Seen, Depends()]) -> Job:
        """Starts a job that gives photos their classes: it learns those of the inbox, and relabels learned ones."""
        return start("learn", seen, lesson)

    @router.post("/edit", status_code=202)
    def edit(edit: Edit, seen: Annotated[Seen, Depends()]) -> Job:
        """Starts a job that corrects the model, as one revision."""
        return start("edit", seen, edit)

    @router.post("/undo", status_code=202)
    def undo(seen: Annotated[Seen, Depends()]) -> Job:
        """Starts a job that goes back to the revision before the last change. It can be repeated."""
        return start("undo", seen)

    @router.post("/redo", status_code=202)
    def redo(seen: Annotated[Seen, Depends()]) -> Job:
        """Starts a job that makes the change again that was last undone. It can be repeated."""
        return start("redo", seen)

    return router


def _plan_lesson(library: Library, waiting: Waiting, lesson: Lesson) -> _Changing:
    entries = library.chosen(lesson.labels)
    if not entries:
        raise InputError("Give at least one photo a class.")
    if strays := sorted((lesson.groups or {}).keys() - lesson.labels.keys()):
        raise InputError(f"The photo {strays[0]!r} has a group but no class. Give it both.")
    for folder in lesson.waiting:
        waiting.require_announced(folder)
    boxes = rows_of(lesson.boxes, library)

    def work(listener: Listener, cancel: threading.Event) -> Change:
        told: dict[str, Any] = {"concepts": lesson.concepts, "on_progress": listener, "cancel": cancel}
        told["second_look"] = lesson.second_look
        labels = list(lesson.labels.values())
        pairs = list(zip(map(_picture, entries), labels, strict=True))
        if _needs_no_files(library, lesson, entries):
            change = library.learner.edit(relabel=pairs, **told)
        else:
            if lesson.groups or lesson.bursts or lesson.burst_gap is not None:
                told["groups"] = [(lesson.groups or {}).get(photo) for photo in lesson.labels]
            told |= {"bursts": lesson.bursts, "burst_gap": lesson.burst_gap, "multi_label": lesson.multi_label}
            paths = [str(image_of(it).path) for it in entries]
            change = library.learner.learn(paths, labels, overrule=lesson.overrule, boxes=boxes, **told)
        with contextlib.suppress(ResourceError):  # The lesson is saved, whatever the disk of the uploads says.
            library.note_twins(entries)
            waiting.drop_learned(lesson.waiting, lesson.labels)
        return change

    return work


def _needs_no_files(library: Library, lesson: Lesson, entries: Sequence[Entry]) -> bool:
    """Tells whether a lesson is an edit: learned photos only move between the classes that there are, or stay."""
    learner = library.learner
    is_switch = lesson.multi_label and not learner.is_multi_label
    if lesson.groups or lesson.bursts or lesson.burst_gap is not None or lesson.boxes or is_switch:
        return False
    if any(entry.label is None for entry in entries):
        return False
    classes = learner.classes
    is_multi_label = learner.is_multi_label
    lists = [label_lists.of_value(it, classes if is_multi_label else None) for it in lesson.labels.values()]
    lists = list(map(label_lists.real, lists)) if is_multi_label else lists
    if all(list(it.labels) == own for it, own in zip(entries, lists, strict=True)):
        timeline = learner.timeline  # Repeating a lesson is what completes one that was cut short.
        return not (timeline.current in timeline.unfinished and all(map(is_present, entries)))
    return lesson.overrule and {names.loose(it) for own in lists for it in own} <= set(map(names.loose, classes))


def _plan_edit(library: Library, edit: Edit) -> _Changing:
    forgotten = library.chosen(edit.forget)
    kept = library.chosen(edit.keep)
    clicked = library.chosen(point.photo for point in edit.points)
    boxes = rows_of(edit.ignore_boxes, library)

    def work(listener: Listener, cancel: threading.Event) -> Change:
        sizes = map(library.size_of, clicked)
        points = [
            (_picture(entry), point.part, point.x * width, point.y * height)
            for point, entry, (width, height) in zip(edit.points, clicked, sizes, strict=True)
        ]
        return library.learner.edit(
            rename=edit.rename,
            merge=edit.merge,
            remove=edit.remove,
            forget=list(map(_picture, forgotten)),
            keep=list(map(_picture, kept)),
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

    return work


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
