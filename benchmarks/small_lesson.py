"""Times a small lesson from the start of its process: until the model answers, and until it is named.

python benchmarks/small_lesson.py FOLDER [--photos 30] [--classes 5] [--page] [--rounds 1]

FOLDER has a folder of photos for each class. The lesson takes the first few of the first classes, with default
settings and no concepts. The weights must have been downloaded. Each round starts with an empty cache, and times:

- `first`: the very first lesson, which compiles, embeds every phrase and writes the encoder's graph;
- `later`: the same lesson for another new model. The photos' features have been removed from the cache.

`saved` is when the classes are saved. A photo that was not learned is then given to a new `mucil predict`, which
competes with the naming for the cores, and `answered` is when that ends. Its label, probabilities and box must be
those that the named model gives. `named` is when `mucil learn` ends.

With `--page` the process is `mucil serve`, and the photos are uploaded, learned and asked about as its page does.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import requests

MUCIL = [sys.executable, "-c", "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"]
POLL_SECONDS = 0.1


def copy_photos(source: Path, lesson: Path, photos: int, classes: int) -> Path:
    """Copies some photos of each class into `lesson`, and returns one more."""
    folders = [it for it in sorted(source.iterdir()) if it.is_dir()][:classes]
    own = [sorted(filter(Path.is_file, it.iterdir())) for it in folders]
    in_turns = [it for row in itertools.zip_longest(*own) for it in row if it]
    if len(in_turns) <= photos:
        sys.exit(f"Those classes have only {len(in_turns)} photos, and {photos + 1} are needed.")
    for photo in in_turns[:photos]:
        (lesson / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, lesson / photo.parent.name)
    return in_turns[photos]


def timed(
    start: float, is_saved: Callable[[], bool], is_named: Callable[[], bool], ask: Callable[[], dict]
) -> dict[str, float]:
    """Follows a lesson that is under way, and asks the model as soon as it can answer."""

    def when(has_happened: Callable[[], bool]) -> float:
        while not has_happened():
            time.sleep(POLL_SECONDS)
        return time.perf_counter() - start

    saved = when(lambda: is_saved() or is_named())
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(lambda: (ask(), time.perf_counter() - start))
        named = when(is_named)
    early, answered = asking.result()
    final = ask()
    assert all(early[key] == final[key] for key in ("labels", "probabilities", "status")), (early, final)
    return {"saved": saved, "answered": answered, "named": named}


def by_command(model: Path, lesson: Path, photo: Path) -> dict[str, float]:
    def ask() -> dict:
        return json.loads(subprocess.check_output([*MUCIL, "predict", model, photo, "--format=json"]))[0]

    log = model.with_suffix(".log")
    start = time.perf_counter()
    with log.open("w") as said, subprocess.Popen([*MUCIL, "learn", model, lesson], stdout=said, stderr=said) as process:

        def has_ended() -> bool:
            assert not process.poll(), log.read_text()
            return process.returncode == 0

        return timed(start, lambda: "The classes are saved" in log.read_text(), has_ended, ask)


def by_page(model: Path, lesson: Path, photo: Path) -> dict[str, float]:
    def call(method: str, route: str, **given: object) -> Any:
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(method, f"{address}api/{route}", timeout=120, **given)
        response.raise_for_status()
        return response.json()

    def files(photos: list[Path]) -> list:
        return [("images", (it.name, it.read_bytes())) for it in photos]

    def has_ended() -> bool:
        now = call("GET", f"jobs/{job['id']}")
        assert now["state"] in ("running", "done"), now
        return now["state"] == "done"

    def is_saved() -> bool:
        return bool(call("GET", "state")["revision"])

    photos = sorted(lesson.glob("*/*"))
    start = time.perf_counter()
    with subprocess.Popen([*MUCIL, "serve", model, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            rows = call("POST", "photos", files=files(photos))
            labels = {row["id"]: it.parent.name for row, it in zip(rows, photos, strict=True)}
            job = call("POST", "learn", json={"labels": labels})
            return timed(start, is_saved, has_ended, lambda: call("POST", "predict", files=files([photo]))[0])
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=30)
    parser.add_argument("--classes", type=int, default=5)
    parser.add_argument("--page", action="store_true")
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    for _ in range(given.rounds):
        with tempfile.TemporaryDirectory() as temporary:
            cache = Path(temporary, "cache")
            os.environ["MUCIL_CACHE_DIR"] = str(cache)
            lesson = Path(temporary, "lesson")
            photo = copy_photos(given.folder, lesson, given.photos, given.classes)
            for name in ("first", "later"):
                times = (by_page if given.page else by_command)(Path(temporary, name), lesson, photo)
                print(f"{name}:", ", ".join(f"{stage} {it:.1f} s" for stage, it in times.items()), flush=True)
                shutil.rmtree(cache / "tokens")
