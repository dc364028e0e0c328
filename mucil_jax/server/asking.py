"""The routes that ask the model something, and change nothing."""

import base64
import dataclasses
import functools
import itertools
import re
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Form, Response, UploadFile

from mucil_jax.errors import InputError, listing
from mucil_jax.files import videos
from mucil_jax.files.image_formats import has_video_suffix
from mucil_jax.files.images import EncodedImage
from mucil_jax.files.pixels import full_size
from mucil_jax.learner.joining import count_by_day
from mucil_jax.learner.learner import Learner
from mucil_jax.learner.outputs import Answer, Burst, ConceptMap, DayCount, Explanation
from mucil_jax.runtime.wording import counted
from mucil_jax.server import downloads, dropped, sidecars, uploads
from mucil_jax.server.library import Library, image_of
from mucil_jax.server.page_words import PAGE
from mucil_jax.server.photo_files import id_of
from mucil_jax.server.previews import as_jpeg

Look = Literal["on", "off"] | None

_LARGE_SIDE = 900
_CROP_SIDE = 160


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shown:
    """An explanation, with what is needed to show it.

    Attributes:
        explanation: As from `mucil explain`.
        picture: The photo, as a data URL.
        size: Its own width and height, in which boxes are measured.
        maps: Its concepts' maps.
        nearest: The ids of its nearest photos.
        crops: For each motif in the evidence, those of its examples whose files are there, as data URLs.
    """

    explanation: Explanation
    picture: str
    size: tuple[int, int]
    maps: dict[str, ConceptMap | None]
    nearest: list[str | None]
    crops: dict[int, list[str]]


def _events(
    learner: Learner, files: Sequence[EncodedImage], gap: float | None, groups: Sequence[str], looking: dict[str, Any]
) -> list[Answer]:
    """Answers for uploaded bursts. A reply has no place for a warning, so videos that cannot be read are refused."""
    if (named := [it.name for it in files if has_video_suffix(it.name)]) and not videos.can_be_read():
        raise InputError(
            f"This server cannot read the {counted(len(named), 'video')} {listing(named)}. {videos.INSTALL}"
        )
    found = learner.predict(
        files, bursts=True, burst_gap=gap, groups=groups or None, on_progress=lambda _: None, **looking
    )
    return [
        dataclasses.replace(it, path=re.sub(r"#t=[\d.]+$", "", it.best_frame)) for it in found if isinstance(it, Burst)
    ]


