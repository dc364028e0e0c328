"""What `sort` and `next` remember of each photo, so that asking again encodes nothing."""

import threading
from collections.abc import Iterator, Mapping

from mucil_jax.runtime.disk_dict import Database


class Notes(Mapping[str, bytes]):
    """Bytes by key, all of which were found under one `fingerprint`. Those of any other are dropped."""

    def __init__(self, database: Database, name: str, fingerprint: str, most_bytes: float) -> None:
        self.save = database.save
        self._values = database.dict(name)
        self._prefix = fingerprint[:16]  # Another thread may still be adding the notes of an earlier model.
        self._most_bytes = most_bytes
        about = database.dict("fingerprints")
        self.were_of_another = about.get(name, fingerprint) != fingerprint
        if self.were_of_another:
            self._values.clear()
        about[name] = fingerprint
        self._count = len(self._values)
        self._are_in_use = not self._count

    def __getitem__(self, key: str) -> bytes:
        value = self._values[self._prefix + key]
        self._are_in_use = True
        return value

    def __iter__(self) -> Iterator[str]:
        return (it.removeprefix(self._prefix) for it in self._values if it.startswith(self._prefix))

    def __len__(self) -> int:
        return self._count

    def add(self, key: str, value: bytes) -> None:
        """Notes a value if there is room. Room is made if none of the earlier notes has been of use."""
        if self._count * len(value) >= self._most_bytes:
            if self._are_in_use:
                return
            self._values.clear()
            self._count = 0
            self._are_in_use = True
        self._values[self._prefix + key] = value
        self._count += 1


class Memo:
    """Holds a `Learner`'s notes in a temporary file, which has no name and goes when the process ends."""

    _MOST_BYTES = 2**29  # For each kind of notes. That holds the default method's features of some 40,000 photos.

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._database: Database | None = None

    def notes(self, name: str, fingerprint: str) -> Notes:
        with self._lock:
            self._database = self._database or Database()
            return Notes(self._database, name, fingerprint, self._MOST_BYTES)

    def clear(self) -> None:
        """Forgets everything."""
        self._database = None
