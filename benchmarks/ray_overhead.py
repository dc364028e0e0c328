"""What `--ray local` costs, against the same command without it, on one machine's cores.

    python benchmarks/ray_overhead.py predict MODEL PHOTOS --count 1024
    python benchmarks/ray_overhead.py learn MODEL PHOTOS --count 1024

`predict` times the whole command. `learn` times the steps that Ray takes over (checking, hashing and encoding, with
MODEL's encoder), since the rest of a lesson would hide the overhead. Each is run on `--count` photos, and on a few. The
difference leaves out start-up. The results of both ways must be equal. The driver's CPU time says how many photos a
second one driver could take from a large cluster.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_FEW = 256  # Two batches, so that the start-up of two workers counts as start-up.


def _learn(model: str, paths: list[str], ray: str | None) -> bytes:
    from mucil_jax.files import bursts, spreading
    from mucil_jax.files.images import pixel_digest
    from mucil_jax.files.photos import one_photo
    from mucil_jax.learner import reading
    from mucil_jax.learner.steps.encode import Identified, encode
    from mucil_jax.model.components import Components
    from mucil_jax.model.folder import ModelFolder
    from mucil_jax.runtime import cluster, parallel

    parallel.keep_compiled_code()
    saved = ModelFolder(model).read(lambda revision: revision.saved.model)
    components = Components.of(saved.config, saved)
    with cluster.using(ray):
        photos = list(map(one_photo, paths))
        bursts.captures(photos)
        photos = reading.as_read_by(reading.with_white_level(saved.config, photos, saved), photos)
        photos, digests = reading.readable(components.encoders.frozen().store, photos, skip_damaged=False)
        pixels = spreading.each("Comparing images", pixel_digest, [it.image for it in photos])
        records = encode(list(map(Identified, photos, digests, pixels)), components, may_cache=True)
    return repr(list(records)).encode() + records.read("summary", range(len(records))).tobytes()


def _predict(model: str, paths: list[str], ray: str | None) -> bytes:
    from mucil_jax.cli.commands import main

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "answers.jsonl")
        assert main(["predict", model, *paths, f"--out={out}", *([f"--ray={ray}"] if ray else [])]) == 0
        return out.read_bytes()


def _timed(arguments: argparse.Namespace, count: int, way: str, cache: Path) -> dict:
    """Runs one way in a new process, whose cache has the compiled encoder and no photo's features."""
    shutil.rmtree(cache / "tokens", ignore_errors=True)
    command = [sys.executable, __file__, arguments.step, arguments.model, arguments.photos, f"--count={count}"]
    started = time.perf_counter()
    printed = subprocess.check_output([*command, f"--way={way}"], env=os.environ | {"MUCIL_CACHE_DIR": str(cache)})
    return json.loads(printed.splitlines()[-1]) | {"wall": time.perf_counter() - started}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("predict", "learn"))
    parser.add_argument("model")
    parser.add_argument("photos")
    parser.add_argument("--count", type=int, default=1024)
    parser.add_argument("--way", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    paths = sorted(map(str, Path(arguments.photos).rglob("*.jpg")))[: arguments.count]
    if len(paths) < arguments.count:
        parser.error(f"There are only {len(paths)} photos.")
    if arguments.way:
        step = _learn if arguments.step == "learn" else _predict
        result = step(arguments.model, paths, "local" if arguments.way == "ray" else None)
        print(json.dumps({"result": hashlib.sha256(result).hexdigest(), "cpu": time.process_time()}))
        return

    more = arguments.count - _FEW
    with tempfile.TemporaryDirectory() as cache:
        _timed(arguments, 2, "plain", Path(cache))
        runs = {way: [_timed(arguments, it, way, Path(cache)) for it in (_FEW, len(paths))] for way in ("plain", "ray")}
    each = {way: (all_["wall"] - few["wall"]) / more for way, (few, all_) in runs.items()}
    for way, (few, all_) in runs.items():
        print(
            f"{way}: {all_['wall']:.1f} s for {len(paths)} photos; {1000 * each[way]:.1f} ms for each further one, "
            f"with {1000 * (all_['cpu'] - few['cpu']) / more:.2f} ms of the driver's CPU; "
            f"start-up {few['wall'] - _FEW * each[way]:.1f} s"
        )
    whole = runs["ray"][1]["wall"] / runs["plain"][1]["wall"] - 1
    print(f"Overhead: {whole:.0%} with start-up, and {each['ray'] / each['plain'] - 1:.0%} without.")
    if [it["result"] for it in runs["plain"]] != [it["result"] for it in runs["ray"]]:
        sys.exit("The results differ.")
    print("The results are equal, bit for bit.")


if __name__ == "__main__":
    main()
