"""The photos that a server may show: those that its model has learned, its uploads, and those in its inbox folder."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import pydantic
from pydantic.json_schema import SkipJsonSchema

from mucil_jax.encoders.image_settings import as_shown
from mucil_jax.errors import InputError, MucilError, NotFoundError
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import EncodedImage, file_image
from mucil_jax.files.pixels import full_size
from mucil_jax.learner.crops import around
from mucil_jax.learner.learner import Learner
from mucil_jax.learner.outputs import Crop, LearnedPhoto
from mucil_jax.server.inbox_folder import InboxFolder
from mucil_jax.server.photo_files import PhotoFile, file_name, holds, id_of
from mucil_jax.server.previews import TILE_SIDE, Tiles, as_jpeg, look_of, preview
from mucil_jax.server.store import Store
from mucil_jax.server.upload_folder import UploadFolder, shown_name


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One photo.

    Attributes:
        id: The start of its digest.
        name: Its file's name.
        label: Its class; None if it has not been learned.
        is_upload: Whether the server keeps its file, and so may delete it.
        path: Where it is or was; None for one that was learned from memory.
        labels: All its classes, of which `label` is the first. In a multi-label model there may be none.
        paths: Where its owner has it: one path for each place that it was uploaded from, or has in the inbox folder.
        source: Whether it is an `upload`, lies in the inbox `folder`, or is known only to the `model`.
        is_waiting: Whether it is in a folder that waits to be learned, and so not in the inbox.
    """

    id: str
    name: str
    label: str | None
    is_upload: bool
    path: str | None
    labels: Sequence[str] = ()
    paths: Sequence[str] = ()
    source: Literal["upload", "folder", "model"] = "model"
    is_waiting: bool = False
    signature: Annotated[SkipJsonSchema[str], pydantic.Field(exclude=True)] = ""


class Arrival(NamedTuple):
    """An image that has been found sound, and is ready to be kept."""

    id: str
    image: EncodedImage
    tile: bytes


