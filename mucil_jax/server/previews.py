"""Small JPEGs of photos. Those of the page's tiles are kept on the disk, so that each photo is decoded for it once."""

import contextlib
import io
import re
import zlib
from collections.abc import Container

from PIL import Image

from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.images import EncodedImage
from mucil_jax.runtime import storage
from mucil_jax.server.photo_files import ID_LENGTH
from mucil_jax.server.store import Store

TILE_SIDE = 320

_LOOK = re.compile(rf"[0-9a-f]{{{ID_LENGTH}}}-[0-9a-f]{{8}}")


def preview(image: EncodedImage, side: int) -> bytes:
    """Returns an upright JPEG that fits a square. It has none of the file's own bytes or tags."""
    return as_jpeg(image.load(shortest_side=side), side)


def as_jpeg(picture: Image.Image, side: int) -> bytes:
    """Shrinks a picture, in place, to fit a square, and returns it as a JPEG."""
    picture.thumbnail((side, side), Image.Resampling.LANCZOS)
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=85, comment="")
    return stream.getvalue()


def look_of(own: str, settings: ImageSettings) -> str:
    """Names how the photo with an id looks to a model, whose page and white level are part of that."""
    return f"{own}-{zlib.crc32(repr(settings).encode()):08x}"


class Tiles:
    """The kept previews, by `look_of`. One that cannot be kept is merely made again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.folder / "tiles"

    def get(self, look: str) -> bytes | None:
        """Returns a tile, if it is kept."""
        with contextlib.suppress(OSError):
            return (self._folder / f"{look}.tile").read_bytes()
        return None

    def put(self, look: str, jpeg: bytes) -> None:
        """Keeps a tile, unless the server is read-only."""
        if not self._store.is_read_only:
            with contextlib.suppress(OSError):
                self._store.make_folder()
                with storage.staged(self._folder / f"{look}.tile") as staging:
                    staging.write_bytes(jpeg)

    def looks(self) -> set[str]:
        """Lists those that are kept."""
        return {it.stem for it in self._folder.glob("*.tile") if _LOOK.fullmatch(it.stem)}

    def keep_only(self, ids: Container[str]) -> None:
        """Deletes the tiles of all other photos than these."""
        for look in () if self._store.is_read_only else self.looks():
            if look[:ID_LENGTH] not in ids:
                (self._folder / f"{look}.tile").unlink(missing_ok=True)
