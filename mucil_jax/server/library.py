"""The photos that a server may show: those that its model has learned, and those that were uploaded to it."""

import contextlib
import dataclasses
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from mucil_jax.encoders.image_settings import as_shown
from mucil_jax.errors import InputError, MucilError, NotFoundError, ResourceError
from mucil_jax.files.images import EncodedImage, file_image
from mucil_jax.files.pixels import full_size
from mucil_jax.files.sorted_folder import safe_name
from mucil_jax.learner.crops import around
from mucil_jax.learner.learner import Learner
from mucil_jax.learner.outputs import Crop
from mucil_jax.runtime import storage

_ID_LENGTH = 20
_UPLOAD = re.compile(rf"([0-9a-f]{{{_ID_LENGTH}}})-(.*)", re.DOTALL)


def id_of(digest: str) -> str:
    """Shortens a photo's digest to the id by which the API knows it."""
    return digest[:_ID_LENGTH]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """One photo.

    Attributes:
        id: The start of its digest.
        name: Its file's name.
        label: Its class; None if it has been uploaded, and not learned.
        is_upload: Whether the server keeps its file.
        path: Where it is or was; None for one that was learned from memory.
        labels: All its classes, of which `label` is the first. In a multi-label model there may be none.
    """

    id: str
    name: str
    label: str | None
    is_upload: bool
    path: str | None
    labels: Sequence[str] = ()


def preview(image: EncodedImage, side: int) -> bytes:
    """Returns an upright JPEG that fits a square. It has none of the file's own bytes or tags."""
    return as_jpeg(image.load(shortest_side=side), side)


def as_jpeg(picture: Image.Image, side: int) -> bytes:
    """Shrinks a picture, in place, to fit a square, and returns it as a JPEG."""
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=85, comment="")
    return stream.getvalue()


@dataclasses.dataclass(frozen=True)
class Library:
    """A model with its photos.

    Attributes:
        learner: The model, which need not exist yet.
        name: What the page calls it.
        uploads: The folder in which uploaded photos are kept, each under its id and its name.
        is_read_only: Whether neither may be changed.
    """

    learner: Learner
    name: str
    uploads: Path
    is_read_only: bool = False
    _listed: dict[str, dict[str, Entry]] = dataclasses.field(default_factory=dict, init=False)

    @property
    def has_model(self) -> bool:
        """Whether anything has been learned. It raises for a folder that is not a model."""
        with contextlib.suppress(NotFoundError):
            return self.learner.revision >= 0
        return False

    def entries(self) -> dict[str, Entry]:
        """Lists all the photos, by id. Every thumbnail needs the list, so it is made again only after a change."""
        names = os.listdir(self.uploads) if self.uploads.is_dir() else []  # noqa: PTH208  Paths are slower.
        version = repr((names, self.learner.history))
        found = self._listed.get(version)
        if found is None:
            found = self._list(names)
            self._listed.clear()
            self._listed[version] = found
        return found

    def _list(self, names: Iterable[str]) -> dict[str, Entry]:
        found = {}
        for path in (self.uploads / name for name in sorted(names, key=lambda it: it[_ID_LENGTH:])):
            if (upload := _UPLOAD.fullmatch(path.name)) and not path.is_symlink():
                found[upload[1]] = Entry(id=upload[1], name=upload[2], label=None, is_upload=True, path=str(path))
        by_path = {entry.path: entry for entry in found.values()}
        for photo in self.learner.photos if self.has_model else ():
            # Those are two files if the same pixels were saved twice.
            if uploads := list(filter(None, (by_path.get(photo.path), found.get(id_of(photo.digest))))):
                found |= {
                    entry.id: dataclasses.replace(entry, label=photo.label, labels=photo.labels) for entry in uploads
                }
                continue
            name = shown_name(photo.path or "an image from memory")
            own = id_of(photo.digest)
            found[own] = Entry(
                id=own, name=name, label=photo.label, is_upload=False, path=photo.path, labels=photo.labels
            )
        return found

    def chosen(self, ids: Iterable[str]) -> list[Entry]:
        """Returns the photos with these ids, or raises."""
        entries = self.entries()
        try:
            return [entries[it] for it in ids]
        except KeyError as error:
            raise NotFoundError("One of these photos is no longer here. Load the page again.") from error

    def shown(self, image: EncodedImage) -> EncodedImage:
        """Returns an image as the model reads it: at its page, and with its white level."""
        return as_shown(image, self.learner.image_settings)

    def size_of(self, entry: Entry) -> tuple[int, int]:
        """Returns an upright photo's width and height."""
        return full_size(self.shown(image_of(entry)).load(shortest_side=1))

    def cuttings(self, crops: Iterable[Crop], side: int) -> Iterator[bytes]:
        """Yields a JPEG of each of some places in learned photos, unless the file is gone."""
        for crop in crops:
            entry = Entry(id=id_of(crop.digest), name="", label=None, is_upload=False, path=crop.path)
            with contextlib.suppress(MucilError):
                photo = self.shown(image_of(entry)).load(shortest_side=4 * side)
                box = [edge * photo.width / full_size(photo)[0] for edge in crop.box]
                yield as_jpeg(around(photo, box)[0], side)

    def add(self, image: EncodedImage) -> str:
        """Keeps an uploaded photo, unless the same one is kept already, and returns its id."""
        name = image.name
        image = dataclasses.replace(image, settings=self.learner.image_settings)
        image.check()
        own = id_of(image.digest())
        try:
            if not any(self.uploads.glob(f"{own}-*")):
                storage.make_private(self.uploads)
                with storage.staged(self.uploads / f"{own}-{safe_name(_file_name(name))}") as staging:
                    staging.write_bytes(image.read())
        except OSError as error:
            raise ResourceError(f"Cannot keep {name} in {self.uploads}: {error.strerror}. Make room there.") from error
        return own

    def delete(self, ids: Iterable[str]) -> None:
        """Deletes the files of some uploads. What the model has learned from them stays."""
        entries = self.chosen(dict.fromkeys(ids))
        if others := [entry.name for entry in entries if not (entry.is_upload and is_present(entry))]:
            raise InputError(f"{others[0]} was not uploaded here, so it is not the server's to delete.")
        for entry in entries:
            Path(str(entry.path)).unlink(missing_ok=True)


def shown_name(path: str) -> str:
    """Returns the name by which a person knows a photo: its file's, without the id that an upload's starts with."""
    name = _file_name(path)
    return upload[2] if (upload := _UPLOAD.fullmatch(name)) else name


def _file_name(path: str) -> str:
    """Returns the last part of a path, which may be from Windows or from another system."""
    return re.split(r"[/\\]", path)[-1]


def is_present(entry: Entry) -> bool:
    """Tells whether a photo's file is there, and still holds that photo."""
    with contextlib.suppress(InputError):
        return bool(entry.path and Path(entry.path).is_file() and id_of(_image(entry).digest()) == entry.id)
    return False


def image_of(entry: Entry) -> EncodedImage:
    """Returns a photo's image, or raises if its file is gone or now holds something else."""
    if not is_present(entry):
        raise NotFoundError(f"The file of {entry.name} is gone. The model still knows what it learned from it.")
    return _image(entry)


def _image(entry: Entry) -> EncodedImage:
    return file_image(Path(str(entry.path)), entry.name)
