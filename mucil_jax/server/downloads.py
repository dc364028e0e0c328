"""Making downloads: a zip that is sent as it is written, safe names for its files, and its own name."""

import collections
import io
import itertools
import posixpath
import re
import time
import urllib.parse
import zipfile
from collections.abc import Iterable, Iterator, Sequence

from mucil_jax.files.folders import composed
from mucil_jax.files.sorted_names import safe_name

_LONGEST_NAME_BYTES = 240  # A number and a sidecar's suffix must fit into 255.
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)


def attachment(model: str, ending: str) -> dict[str, str]:
    """Returns the header by which a browser saves an answer under a model's name, with some ending."""
    name = safe_name(model) + ending
    plain = re.sub(r"[^ -~]|%", "_", name)
    exact = f"; filename*=UTF-8''{urllib.parse.quote(name, safe='')}" if plain != name else ""
    return {"Content-Disposition": f'attachment; filename="{plain}"{exact}'}


def member_names(paths: Sequence[str]) -> list[str]:
    """Turns paths into names that any system can unpack side by side, and only below the folder that it unpacks into.

    A path stays as it is where it can. Files that would share a name all get a number, so none passes for another.
    """
    safe = ["/".join(map(_safe_part, path.split("/"))) for path in paths]
    taken = collections.Counter(map(_key, safe))
    taken.update({_key(it[: found.start()]) for it in safe for found in re.finditer("/", it)})  # The folders.
    numbers: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
    names = []
    for name in safe:
        if taken[_key(name)] > 1:
            stem, suffix = posixpath.splitext(name)
            numbered = (f"{stem} ({number}){suffix}" for number in numbers[_key(name)])
            name = next(it for it in numbered if _key(it) not in taken)
            taken[_key(name)] = 1
        names.append(name)
    return names


def _key(name: str) -> str:
    """Returns what two names share if Windows or macOS takes them for one."""
    return composed(name).casefold()


def _safe_part(name: str) -> str:
    if len(name.encode(errors="replace")) > _LONGEST_NAME_BYTES:
        return safe_name(name)
    safe = re.sub(r'[\x00-\x1f\x7f<>:"\\|?*\ud800-\udfff]|[. ]\Z', "_", name) or "_"
    return f"_{safe}" if _DEVICE.fullmatch(safe) else safe


class _Window(io.BytesIO):
    """The unsent end of a file. `zipfile` can seek in it, so a size stands before its file, as all readers like."""

    _sent = 0

    def tell(self) -> int:
        return self._sent + super().tell()

    def seek(self, position: int, whence: int = io.SEEK_SET, /) -> int:
        return self._sent + super().seek(position - self._sent * (whence == io.SEEK_SET), whence)

    def take(self) -> bytes:
        """Returns what has been written since the last call, and forgets it."""
        data = self.getvalue()
        super().seek(0)
        super().truncate()
        self._sent += len(data)
        return data


def zipped(members: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """Yields a zip of files, each given by its name and content. It holds one at a time, and compresses none."""
    window = _Window()
    with zipfile.ZipFile(window, "w") as archive:
        for name, data in members:
            info = zipfile.ZipInfo(name, time.localtime()[:6])
            info.external_attr = 0o100644 << 16
            archive.writestr(info, data)
            yield window.take()
    yield window.take()
