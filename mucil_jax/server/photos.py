"""The routes that list, show, upload and delete photos."""

import dataclasses
import threading
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Form, Header, Query, Response, UploadFile

from mucil_jax.errors import BusyError, InputError
from mucil_jax.runtime.wording import counted
from mucil_jax.server import uploads
from mucil_jax.server.jobs import Jobs
from mucil_jax.server.library import Entry, Library, image_of
from mucil_jax.server.page_words import error_fields
from mucil_jax.server.previews import TILE_SIDE, preview
from mucil_jax.server.revisions import Seen
from mucil_jax.server.waiting import Waiting


def routes(library: Library, jobs: Jobs, waiting: Waiting, turns: threading.Semaphore, changes: APIRouter) -> APIRouter:
    """Makes the routes that ask, and adds to `changes` those that a read-only server refuses."""
    router = APIRouter()

    @router.get("/photos")
    def photos() -> list[Entry]:
        """The learned photos, the uploads and those of the inbox folder. Without a `label`, one is not learned."""
        held = waiting.photos()
        return [dataclasses.replace(it, is_waiting=True) if it.id in held else it for it in library.entries().values()]

    @router.get("/photos/{photo}", response_class=Response)
    def picture(
        photo: str,
        side: Annotated[int, Query(ge=16, le=2000)] = TILE_SIDE,
        if_none_match: Annotated[str, Header(include_in_schema=False)] = "",
    ) -> Response:
        """A JPEG of a photo, which fits a square of `side` pixels. A browser asks again before it shows its copy."""
        (entry,) = library.chosen([photo])
        image = image_of(entry)
        headers = {"ETag": f'"{library.look_of(photo)}-{side}"', "Cache-Control": "private, no-cache"}
        if headers["ETag"] in if_none_match:
            return Response(status_code=304, headers=headers)
        jpeg = library.tiles.get(library.look_of(photo)) if side == TILE_SIDE else None
        if jpeg is None:
            with turns:
                jpeg = library.tile(entry) if side == TILE_SIDE else preview(library.shown(image), side)
        return Response(jpeg, media_type="image/jpeg", headers=headers)

    @changes.post("/photos")
    def upload(
        images: list[UploadFile],
        paths: Annotated[tuple[str, ...], Form()] = (),
        folder: Annotated[str, Form(alias="waiting")] = "",
    ) -> list[dict[str, Any]]:
        """Keeps photos in the inbox, or in a `waiting` folder. Each gets an `id`, or an `error` and `error_fields`.

        `paths` has each one's relative path, under which its results come out. By default that is the file's name.
        """
        given = uploads.images_of(images)
        if paths and len(paths) != len(given):
            raise InputError(f"Send a path for each image, or none: not {len(paths)} for {len(given)}.")
        given = [dataclasses.replace(it, name=path) for it, path in zip(given, paths, strict=False)] or given
        if folder:
            waiting.require_announced(folder, [it.name for it in given])
        rows = []
        arrivals = []
        for file, image in zip(images, given, strict=True):
            row: dict[str, Any] = {"name": file.filename, "id": None, "error": None, "error_fields": None}
            try:
                with turns:
                    arrivals.append(library.checked(image))
                row["id"] = arrivals[-1].id
            except InputError as error:
                row["error_fields"] = error_fields(error)
                row["error"] = row["error_fields"]["text"]
            rows.append(row)
        if folder:  # First, so that no photo of it is ever in the inbox. Until one is kept, it counts as missing.
            waiting.note_arrivals(folder, [row | {"path": it.name} for row, it in zip(rows, given, strict=True)])
        library.keep(arrivals)
        return rows

    @changes.post("/photos/delete", status_code=204)
    def delete(
        ids: Annotated[list[str], Body(embed=True)],
        seen: Annotated[Seen, Depends()],
        response: Response,
        unlearned: Annotated[int | None, Body()] = None,
    ) -> None:
        """Deletes uploaded photos from the disk, unless the model is being changed. What it has learned stays.

        The header `Mucil-Unlearned` says how many were not learned. Send `unlearned` to refuse any other number.
        """
        with jobs.without_changes():
            seen.require_current(library)
            entries = library.chosen(dict.fromkeys(ids))
            count = sum(it.label is None for it in entries)
            if unlearned not in (None, count):
                raise BusyError(f"Nothing was deleted: that would take {counted(count, 'photo')} not yet learned.")
            library.delete(entries)
            waiting.drop_photos(set(ids))
        response.headers["Mucil-Unlearned"] = str(count)

    return router
