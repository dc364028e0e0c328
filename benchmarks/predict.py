"""Times photos on disk to labels, for the default method and for peers on the same encoder, and checks the labels.

    pip install -e ".[export,parity]" openvino nncf      # the last two add peers
    python benchmarks/predict.py [DATA...] [--work FOLDER] [--json]

Each DATA has class folders in `train` and in `test`. Without any, the package's photos serve, on which hardly a label
can change. Photos are drawn evenly from each DATA and its classes, and saved as JPEGs of 1280 x 960.

Labels: every form learns the training photos, as one set of classes. It is compared on the test photos with the float32
form of its own runtime. A peer's forms share one head, and each of ours fits its own, as it would for a user.

Speed: our timed models learn the package's photos with concepts. They also compute concept scores, what is seen, boxes
and the status; the peers only a label. Each peer first tries several ways to use the cores, and keeps its best. Then
all take turns in one process, and each one's median counts.
"""

import argparse
import contextlib
import importlib.metadata
import itertools
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The peers load it before `mucil_jax` can say so.

import numpy as np
import predict_peers
import torch
from PIL import Image
from predict_peers import CORES, LAYOUTS, Encoder, Layout

from mucil_jax import Learner
from mucil_jax.learner import lessons
from mucil_jax.runtime.storage import RESOURCES

COMMAND = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
COLOURS = ("blue", "silver", "grey", "brown", "white")
OURS = {
    "ours_float32": {},
    "ours_int8": {"image_encoder.precision": "int8"},
    "ours_int8_draft": {"image_encoder.precision": "int8", "image_encoder.resize": "draft"},
}
INSTRUCTIONS = ("avx2", "avx_vnni", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "dot", "i8mm")
SECONDS_A_TURN = 3

Peers = Mapping[str, Callable[[Layout], Encoder]]


