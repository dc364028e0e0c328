"""The reader of a concept file that has a row for each photo. A class gets the concepts that half its photos show."""

import collections
import os
import re
from collections.abc import Mapping

from mucil_jax.concepts import label_tables
from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.concepts.parsing import Parsed
from mucil_jax.concepts.photo_labels import table_labels
from mucil_jax.files import headings, names
from mucil_jax.files.locating import looks_like_photo
from mucil_jax.files.photo_tables import PhotoTable, photo_table

_SAMPLED_ROWS = 50


def is_photos(file: Parsed) -> bool:
    """Tells whether a table's rows are about photos, and not about classes that each have an example."""
    return _table_of_photos(file) is not None


def may_be_classes(file: Parsed) -> bool:
    """Tells whether a table's rows may be about classes. Rows of a class, a concept and a photo may be about either."""
    table = _table_of_photos(file)
    return table is None or (_starts_with_class(table) and bool(headings.CONCEPT.columns(table.header)))


def _table_of_photos(file: Parsed) -> PhotoTable | None:
    sample = file.head[:_SAMPLED_ROWS]
    has_ids = any(row.at(it).lower() != "id" for row in sample[:3] for it in headings.PHOTO_ID.columns(row))
    with_photo = {row.line for row in sample if any(map(looks_like_photo, row.cells))}
    table = photo_table(file.head, file.path) if has_ids or with_photo else None
    if table is None or re.match("example|sample|reference", headings.normalised(table.header.at(table.path_column))):
        return None
    if not has_ids and 2 * len(with_photo) <= sum(row.line <= sample[-1].line for row in table.body):
        return None
    if _starts_with_class(table):
        column = headings.CLASS.columns(table.header)[0]
        pairs = {(row.at(column), row.at(table.path_column)) for row in table.body}
        return None if len(pairs) == len(dict(pairs)) else table
    return table


def _starts_with_class(table: PhotoTable) -> bool:
    return any(column < table.path_column for column in headings.CLASS.columns(table.header)[:1])


def read_lists(file: Parsed, class_of: Mapping[str, str]) -> ConceptLists:
    """Reads the photos' labels, and makes the classes' lists from them.

    A photo's class is that in `class_of`, by its absolute path; or else the table's; or else its folder's name.
    """
    table = label_tables.table_of(file)
    by_photo = table_labels(table)
    columns = headings.LABEL.columns(table.header)
    written = {table.file(row): names.spaced(row.at(columns[0])) for row in table.body} if columns else {}
    spelling: dict[str, str] = {}
    photos = collections.Counter[str]()
    present: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for photo, labels in by_photo.items():
        name = class_of.get(os.path.abspath(photo)) or written.get(photo) or photo.absolute().parent.name  # noqa: PTH100
        name = spelling.setdefault(names.loose(name), name)
        photos[name] += 1
        present[name].update(concept for concept, is_present in labels.items() if is_present)
    by_class = {name: [it for it, count in own.items() if 2 * count >= photos[name]] for name, own in present.items()}
    return ConceptLists(by_class, str(table.path), by_photo=by_photo)
