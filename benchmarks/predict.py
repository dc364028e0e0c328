"""Times photos on disk to labels, for a default model of ours and for peers on the same encoder.

    pip install -e ".[export,parity]"      # and openvino, if you like
    python benchmarks/predict.py [--json]

The model learns the package's own photos, and so does a second one with `image_encoder.precision=int8`. The timed
photos are crops of the package's other photos, saved as JPEGs of 1280 x 960.
Each peer first tries several ways to use the cores, and keeps its best. Then all take turns in one process, and each
one's median counts. We also compute concept scores, what is seen, and unfamiliarity; the peers only a label.
"""

import argparse
import contextlib
import importlib.metadata
import json
import logging
import operator
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The peers load it before `mucil_jax` can say so.

import numpy as np
import predict_peers
import torch
from PIL import Image

from mucil_jax import Learner
from mucil_jax.runtime.storage import RESOURCES

COMMAND = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
COLOURS = ("blue", "silver", "grey", "brown", "white")
INT8 = {"image_encoder.precision": "int8"}
SECONDS_A_TURN = 6
FLOPS = 12 * 257 * (2 * 12 * 384**2 + 4 * 257 * 384)  # In the encoder's blocks, for one photo.


def write_photos(folder: Path, count: int) -> tuple[list[Path], list[str]]:
    random = np.random.RandomState(0)
    sources = sorted((RESOURCES / "photos" / "test").glob("*/*.jpg"))
    paths = [folder / f"{number:04d}.jpg" for number in range(count)]
    labels = []
    folder.mkdir()
    for number, path in enumerate(paths):
        photo = Image.open(source := sources[number % len(sources)]).convert("RGB")
        box = (np.array([0, 0, 0.9, 0.9]) + random.uniform(0, 0.1, 4)) * np.tile(photo.size, 2)
        photo.resize((1280, 960), box=tuple(box)).save(path, quality=90)
        labels.append(source.parent.name)
    return paths, labels


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def tuned(make: Callable[[predict_peers.Layout], Any], paths: Sequence[Path]) -> tuple[predict_peers.Layout, Any, int]:
    """Returns a peer's best layout, the peer, and how many photos to time it on: fewer if it is slow."""
    few = paths[: 4 * predict_peers.CORES]
    tried = []
    for layout in predict_peers.LAYOUTS:
        label = make(layout)
        label(few[: layout.batch])
        tried.append((seconds(label, few), layout, label))
        if tried[0][0] > SECONDS_A_TURN / 2:  # As with bfloat16 on a CPU that lacks it.
            break
    taken, layout, label = min(tried, key=lambda it: it[0])
    return layout, label, len(few) * max(1, int(SECONDS_A_TURN / taken))


def first_answers(model: Path, photo: Path, head: Path, rounds: int) -> dict[str, float]:
    """Times fresh processes, after one that warms the caches. Python's own cache of bytecode is among those."""
    commands = {"ours": [COMMAND, "predict", model, photo], "pytorch": [predict_peers.FIRST_ANSWER, photo, head]}
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}

    def run(name: str) -> None:
        subprocess.run([sys.executable, "-c", *commands[name]], env=environment, capture_output=True, check=True)

    turns = [{name: seconds(run, name) for name in commands} for _ in range(rounds + 1)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in commands}


def matrix_rate() -> float:
    torch.set_num_threads(predict_peers.CORES)
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(seconds(operator.matmul, it, it) for it in [matrix, matrix.numpy()] * 4)


def measure(folder: Path, count: int, rounds: int) -> dict[str, Any]:
    learned = sorted((RESOURCES / "photos" / "train").glob("*/*.jpg"))
    classes, numbers = np.unique([path.parent.name for path in learned], return_inverse=True)
    concepts = {name: [f"{colour} colour", "a rough surface"] for name, colour in zip(classes, COLOURS, strict=True)}
    learners = {"ours": Learner(folder / "model"), "ours_int8": Learner(folder / "small", INT8)}
    for learner in learners.values():
        learner.learn(RESOURCES / "photos" / "train", concepts=concepts)
    paths, truth = write_photos(folder / "photos", count)

    runs: dict[str, Callable[[], Any]] = {
        name: lambda learner=learner: [answer.label for answer in learner.predict(folder / "photos")]
        for name, learner in learners.items()
    }
    model = predict_peers.Classifier()
    model.fit(learned, numbers)
    torch.save(model.head, folder / "head.pt")
    layouts = {}
    for name, make in predict_peers.peers(model, folder).items():
        layout, label, own = tuned(make, paths)
        layouts[name] = layout._asdict()
        runs[name] = lambda label=label, own=own: classes[label(paths[:own])]
    for learner in learners.values():
        learner.predict(paths[:4])

    labels: dict[str, Any] = {}
    turns = [{name: seconds(lambda it: labels.update({it: runs[it]()}), name) for name in runs} for _ in range(rounds)]
    rates = {name: len(labels[name]) / statistics.median(turn[name] for turn in turns) for name in runs}
    fastest = max(layouts, key=rates.__getitem__)
    first = first_answers(folder / "model", paths[0], folder / "head.pt", min(rounds, 3))
    rate = matrix_rate()
    return {
        "against_fastest_peer": rates["ours"] / rates[fastest],
        "first_answer_against_peer": first["pytorch"] / first["ours"],
        "fastest_peer": fastest,
        "against_each_peer": {name: rates["ours"] / rates[name] for name in layouts},
        "images_per_second": rates,
        "first_answer_seconds": first,
        "accuracy": {name: float(np.mean(np.array(it) == truth[: len(it)])) for name, it in labels.items()},
        "int8_against_fastest_peer": rates["ours_int8"] / rates[fastest],
        "matmul_gflops": rate / 1e9,
        "images_per_second_at_float32_matmul_rate": rate / FLOPS,
        "layouts": layouts,
        "setting": {"photos": count, "rounds": rounds, "cores": predict_peers.CORES},
        "versions": {name: importlib.metadata.version(name) for name in ("onnxruntime", "torch", "transformers")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=48 * predict_peers.CORES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(sys.stderr):
        os.environ["MUCIL_CACHE_DIR"] = temporary  # So that no photo has been encoded before.
        with warnings.catch_warnings(action="ignore"):
            found = measure(Path(temporary), given.photos, given.rounds)
    print(json.dumps(found) if given.json else "\n".join(f"{name}: {value}" for name, value in found.items()))


if __name__ == "__main__":
    main()
