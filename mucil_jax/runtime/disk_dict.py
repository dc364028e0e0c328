"""Dicts that lie in an SQLite file, for what a command must know of each of a million photos."""

import errno
import json
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.errors import DamagedError, ResourceError

_SECONDS_BETWEEN_SAVES = 10.0  # The most changes that a kill can lose.
_CACHE_KIBIBYTES = 32768  # Digests are scattered over an index, whose pages would else be written again and again.
_TEMPORARY_CACHE_KIBIBYTES = 2048  # A temporary file never waits for the disk.
_LONG_PAGE_BYTES = 16384
_KEYS_AT_ONCE = 1024


class Database:
    """Holds named dicts. Changes are saved every few seconds, whole or not at all. Threads may share it.

    Args:
        file: Where it lies. Without one it has a temporary file with no name, which even a kill does not leave behind.
        has_long_values: Whether they take kilobytes each, and so would leave much of an ordinary page empty.
    """

    def __init__(self, file: Path | None = None, has_long_values: bool = False) -> None:
        self._file = file
        self._lock = threading.RLock()
        self._saved_at = time.monotonic()
        try:
            self._connection = sqlite3.connect(file or "", timeout=60, check_same_thread=False)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        weakref.finalize(self, self._connection.close)
        if has_long_values:
            self.run(f"PRAGMA page_size = {_LONG_PAGE_BYTES}")
        self.run(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES if file else _TEMPORARY_CACHE_KIBIBYTES}")

    def close(self) -> None:
        """Closes the file, and drops the changes that are not saved."""
        self._connection.close()

    def dict(self, name: str) -> "DiskDict":
        """Returns the dict of some name, which is empty at first."""
        self.run(f"CREATE TABLE IF NOT EXISTS {name} (key BLOB UNIQUE NOT NULL, value)")
        return DiskDict(self, name)

    def run(self, statement: str, *values: object) -> Sequence[Any]:
        """Runs one statement, and returns its rows."""
        with self._lock:
            try:
                rows = self._connection.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                raise self._explained(error) from error
            if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
                self.save()
            return rows

    def save(self) -> None:
        """Saves the changes now."""
        with self._lock:
            try:
                self._connection.commit()
            except sqlite3.Error as error:
                raise self._explained(error) from error
            self._saved_at = time.monotonic()

    def _explained(self, error: sqlite3.Error) -> Exception:
        if self._file is None:
            return ResourceError(f"Cannot write a temporary file: {error}. Make room, or set TMPDIR to another folder.")
        if not isinstance(error, sqlite3.OperationalError):
            return DamagedError(f"{self._file} is damaged ({error}). Restore it from a copy, or delete it.")
        return OSError(errno.EIO, str(error), str(self._file))


class DiskDict(MutableMapping[str, Any]):
    """A dict from text to bytes, or to anything that JSON holds. Its keys are in the order of their first setting."""

    def __init__(self, database: Database, name: str) -> None:
        self._run = database.run
        self._name = name

    def __getitem__(self, key: str) -> Any:
        for (value,) in self._run(f"SELECT value FROM {self._name} WHERE key = ?", _encoded(key)):
            return value if isinstance(value, bytes) else json.loads(value)
        raise KeyError(key)

    def __setitem__(self, key: str, value: Any) -> None:
        statement = f"INSERT INTO {self._name} VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        self._run(statement, _encoded(key), value if isinstance(value, bytes) else json.dumps(value))

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._run(f"DELETE FROM {self._name} WHERE key = ?", _encoded(key))

    def __iter__(self) -> Iterator[str]:
        last = 0
        statement = f"SELECT rowid, key FROM {self._name} WHERE rowid > ? ORDER BY rowid LIMIT {_KEYS_AT_ONCE}"
        while rows := self._run(statement, last):
            last = rows[-1][0]
            yield from (key.decode(errors="surrogatepass") for _, key in rows)

    def __len__(self) -> int:
        return self._run(f"SELECT count(*) FROM {self._name}")[0][0]

    def clear(self) -> None:
        self._run(f"DELETE FROM {self._name}")


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogatepass")  # A file's name may be no valid UTF-8.
