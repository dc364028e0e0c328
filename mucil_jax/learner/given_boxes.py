"""The argument `boxes`: reading it, finding each photo's boxes in it, and checking them against the photo."""

import collections
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path

from mucil_jax.concepts.boxes import read_boxes
from mucil_jax.config.schema import Config
from mucil_jax.errors import Argument, InputError, listing
from mucil_jax.files import detections, folders, text_files
from mucil_jax.files.boxes import Box
from mucil_jax.files.detections import Marked
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner import boxes
from mucil_jax.learner.reading import as_read_by, one_read_by, source_of_argument
from mucil_jax.model.labels import Source
from mucil_jax.runtime import limits, storage
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.disk_list import DiskList
from mucil_jax.runtime.progress import from_threads, log
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted

# A table, MegaDetector's file, the contents of a JSON file, or rows of (image, left, top, right, bottom).
AnyBoxes = boxes.Boxes | bytes
Edges = tuple[float, float, float, float]


class GivenBoxes:
    """The boxes that a person has given, for some of the photos of a call and perhaps for others.

    A path starts at the file's folder, or at the working one. If no file is there, it may be the end of a photo's path,
    as in MegaDetector's file, whose paths start wherever it was run. A photo without a path goes by its name.
    """

    def __init__(self, given: AnyBoxes, config: Config) -> None:
        self.source = Source("program") if isinstance(given, bytes) else source_of_argument(given)
        self._config = config
        self._name = "the boxes"
        self._by_digest: dict[str, list[Box]] = collections.defaultdict(list)
        database = Database()  # Its values are positions in `_marked`.
        self._by_file = database.dict("by_file")
        self._by_ending = database.dict("by_ending")
        starts: list[Path] = []
        if isinstance(given, bytes):  # They may come from anyone, so their paths are never looked up on the disk.
            marked = detections.read(given, "the boxes' file")
        elif isinstance(given, str | os.PathLike):
            file = user_path(given)
            self._name = str(file)
            starts = [file.parent, Path()]
            marked = _in_file(file)
        else:
            starts = [Path()]
            marked = rows = DiskList[Marked]()
            is_empty = isinstance(given, Sized) and not len(given)
            for image, left, top, right, bottom in [] if is_empty else boxes.checked_rows(given, Argument("boxes")):
                box = Box("", left, top, right, bottom, frame=None)
                if isinstance(image, str | os.PathLike):
                    rows.append(Marked(str(user_path(image)), (box,)))
                else:
                    self._by_digest[one_read_by(config, image).image.digest()].append(box)
        self._marked = marked
        for at, (path, _) in enumerate(marked):
            places = (start / spelling for start in starts for spelling in (path, path.replace("\\", "/")))
            found = next(filter(storage.is_file, places), None)
            index, key = (self._by_file, storage.real(found)) if found else (self._by_ending, "/".join(_parts(path)))
            index[key] = [*index.get(key, ()), at]

    @property
    def fingerprint(self) -> str:
        """Identifies the boxes and their photos' file names, whichever folder those are reached from."""
        digest = hashlib.sha256()
        for name, own in itertools.chain(self._marked, self._by_digest.items()):
            edges = [(*map(float, it[1:5]), it.frame) for it in own]
            digest.update(ascii([_parts(name)[-1:], edges]).encode())
        return digest.hexdigest()

    def of(self, photos: Sequence[Photo], digests: Sequence[str] = ()) -> Sequence[list[Edges] | None]:
        """Returns each photo's boxes in its pixels; None if it is not named. It raises if a box does not fit.

        Without `digests` the photos have not been checked. They are then read only as far as needed, and one that
        cannot be read is left to fail when it is answered.
        """

        def digest_at(row: int) -> str:
            try:
                return digests[row] if digests else photos[row].image.digest()
            except InputError:
                return ""

        def each() -> Iterator[list[Box] | None]:
            owners = Database().dict("owners")
            for row, photo in enumerate(photos):
                own = self._boxes(self._by_file.get(storage.real(photo.path))) if photo.path else None
                own = self._by_digest.get(digest_at(row), own) if self._by_digest else own
                if own is None and (ending := self._ending(photo)):
                    owner = owners.setdefault(ending, row)
                    if owner != row and len({digest_at(owner), digest_at(row)} - {""}) > 1:
                        both = listing([photos[owner].image.name, photo.image.name])
                        raise InputError(f"In {self._name}, {ending!r} could be {both}. Give its folder too.")
                    own = self._boxes(self._by_ending[ending])
                yield own

        found = DiskList(each())
        named = sum(it is not None for it in found)
        if photos and not named and self._by_ending and not self._by_file:
            example = next(iter(self._by_ending))[:200]
            raise InputError(
                f"None of the paths in {self._name}, such as {example!r}, is that of a photo here, such as "
                f"{photos[0].image.name!r}. Give paths that start at a folder above the photos."
            )
        if named < len(photos):
            log.info("There is no entry in %s for %s.", self._name, counted(len(photos) - named, "photo"))
        rows = range(len(photos))
        return DiskList(from_threads("Checking boxes", lambda row: self._in_pixels(photos[row], found[row]), rows))

    def _boxes(self, positions: Sequence[int] | None) -> list[Box] | None:
        return None if positions is None else [box for at in positions for box in self._marked[at].boxes]

    def _in_pixels(self, photo: Photo, own: Sequence[Box] | None) -> list[Edges] | None:
        if not own:
            return None if own is None else []
        try:
            size = upright_size(as_read_by(self._config, [photo])[0].image)
        except InputError:  # It is named when it is answered.
            return None
        for box in own:
            if box.frame is None:
                boxes.check(box[1:5], photo, size, view=(0, 0, *size))
        return [box.in_pixels(*size) for box in own]

    @functools.cached_property
    def _by_name(self) -> Mapping[str, list[str]]:
        found = collections.defaultdict(list)
        for ending in filter(None, self._by_ending):
            found[ending.rpartition("/")[2]].append(ending)
        return found

    def _ending(self, photo: Photo) -> str | None:
        """Returns the longest path that a photo's own ends in; or for an upload, the one that ends in its name."""
        own = _parts(photo.place or photo.image.name)
        endings = ("/".join(own[at:]) for at in range(len(own)))
        found = next(filter(self._by_ending.__contains__, endings), None)
        if found or photo.path or not own:
            return found
        longer = [it for it in self._by_name.get(own[-1], ()) if _parts(it)[-len(own) :] == own]
        if len(longer) > 1:
            shown = listing(longer, 3)
            raise InputError(f"In {self._name}, {photo.image.name!r} could be {shown}. Name it with its folder.")
        return longer[0] if longer else None


def _in_file(file: Path) -> Sequence[Marked]:
    if detections.is_megadetectors(file):
        return detections.read(text_files.read_bytes(file, limits.TEXT_TABLE_BYTES), str(file))
    return [
        Marked(str(it.path.relative_to(file.parent) if _is_lost(it.path, file) else it.path), (Box("", *it[1:], None),))
        for it in read_boxes(file)
    ]


def _is_lost(path: Path, table: Path) -> bool:
    """Tells whether a table's photo is not where its path would lead from the table's folder."""
    return not storage.is_file(path) and path.is_relative_to(table.parent)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(it for it in folders.composed(path).replace("\\", "/").split("/") if it not in ("", "."))
