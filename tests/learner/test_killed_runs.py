"""Commands that are really killed, interrupted or out of disk space, and are then repeated."""

import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from tests import tiny

pytestmark = pytest.mark.slow

# Counts the calls of a function in a file, and sends the process a signal at one of them.
COMMAND = """
import json, os, pkgutil, resource, sys
from mucil_jax.cli.commands import main
from mucil_jax.encoders import store
from mucil_jax.learner import batches, pixel_notes, predicting

batches.IMAGES_AT_ONCE = pixel_notes._IMAGES_AT_ONCE = 4
predicting._SECONDS_BETWEEN_WRITES = store._SHARD_SECONDS = 0
counted, fatal, number, most_bytes, *arguments = sys.argv[1:]
resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes),) * 2)
calls = dict.fromkeys(counted.split(), 0)

def watch(name):
    owner, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name("mucil_jax." + owner)
    function = getattr(owner, attribute)
    def watched(*given):
        calls[name] += 1
        if f"{name} {calls[name]}" in fatal.split(","):
            os.kill(os.getpid(), int(number))
        return function(*given)
    setattr(owner, attribute, watched)

list(map(watch, calls))
status = main(arguments)
print(json.dumps([*calls.values(), "jax" in sys.modules]), file=sys.stderr)
sys.exit(status)
"""
ENCODING = "encoders.preprocessing.Preprocessing.pixels"
COPYING = "files.sorted_folder._put"


def run(*arguments, count=(ENCODING,), die_at="", how=signal.SIGKILL, most_bytes=resource.RLIM_INFINITY):
    return subprocess.run(
        [sys.executable, "-c", COMMAND, " ".join(count), die_at, *map(str, (int(how), most_bytes, *arguments))],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
        check=False,
    )


def calls(done):
    """Returns how often each function was called, and then whether JAX was imported."""
    assert done.returncode == 0, done.stderr
    return json.loads(done.stderr.splitlines()[-1])


@pytest.fixture
def photos(tmp_path):
    for number in range(60):
        tiny.write_image(tmp_path / "photos" / f"{number:02d}.png", list(tiny.COLOURS.values())[number % 5], number)
    return tmp_path / "photos"


def contents(file):
    return pyarrow.parquet.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_bytes().splitlines()


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_predict_outlasts_a_full_disk_a_kill_and_an_interrupt(copied, photos, tmp_path, suffix):
    copied.predict(photos / "00.png")  # This writes the encoder's graph.
    command = ("predict", tmp_path / "model", photos, "--out")
    assert calls(run(*command, tmp_path / f"whole{suffix}")) == [60, False]
    whole = contents(tmp_path / f"whole{suffix}")
    out = tmp_path / f"a{suffix}"
    full = run(*command, out, most_bytes=(tmp_path / f"whole{suffix}").stat().st_size // 3)
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert f"Cannot write {out}" in full.stderr
    lengths = [0, len(contents(out))]
    for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)):
        assert run(*command, out, die_at=f"{ENCODING} 14", how=how).returncode == status
        lengths.append(len(contents(out)))
        assert contents(out) == whole[: lengths[-1]]
    assert lengths == sorted(set(lengths))
    assert calls(run(*command, out))[0] == len(whole) - lengths[-1]
    assert contents(out) == whole


def test_sort_outlasts_a_full_disk_and_kills(copied, photos, tmp_path):
    def files(folder):
        return {it.relative_to(folder): it.read_bytes() for it in folder.glob("*/*")}

    copied.sort(photos, tmp_path / "whole")
    command = ("sort", tmp_path / "model", photos, "--out", tmp_path / "out")
    both = (ENCODING, COPYING)
    full = run(*command, most_bytes=4096)
    assert (full.returncode, "Traceback" in full.stderr) == (1, False)
    assert "goes on from here" in full.stderr
    assert run(*command, die_at=f"{ENCODING} 22", how=signal.SIGINT).returncode == 130
    assert run(*command, die_at=f"{ENCODING} 22").returncode == -signal.SIGKILL
    # Twenty photos are left. A run that encoded a 21st would die before it copied any.
    assert run(*command, count=both, die_at=f"{COPYING} 26,{ENCODING} 21").returncode == -signal.SIGKILL
    assert calls(run(*command, count=both))[:2] == [0, 35]
    assert files(tmp_path / "out") == files(tmp_path / "whole")
    assert {it.name for it in (tmp_path / "out").iterdir()} == {it.name for it in (tmp_path / "whole").iterdir()}


def test_a_killed_lesson_hashes_and_encodes_little_again(copied, photos, tmp_path, empty_cache):
    (tmp_path / "lesson").mkdir()
    photos.rename(tmp_path / "lesson" / "red")
    command = ("learn", tmp_path / "model", tmp_path / "lesson")
    both = (ENCODING, "files.images.EncodedImage.pixel_digest")
    assert run(*command, count=both, die_at=f"{ENCODING} 50").returncode == -signal.SIGKILL
    encoded, hashed, _ = calls(run(*command, count=both))
    assert (encoded <= 24, hashed) == (True, 0)
    assert copied.revision == 2
    assert not list((empty_cache / "lessons").iterdir())


def test_a_killed_lesson_without_records_leaves_nothing_of_its_photos(photos, tmp_path, encoders, empty_cache):
    (tmp_path / "lesson").mkdir()
    photos.rename(tmp_path / "lesson" / "red")
    (tmp_path / "concepts.json").write_text(json.dumps({"red": ["reddish"]}))
    settings = [f"--config.{key}={value}" for key, value in tiny.learner_settings(encoders).items()]
    command = (
        "learn",
        tmp_path / "model",
        tmp_path / "lesson",
        "--no-records",
        "--concepts",
        tmp_path / "concepts.json",
    )
    assert run(*command, *settings, die_at=f"{ENCODING} 50").returncode == -signal.SIGKILL
    assert not [*empty_cache.glob("tokens/*/shard-*"), *empty_cache.glob("lessons/*")]
    assert calls(run(*command, *settings))[0] == 60
