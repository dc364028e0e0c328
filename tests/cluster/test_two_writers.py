"""Two runs on one file in an object store, for which a folder stands in."""

import contextlib

import pyarrow.fs
import pytest

from mucil_jax.errors import BusyError, InputError
from mucil_jax.files.answer_files import table
from mucil_jax.files.answer_files.forms import Lines
from mucil_jax.files.answer_files.notes import Keys, Source
from mucil_jax.runtime import stores


@pytest.fixture(autouse=True)
def bucket(tmp_path, monkeypatch):
    (tmp_path / "bucket" / ".a.csv.progress").mkdir(parents=True)
    monkeypatch.setattr(stores, "_bucket", lambda *_: (pyarrow.fs.LocalFileSystem(), str(tmp_path / "bucket")))
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")  # So that it is put back.
    with run() as first:
        add(first, *range(20))  # The next few rows then wait beside their notes.
    return tmp_path / "bucket"


@contextlib.contextmanager
def run(model="one"):
    with table.opened("s3://bucket/a.csv", Lines("path\n"), {"model": model}) as file:
        file.drop(Keys())
        yield file


def add(file, *numbers):
    file.add([([Source(f"/{it}", "", "")], [b"%d\n" % it]) for it in numbers])


def rows_after_a_repeat(bucket):
    with run() as file:
        noted = [int(it.entry.sources[0].path[1:]) for it in file.entries()]
    assert list(map(int, (bucket / "a.csv").read_text().split()[1:])) == noted
    return noted[20:]


def test_of_two_runs_that_start_together_the_later_writer_stops(bucket):
    with run() as one:
        with pytest.raises(BusyError, match="Another run has written"), run() as other:  # noqa: PT012
            add(one, 20, 21)
            add(other, 20)
        add(one, 22)
    assert rows_after_a_repeat(bucket) == [20, 21, 22]


def test_a_run_that_takes_over_stops_the_earlier_one_and_keeps_its_rows(bucket):
    with pytest.raises(BusyError), run() as one:  # noqa: PT012
        add(one, 20)
        with run() as other:
            add(other, 21, 22)
        add(one, 21)
    assert rows_after_a_repeat(bucket) == [20, 21, 22]


def test_a_refused_run_does_not_stop_the_one_that_writes(bucket):
    with run() as one:
        add(one, 20)
        with pytest.raises(InputError, match="another model"), run(model="other"):
            pass
        add(one, 21)
    assert rows_after_a_repeat(bucket) == [20, 21]


def test_rows_that_a_stopped_run_still_delivers_never_reach_the_file(bucket):
    with pytest.raises(BusyError), run() as one:  # noqa: PT012
        add(one, 20)
        (waiting,) = bucket.glob("*/*.rows")
        waiting.write_text("99\n")
    assert rows_after_a_repeat(bucket) == []
