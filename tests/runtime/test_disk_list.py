import errno
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mucil_jax.errors import ResourceError
from mucil_jax.runtime import disk_list
from mucil_jax.runtime.disk_list import DiskList, are_first, in_order, zeros


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    monkeypatch.setattr(disk_list, "MOST_IN_MEMORY", 10)
    monkeypatch.setattr(disk_list, "_PAGE", 4)


@pytest.mark.parametrize("count", [0, 1, 10, 11, 12, 13, 20, 21, 203])
def test_it_reads_as_a_list_does(count):
    items = [(f"caf\udce9 {it}", it) for it in range(count)]
    found = DiskList(items)
    assert (len(found), list(found), found[::-3], found[5:17]) == (count, items, items[::-3], items[5:17])
    rows = random.Random(0).choices(range(-count, count), k=10 * count)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(found.__getitem__, rows)) == [items[it] for it in rows]
    with pytest.raises(IndexError):
        found[count]
    found.extend(items)
    assert list(found) == 2 * items


@pytest.mark.parametrize("count", [0, 9, 10, 11, 203])
def test_sorting_is_stable_and_first_mentions_are_found(count):
    items = list(enumerate(random.Random(count).choices("abcdefg", k=count)))
    assert list(in_order(items, key=lambda it: it[1])) == sorted(items, key=lambda it: it[1])
    keys = [key for _, key in items]
    assert are_first(iter(keys), count).tolist() == [keys.index(key) == at for at, key in items]


def test_only_long_ones_need_a_disk_and_a_full_one_is_named(monkeypatch):
    values = zeros(1000, np.int32)
    values[7] = 3
    assert (values.shape, values.sum()) == ((1000,), 3)

    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk_list.tempfile, "TemporaryFile", full)
    assert len(DiskList(range(10))) == len(zeros(10, bool)) == 10
    for make in (lambda: DiskList(range(11)), lambda: zeros(11, bool)):
        with pytest.raises(ResourceError, match=r"No space left.*MUCIL_CACHE_DIR"):
            make()


def test_a_cache_that_cannot_be_written_to_is_not_needed(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MUCIL_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert list(DiskList(range(30))) == list(range(30))
    assert not zeros(30, bool).any()
