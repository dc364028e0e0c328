"""`sort` with more photos than it holds at once. The limits are turned down, so that a few photos are many."""

import gc
import pickle
import shutil
import threading
import tracemalloc

import numpy as np
import pytest

from mucil_jax import CancelledError, InputError, Learner
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.learner import filling, sorting
from mucil_jax.runtime import cluster, disk_list
from tests import tiny


@pytest.fixture(autouse=True)
def _quick_sheets(monkeypatch):
    monkeypatch.setattr(filling, "contact_sheet", lambda name, group: f"{name}: {len(group.rows)}".encode())


@pytest.fixture
def in_rounds(monkeypatch):
    def turn_down(most=12):
        monkeypatch.setattr(sorting, "MOST_IN_A_ROUND", most)
        monkeypatch.setattr(disk_list, "MOST_IN_MEMORY", 4)
        monkeypatch.setattr(disk_list, "_PAGE", 2)

    return turn_down


@pytest.fixture
def cards(tmp_path):
    """Three cards with the same names. The last six photos of each are of no known class."""
    colours = [tiny.COLOURS["red"], tiny.COLOURS["green"]] * 3 + [(15, 15, 15)] * 6
    for card in range(3):
        for at, colour in enumerate(colours):
            tiny.write_image(tmp_path / "cards" / str(card) / f"IMG_{at:02}.png", colour, 700 + 20 * card + at)
        (tmp_path / "cards" / str(card) / "IMG_00.xmp").write_text(str(card))
    return tmp_path / "cards"


def contents(folder):
    """Returns what lies in each subfolder, under whichever names."""
    return sorted((it.parent.name, it.read_bytes()) for it in folder.glob("*/*"))


def test_rounds_give_the_folders_of_one_round_with_a_group_from_all(copied, cards, tmp_path, in_rounds):
    whole = [(it.path, it.folder) for it in copied.sort(cards, tmp_path / "whole")]
    in_rounds()
    found = copied.sort(cards, tmp_path / "out")
    assert [(it.path, it.folder) for it in found] == [(it.path, it.folder) for it in copied.sort(cards)] == whole
    assert [it.path for it in found if it.folder == "new-1"] == [it.path for at, it in enumerate(found) if at % 12 >= 6]
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    for card in range(3):
        assert tmp_path.joinpath(found[12 * card].copy).with_suffix(".xmp").read_text() == str(card)
    again = copied.sort(cards, tmp_path / "out", on_disk=True)
    assert (isinstance(found, list), isinstance(again, list), list(again)) == (True, False, found)


def test_photos_are_placed_before_the_last_are_read_and_a_stopped_sort_ends_the_same(
    copied, cards, tmp_path, in_rounds
):
    in_rounds()
    out = tmp_path / "out"
    whole = copied.sort(cards, out)
    wanted = contents(out)
    shutil.rmtree(out)
    cancel = threading.Event()

    def listen(report):
        if report.message == "Predicting" and report.done >= 24:
            assert report.total == 36
            cancel.set()

    with pytest.raises(CancelledError):
        copied.sort(cards, out, on_progress=listen, cancel=cancel)
    assert {name for name, _ in contents(out)} == {"red", "green"}
    copied.edit(rename={"red": "crimson"})
    with pytest.raises(InputError, match="The answers would be mixed"):
        copied.sort(cards, out)
    copied.undo()
    assert Learner(tmp_path / "model").sort(cards, out) == whole
    assert contents(out) == wanted


def test_a_duplicate_in_a_later_round_shares_the_copy_and_leaves_it_a_guess(copied, cards, tmp_path, in_rounds, log):
    in_rounds(13)
    shutil.copy(cards / "0" / "IMG_02.png", cards / "2" / "twin.png")
    found = copied.sort(cards, tmp_path / "out")
    assert found[-1].copy == found[2].copy
    assert SortedFolder(tmp_path / "out").is_guess(tmp_path / found[2].copy)
    assert [it for it in log.messages if "twin" in it] == [f"Left behind 1 duplicate: '{cards / '2' / 'twin.png'}'."]


def test_a_round_may_have_nothing_readable(copied, cards, tmp_path, in_rounds, log):
    in_rounds()
    for file in cards.glob("0/*.png"):
        file.write_bytes(b"")
    found = copied.sort(cards, tmp_path / "out", skip_damaged=True)
    assert [it.path for it in found] == sorted(map(str, cards.glob("[12]/*.png")))
    assert "Left behind 12 unreadable photos" in log.text
    with pytest.raises(InputError, match="can be read"):
        copied.sort(cards / "0", tmp_path / "other", skip_damaged=True)


def test_no_path_stays_in_memory(copied, tmp_path, in_rounds, monkeypatch):
    in_rounds(40)
    photos = tmp_path.joinpath(*["long" * 50] * 4)
    for at in range(200):
        tiny.write_image(photos / str(at // 40) / f"{at}.png", tiny.COLOURS["red"], at).with_suffix(".xmp").touch()
    held = []
    finish = filling.Filler.finish

    def measuring(filler):
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        return finish(filler)

    monkeypatch.setattr(filling.Filler, "finish", measuring)
    copied.sort(photos / "0", tmp_path / "first")  # This fills the caches.
    for at, given in enumerate((photos / "0", photos)):
        tracemalloc.start()
        copied.sort(given, tmp_path / str(at), link=True, on_disk=True)
        tracemalloc.stop()
    assert held[2] - held[1] < 160 * len(str(photos))


def test_a_tagged_twin_in_another_round_joins_the_first_and_is_no_correction(
    copied, cards, tmp_path, in_rounds, monkeypatch
):
    in_rounds(13)
    (cards / "2" / "tagged.png").write_bytes((cards / "0" / "IMG_02.png").read_bytes() + b"a tag")

    def trust_only_later_rounds(_, found):
        return np.full(len(found.rows), found.rows[0] > 0), np.zeros(len(found.rows), bool)

    monkeypatch.setattr(sorting._Judge, "_trust", trust_only_later_rounds)
    found = copied.sort(cards, tmp_path / "out")
    assert found[-1].copy != found[2].copy
    assert (found[2].folder, found[-1].folder) == ("uncertain", "uncertain")
    assert all(SortedFolder(tmp_path / "out").is_guess(it) for it in tmp_path.glob("out/red/*.png"))


def test_all_that_a_cluster_gets_can_be_pickled(copied, cards, tmp_path, monkeypatch):
    def both(out):
        events = copied.predict(cards, bursts=True, groups=list("abc") * 12)
        return events, [(it.path, it.folder) for it in copied.sort(cards, tmp_path / out)]

    def mapped(work, items, suits_gpus=False):
        return (work(pickle.loads(pickle.dumps(it))) for it in items)

    plain = both("plain")
    monkeypatch.setattr(cluster, "is_on", lambda: True)
    monkeypatch.setattr(cluster, "mapped", mapped)
    assert both("spread") == plain
