"""Lists and arrays with an item for each of a million photos. They are in memory while small, and else in a file."""

import array
import contextlib
import heapq
import itertools
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from mucil_jax.runtime import stopping, storage

Item = TypeVar("Item")

MOST_IN_MEMORY = 16384

_PAGE = 128  # Items that are written and read together.
_PAGES_AT_HAND = 8


def _nameless_file() -> IO[bytes]:
    """Makes a file that no other process can open, and that even a kill does not leave behind.

    It is in the cache's folder, since the system's temporary one may be in memory; but answering needs no cache.
    """
    try:
        return tempfile.TemporaryFile(dir=storage.cache_dir(), buffering=0)
    except OSError:
        with contextlib.suppress(OSError):
            return tempfile.TemporaryFile(buffering=0)
        raise


class DiskList(Sequence[Item]):
    """A list that can only grow, of anything that can be pickled. Threads may read it together.

    Reading it in order is quick. An item that is read may be a copy, and a slice is an ordinary list.
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._file: IO[bytes] | None = None
        self._starts = array.array("q", [0])  # Of each page in the file, and of its end.
        self._written = 0
        self._tail: list[Item] = []
        self._at_hand: dict[int, list[Item]] = {}
        self._lock = threading.Lock()
        self.extend(items)

    def append(self, item: Item) -> None:
        self._tail.append(item)
        if len(self._tail) > (_PAGE if self._written else MOST_IN_MEMORY):
            self._write_pages()

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def _write_pages(self) -> None:
        with self._lock, storage.cache_errors():
            while len(self._tail) >= _PAGE:
                if self._file is None:
                    self._file = _nameless_file()
                    weakref.finalize(self, self._file.close)
                data = memoryview(pickle.dumps(self._tail[:_PAGE]))
                end = self._file.seek(self._starts[-1]) + len(data)
                while data:  # On a disk that is nearly full, one call writes only a part.
                    data = data[self._file.write(data) :]
                self._starts.append(end)
                self._written += _PAGE
                del self._tail[:_PAGE]

    def _page(self, number: int) -> list[Item]:
        with self._lock:
            if number not in self._at_hand:
                assert self._file
                if len(self._at_hand) >= _PAGES_AT_HAND:
                    del self._at_hand[next(iter(self._at_hand))]
                self._file.seek(self._starts[number], os.SEEK_SET)
                self._at_hand[number] = pickle.loads(self._file.read(self._starts[number + 1] - self._starts[number]))
            return self._at_hand[number]

    def __len__(self) -> int:
        return self._written + len(self._tail)

    @overload
    def __getitem__(self, at: int) -> Item: ...

    @overload
    def __getitem__(self, at: slice) -> list[Item]: ...

    def __getitem__(self, at: int | slice) -> Item | list[Item]:
        found = range(len(self))[at]
        if isinstance(found, range):
            return [self[it] for it in found]
        if found >= self._written:
            return self._tail[found - self._written]
        return self._page(found // _PAGE)[found % _PAGE]

    def __iter__(self) -> Iterator[Item]:
        for number in range(self._written // _PAGE):
            page = self._page(number)
            with self._lock:
                self._at_hand.pop(number, None)
            yield from page
        yield from self._tail


def zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """Makes an array. A long one is a mapped file, whose pages the system can take back."""
    if count <= MOST_IN_MEMORY:
        return np.zeros(count, dtype)
    size = count * np.dtype(dtype).itemsize
    with storage.cache_errors(), _nameless_file() as file:
        while file.tell() < size:  # In a map with holes, a full disk would kill the process.
            file.write(bytes(min(size - file.tell(), 2**20)))
        return np.asarray(np.memmap(file, dtype, "r+", shape=count))


def in_parts(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yields lists of `size` items, and then one of the rest. The work can be cancelled between them."""
    rest = iter(items)
    while part := list(itertools.islice(rest, size)):
        stopping.check_cancelled()
        yield part


def in_order(items: Iterable[Item], key: Callable[[Item], Any] | None = None) -> Iterator[Item]:
    """Yields what `sorted` would return. Many items are sorted a part at a time, and the parts merged from a file."""
    stored = DiskList[Item]()
    for part in in_parts(items, MOST_IN_MEMORY):
        stored.extend(sorted(part, key=key))  # type: ignore[type-var,arg-type]

    def run(start: int) -> Iterator[Item]:
        stop = min(start + MOST_IN_MEMORY, len(stored))
        for first in range(start, stop, _PAGE):
            yield from stored[first : min(first + _PAGE, stop)]

    if len(stored) <= MOST_IN_MEMORY:
        return iter(stored)
    return heapq.merge(*map(run, range(0, len(stored), MOST_IN_MEMORY)), key=key)  # type: ignore[arg-type]


def are_first(keys: Iterable[str], count: int) -> np.ndarray:
    """Tells which of `count` keys differ from all those before them."""
    found = zeros(count, bool)
    last = None
    for key, at in in_order(zip(keys, itertools.count())):
        found[at] = key != last
        last = key
    return found
