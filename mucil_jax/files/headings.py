"""Reading a table's headings, which say what each column holds."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from mucil_jax.errors import InputError
from mucil_jax.files.tables import Row


def normalised(cell: str) -> str:
    """Reduces a heading to its lower-case words: `Class_Name (s)` becomes `class name`."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"\(.*\)", "", cell[:100]).casefold()))


@dataclasses.dataclass(frozen=True)
class Headings:
    """The headings that people give to one kind of column.

    Attributes:
        words: Every such heading, normalised.
        preferred: The headings that win when a table has several, best first.
        vague: The headings that lose to any other.
        may_be_numbered: Whether the heading is still one with a number in it, as `concept 2` is.
    """

    words: frozenset[str]
    preferred: tuple[str, ...] = ()
    vague: tuple[str, ...] = ()
    may_be_numbered: bool = True

    def matches(self, cell: str) -> bool:
        """Tells whether a cell is one of these headings."""
        return normalised(cell) in self.words and (self.may_be_numbered or not re.match(r"[^(]*\d", cell))

    def columns(self, header: Row) -> list[int]:
        """Lists the columns that have one of these headings: the best heading first, and then from left to right."""

        def rank(column: int) -> tuple[int, bool]:
            word = normalised(header.at(column))
            return self.preferred.index(word) if word in self.preferred else len(self.preferred), word in self.vague

        return sorted((column for column, cell in enumerate(header.cells) if self.matches(cell)), key=rank)


def _combined(stems: Iterable[str], endings: Sequence[str]) -> frozenset[str]:
    return frozenset(stem + ending for stem in stems for ending in endings)


_PATH_WORDS = _combined(
    ("file", "image", "img", "photo", "picture"), ("", "name", "path", "file", " name", " path", " file", " file name")
)
_CLASS_WORDS = _combined(
    ("class", "classes", "label", "labels", "category", "categories", "species", "folder"),
    ("", " name", "name", " names", " label"),
)
_GROUP_WORDS = _combined(("group", "burst", "sequence", "patient", "subject"), ("", " id"))
_TEXT_WORDS = ("text", "caption", "description", "title", "sentence", "comment", "texts", "captions")

PATH = Headings(_PATH_WORDS | {"path"}, preferred=("path",))
CLASS = Headings(_CLASS_WORDS | {"name"}, may_be_numbered=False)  # `Class 1` is the name of a class.
# "target" heads labels only beside images. In a concept file it is more likely a class or a concept.
LABEL = Headings(CLASS.words | {"target"}, preferred=("label",), vague=("name",))
GROUP = Headings(_GROUP_WORDS, preferred=("group",))
TEXT = Headings(frozenset(_TEXT_WORDS), preferred=_TEXT_WORDS)
CONCEPT = Headings(
    _combined(("concept", "attribute", "feature", "trait", "characteristic"), ("", "s", " name", " list"))
)
FOLDER = Headings(_combined(("relative", "relative "), ("path",)) | {"folder", "subfolder", "directory", "dir"})
TOTAL = Headings(frozenset({"total", "totals", "sum"}))
REMARK = Headings(
    _combined(("note", "comment", "remark", "memo", "my note", "extra note", "other note"), ("", "s"))
    | {"notiz", "notizen", "bemerkung", "bemerkungen", "kommentar", "remarque", "remarques", "nota", "notas"}
)
ROW_NUMBER = Headings(frozenset({"", "id", "class id", "no", "nr", "number", "index", "unnamed"}))
PHOTO_ID = Headings(_combined(("image", "img", "photo", "file"), ("id", " id")) | {"id", "id code"})
SPLIT = Headings(frozenset({"split", "set", "subset", "data set", "dataset", "partition", "usage", "fold"}))
MEASURE = Headings(frozenset({"width", "height", "size", "x", "y", "score", "probability", "confidence"}))
_ORIGIN = Headings(
    frozenset({"date", "time", "timestamp", "updated", "url", "link", "source", "sources", "author", "added by"})
    | {"reference", "references", "license", "licence", "todo", "to do", "checked by", "reviewer", "count"}
    | _combined(("example", "sample", "reference"), (" image", " photo", " picture", " file"))
)


def is_bookkeeping(heading: str) -> bool:
    """Tells whether a column says where a row is from or what someone thought of it, and not what an image shows."""
    return any(kind.matches(heading) for kind in (PATH, PHOTO_ID, ROW_NUMBER, SPLIT, TOTAL, REMARK, _ORIGIN))


def split_header(rows: Sequence[Row], path: Path) -> tuple[Row, list[Row]]:
    """Returns the first row and the rows below it, without the repeats of it that come from joining tables."""
    header = rows[0]
    refuse_wide_rows(rows, len(header.cells), path)
    return header, [row for row in rows[1:] if row.cells != header.cells]


def refuse_wide_rows(rows: Sequence[Row], width: int, path: Path) -> None:
    """Raises if a row has more than `width` cells, which means that a separator has split a cell."""
    for row in rows:
        if len(row.cells) > width:
            raise InputError(
                f"In {path}, line {row.line} has more cells than the table has columns. Put quotation marks around a "
                "name or text that holds the separator."
            )
