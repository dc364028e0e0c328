"""The routes that hand out what has come of the uploads and the inbox folder, under their owner's own paths."""

import csv
import dataclasses
import io
from collections.abc import Iterator, Sequence
from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import StreamingResponse

from mucil_jax.errors import MucilError
from mucil_jax.files import label_lists, sorted_names, tables, xmp_keywords, xmp_sidecars
from mucil_jax.files.xmp_keywords import Guess
from mucil_jax.server import downloads
from mucil_jax.server.frames import Frame, frames_of
from mucil_jax.server.inbox import Inbox, InboxGroup, InboxPhoto
from mucil_jax.server.inbox_folder import InboxFolder
from mucil_jax.server.library import Entry, Library, image_of


@dataclasses.dataclass(frozen=True)
class _Result:
    """What is known of the photo at one of its owner's paths. One that is not learned has a `group` and an `answer`."""

    path: str
    entry: Entry
    frame: Frame
    group: InboxGroup | None = None
    answer: InboxPhoto | None = None

    @property
    def source(self) -> Literal["labelled", "sorted", "unsorted"]:
        if self.group is None:
            return "labelled"
        return "unsorted" if self.group.kind == "unsorted" else "sorted"

    @property
    def labels(self) -> Sequence[str]:
        """Its classes, or the model's guesses. Only an unsorted photo has none."""
        if self.source == "unsorted":
            return ()
        return (self.answer or self.entry).labels or [label_lists.NO_CLASS]

    @property
    def pile(self) -> str:
        """The folder that `mucil sort` would give it, if that is not its class's."""
        if self.group and self.group.kind == "new":
            return f"new-{self.group.number}"
        return sorted_names.UNCERTAIN if self.group and self.group.kind == "uncertain" else ""

    @property
    def status(self) -> str:
        """How far to trust a guess. Sorting knows more than an answer does, since it sees each photo's neighbours."""
        if not (self.answer and self.answer.status):
            return ""
        if not self.pile:
            return "ok"
        return (
            "uncertain" if self.pile == sorted_names.UNCERTAIN and self.answer.status != "unfamiliar" else "unfamiliar"
        )


def routes(library: Library, inbox: Inbox) -> APIRouter:
    """Makes the routes."""
    router = APIRouter()

    def zip_response(name: str, members: Iterator[tuple[str, bytes]]) -> Response:
        if library.is_read_only:
            raise HTTPException(403, "A read-only server hands out neither photos' own files nor their tags.")
        headers = downloads.attachment(library.name, f"-{name}.zip")
        return StreamingResponse(downloads.zipped(members), media_type="application/zip", headers=headers)

    @router.get("/results.csv", response_class=Response)
    def table() -> Response:
        """A row for each path of each photo that was uploaded or is in the inbox folder.

        Its `source` is `labelled` if it is learned, `sorted` if its `label` is only the model's, or else `unsorted`.
        """
        headers = downloads.attachment(library.name, "-results.csv")
        return Response(_table(_results(library, inbox)), media_type="text/csv", headers=headers)

    @router.get("/results.zip", response_class=Response)
    def folders() -> Response:
        """The same photos, each under its path in `labelled/CLASS`, `sorted/CLASS` or `unsorted`, with the table."""
        return zip_response("results", _folders(_results(library, inbox)))

    @router.get("/sidecars.zip", response_class=Response)
    def sidecars() -> Response:
        """An XMP sidecar for each labelled or sorted photo. Labels are plain keywords, and guesses are marked."""
        return zip_response("sidecars", _sidecars(_results(library, inbox), library.inbox))

    return router


def _results(library: Library, inbox: Inbox) -> list[_Result]:
    entries = [it for it in library.entries().values() if it.source != "model"]
    frames = frames_of(library.files())
    groups = inbox.groups(it for it in entries if it.label is None)
    placed = {photo.id: (group, photo) for group in groups for photo in group.photos}
    results = (
        _Result(path, it, frames.get(it.id, Frame()), *placed.get(it.id, ())) for it in entries for path in it.paths
    )
    return sorted(results, key=lambda it: it.path)


_COLUMNS = ("path", "label", "source", "status", "probability", "new_group", "burst", "time", "set_aside", "predicted")


def _table(results: Sequence[_Result]) -> bytes:
    """Writes CSV for a spreadsheet. By `predicted`, a lesson from it tells the guesses that nobody has changed."""
    first_paths = {it.entry.id: it.entry.paths[0] for it in results}
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    for it in results:
        row = {"path": it.path, "source": it.source, "time": it.frame.time or ""}
        row["label"] = label_lists.joined(it.labels) if it.labels else ""
        row["burst"] = first_paths.get(it.frame.burst or "", "")
        if it.group and it.answer and it.source == "sorted":
            row["status"] = it.status
            row["probability"] = f"{it.answer.probability:.4f}"
            row["new_group"] = it.group.name or it.pile if it.group.kind == "new" else ""
            row["set_aside"] = str(it.answer.set_aside)
            row["predicted"] = row["label"]
        writer.writerow({name: tables.escaped(cell) for name, cell in row.items()})
    # Excel reads more than ASCII rightly only after a byte order mark.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", errors="backslashreplace")


def _folders(results: Sequence[_Result]) -> Iterator[tuple[str, bytes]]:
    folder_of = sorted_names.class_folders({name for it in results for name in it.labels})
    copies = [
        (it, "/".join(filter(None, (it.source, folder, it.path))))
        for it in results
        for folder in ([it.pile] if it.pile or not it.labels else [folder_of[name] for name in it.labels])
    ]
    yield "results.csv", _table(results)
    missing = []
    for (result, _), name in zip(copies, downloads.member_names([path for _, path in copies]), strict=True):
        try:
            yield name, image_of(result.entry).read()
        except (MucilError, OSError):
            missing.append(result.path)
    yield from _note_of(missing)


def _sidecars(results: Sequence[_Result], folder: InboxFolder | None) -> Iterator[tuple[str, bytes]]:
    """Yields the sidecars. One that lies in the inbox folder is added to, since unpacking the zip would replace it."""
    missing = []
    for result, name in zip(results, downloads.member_names([it.path for it in results]), strict=True):
        if not result.labels:
            continue
        try:
            image = image_of(result.entry)
            packet = (folder and folder.sidecar(result.entry.id, result.path)) or xmp_sidecars.copy_from(image)
        except MucilError:
            missing.append(result.path)
            continue
        if result.answer:
            remark = "set aside" if result.answer.set_aside else "" if result.status == "ok" else result.status
            packet = xmp_keywords.with_guesses(packet, [Guess(it, remark) for it in result.labels])
        else:
            packet = xmp_keywords.with_labels(packet, result.labels)
        yield f"{name}.xmp", packet.data
    yield from _note_of(missing)


def _note_of(missing: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    if missing:
        lines = ["These files were gone or had changed, or their sidecars could not be read:", *dict.fromkeys(missing)]
        yield "missing.txt", "".join(f"{it}\n" for it in lines).encode(errors="backslashreplace")
