"""A model's stored index through its life: lessons, edits, undoing, purging, copying and combining."""

import json
import shutil

import pytest

from mucil_jax import Learner
from mucil_jax.model import shards, stored_index
from mucil_jax.model.block import Block
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.stored_index import StoredIndex
from tests import tiny


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(shards, "MOST_IN_A_SHARD", 4)
    monkeypatch.setattr(stored_index, "LEAST_IN_A_BLOCK", 8)


def archive(folder):
    return ModelFolder(folder).current().saved.archive


def graphs(folder):
    return {it.graph.path.name for it in archive(folder).blocks}


def contents(folder):
    return {it: it.read_bytes() for it in folder.rglob("*") if it.is_file()}


def test_it_gives_the_same_explanation_and_forgets_with_the_model(default, colours, tmp_path, monkeypatch):
    folder = tmp_path / "model"
    learner = default()
    learner.learn(colours / "train", concepts=tiny.CONCEPTS)
    first = graphs(folder)
    records, (block, *_) = archive(folder).records, archive(folder).blocks
    photo = records[0].path
    assert len(first) == 3

    before = contents(folder)
    explanation = learner.explain(photo)
    assert explanation.nearest[0].path == photo
    assert contents(folder) == before
    with monkeypatch.context() as patch:
        patch.setattr("mucil_jax.model.saving.StoredIndex", lambda records, _: StoredIndex(records))
        assert default().explain(photo) == explanation

    other = next(it for it in tiny.CONCEPTS if it != explanation.nearest[0].label)
    learner.edit(relabel={photo: other})
    assert graphs(folder) == first
    assert learner.explain(photo).nearest[0].label == other

    short = block.graph.contents()[8:][: 8 * len(block.axes.mapped())]  # USearch writes two sizes, and then the points.
    traces = [
        records.read("pooled", [0]).tobytes(),
        records.index.keys[:1].tobytes(),
        block.axes.contents()[-64:],
        short,
    ]
    learner.edit(forget=photo)
    assert photo not in [it.path for it in learner.explain(photo).nearest]
    learner.undo()
    assert (graphs(folder), learner.explain(photo).nearest[0].path) == (first, photo)
    learner.redo()
    assert all(any(trace in it for it in contents(folder).values()) for trace in traces)
    learner.edit(purge=True)
    assert not any(trace in it for it in contents(folder).values() for trace in traces)
    assert {it.name for it in folder.glob("shared/*.usearch")} == graphs(folder)
    assert (len(graphs(folder)), len(graphs(folder) - first)) == (3, 1)

    nearest = learner.explain(photo).nearest
    assert Learner(shutil.copytree(folder, tmp_path / "copy")).explain(photo).nearest == nearest
    learner.edit(drop_records=True, purge=True)
    assert not learner.explain(photo).nearest
    assert not list(folder.glob("shared/*.usearch"))
    assert "blocks" not in json.loads(next(folder.glob("revisions/*/revision.json")).read_text())


def test_a_lesson_builds_each_block_once_and_combining_reuses_them(default, lesson, tmp_path, monkeypatch):
    built = []
    build = Block.of
    monkeypatch.setattr(Block, "of", lambda *it: (built.append(it), build(*it))[1])
    default("one").learn(lesson("first", "red", "green"), concepts=tiny.CONCEPTS)
    default("other").learn(lesson("second", "blue", "white"), concepts=tiny.CONCEPTS)
    assert len(built) == 2
    expected = graphs(tmp_path / "one") | graphs(tmp_path / "other")
    both = Learner(tmp_path / "both")
    both.combine([tmp_path / "one", tmp_path / "other"])
    shutil.rmtree(tmp_path / "one")
    assert len(built) == 3  # The third is of what both had left over.
    assert expected < graphs(tmp_path / "both")
    for record in archive(tmp_path / "both").records.take([0, 14]):
        assert both.explain(record.path).nearest[0].path == record.path
