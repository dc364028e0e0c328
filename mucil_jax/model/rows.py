"""Arrays with a row for each photo that are too large for memory, and so are read or computed a part at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mucil_jax.runtime import stopping

ROWS_AT_ONCE = 8192

_MOST_BYTES_HELD = 2**28


class Rows:
    """Stands for an array. Indexing it by a number, a slice or an array of numbers reads only those rows.

    Args:
        count: How many rows it has.
        read: Returns the rows at some positions, in their order.
    """

    def __init__(self, count: int, read: Callable[[np.ndarray], np.ndarray]) -> None:
        self._count = count
        self._read = read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self._read(np.arange(*rows.indices(self._count)))
        return self._read(rows) if isinstance(rows, np.ndarray) else self._read(np.array([rows]))[0]


AnyRows = np.ndarray | Rows


def selected(values: AnyRows, positions: np.ndarray) -> Rows:
    """Stands for `values[positions]`."""
    return Rows(len(positions), lambda rows: values[positions[rows]])


def converted(values: AnyRows, convert: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """Stands for `convert(values)`, where that treats each row by itself."""
    return Rows(len(values), lambda rows: convert(values[rows]))


def parts(values: AnyRows) -> Iterator[tuple[slice, np.ndarray]]:
    """Yields some positions at a time, with their rows; or one empty part. The work can be cancelled between them."""
    for start in range(0, max(len(values), 1), ROWS_AT_ONCE):
        stopping.check_cancelled()
        rows = slice(start, min(start + ROWS_AT_ONCE, len(values)))
        yield rows, values[rows]


def gathered(values: AnyRows, convert: Callable[[np.ndarray], Any] = np.asarray) -> np.ndarray:
    """Returns `convert(values)`, where that treats each row by itself, and needs little more memory than the result."""
    found = None
    for rows, part in parts(values):
        own = convert(part)
        found = np.empty((len(values), *own.shape[1:]), own.dtype) if found is None else found
        found[rows] = own
    assert found is not None
    return found


def held(values: AnyRows) -> AnyRows:
    """Reads rows that will be needed several times, if they take little memory. Others are left as they are."""
    is_worth_it = isinstance(values, Rows) and len(values) and len(values) * values[0].nbytes <= _MOST_BYTES_HELD
    return gathered(values) if is_worth_it else values
