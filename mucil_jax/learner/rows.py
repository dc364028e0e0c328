"""Writing results as rows: of CSV, of JSON Lines or of Parquet."""

import csv
import dataclasses
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mucil_jax.errors import Argument, InputError
from mucil_jax.files.answer_files import forms
from mucil_jax.files.tables import escaped
from mucil_jax.learner.outputs import Answer, Burst, Presence
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import printable

BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"  # Excel reads more than ASCII rightly only if a file starts with it.

_SUFFIXES = (".csv", ".jsonl", ".parquet")
_ODD_BYTE = re.compile("[\ud800-\udfff]")


class Damaged(NamedTuple):
    """A file that could not be read, and why."""

    path: str | None
    error: str


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    """Returns a line of CSV for each row."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_cell, row) for row in rows)
    return stream.getvalue()


def _csv_cell(value: Any) -> Any:
    """Rounds a number, joins a list or a mapping's keys, and escapes text that a spreadsheet would run as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping | list | tuple):
        # Not semicolons: some spreadsheets would start a new cell after one.
        value = " | ".join(it.label if isinstance(it, Presence) else it for it in value)
    if isinstance(value, str):
        return escaped(value if value.isprintable() else printable(value))
    return None if value is None else round(value, 4)


def csv_fields(answer: Answer, with_probabilities: bool) -> dict[str, Any]:
    """Returns an answer's cells by column. Each class's probability is in a column `p(CLASS)`, if asked for."""
    fields = dict(vars(answer))
    probabilities = fields.pop("probabilities")
    return fields | {f"p({name})": it for name, it in probabilities.items() if with_probabilities}


def suffix_of(out: str | os.PathLike[str]) -> str:
    """Returns an output file's suffix in lower case, or raises if answers cannot be written in such a file."""
    suffix = user_path(out).suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(Argument("out"), f" must end in .csv, .jsonl or .parquet, unlike {os.fspath(out)!r}.")
    return suffix


class AnswerRows:
    """Turns answers into the lines of an output file. A damaged file's row has the status `damaged`, and an `error`.

    Args:
        suffix: The file's.
        are_events: Whether the answers are `Burst`s.
        classes: The model's.
        with_probabilities: Whether CSV has a column for each of those. The other forms always have them.
        is_ascii: Whether all the text is going to be.

    Attributes:
        columns: Their names, in order.
        form: How the file is written.
    """

    def __init__(
        self, suffix: str, are_events: bool, classes: Sequence[str], with_probabilities: bool, is_ascii: bool
    ) -> None:
        self._suffix = suffix
        self._with_probabilities = with_probabilities
        self.columns = [*(it.name for it in dataclasses.fields(Burst if are_events else Answer)), "error"]
        self.form: forms.Form = forms.Lines("")
        if suffix == ".csv":
            self.columns.remove("probabilities")
            self.columns[-1:-1] = [f"p({name})" for name in classes if with_probabilities]
            self.form = forms.Lines(BYTE_ORDER_MARK * (not is_ascii) + csv_text([self.columns]))
        elif suffix == ".parquet":
            self.form = forms.Parquet(_schema(self.columns, classes))

    def line(self, row: Answer | Damaged) -> bytes:
        if isinstance(row, Damaged):
            fields = {"path": row.path, "status": "damaged", "error": row.error}
        else:
            fields = csv_fields(row, self._with_probabilities) if self._suffix == ".csv" else vars(row)
        cells = {column: fields.get(column) for column in self.columns}
        if self._suffix == ".csv":
            return csv_text([list(cells.values())]).encode()
        if self._suffix == ".jsonl":
            return json.dumps(cells, default=vars).encode() + b"\n"
        # Parquet holds only valid UTF-8, so the odd bytes in a file's name are written out, as they are in CSV.
        text = json.dumps(cells, default=vars, ensure_ascii=False)
        return _ODD_BYTE.sub(lambda it: "\\" + _as_utf8(it[0]), text).encode() + b"\n"


def _schema(columns: Sequence[str], classes: Sequence[str]) -> Any:
    """Gives each column its type in Parquet. Most are text."""
    import pyarrow as pa

    number = pa.float64()
    label = pa.struct({"label": pa.string(), "probability": number, "box": pa.list_(number)})
    types = {
        **dict.fromkeys(("probability", "runner_up_probability"), number),
        **dict.fromkeys(("class_id", "revision"), pa.int64()),
        **dict.fromkeys(("seen", "frames", "frame_labels", "counted_as"), pa.list_(pa.string())),
        "concepts": pa.map_(pa.string(), number),
        "labels": pa.list_(label),
        "set_aside": pa.bool_(),
        "probabilities": pa.struct(dict.fromkeys(map(_as_utf8, classes), number)),
    }
    return pa.schema([(it, types.get(it, pa.string())) for it in columns])


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