def _data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def routes(library: Library, turns: threading.Semaphore) -> APIRouter:
    """Makes the routes. `turns` limits how many requests work at once."""
    router = APIRouter()
    learner = library.learner
    exporting = threading.Lock()

    @router.post("/predict")
    def predict(
        images: list[UploadFile],
        bursts: Annotated[bool, Form()] = False,
        burst_gap: Annotated[float | None, Form()] = None,
        groups: Annotated[tuple[str, ...], Form()] = (),
        by_day: Annotated[bool, Form()] = False,
        boxes: UploadFile | None = None,
        second_look: Annotated[Look, Form()] = None,
    ) -> list[Burst] | list[Answer] | list[DayCount]:
        """An answer for each image, as from `mucil predict`. `path` is the file's name. The images are not kept.

        With `bursts` there is one for each burst or video, and with `by_day` their numbers. A file's name may start
        with its camera's folder. `groups` has one for each file, or none. `boxes` is a JSON file, whose paths are the
        files' names: MegaDetector's, or a list of objects with path, left, top, right and bottom.
        """
        looking: dict[str, Any] = {"boxes": boxes.file.read() if boxes else None, "second_look": second_look}
        if bursts or by_day or groups or burst_gap is not None:
            with turns:
                found = _events(learner, uploads.images_of(images), burst_gap, groups, looking)
            return count_by_day(found) if by_day else found
        with turns:
            answers = learner.predict(uploads.images_of(images), on_progress=lambda _: None, **looking)
        return [dataclasses.replace(it, path=file.filename) for it, file in zip(answers, images, strict=True)]

    @router.post("/explain")
    def explain(
        image: UploadFile | None = None,
        photo: Annotated[str, Form()] = "",
        on: Annotated[tuple[str, ...], Form()] = (),
        off: Annotated[tuple[str, ...], Form()] = (),
        boxes: UploadFile | None = None,
        second_look: Annotated[Look, Form()] = None,
    ) -> Shown:
        """Explains an `image`, which is not kept, or the `photo` with an id. `on` and `off` set concepts by hand.

        `boxes` and `second_look` are as for `/predict`.
        """
        if not (image or photo):
            raise InputError("Send a file in the field 'image', or an id in the field 'photo'.")
        with turns:
            given = uploads.images_of([image])[0] if image else image_of(*library.chosen([photo]))
            # Without its path, an answer tells nothing of where the server keeps a file.
            given = dataclasses.replace(given, read=functools.partial(given.read))
            marked = boxes.file.read() if boxes else None
            found = learner.explain(given, on=on, off=off, with_maps=True, boxes=marked, second_look=second_look)
            picture = library.shown(given).load(shortest_side=_LARGE_SIDE)
            size = full_size(picture)
            jpeg = as_jpeg(picture, _LARGE_SIDE)
            reasons = (
                ()
                if on or off
                else itertools.chain(found.evidence, found.runner_up_evidence, *found.evidence_by_label.values())
            )
            examples = {it.motif: it.examples for it in reasons}
            crops = {it: list(map(_data_url, library.cuttings(own, _CROP_SIDE))) for it, own in examples.items()}
        maps = dict.fromkeys(found.maps or ()) if on or off else dict(found.maps or {})
        found = dataclasses.replace(found, maps=None)
        ids = library.ids_by_path()
        nearest = [ids.get(it.path) if it.path else None for it in found.nearest]
        return Shown(explanation=found, picture=_data_url(jpeg), size=size, maps=maps, nearest=nearest, crops=crops)

    @router.post("/layout")
    def layout(
        paths: Annotated[list[str], Body()], starts: Annotated[dict[str, str] | None, Body()] = None
    ) -> dropped.Offer:
        """The classes that folders give their photos, from the files' relative `paths`. No photo is needed.

        `starts` has the start of each text file, by which annotations and tables of labels are told from notes.
        """
        with turns:
            return dropped.offer(paths, starts or {}, learner.classes if library.has_model else ())

    @router.get("/review")
    def review() -> list[dict[str, Any]]:
        """The rows of `mucil review`, each with its photo's `id` and `paths`, and a `short_reason` without folders."""
        with turns:
            found = learner.review()
        ids = library.ids_by_path()
        entries = library.entries()
        rows = []
        for it in found:
            own = id_of(it.digest) if id_of(it.digest) in entries else ids.get(it.path, id_of(it.digest))
            paths = entries[own].paths if own in entries else ()
            rows.append(dataclasses.asdict(it) | {"id": own, "paths": paths, "short_reason": it.worded(PAGE)})
        return rows

    @router.get("/curve.png", response_class=Response)
    def curve() -> Response:
        """A picture of what is set aside against what is lost. `/model` has its numbers, in `score.set_aside`."""
        with turns, tempfile.TemporaryDirectory() as folder:
            learner.evaluate(curve=(file := Path(folder, "curve.png")))
            return Response(file.read_bytes(), media_type="image/png")

    @router.get("/export", response_class=Response)
    def export(int8: bool = False) -> Response:
        """The model as one ONNX file. It takes no second look: if the model does, a header says so."""
        with exporting, tempfile.TemporaryDirectory() as folder:
            learner.export(file := Path(folder, "model.onnx"), int8=int8)
            headers = downloads.attachment(library.name, "-int8.onnx" if int8 else ".onnx")
            if learner.takes_second_look:
                headers["Mucil-Lacks-Second-Look"] = "true"
            return Response(file.read_bytes(), media_type="application/octet-stream", headers=headers)

    router.include_router(sidecars.routes(library, turns, predict))
    return router
