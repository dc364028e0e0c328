"""The sample keeps small classes and corrections, stands for all the records, and ignores their order."""

import hashlib

import numpy as np
import pytest

from mucil_jax.model import sampling
from mucil_jax.model.labels import ClassLabel, Source
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records


def records_of(class_id, count, kind="folder"):
    digests = (hashlib.sha256(f"{class_id} {kind} {it}".encode()).hexdigest() for it in range(count))
    label = ClassLabel(class_id=class_id, source=Source(kind))
    return [Record(digest=it, features="f", classes=(label,)) for it in digests]


def chosen(records, most):
    sample = sampling.of_classes(Records.of(records), most)
    return {records[position]: weight for position, weight in zip(*sample, strict=True)}


def test_a_small_class_and_corrections_do_not_drown():
    small = records_of(7, 5)
    corrected = records_of(0, 20, "correction")
    records = records_of(0, 3000) + corrected + small
    weights = chosen(records, 200)
    assert len(weights) == 100 + 5
    assert [weights[it] for it in small] == [1] * 5
    assert set(corrected) <= weights.keys()
    assert sum(weights[it] > 0 for it in corrected) < 5
    assert sum(weights.values()) == pytest.approx(len(records))
    assert chosen([records[it] for it in np.random.RandomState(0).permutation(len(records))], 200) == weights


def test_corrections_leave_half_of_the_places_to_chance():
    weights = chosen(records_of(0, 3000) + records_of(0, 300, "correction"), 100)
    assert len(weights) == 100
    assert sum(it > 0 for it in weights.values()) >= 50
