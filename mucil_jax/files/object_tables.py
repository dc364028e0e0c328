"""Reading a table that is saved as objects with named fields: a JSON list, JSON Lines or Parquet."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mucil_jax.errors import InputError
from mucil_jax.files import headings, label_studio, text_files
from mucil_jax.files.locating import looks_like_photo
from mucil_jax.files.tables import Row, cell_text
from mucil_jax.runtime import limits

_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff]*")


def is_json(text: str) -> bool:
    """Tells whether a text starts with a JSON object, alone or in a list."""
    return bool(re.match(r'[\s\ufeff]*(\[\s*)?\{\s*"', text))


def json_rows(text: str, path: Path) -> list[Row]:
    """Returns a row of headings, and a row for each object; or, for Label Studio's tasks, for each person's answer."""
    return _rows(((line, flat) for line, entry in _objects(text, path) for flat in _flattened(entry)), path)


def parquet_rows(data: bytes, path: Path) -> list[Row]:
    """Returns a row of headings, and then the table's rows."""
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(data))
        unpacked = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        if max(unpacked, 4 * file.metadata.num_rows * file.metadata.num_columns) > limits.FILE_BYTES:
            raise text_files.too_large(path, limits.FILE_BYTES)
        if any(column.name == "bytes" for column in file.schema):
            raise InputError(f"{path} holds the images themselves. Save them as files, in a folder for each class.")
        return _rows(enumerate(file.read().to_pylist(), 2), path)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet ({error}). Download it again, or save it as CSV.") from error


def _objects(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects one by one, each with the line that it starts on."""
    decoder = json.JSONDecoder(strict=False)
    line = 1
    start = end = 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            entry, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON: {error}. Export or download it again.") from error
        if not isinstance(entry, dict):
            raise InputError(f'In {path}, line {line}, there is no object such as {{"path": "a.jpg", "label": "cat"}}.')
        yield line, entry


def _flattened(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Turns a task of Label Studio into what its CSV has, without data that could be taken for the answer."""
    if not label_studio.is_task(entry):
        return [entry]
    kinds = (headings.PATH, headings.GROUP, headings.SPLIT)
    data = {
        key: value
        for key, value in entry["data"].items()
        if looks_like_photo(str(value)) or any(kind.matches(key) for kind in kinds)
    }
    return [{**data, "annotation_id": None, **chosen} for chosen in list(label_studio.answers(entry)) or [{}]]


def _rows(entries: Iterable[tuple[int, Mapping[str, Any]]], path: Path) -> list[Row]:
    """Gives each field a column. It counts the cells, because objects with different fields make a very wide table."""
    column_of: dict[str, int] = {}
    rows: list[Row] = []
    for line, entry in entries:
        filled = {column_of.setdefault(key, len(column_of)): _text(value) for key, value in entry.items()}
        if len(rows) * len(column_of) > limits.FILE_BYTES // 4:
            raise text_files.too_large(path, limits.FILE_BYTES)
        if width := max((column + 1 for column, cell in filled.items() if cell), default=0):
            rows.append(Row(line, [filled.get(column, "") for column in range(width)]))
    return [Row(1, list(column_of)), *rows] if rows else []


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str) if value else ""
    return "" if value != value else cell_text(value).strip()
