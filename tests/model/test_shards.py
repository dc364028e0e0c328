"""Records in shards: any edit gives what it would on a plain list, and writes only what it touches."""

import dataclasses
import os
import shutil
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mucil_jax import DamagedError
from mucil_jax.model import shards
from mucil_jax.model.labels import BoxLabel, Claim, ClassLabel, PointLabel, Source
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.runtime.shared_files import SharedFiles


def numbered(start, stop):
    """Makes records whose features hold their numbers."""
    records = [Record(digest=str(number), features=f"f{number}") for number in range(start, stop)]
    pooled = np.arange(start, stop, dtype=np.float16)[:, None, None] * np.ones((2, 3), np.float16)
    return Records.of(records, {"pooled": pooled, "summary": -pooled[:, 0]})


def reopened(records, folder):
    return Records.open(records.save(SharedFiles(folder)), SharedFiles(folder))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_edits_give_what_they_would_on_a_list(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "MOST_IN_A_SHARD", 3)
        records = Records()
        expected = []
        for lesson in range(4):
            new = numbered(10 * lesson, 10 * lesson + data.draw(st.integers(1, 7)))
            records += new
            expected += new
            for _ in range(2):
                kinds = data.draw(st.dictionaries(st.integers(1, len(expected)), st.booleans(), max_size=4))
                changes = {
                    at: None if is_dropped else dataclasses.replace(expected[at], group=f"lesson {lesson}")
                    for at, is_dropped in kinds.items()
                    if at < len(expected)
                }
                records = records.amended(changes)
                expected = [it for at, old in enumerate(expected) if (it := changes.get(at, old))]
            if data.draw(st.booleans()):
                records = reopened(records, folder)
            assert list(records) == [records[at] for at in range(len(records))] == expected
            positions = data.draw(st.lists(st.integers(0, len(expected) - 1)))
            assert records.read("summary", positions)[:, 0].tolist() == [-int(expected[at].digest) for at in positions]
            assert records.pooled()[:, 1, 2].tolist() == [int(it.digest) for it in expected]


def test_only_the_shard_that_is_touched_is_written(tmp_path):
    records = reopened(numbered(0, 3 * shards.MOST_IN_A_SHARD), tmp_path)
    before = set(tmp_path.iterdir())
    position = shards.MOST_IN_A_SHARD + 1

    def written(changed):
        reopened(changed, tmp_path)
        new = set(tmp_path.iterdir()) - before
        before.update(new)
        return sorted(len(np.load(it)) if it.suffix == ".npy" else 0 for it in new if it.suffix != ".index")

    assert written(records.amended({position: records[position]})) == []
    assert written(records + numbered(2000, 2002)) == [0, 2, 2]
    assert written(records.amended({position: dataclasses.replace(records[position], path="moved")})) == [0]
    assert written(records.amended({position: None})) == [0, *[shards.MOST_IN_A_SHARD - 1] * 2]


def test_features_are_mapped_only_while_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MOST_IN_A_SHARD", 1)
    records = reopened(numbered(0, 30), tmp_path)
    assert isinstance(records.shards[0].stored.columns["pooled"].mapped(), np.memmap)
    open_files = len(os.listdir("/dev/fd"))  # noqa: PTH208
    pooled = records.pooled()
    assert (len(pooled), len(os.listdir("/dev/fd"))) == (30, open_files)  # noqa: PTH208


def test_a_changed_byte_in_any_file_is_found(tmp_path):
    entries = numbered(0, 5).save(SharedFiles(tmp_path))
    for path in tmp_path.iterdir():
        contents = path.read_bytes()
        path.write_bytes(contents[:-1] + b" ")
        records = Records.open(entries, SharedFiles(tmp_path))
        with pytest.raises(DamagedError, match=path.name):
            _ = list(records), records.pooled(), records.read("summary")
        path.write_bytes(contents)


def test_every_kind_of_label_is_saved_with_its_source(tmp_path):
    table = Source("table", "/photos/étiquettes \udcff.csv")
    record = Record(
        digest="d",
        features="f",
        size=(40, 30),
        classes=(ClassLabel(class_id=1, source=table), ClassLabel(class_id=4, source=Source("correction"))),
        boxes=(BoxLabel(class_id=4, left=0.5, top=1, right=9, bottom=7, source=table),),
        points=(PointLabel(part="wing", x=3.25, y=4, source=Source("program")),),
        claims=(Claim(label="gull", source=Source("folder"), is_replaced=True),),
    )
    record = record.with_answers({"red": True, "long": True}, table).with_answers({"red": False}, Source("correction"))
    assert [(it.shown, it.source.kind) for it in record.answers] == [
        ({"long": True}, "table"),
        ({"red": False}, "correction"),
    ]
    assert list(reopened(Records.of([record]), tmp_path)) == [record]


def test_many_small_lessons_leave_few_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MOST_IN_A_SHARD", 64)
    records = Records()
    for number in range(100):
        records = reopened(records + numbered(number, number + 1), tmp_path)
        assert len(records.shards) < 20
    assert records.digests() == list(map(str, range(100)))
    assert records.pooled()[:, 0, 0].tolist() == list(range(100))


def test_the_index_follows_edits_and_finds_records_without_parsing_them(tmp_path, monkeypatch):
    label = ClassLabel(class_id=3, source=Source("correction"))
    records = reopened(numbered(0, 600), tmp_path)
    moved = dataclasses.replace(records[550], path="/a.png", group="Site_1", classes=(label,))
    records = records.amended({0: None, 550: moved})
    for own in (records, reopened(records, tmp_path)):
        with monkeypatch.context() as patch:
            patch.setattr(Record, "from_json", None)
            assert own.find(["0", "7", "f550", ""]) == {"7": 6, "f550": 549}
            assert own.at_paths(["/a.png", "/b.png"]) == {"/a.png": [549]}
            assert own.of_class(3).tolist() == np.flatnonzero(own.index.is_corrected).tolist() == [549]
            assert own.index.keys.tolist() == [int(str(it), 16) for it in range(1, 600)]
        assert own.words("groups") == {"Site_1"}
        assert own.take([549, 0]) == [moved, numbered(1, 2)[0]]


def test_a_long_list_leaves_the_memory_as_it_is_joined(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MOST_IN_MEMORY", 10)
    held = []

    def parts():
        for start in range(0, 50, 10):
            part = numbered(start, start + 10)
            held.append(weakref.ref(part.shards[0].stored.columns["summary"]))
            yield part

    records = Records.joined(parts())
    assert [it() is not None for it in held] == [True, False, False, False, False]
    for own in (records, reopened(records, tmp_path)):
        assert list(own) == list(numbered(0, 50))
        assert own.read("summary", [49, 3])[:, 0].tolist() == [-49, -3]


def test_shards_are_copied_when_they_are_saved_in_another_folder(tmp_path):
    copied = reopened(reopened(numbered(0, 5), tmp_path / "first"), tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    assert (list(copied), copied.pooled()[4, 0, 0]) == (list(numbered(0, 5)), 4)
