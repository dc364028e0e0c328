"""The forms of an output file. A row always comes as one line of text, and for Parquet that is a JSON object."""

import csv
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

_ROWS_IN_A_GROUP = 8192


class Lines(NamedTuple):
    """CSV, whose `heading` is its first line; or without one, JSON Lines."""

    heading: str

    def write(self, target: Path, old: BinaryIO | None, kept: Iterator[bool], new: Iterable[bytes]) -> None:
        """Writes the rows of an `old` file that are to be `kept`, and then the `new` ones."""
        with target.open("wb") as stream:
            stream.write(self.heading.encode())
            if old:
                stream.writelines(itertools.compress(itertools.islice(old, bool(self.heading), None), kept))
            stream.writelines(new)

    def may_start_a_row(self, text: bytes) -> bool:
        """Tells whether a last line may be a row that was cut short, and is no whole row that someone has edited."""
        line = text.decode(errors="replace")
        if self.heading:
            columns, cells = (len(next(csv.reader([it.lstrip("\ufeff")]), ())) for it in (self.heading, line))
            return line[:1] in '"' and (cells < columns or line.endswith(",") or line.count('"') % 2 == 1)
        try:
            json.loads(line)
        except ValueError:
            return '{"path"'.startswith(line[:7])
        return False


class Parquet(NamedTuple):
    """A Parquet file with a `pyarrow.Schema`."""

    schema: Any
    heading: str = ""

    def write(self, target: Path, old: BinaryIO | None, kept: Iterator[bool], new: Iterable[bytes]) -> None:
        """As `Lines.write`."""
        import pyarrow
        import pyarrow.parquet

        with target.open("wb") as stream, pyarrow.parquet.ParquetWriter(stream, self.schema) as writer:
            if old:
                file = pyarrow.parquet.ParquetFile(old)
                for group in range(file.num_row_groups):
                    rows = file.read_row_group(group, use_threads=False).cast(self.schema)
                    if len(rows := rows.filter(list(itertools.islice(kept, len(rows))))):
                        writer.write_table(rows)
            objects = map(json.loads, new)
            while some := list(itertools.islice(objects, _ROWS_IN_A_GROUP)):
                writer.write_table(pyarrow.Table.from_pylist(some, self.schema))
                some.clear()  # Or it would be held while the next group is read.


Form = Lines | Parquet
