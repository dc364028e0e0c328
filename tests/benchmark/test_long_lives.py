"""Compiled code must not pile up in a process that learns many times."""

import gc
import sys

import jax.extend
import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner
from mucil_jax.benchmark.scoring import Scorer
from mucil_jax.runtime import parallel
from tests import tiny

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts and limits memory maps.")


def programs():
    """Counts the compiled programs that this process holds."""
    return len(jax.extend.backend.get_backend().live_executables())


@pytest.fixture
def crowded(monkeypatch):
    """Makes the process seem to be at its limit of memory maps."""
    for name in ("_MOST_MEMORY_MAPS", "_MAPS_WORTH_FREEING", "_maps_not_freed"):
        monkeypatch.setattr(parallel, name, -(10**6))


def test_a_run_and_its_evaluation_hold_one_experiences_programs(settings, tmp_path, monkeypatch, crowded):
    held = []
    write = Scorer.write

    def write_and_count(*arguments, **keywords):
        scores = write(*arguments, **keywords)
        held.append(programs())
        return scores

    monkeypatch.setattr(Scorer, "write", write_and_count)
    trained = mucil_jax.run(
        settings | {"method": "cbm_joint", "num_experiences": 5, "train.epochs": 1}, tmp_path / "run"
    )
    scored = mucil_jax.run(None, tmp_path / "run", mode="eval")
    assert scored["accuracy_matrix"] == trained["accuracy_matrix"]
    assert held[4] < 1.4 * held[1]  # Twice as many, if all are kept.
    assert max(held[5:]) < held[4]


def test_a_learner_holds_one_lessons_programs(colours, encoders, tmp_path, crowded):
    config = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    learner = Learner(tmp_path / "model", config | {"options.width": 64})
    held = []
    for name in tiny.COLOURS:
        images = sorted((colours / "train" / name).iterdir())
        learner.learn(images, [name] * len(images), concepts=tiny.CONCEPTS)
        assert learner.predict(images[:1])[0].label == name
        held.append(programs())
    assert held[4] <= held[1]


def is_dropped(*gather):
    """Compiles a program, and returns whether `limit_compiled_code` then drops any."""
    double = parallel.RowMap(lambda _, rows: 2 * rows, None, 1)
    double(np.ones(1))
    gc.collect()
    before = programs()
    parallel.limit_compiled_code(*gather)
    return programs() < before


def test_programs_are_kept_while_every_host_has_room(monkeypatch):
    monkeypatch.setattr(parallel, "_maps_not_freed", 0)
    assert not is_dropped()
    assert is_dropped(lambda own: [own, True])


def test_an_applications_own_maps_do_not_make_every_call_compile(monkeypatch):
    real = parallel.memory_maps
    monkeypatch.setattr(parallel, "_maps_not_freed", 0)
    monkeypatch.setattr(parallel, "memory_maps", lambda: real() + 40_000)
    assert [is_dropped(), is_dropped()] == [True, False]
