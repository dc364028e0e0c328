"""Paths in an object store, such as `s3://bucket/photos`, through `pyarrow.fs`.

Credentials, the region and the endpoint come from the store's usual variables and files, on each machine. An address
may not hold any, because addresses are kept in models, answers and messages.
"""

import contextlib
import errno
import functools
import io
import os
import re
import threading
from collections.abc import Iterator, MutableMapping
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, NoReturn, Self

from mucil_jax.errors import InputError, ResourceError
from mucil_jax.runtime.disk_dict import Database

_START = re.compile(r"(s3|gs|gcs|abfss?)://")
# Azure's addresses are CONTAINER@ACCOUNT. A `?` may be part of an object's name, but not with a setting behind it.
_WITH_SECRETS = re.compile(r"(s3|gs|gcs)://[^/]*@|\w+://[^/]*:[^@]*@|.*\?\w[\w-]*=", re.DOTALL)


class Facts(NamedTuple):
    """What a store says of an object, or of a folder: the common start of some objects' names."""

    is_folder: bool
    st_size: int
    st_mtime_ns: int

    @property
    def st_ctime_ns(self) -> int:
        return self.st_mtime_ns

    @property
    def st_atime_ns(self) -> int:
        return self.st_mtime_ns


_last_read = threading.local()


@functools.cache
def _seen() -> MutableMapping[str, Any]:
    """Returns, by address, the `Facts` that the latest listing gave. They save a request for each photo."""
    return Database().dict("seen")


def is_address(path: object) -> bool:
    """Tells whether a path, or a text, names something in an object store."""
    return isinstance(path, StorePath) or (isinstance(path, str) and bool(_START.match(path)))


def checked(address: str) -> "StorePath":
    """Returns the path of an address that a person gave, or raises without repeating a secret in it."""
    if _WITH_SECRETS.match(address):
        raise InputError(
            "An address in an object store may hold no keys or settings, since it is saved and shown. "
            "Set variables such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if len((path := StorePath(address)).parts) < 2:
        raise InputError(f"{address} names no bucket. Add one.")
    return path


@functools.lru_cache(maxsize=16)
def _bucket(address: str, variables: tuple[tuple[str, str], ...]) -> tuple[Any, str]:
    """Returns a bucket's file system, and its path there. The result depends on the `variables`."""
    import pyarrow.fs

    return pyarrow.fs.FileSystem.from_uri(address)


class StorePath(PurePosixPath):
    """An object or a folder in a store, with those methods of `Path` that listing and reading need.

    Code that needs a real disk gets an `InputError` which says so, whether it calls another method or passes the path
    to the system.
    """

    __slots__ = ("_facts",)

    def __str__(self) -> str:
        return re.sub(r"^(s3|gs|gcs|abfss?):/(?!/)", r"\1://", super().__str__())

    def __fspath__(self) -> NoReturn:
        raise InputError(f"{self} is in an object store, and this needs a disk. Use a folder or a file there.")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(Path, name):
            self.__fspath__()
        raise AttributeError(name)

    @contextlib.contextmanager
    def _request(self) -> Iterator[tuple[Any, str]]:
        """Yields the file system, and the path in it. A failure of the store is never taken for a damaged photo."""
        scheme, bucket, *names = self.parts
        # By default the AWS client streams checksums behind an upload, which some S3-compatible servers refuse.
        os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        variables = tuple(it for it in os.environ.items() if it[0].startswith(("AWS_", "GOOGLE_", "AZURE_")))
        try:
            system, root = _bucket(f"{scheme}//{bucket}", variables)
            yield system, "/".join([root.rstrip("/"), *names])
        except FileNotFoundError as error:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from error
        except (OSError, ValueError, NotImplementedError) as error:
            raise ResourceError(
                f"Cannot use {self}: {str(error).rstrip('.')}. Check the store's credentials, region and endpoint."
            ) from error

    def _noted(self, info: Any) -> Facts | None:
        if info.type.name == "NotFound":
            _seen().pop(str(self), None)
            return None
        self._facts = _seen()[str(self)] = Facts(not info.is_file, info.size or 0, info.mtime_ns or 0)
        return self._facts

    def _look(self) -> Facts | None:
        """Asks the store about it, unless this path came from a listing or has asked before."""
        if len(self.parts) < 2:
            return None
        if facts := getattr(self, "_facts", None):
            return facts
        with self._request() as (system, name):
            return self._noted(system.get_file_info(name))

    def stat(self) -> Facts:
        """Returns its size and time, as they were when it was last listed or asked about."""
        if facts := _seen().get(str(self)) or self._look():
            return Facts(*facts)
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    def exists(self) -> bool:
        return self._look() is not None

    def is_dir(self) -> bool:
        return (facts := self._look()) is not None and facts.is_folder

    def is_file(self) -> bool:
        return (facts := self._look()) is not None and not facts.is_folder

    def is_symlink(self) -> bool:
        return False

    def is_absolute(self) -> bool:
        return True

    def absolute(self) -> Self:
        return self

    def resolve(self) -> Self:
        return type(self)(os.path.normpath(str(self)).replace(os.sep, "/"))

    def iterdir(self) -> Iterator[Self]:
        import pyarrow.fs

        with self._request() as (system, name):
            found = system.get_file_info(pyarrow.fs.FileSelector(name))
        for info in found:
            path = self / info.base_name
            path._noted(info)
            yield path

    def rglob(self, pattern: str) -> Iterator[Self]:
        for path in self.iterdir():
            yield from [path] * path.match(pattern)
            yield from path.rglob(pattern) if path.is_dir() else ()

    def read_bytes(self) -> bytes:
        """Fetches the object. Checking a photo opens it several times, so each thread keeps the last one."""
        if getattr(_last_read, "path", None) is not self:
            with self._request() as (system, name), system.open_input_file(name) as stream:
                _last_read.data = stream.read()
            _last_read.path = self
        return _last_read.data

    def open(self, mode: str = "rb") -> BinaryIO:
        if mode != "rb":
            self.__fspath__()
        return io.BytesIO(self.read_bytes())

    def open_large(self) -> BinaryIO:
        """Opens the object for reading at any offset, without fetching all of it."""
        with self._request() as (system, name):
            return io.BufferedReader(system.open_input_file(name), 2**23)

    def put(self, contents: bytes | Path) -> None:
        """Writes the object from bytes or a file. A store shows it only once it is whole."""
        import pyarrow as pa

        data = contents if isinstance(contents, bytes) else pa.memory_map(str(contents)).read_buffer()
        with self._request() as (system, name), system.open_output_stream(name, compression=None) as stream:
            stream.write(data)  # In one call, since closing the stream after a Ctrl-C would publish a part.

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            with contextlib.suppress(*[FileNotFoundError] * missing_ok), self._request() as (system, name):
                system.delete_file(name)
        except ResourceError:  # Having deleted it, PyArrow writes a marker for its folder, which some servers refuse.
            if type(self)(self).exists():
                raise