class Library:
    """A model with its photos.

    Attributes:
        learner: The model, which need not exist yet.
        name: What the page calls it.
        uploads: The folder in which uploaded photos are kept, each under its id and its name.
        is_read_only: Whether neither may be changed.
        inbox: A folder on this disk whose photos are in the inbox too, if there is one.
        store: What else the server keeps.
        tiles: The kept previews.
    """

    def __init__(
        self, learner: Learner, name: str, uploads: Path, is_read_only: bool = False, inbox: Path | None = None
    ) -> None:
        self.learner = learner
        self.name = name
        self.uploads = uploads
        self.is_read_only = is_read_only
        self.store = Store(uploads, is_read_only)
        self.inbox = InboxFolder(inbox, self.store) if inbox else None
        self.tiles = Tiles(self.store)
        self._uploads = UploadFolder(uploads, self.store)
        self._listing = threading.Lock()
        self._listed: tuple[str, dict[str, Entry]] = ("", {})
        self._learned: tuple[str, list[LearnedPhoto]] = ("", [])
        self._settings: tuple[str, ImageSettings] | None = None

    @property
    def has_model(self) -> bool:
        """Whether anything has been learned. It raises for a folder that is not a model."""
        return self.learner.timeline.current is not None

    def version(self) -> str:
        """Returns a text that differs whenever `entries` may. It lists no folder, and opens no revision."""
        folder = self.inbox.version() if self.inbox else ""
        return f"{self.learner.timeline.stamp} {self._uploads.version()} {folder} {self.store.version('twins')}"

    def files(self) -> dict[str, PhotoFile]:
        """Returns the uploads and the inbox folder's photos, by id. One that is both has the paths of both."""
        found = dict(self.inbox.files()) if self.inbox else {}
        for own, file in self._uploads.files().items():
            paths = list(dict.fromkeys([*found[own].own_paths, *file.own_paths])) if own in found else None
            found[own] = dataclasses.replace(file, own_paths=paths) if paths else file
        return found

    def entries(self) -> dict[str, Entry]:
        """Lists all the photos, by id. Every thumbnail needs the list, so it is made again only after a change."""
        with self._listing:
            if (version := self.version()) != self._listed[0]:
                self._listed = (version, self._list())
            return self._listed[1]

    def _list(self) -> dict[str, Entry]:
        if (stamp := self.learner.timeline.stamp) != self._learned[0]:
            self._learned = (stamp, self.learner.photos if self.has_model else [])
        by_id = {id_of(photo.digest): photo for photo in self._learned[1]}
        by_path = {photo.path: photo for photo in self._learned[1]}
        twins = self.store.rows("twins")
        uploads = self._uploads.files()
        found = {}
        listed = set()
        for file in sorted(self.files().values(), key=lambda it: it.own_paths[0]):
            is_upload = file.id in uploads
            # The model has one record for files with the same pixels. Only an upload's path always holds one photo.
            photo = by_id.get(file.id) or by_id.get(twins.get(file.id, ""))
            photo = photo or (by_path.get(file.path) if is_upload else None)
            listed.add(photo.digest if photo else "")
            found[file.id] = Entry(
                id=file.id,
                name=file_name(file.own_paths[0]),
                label=photo.label if photo else None,
                is_upload=is_upload,
                path=file.path,
                labels=photo.labels if photo else (),
                paths=file.own_paths,
                source="upload" if is_upload else "folder",
                signature=file.signature,
            )
        return found | {own: _only_learned(own, photo) for own, photo in by_id.items() if photo.digest not in listed}

    def note_twins(self, taught: Iterable[Entry]) -> None:
        """Notes which of the photos that were just taught the model knows as others, which have the same pixels."""
        self.entries()
        learned = {id_of(photo.digest) for photo in self._learned[1]}
        pixels = {}
        for entry in taught:
            if entry.id not in learned:
                with contextlib.suppress(MucilError):  # Its file is gone, or damaged.
                    pixels[entry.id] = image_of(entry).pixel_digest()
        digests = self.learner.learned_as(list(pixels.values()))
        self.store.write(twins={own: id_of(digests[it]) for own, it in pixels.items() if it in digests})

    def chosen(self, ids: Iterable[str]) -> list[Entry]:
        """Returns the photos with these ids, or raises."""
        entries = self.entries()
        try:
            return [entries[it] for it in ids]
        except KeyError as error:
            raise NotFoundError("One of these photos is no longer here. Load the page again.") from error

    def ids_by_path(self) -> dict[str | None, str]:
        """Returns the id of the photo that the model means by a path, or has at it."""
        entries = self.entries()
        found = {photo.path: id_of(photo.digest) for photo in self._learned[1]}
        return found | {it.path: it.id for it in entries.values() if it.is_upload or (it.label and it.path)}

    def shown(self, image: EncodedImage) -> EncodedImage:
        """Returns an image as the model reads it: at its page, and with its white level."""
        return as_shown(image, self._image_settings())

    def _image_settings(self) -> ImageSettings:
        stamp = self.learner.timeline.stamp
        if not self._settings or self._settings[0] != stamp:
            self._settings = (stamp, self.learner.image_settings)
        return self._settings[1]

    def look_of(self, own: str) -> str:
        """Names how the photo with an id looks to the model."""
        return look_of(own, self._image_settings())

    def tile(self, entry: Entry) -> bytes:
        """Makes a photo's tile, and keeps it. Not so for a photo that only the model knows, which may be purged."""
        jpeg = preview(self.shown(image_of(entry)), TILE_SIDE)
        if entry.source != "model":
            self.tiles.put(self.look_of(entry.id), jpeg)
            if not is_present(entry):  # It was deleted meanwhile.
                self.tiles.keep_only(self.files())
        return jpeg

    def size_of(self, entry: Entry) -> tuple[int, int]:
        """Returns an upright photo's width and height."""
        return self.shown(image_of(entry)).upright_size()

    def cuttings(self, crops: Iterable[Crop], side: int) -> Iterator[bytes]:
        """Yields a JPEG of each of some places in learned photos, unless the file is gone."""
        for crop in crops:
            entry = Entry(id=id_of(crop.digest), name="", label=None, is_upload=False, path=crop.path)
            with contextlib.suppress(MucilError):
                photo = self.shown(image_of(entry)).load(shortest_side=4 * side)
                box = [edge * photo.width / full_size(photo)[0] for edge in crop.box]
                yield as_jpeg(around(photo, box)[0], side)

    def checked(self, image: EncodedImage) -> Arrival:
        """Reads an uploaded image, or raises if the model could not."""
        image = dataclasses.replace(image, settings=self._image_settings())
        own = id_of(image.digest())
        image.conversion()
        return Arrival(own, image, preview(self.shown(image), TILE_SIDE))

    def keep(self, arrivals: Sequence[Arrival]) -> None:
        """Keeps uploaded photos, each under the path that is its name. One that is kept already only gains the path."""
        self._uploads.add([(it.id, it.image) for it in arrivals])
        for it in arrivals:
            self.tiles.put(look_of(it.id, it.image.settings), it.tile)

    def add(self, image: EncodedImage) -> str:
        """Checks and keeps one photo, and returns its id."""
        self.keep([arrival := self.checked(image)])
        return arrival.id

    def delete(self, entries: Sequence[Entry]) -> None:
        """Deletes the files of some uploads, with their previews and paths. What the model has learned stays."""
        if others := [entry.name for entry in entries if not (entry.is_upload and is_present(entry))]:
            raise InputError(f"{others[0]} was not uploaded here, so it is not the server's to delete.")
        self._uploads.delete(entry.id for entry in entries)
        self.tiles.keep_only(self.files())


def _only_learned(own: str, photo: LearnedPhoto) -> Entry:
    name = shown_name(photo.path or "an image from memory")
    paths = [photo.path if photo.path and file_name(photo.path) == name else name]
    return Entry(
        id=own, name=name, label=photo.label, is_upload=False, path=photo.path, labels=photo.labels, paths=paths
    )


def is_present(entry: Entry) -> bool:
    """Tells whether a photo's file is there, and still holds that photo."""
    return bool(entry.path and holds(entry.path, entry.id, entry.signature))


def image_of(entry: Entry) -> EncodedImage:
    """Returns a photo's image, or raises if its file is gone or now holds something else."""
    if not is_present(entry):
        known = " The model still knows what it learned from it." * (entry.label is not None)
        raise NotFoundError(f"The file of {entry.name} is gone.{known}")
    return file_image(Path(str(entry.path)), entry.name)