def write_photos(folder: Path, sets: Sequence[Path], count: int) -> list[Path]:
    """Saves `count` photos in class folders, unless they are there. Returns them with the sets and classes mixed."""
    sources = []
    for data in sets:
        by_class = [sorted(it.iterdir()) for it in sorted(data.iterdir()) if it.is_dir()]
        random = np.random.RandomState(0)
        in_turns = itertools.chain(*itertools.zip_longest(*map(random.permutation, by_class)))
        sources += list(filter(None, in_turns))[: count // len(sets)]
    paths = []
    for number in np.random.RandomState(0).permutation(len(sources)):
        source = sources[number]
        paths.append(path := folder / f"{source.parents[2].name} {source.parent.name}" / f"{number:04d}.jpg")
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.open(source).convert("RGB").resize((1280, 960)).save(path, quality=90)
    return paths


def seconds(function: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def all_labels(folder: Path, peers: Peers, train: Sequence[Path], test: Sequence[Path]) -> dict[str, list[str]]:
    """Returns each form's labels for the test photos. The folder keeps them, and the peers' head."""
    file = folder / "labels.json"
    found = json.loads(file.read_text()) if file.exists() else {}
    names = [path.parent.name for path in train]
    classes, numbers = np.unique(names, return_inverse=True)
    if not (folder / "head.pt").exists():
        features = peers["onnxruntime_float32"](LAYOUTS[0])(train)
        torch.save(torch.tensor(predict_peers.nearest_mean_head(features, numbers)), folder / "head.pt")
    head = torch.load(folder / "head.pt").numpy()
    for name in [it for it in (*peers, *OURS) if it not in found]:
        if name in peers:
            found[name] = classes[(peers[name](LAYOUTS[0])(test) @ head).argmax(axis=1)].tolist()
        else:
            learner = Learner(folder / "checked" / name, OURS[name])
            with mock.patch.object(lessons, "_second_stage", return_value=None):  # Naming is slow, and moves no label.
                learner.learn(train, names, second_look="off")
            found[name] = [answer.label for answer in learner.predict(test)]
        file.write_text(json.dumps(found))
    return found


def timed_learner(folder: Path, settings: Mapping[str, str]) -> Learner:
    photos = RESOURCES / "photos" / "train"
    if not folder.exists():
        classes = sorted(it.name for it in photos.iterdir() if it.is_dir())
        concepts = {it: [f"{colour} colour", "a rough surface"] for it, colour in zip(classes, COLOURS, strict=True)}
        Learner(folder, settings).learn(photos, concepts=concepts)
    return Learner(folder)


def tuned(make: Callable[[Layout], Encoder], paths: Sequence[Path]) -> tuple[Layout, Encoder]:
    """Returns a peer's best layout, and the peer."""
    few = paths[: 4 * CORES]
    tried = []
    for layout in LAYOUTS:
        encode = make(layout)
        encode(few[: layout.batch * layout.streams])
        tried.append((min(seconds(encode, few) for _ in range(2)), layout, encode))
        if tried[0][0] > SECONDS_A_TURN:  # As with bfloat16 on a CPU that lacks it.
            break
    return min(tried, key=lambda it: it[0])[1:]


def rates_of(runs: Mapping[str, Callable[..., object]], paths: Sequence[Path], rounds: int) -> dict[str, list[float]]:
    """Returns each one's photos a second in each round. A slow one gets fewer photos."""
    few = paths[: 4 * CORES]
    photos = {}
    for name, run in runs.items():
        run(few[:CORES])
        photos[name] = paths[: len(few) * max(1, int(SECONDS_A_TURN / seconds(run, few)))]
    turns = [{it: len(photos[it]) / seconds(runs[it], photos[it]) for it in runs} for _ in range(rounds)]
    return {name: [turn[name] for turn in turns] for name in runs}


def first_answers(model: Path, photo: Path, head: Path, rounds: int) -> dict[str, float]:
    """Times fresh processes, after one that warms the caches. Python's own cache of bytecode is among those."""
    commands = {"ours": [COMMAND, "predict", model, photo], "pytorch": [predict_peers.FIRST_ANSWER, photo, head]}
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}

    def run(name: str) -> None:
        subprocess.run([sys.executable, "-c", *commands[name]], env=environment, capture_output=True, check=True)

    turns = [{name: seconds(run, name) for name in commands} for _ in range(rounds + 1)]
    return {name: statistics.median(turn[name] for turn in turns[1:]) for name in commands}


def measure(folder: Path, sets: Sequence[Path], count: int, rounds: int) -> dict[str, Any]:
    train, test = (write_photos(folder / part, [it / part for it in sets], count) for part in ("train", "test"))
    peers = predict_peers.peers(folder, train)
    labels = {name: np.array(it) for name, it in all_labels(folder, peers, train, test).items()}
    kept = {name: int((it == labels[f"{name.split('_')[0]}_float32"]).sum()) for name, it in labels.items()}
    learners = {name: timed_learner(folder / "timed" / name, settings) for name, settings in OURS.items()}
    cpu = torch.cpu.get_capabilities()
    packages = {"torch", "transformers", "onnxruntime", "openvino", "nncf"}
    found = {
        "cpu": {"name": cpu.get("cpu_name"), "cores": CORES, "instructions": list(filter(cpu.get, INSTRUCTIONS))},
        "versions": {it.name: it.version for it in importlib.metadata.distributions() if it.name in packages},
        "test_photos": len(test),
        "labels_as_in_float32": kept,
        "accuracy": {name: float(np.mean(it == [path.parent.name for path in test])) for name, it in labels.items()},
    }
    if not rounds:
        return found

    head = torch.load(folder / "head.pt").numpy()
    runs: dict[str, Callable[..., object]] = {name: learner.predict for name, learner in learners.items()}
    layouts = {}
    for name, make in peers.items():
        layouts[name], encode = tuned(make, test)
        runs[name] = lambda paths, encode=encode: (encode(paths) @ head).argmax(axis=1)
    by_round = rates_of(runs, test, rounds)
    rates = {name: statistics.median(it) for name, it in by_round.items()}
    fastest = max(peers, key=rates.__getitem__)
    faithful = max((it for it in peers if kept[it] == len(test)), key=rates.__getitem__)
    return found | {
        "photos_a_second": rates,
        "photos_a_second_by_round": by_round,
        "fastest_peer": fastest,
        "against_fastest_peer": {name: rates[name] / rates[fastest] for name in OURS},
        "fastest_peer_with_all_its_labels": faithful,
        "against_that_peer": {name: rates[name] / rates[faithful] for name in OURS},
        "first_answer_seconds": first_answers(folder / "timed" / "ours_float32", test[0], folder / "head.pt", rounds),
        "layouts": {name: layout._asdict() for name, layout in layouts.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="*", default=[RESOURCES / "photos"])
    parser.add_argument("--photos", type=int, default=300, help="the most to learn, and the most to test")
    parser.add_argument("--rounds", type=int, default=3, help="0 only checks the labels")
    parser.add_argument("--work", type=Path, help="keeps the models and labels, to time the same photos again")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as temporary, contextlib.redirect_stdout(sys.stderr):
        folder = (given.work or Path(temporary)).absolute()
        os.environ["MUCIL_CACHE_DIR"] = str(folder / "cache")
        with warnings.catch_warnings(action="ignore"):
            found = measure(folder, [it.absolute() for it in given.data], given.photos, given.rounds)
    print(json.dumps(found) if given.json else "\n".join(f"{name}: {value}" for name, value in found.items()))


if __name__ == "__main__":
    main()
