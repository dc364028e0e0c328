"""Holding out the photos in class folders that a list beside them, such as `test.txt` or a column `split`, names."""

import contextlib
import re
from collections.abc import Sequence

from mucil_jax.errors import InputError
from mucil_jax.files import splits, text_files
from mucil_jax.files.layouts import image_tables
from mucil_jax.files.layouts.claims import Given, Labelled
from mucil_jax.runtime.storage import absolute


def with_listed_splits(rows: Sequence[Labelled], given: Given) -> Sequence[Labelled]:
    """Gives the listed photos their splits, unless the folders have splits of their own."""
    if any(row.split in splits.HELD_OUT for row in rows) or any(map(splits.of_folder, {it.labels[0] for it in rows})):
        return rows
    tables = set(given.tables)
    split_of: dict[str, str] = {}
    for file in (it for it in given.other_files if it in tables or it.suffix.lower() == ".txt"):
        named = splits.of_folder(re.sub("(?i)labels?|list|split", "", file.stem))
        may_have_column = file in tables and re.search(rb"(?i)train|test|val|^PK|^PAR1", text_files.first_bytes(file))
        if not file.is_file() or not (named in splits.HELD_OUT or may_have_column):
            continue
        with contextlib.suppress(InputError):  # It is then no list of these photos.
            table = image_tables.open_table(file, given)
            for row in table.body:
                if (split := table.split(row) or named) in splits.HELD_OUT:
                    with contextlib.suppress(InputError):
                        split_of[absolute(table.file(row))] = split
    if not split_of:
        return rows
    split_rows = [row._replace(split=split_of.get(absolute(row.path), row.split)) for row in rows]
    return rows if all(row.split in splits.HELD_OUT for row in split_rows) else split_rows  # It lists every photo.
