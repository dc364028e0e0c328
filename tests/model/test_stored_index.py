"""The stored index finds what the exact search does, reads little, and is built a little at a time."""

import dataclasses
import hashlib

import numpy as np
import pytest

from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.model import block, shards, stored_index
from mucil_jax.model.block import Block
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.model.stored_index import StoredIndex
from mucil_jax.runtime.shared_files import SharedFile, SharedFiles

MIXING = np.random.RandomState(0).standard_normal((40, 40)) * 0.88 ** np.arange(40)[:, None]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(shards, "MOST_IN_A_SHARD", 100)
    monkeypatch.setattr(shards, "_MOST_SMALL_SHARDS", 2)
    monkeypatch.setattr(stored_index, "LEAST_IN_A_BLOCK", 400)
    monkeypatch.setattr(stored_index, "_FROM_A_BLOCK", 20)
    monkeypatch.setattr(stored_index, "_COMPARED", 30)
    monkeypatch.setattr(block, "_AXES", 20)


def features(count, seed=1):
    return (np.random.RandomState(seed).standard_normal((count, 40)) @ MIXING).reshape(-1, 2, 20).astype(np.float16)


def records_of(pooled, name="a"):
    digests = (hashlib.sha256(f"{name}{it}".encode()).hexdigest() for it in range(len(pooled)))
    return Records.of([Record(digest=it, features="") for it in digests], {"pooled": pooled})


@dataclasses.dataclass
class Saved:
    records: Records
    blocks: list[Block]

    @property
    def index(self):
        return StoredIndex(self.records, self.blocks)

    @property
    def graphs(self):
        return {it.graph.path.name for it in self.blocks}

    def is_exact_for(self, queries):
        exact = StoredIndex(self.records)
        found, expected = ([[it[1] for it in own.nearest(one, 3)] for one in queries] for own in (self.index, exact))
        return np.allclose(found, expected, atol=1e-6)


def saved(records, folder, earlier=None):
    earlier = earlier or Saved(Records(), [])
    shared = SharedFiles(folder)
    records = Records.open(records.save(shared), shared)
    entries = StoredIndex(records, earlier.blocks).save(shared, earlier.records)
    return Saved(records, [Block.open(it, shared) for it in entries])


def test_it_finds_the_nearest_and_reads_few_features(tmp_path, monkeypatch):
    model = saved(records_of(features(1650)), tmp_path)
    assert [(len(it.pooled), it.is_crowded) for it in model.blocks] == [(4, False)] * 4
    assert model.is_exact_for([*features(40, seed=2), *features(1650)[::200]])
    rows = []
    read = SharedFile.checked_rows
    monkeypatch.setattr(SharedFile, "checked_rows", lambda *it: (rows.append(len(it[1])), read(*it))[1])
    ((record, distance),) = model.index.nearest(features(1650)[777], 1)
    assert (record, distance) == (model.records[777], pytest.approx(0, abs=1e-6))
    assert sum(rows) == 30 + 50


def test_the_same_records_give_the_same_files(tmp_path):
    assert saved(records_of(features(800)), tmp_path / "a").graphs == saved(records_of(features(800)), tmp_path).graphs


@pytest.mark.parametrize("spread", [0, 0.1])
def test_bursts_and_copies_hide_no_other_photo(tmp_path, spread):
    """The first two blocks are each all one burst, and the other two have single photos among bursts."""
    pooled = features(1600)
    bursts = features(8, seed=3)[np.repeat([0, 0, 1, 1, 2, 3, 4, 5], 200)] + spread * pooled
    is_single = (np.arange(1600) >= 800) & (np.arange(1600) % 20 == 0)
    model = saved(records_of(np.where(is_single[:, None, None], pooled, bursts)), tmp_path)
    assert [it.is_crowded for it in model.blocks][2:] == [True, True]
    for row in np.flatnonzero(is_single):
        assert model.index.nearest(pooled[row] + 0.1 * pooled[0], 1)[0][0] == model.records[row]
    assert model.is_exact_for(bursts[::150])


def test_a_photo_that_is_far_from_the_main_axes_is_found_by_its_copy(tmp_path):
    pooled = features(800)
    pooled[5] = (100 * np.linalg.svd(MIXING)[2][-1]).reshape(2, 20)
    model = saved(records_of(pooled), tmp_path)
    assert model.index.nearest(pooled[5], 1)[0][0] == model.records[5]


