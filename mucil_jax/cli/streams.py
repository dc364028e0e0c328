"""Prints answers and other rows on standard output as they come, as CSV or as one JSON list."""

import dataclasses
import sys
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mucil_jax.cli import printing
from mucil_jax.cli.common import write, write_csv
from mucil_jax.learner.outputs import Answer
from mucil_jax.learner.rows import csv_fields, csv_text

if TYPE_CHECKING:
    from mucil_jax.learner.timelapse import Recognitions

_ROWS_AT_ONCE = 1024


class Stream:
    """Prints rows in the format `csv` or `json`. `end` must follow the last of them."""

    waits_for_all = False

    def __init__(self, format_name: str, with_probabilities: bool = False, columns: Sequence[str] = ()) -> None:
        self._columns = columns
        self._is_csv = format_name == "csv"
        self._with_probabilities = with_probabilities
        self._is_ascii = True
        self._has_rows = False

    def start(self, is_ascii: bool) -> None:
        """Hears whether all the rows' text is going to be ASCII."""
        self._is_ascii = is_ascii

    def add(self, rows: Sequence[Any]) -> None:
        """Prints one or more dataclasses."""
        if self._is_csv:
            fields = [csv_fields(it, self._with_probabilities) if isinstance(it, Answer) else vars(it) for it in rows]
            columns = self._columns or list(fields[0])
            cells = [[it[column] for column in columns] for it in fields]
            write_csv(csv_text(cells if self._has_rows else [columns, *cells]), self._is_ascii)
        else:
            objects = ",\n".join(textwrap.indent(printing.as_json(it).rstrip(), "  ") for it in rows)
            write((",\n" if self._has_rows else "[\n") + objects)
        self._has_rows = True
        sys.stdout.flush()

    def end(self) -> None:
        if not self._is_csv:
            write("\n]\n" if self._has_rows else "[]\n")


class Timelapse:
    """Prints Timelapse's recognition file. `end` must follow the last answer."""

    waits_for_all = True

    def __init__(self, recognitions: "Recognitions") -> None:
        self._recognitions = recognitions
        self._has_rows = False

    def start(self, is_ascii: bool) -> None:
        pass

    def add(self, answers: Sequence[Answer]) -> None:
        for row in self._recognitions.add(answers):
            if self._has_rows:
                write(",\n")
            else:
                write(printing.as_json(self._recognitions.heading()).removesuffix("\n}\n") + ',\n  "images": [\n')
            write(textwrap.indent(printing.as_json(row).rstrip(), "    "))
            self._has_rows = True

    def end(self) -> None:
        write("\n  ]\n}\n")
        self._recognitions.report()


class Brief(list[Answer]):
    """Collects answers for a table, which shows only the likeliest classes and a few concepts."""

    waits_for_all = True

    def start(self, is_ascii: bool) -> None:
        pass

    def add(self, answers: Sequence[Answer]) -> None:
        self.extend(dataclasses.replace(it, probabilities={}) for it in answers)


def print_all(rows: Sequence[Any], format_name: str, columns: Sequence[str]) -> None:
    """Prints any number of dataclasses, without making one text of them. CSV has some `columns`, or else all."""
    stream = Stream(format_name, columns=columns)
    stream.start(all(repr(it).isascii() for it in rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        stream.add(rows[start : start + _ROWS_AT_ONCE])
    stream.end()
