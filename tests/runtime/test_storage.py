"""Private folders, and writes and deletions under the rules of Windows and macOS, which are simulated."""

import errno
import fcntl
import os
import stat
import sys
from pathlib import Path

import pytest

from mucil_jax.errors import InputError
from mucil_jax.runtime import storage

APPLE_DOUBLE = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture(params=[0o000, 0o022])
def _any_umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


@pytest.mark.usefixtures("_any_umask")
@pytest.mark.parametrize(
    ("before", "names", "after"),
    [
        (None, [], 0o700),
        (0o775, [], 0o700),
        (0o755, [".DS_Store", ".lock"], 0o700),
        (0o750, ["model.json"], 0o750),
        (0o1777, [], 0o1777),
    ],
)
def test_a_new_or_empty_folder_becomes_private_and_one_in_use_stays_open(tmp_path, before, names, after):
    folder = tmp_path / "above" / "model"
    if before:
        folder.mkdir(parents=True)
        folder.chmod(before)
    for name in names:
        (folder / name).touch()
    with storage.locked(folder, "command", "wait", is_private=True):
        assert mode(folder) == after
    assert mode(folder.parent) & 0o055 == 0o055


def test_a_refused_command_leaves_an_empty_folder_open_and_makes_no_new_one(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty").chmod(0o775)
    for name in ("empty", "new/model"):
        with pytest.raises(InputError), storage.locked(tmp_path / name, "command", "wait", is_private=True):
            raise InputError
    assert [(it.name, mode(it)) for it in tmp_path.rglob("*")] == [("empty", 0o775)]


@pytest.mark.usefixtures("_any_umask")
def test_a_new_cache_is_private_and_one_that_was_made_for_a_group_stays_open(empty_cache):
    assert mode(storage.cache_dir()) == 0o700
    empty_cache.chmod(0o770)
    assert mode(storage.cache_dir()) == 0o770


def deny(monkeypatch, name, times):
    """Lets a method of `Path` fail as it does on Windows while another program has the file open."""
    real = getattr(Path, name)
    denials = iter(range(times))

    def denied(*given, **more):
        if next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(*given, **more)

    monkeypatch.setattr(Path, name, denied)


def test_a_file_that_another_program_has_open_is_waited_for(tmp_path, monkeypatch):
    file = tmp_path / "revision" / "model.json"
    deny(monkeypatch, "replace", 3)
    storage.write_json(file, {"current": 2})
    deny(monkeypatch, "read_text", 3)
    assert storage.read_json(file) == {"current": 2}
    deny(monkeypatch, "replace", 3)
    assert storage.discard(file.parent, [file.name])
    assert list(tmp_path.iterdir()) == []


def test_a_lasting_denial_is_reported_within_seconds_and_changes_nothing(tmp_path, monkeypatch):
    storage.write_text(tmp_path / "file", "old")
    pauses = []
    monkeypatch.setattr(storage.time, "sleep", pauses.append)
    deny(monkeypatch, "replace", 1000)
    with pytest.raises(PermissionError):
        storage.write_text(tmp_path / "file", "new")
    assert 1 < sum(pauses) < 5
    assert [it.read_text() for it in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "content", "is_deleted"),
    [
        ("._header.json", APPLE_DOUBLE, True),
        ("._state", b"", True),
        ("state/._tree.json", APPLE_DOUBLE, True),
        ("._.uncommitted", APPLE_DOUBLE, True),  # Its own file was deleted on another system.
        ("Desktop.ini", b"", True),
        (".directory", b"", True),
        ("@eaDir/header.json@SynoEAStream", b"", True),
        ("._notes.txt", b"mine", False),
        ("notes.txt", b"mine", False),
    ],
)
def test_what_a_system_adds_does_not_keep_a_folder_from_being_deleted(tmp_path, name, content, is_deleted):
    folder = tmp_path / "revision"
    for file in (folder / "header.json", folder / "state" / "tree.json", folder / name):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    assert storage.discard(folder, ["header.json"]) == is_deleted
    assert folder.exists() != is_deleted


@pytest.mark.parametrize("system", ["linux", "darwin"])
def test_contents_reach_the_disk_before_the_rename_and_the_new_name_after_it(tmp_path, monkeypatch, system):
    target = tmp_path / "revisions" / "0001"
    synced = []

    def note(descriptor, command=51):
        synced.append((os.fstat(descriptor).st_ino, target.exists(), command))

    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(*((fcntl, "fcntl") if system == "darwin" else (os, "fsync")), note)
    with storage.staged(target) as staging:
        (staging / "state").mkdir(parents=True)
        (staging / "state" / "tree.json").touch(0o400)
    before = [(it.stat().st_ino, False, 51) for it in (target / "state" / "tree.json", target / "state", target)]
    assert synced == before + [(it.stat().st_ino, True, 51) for it in (target.parent, tmp_path)]


def test_a_disk_that_cannot_sync_a_folder_or_sync_fully_is_still_written_to(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", unsupported)
    monkeypatch.setattr(os, "fsync", lambda it: stat.S_ISDIR(os.fstat(it).st_mode) and unsupported())
    storage.write_text(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"
