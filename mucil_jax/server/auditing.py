"""The routes that show what the classes rest on, and what is ignored."""

import dataclasses
import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from mucil_jax.errors import InputError
from mucil_jax.files.pixels import full_size
from mucil_jax.learner import marking
from mucil_jax.learner.auditing import Ignored
from mucil_jax.server.library import Library, image_of
from mucil_jax.server.photo_files import id_of
from mucil_jax.server.previews import as_jpeg

_CROP_SIDE = 240

Edge = Annotated[float, Query(ge=0, allow_inf_nan=False)]


def routes(library: Library, turns: threading.Semaphore) -> APIRouter:
    """Makes the routes. Each takes one of the `turns` while it works."""
    router = APIRouter()
    learner = library.learner

    @router.get("/audit")
    def audit() -> list[dict[str, Any]]:
        """The rows of `mucil audit`. Each example also has its photo's `id`."""
        with turns:
            rows = list(map(dataclasses.asdict, learner.audit()))
        ids = library.ids_by_path()
        entries = library.entries()
        for example in (it for row in rows for it in row["examples"]):
            own = id_of(example["digest"])
            example["id"] = own if own in entries else ids.get(example["path"], own)
        return rows

    @router.get("/audit.html", response_class=Response)
    def audit_page() -> Response:
        """The audit as one HTML file, to download."""
        with turns, tempfile.TemporaryDirectory() as folder:
            learner.audit(file := Path(folder, "audit.html"), on_progress=lambda _: None)
            headers = {"Content-Disposition": 'attachment; filename="audit.html"'}
            return Response(file.read_bytes(), media_type="text/html", headers=headers)

    @router.get("/ignored")
    def ignored() -> list[Ignored]:
        """The motifs and the boxed things that may not vote, the oldest first."""
        return learner.ignored

    @router.get("/photos/{photo}/size")
    def size(photo: str) -> tuple[int, int]:
        """An upright photo's width and height, in which boxes are measured."""
        with turns:
            return library.size_of(*library.chosen([photo]))

    @router.get("/photos/{photo}/crop", response_class=Response)
    def crop(photo: str, left: Edge, top: Edge, right: Edge, bottom: Edge, boxed: bool = True) -> Response:
        """A JPEG of a box in a photo, with its surroundings. The box is drawn in, unless `boxed` is false."""
        with turns:
            picture = library.shown(image_of(*library.chosen([photo]))).load(shortest_side=4 * _CROP_SIDE)
            width, height = full_size(picture)
            if not (left < min(right, width) and top < min(bottom, height)):
                raise InputError(f"That box is empty, or lies outside the photo's {width} x {height} pixels.")
            edges = (left, top, min(right, width), min(bottom, height))
            box = [edge * picture.width / width for edge in edges]
            jpeg = as_jpeg((marking.boxed if boxed else marking.plain)(picture, box, _CROP_SIDE), _CROP_SIDE)
        return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    return router