def test_a_change_builds_only_what_it_must(tmp_path):
    first = saved(records_of(features(1250)), tmp_path)
    relabelled = saved(first.records.amended({5: dataclasses.replace(first.records[5], group="x")}), tmp_path, first)
    assert relabelled.graphs == first.graphs
    forgotten = saved(relabelled.records.amended({5: None}), tmp_path, relabelled)
    assert (len(forgotten.graphs), len(forgotten.graphs - first.graphs)) == (3, 1)
    assert forgotten.index.nearest(features(1250)[5], 1)[0][0] != first.records[5]
    assert forgotten.is_exact_for(features(1250)[::50])


def test_a_model_without_an_index_gains_a_block_with_each_small_lesson(tmp_path):
    model = Saved(saved(records_of(features(1600)), tmp_path).records, [])
    assert not saved(model.records, tmp_path, model).blocks
    for lesson in range(1, 7):  # The small shards are joined on the way.
        model = saved(model.records + records_of(features(1, seed=10 + lesson), lesson), tmp_path, model)
        assert len(model.blocks) == min(lesson, 4)
        assert model.is_exact_for([*features(3, seed=2), *features(1, seed=10 + lesson)])


def test_records_from_an_older_format_do_not_count_as_new(tmp_path):
    old = Saved(records_of(features(1600)), [])  # Such records are opened into memory.
    assert len(saved(old.records + records_of(features(1), "b"), tmp_path, old).blocks) == 1


def test_shards_with_the_same_features_each_get_their_own_block(tmp_path):
    model = saved(records_of(features(400)) + records_of(features(400), "b"), tmp_path)
    assert list(model.index.blocks.values()) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [it for it, _ in model.index.nearest(features(400)[7], 2)] == model.records.take([7, 407])


@pytest.mark.parametrize("part", ["graph", "axes", "keys"])
@pytest.mark.parametrize("damage", ["missing", "cut", "changed"])
def test_a_damaged_block_costs_only_time_and_is_made_again(tmp_path, caplog, part, damage):
    model = saved(records_of(features(800)), tmp_path)
    path = model.blocks[0].files[part].path
    sound = path.read_bytes()
    path.write_bytes(sound[:-300] + (b"" if damage == "cut" else b"\xf0" * 300))
    if damage == "missing":
        path.unlink()
    assert model.is_exact_for(features(800)[::100])
    assert (str(model.blocks[0].graph.path) in caplog.text) == (part != "keys")
    key = key_of(model.records[399].digest)
    assert model.index.with_keys([key]) == {key: model.records[399]}
    assert len(saved(model.records, tmp_path / "copy", model).blocks) == 1

    model.blocks[0].graph.path.unlink(missing_ok=True)
    assert saved(model.records + records_of(features(1), "b"), tmp_path, model).graphs == model.graphs
    assert path.read_bytes() == sound


def test_usearch_never_sees_a_file_in_another_layout(tmp_path, monkeypatch):
    model = saved(records_of(features(800)), tmp_path)
    monkeypatch.setattr(block, "layout", lambda: "another")
    with monkeypatch.context() as patch:
        patch.setattr(Block, "search", None)
        assert model.is_exact_for(features(3, seed=2))
    assert len(saved(model.records, tmp_path, model).blocks) == 2  # Another machine may still use them.
    later = saved(model.records + records_of(features(1), "b"), tmp_path, model)
    assert [it.layout for it in later.blocks] == ["another"]


def test_the_layout_overlooks_a_minor_version_and_nothing_else(monkeypatch):
    write = block._graph_of
    version = write(np.ones((2, 3), np.int8), False).index(b"usearch") + len(b"usearch")

    def layout_with_other_byte(at):
        monkeypatch.setattr(block, "_graph_of", lambda *it, **more: changed(write(*it, **more), at))
        return block.layout.__wrapped__()

    def changed(contents, at):
        return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]

    own = block.layout()
    assert [layout_with_other_byte(version + it) == own for it in (0, 2, 4, 6)] == [False, True, True, False]


def test_a_key_is_found_without_reading_other_shards_and_also_if_its_digest_is_new(tmp_path):
    first = saved(records_of(features(850)), tmp_path)
    wanted = {key_of(it.digest): it for it in first.records.take([3, 620, 840])}
    model = saved(first.records, tmp_path, first)
    assert model.index.with_keys(list(wanted)) == wanted
    assert [at for at, it in enumerate(model.records.shards) if "indexed" in vars(it.stored)] == [8]

    other = dataclasses.replace(first.records[3], digest="ab" * 32)
    model = saved(first.records.amended({3: other}), tmp_path, first)
    assert model.index.with_keys([key_of(first.records[3].digest), key_of(other.digest)]) == {
        key_of(other.digest): other
    }
