"""What a server keeps beside the photos, so that a reload, another browser or a restart finds the work as it was."""

import collections
import contextlib
import json
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.errors import DamagedError, ResourceError
from mucil_jax.runtime import storage

_SCHEMA = "CREATE TABLE IF NOT EXISTS rows (kind TEXT, key TEXT, value TEXT, PRIMARY KEY (kind, key))"
_PUT = "INSERT INTO rows VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"

Rows = Mapping[str, Any]


class Store:
    """JSON values by kind and key, in a SQLite file. Each write is whole or not at all, and reads come from memory.

    The file is made by the first write. A read-only store follows the file too, but keeps its own writes in memory.

    Attributes:
        folder: The hidden, private folder that holds the file, inside that of the uploads.
        lock: Hold it to read and then write with no other thread in between.
    """

    def __init__(self, uploads: Path, is_read_only: bool) -> None:
        self.folder = uploads / ".work"
        self.is_read_only = is_read_only
        self.lock = threading.RLock()
        self._file = self.folder / "work.sqlite"
        self._connection: sqlite3.Connection | None = None
        self._rows: dict[str, Rows] = {}
        self._unsaved: dict[str, Rows] = {}
        self._writes = collections.Counter[str]()
        self._read_at: int | None = None
        self._reading = secrets.token_hex(4)

    def rows(self, kind: str) -> Rows:
        """Returns all the values of one kind, the oldest key first. Later writes leave the result as it is."""
        with self.lock:
            self._follow_file()
            return self._unsaved.get(kind, self._rows.get(kind, {}))

    def version(self, *kinds: str) -> str:
        """Returns a text that differs after any write to these kinds, even by another server."""
        with self.lock:
            self._follow_file()
            return f"{self._reading}.{sum(self._writes[kind] for kind in kinds)}"

    def write(self, **changes: Rows) -> None:
        """Sets some values, by kind and then by key. None deletes one."""
        with self.lock:
            changes = {kind: new for kind, own in changes.items() if (new := _news(self.rows(kind), own))}
            if changes and not self.is_read_only:
                self._save(changes)
            held = self._unsaved if self.is_read_only else self._rows
            for kind, own in changes.items():
                held[kind] = {key: it for key, it in {**self.rows(kind), **own}.items() if it is not None}
                self._writes[kind] += 1

    def make_folder(self) -> None:
        """Makes the folder, and that of the uploads, if they are not there."""
        if not self.folder.is_dir():
            storage.make_private(self.folder.parent)
            storage.make_private(self.folder)

    def close(self) -> None:
        """Lets go of the file. The next call opens it again."""
        with self.lock:
            if self._connection:
                self._connection.close()
            self._connection = None
            self._read_at = None

    def _save(self, changes: Mapping[str, Rows]) -> None:
        # Keys are JSON too, since SQLite cannot hold a file's name that is not valid UTF-8.
        rows = [(kind, json.dumps(key), it) for kind, own in changes.items() for key, it in own.items()]
        with self._errors():
            self.make_folder()
            with self._connected() as connection:
                connection.executemany(_PUT, ((*it[:2], json.dumps(it[2])) for it in rows if it[2] is not None))
                gone = (it[:2] for it in rows if it[2] is None)
                connection.executemany("DELETE FROM rows WHERE kind = ? AND key = ?", gone)

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = sqlite3.connect(self._file, check_same_thread=False)
            self._connection.execute("PRAGMA secure_delete = ON")  # Or a deleted row would stay readable.
        if not self.is_read_only:
            self._connection.execute(_SCHEMA)
        return self._connection

    def _follow_file(self) -> None:
        """Reads the file at first, and again whenever another server has written to it."""
        with self._errors():
            if self._connection is None and not (self._file.is_file() and self._file.stat().st_size):
                return
            connection = self._connection or self._connected()
            (version,) = connection.execute("PRAGMA data_version").fetchone()
            if version != self._read_at:
                found: dict[str, dict[str, Any]] = collections.defaultdict(dict)
                for kind, key, value in connection.execute("SELECT kind, key, value FROM rows ORDER BY rowid"):
                    found[kind][json.loads(key)] = json.loads(value)
                self._rows = dict(found)
                self._read_at = version
                self._reading = secrets.token_hex(4)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.OperationalError) as error:
            cause = f"Cannot keep the page's work in {self.folder}: {error}."
            raise ResourceError(f"{cause} Make room there, or check its permissions.") from error
        except (sqlite3.DatabaseError, ValueError) as error:
            raise DamagedError(
                f"{self._file} is damaged ({error}). Restore it from a copy; or delete it, which loses the uploads' "
                "folder names and the last sort, but no photo and nothing that was learned."
            ) from error


def _news(old: Rows, given: Rows) -> Rows:
    return {key: value for key, value in given.items() if old.get(key) != value}
