"""Keeping two runs from writing to one folder of an object store, where PyArrow can neither lock nor compare.

A run claims the folder with its first write, and checks the claim before each later one. So a killed run keeps nobody
out, a refused one disturbs nobody, and of two that write, one stops. A write of the loser may still be on its way, so
the winner also checks what it reads back.
"""

import contextlib
import io
import secrets
from typing import BinaryIO

from mucil_jax.errors import BusyError, Part
from mucil_jax.runtime.storage import checksum
from mucil_jax.runtime.stores import StorePath

_CLAIM = "claim"


def names_in(folder: StorePath) -> list[str]:
    """Lists a folder, less any claim."""
    with contextlib.suppress(FileNotFoundError):  # A store has no empty folders.
        return sorted(it.name for it in folder.iterdir() if it.name != _CLAIM)
    return []


class ClaimedFolder:
    """A folder of small objects. Its methods raise `BusyError` once another run has written to it.

    Args:
        folder: It must be read only after this object is made.
        way_out: What a message advises besides waiting.
    """

    def __init__(self, folder: StorePath, way_out: Part) -> None:
        self._folder = folder
        self._way_out = way_out
        self._first_names = names_in(folder)
        self._token = b""
        self._checksums: dict[str, int] = {}

    def put(self, name: str, contents: bytes) -> None:
        self._hold()
        (self._folder / name).put(contents)
        self._checksums[name] = checksum(contents)

    def delete(self, name: str) -> None:
        self._hold()
        (self._folder / name).unlink(missing_ok=True)
        self._checksums.pop(name, None)

    def open(self, name: str) -> BinaryIO:
        contents = (self._folder / name).read_bytes()
        self._require(name not in self._checksums or self._checksums[name] == checksum(contents))
        return io.BytesIO(contents)

    def _hold(self) -> None:
        claim = self._folder / _CLAIM
        if not self._token:
            self._require(names_in(self._folder) == self._first_names)
            claim.put(token := secrets.token_hex(16).encode())
            self._require(names_in(self._folder) == self._first_names)  # The other run may just have written.
            self._token = token
        self._require(claim.read_bytes() == self._token)

    def _require(self, is_undisturbed: bool) -> None:
        if not is_undisturbed:
            raise BusyError(
                f"Another run has written to {self._folder}, so this one has stopped. Repeat it when that one has "
                "ended, or ",
                self._way_out,
                ".",
            )
