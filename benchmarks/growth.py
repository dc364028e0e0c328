"""Measures each command's CPU time, peak memory and bytes written, as a model grows to a million records.

python benchmarks/growth.py build CIFAR CONCEPTS WORK SIZE    makes WORK/realSIZE, or WORK/syntheticSIZE above 50,000
python benchmarks/growth.py time CIFAR CONCEPTS WORK SIZE     runs the commands on a copy of it; --only picks some
python benchmarks/growth.py score CIFAR CONCEPTS WORK SIZE    its accuracy on the test photos, and that of `ok`

CIFAR has `train` and `test`, with CIFAR-100's class folders, and CONCEPTS lists each class's concepts. The method is
the default, at 56 pixels. Build 1000 first: the larger real models are that one after a second lesson, in which SigLIP
is shown no photo, to save its five minutes. Then build 50000: a synthetic model has its records several times over
under new digests and paths. Those copies share their files of features, so a million take 2 GB of disk and not 17.

Each command runs in a process of its own, whose start counts. `learn` adds a photo that gets into the sample, which is
the costly case, and that photo is then relabelled and forgotten. `learn-outside` adds one that does not get in. Both
start with an empty cache of features. `evaluate`, `sort`, `next` and `find` take one class's 100 test photos, and
`combine` joins the model with the one of 1,000.
"""

import argparse
import collections
import dataclasses
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from mucil_jax import Learner
from mucil_jax.files.photos import Photo
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.solve import solve
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.votes.region_votes import RegionVotes
from mucil_jax.model import events, sampling
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.runtime import storage

FIRST = 1_000
MOST_REAL = 50_000
MUCIL = [sys.executable, "-c", "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"]
# The kernel starts a child's peak memory at its parent's, so a small process stands between. It passes a SIGTERM on.
MEASURE = """
import os, signal, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=sys.stderr)
signal.signal(signal.SIGTERM, lambda *_: child.terminate())
_, status, usage = os.wait4(child.pid, 0)
print(f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB")
sys.exit(bool(status))
"""


def model_in(work: Path, size: int) -> Path:
    return work / f"{'real' if size <= MOST_REAL else 'synthetic'}{size}"


def linked_copy(model: Path, target: Path) -> Path:
    """Copies a model by hard links. That is safe, since no file of a model is changed in place."""
    return shutil.copytree(model, target, copy_function=os.link, ignore=shutil.ignore_patterns(".lock"))


def build(cifar: Path, concepts: Path, work: Path, size: int) -> None:
    model = model_in(work, size)
    paths = [path for own in sorted((cifar / "train").iterdir()) for path in sorted(own.iterdir())[: size // 100]]
    labels = [path.parent.name for path in paths]
    if size == FIRST:
        Learner(model, {"image_encoder.size": 56}).learn(paths, labels, concepts=concepts)
    elif size <= MOST_REAL:
        described = RegionVotes.described
        with mock.patch.object(RegionVotes, "described", lambda *given: described(*given[:-1], {})):
            Learner(linked_copy(model_in(work, FIRST), model)).learn(paths, labels)
    else:
        _add_synthetic(ModelFolder(linked_copy(model_in(work, MOST_REAL), model)), size // MOST_REAL - 1)


def _add_synthetic(folder: ModelFolder, copies: int) -> None:
    def twin(record: Record, copy: int) -> Record:
        digest, pixels, features = (hashlib.sha256(f"{copy}{it}".encode()).hexdigest() for it in record.identities())
        digest = f"{32 + int(digest, 16) % 224:x}{digest[2:]}"  # The real photos that SigLIP has seen stay the first.
        return dataclasses.replace(record, digest=digest, pixels=pixels, features=features, path=f"/{digest}.png")

    with folder.writing():
        revision = folder.current()
        assert revision is not None
        draft = Draft.of(folder.with_archive(revision.saved), lambda: folder.whole(revision.saved))
        real = draft.old_records
        twins = (real.amended({at: twin(it, copy) for at, it in enumerate(real)}) for copy in range(copies))
        draft = dataclasses.replace(draft, added=Records.joined(twins))
        components = Components.of(revision.saved.model.config, draft.old)
        learned = events.ImagesLearned(images=len(draft.added), classes=len(draft.catalog.classes))
        folder.commit(calibrate(solve(draft, components), draft, components), [learned])


def _new_photo(model: Path, cifar: Path, enters: bool = True) -> Path:
    """Finds a test photo that gets into the sample or not, and is not among the few that SigLIP is shown."""
    saved = ModelFolder(model).read(lambda revision: revision.saved)
    records = saved.archive.records
    sample = records.select(sampling.of_classes(records, saved.model.config.options["photos"]).positions).index
    for class_id, name in saved.model.catalog.classes.items():
        keys = np.sort(sample.keys[sample.class_ids == class_id])
        for path in sorted((cifar / "test" / name).iterdir()):
            key = key_of(Photo.of_file(path).image.digest())
            if keys[len(keys) // 2] < key < keys[-1] if enters else key > keys[-1]:
                return path
    sys.exit("No test photo gets into the sample.")


def _commands(model: Path, cifar: Path, scratch: Path) -> Iterator[tuple[str, list[object]]]:
    outside = _new_photo(model, cifar, enters=False)
    (scratch / "outside" / outside.parent.name).mkdir(parents=True)
    shutil.copy(outside, scratch / "outside" / outside.parent.name)
    photo = _new_photo(model, cifar)
    label = photo.parent.name
    (scratch / "lesson" / label).mkdir(parents=True)
    new = shutil.copy(photo, scratch / "lesson" / label)
    shutil.copytree(photo.parent, scratch / "test" / label)
    one, other, third = sorted({"apple", "bear", "castle", "dolphin"} - {label})[:3]
    yield "learn-outside", ["learn", model, scratch / "outside"]
    yield "learn", ["learn", model, scratch / "lesson"]
    yield "relabel", ["edit", model, "--relabel", new, one]
    yield "forget", ["edit", model, "--forget", new]
    yield "merge", ["edit", model, "--merge", other, third]
    yield "rename", ["edit", model, "--rename", one, "renamed"]
    yield "undo", ["edit", model, "--undo"]
    yield "purge", ["edit", model, "--purge"]
    yield "info", ["info", model]
    yield "evaluate", ["evaluate", model, scratch / "test"]
    yield "audit", ["audit", model, "--format", "json"]
    yield "predict", ["predict", model, photo]
    yield "explain", ["explain", model, photo]
    yield "review", ["review", model]
    yield "sort", ["sort", model, scratch / "test", "--out", scratch / "sorted"]
    yield "next", ["next", model, scratch / "test", "--count", 10]
    yield "find", ["find", model, scratch / "test", "--concept", "a red surface"]
    yield "combine", ["combine", scratch / "combined", model, model_in(scratch.parent, FIRST)]
    yield "export", ["export", model, "--out", scratch / "model.onnx"]
    yield "serve", ["serve", model, "--port", "0"]


def _files(folder: Path) -> dict[tuple[Path, int], int]:
    return {(it, it.stat().st_mtime_ns): it.stat().st_size for it in folder.rglob("*") if it.is_file()}


def time_commands(model: Path, cifar: Path, only: list[str] | None) -> None:
    with tempfile.TemporaryDirectory(dir=model.parent) as name:
        scratch = Path(name)
        copy = linked_copy(model, scratch / "model")
        for part in ("compiled", "sentences"):
            shutil.copytree(storage.cache_dir() / part, scratch / "cache" / part, copy_function=os.link)
        for title, arguments in _commands(copy, cifar, scratch):
            if only and title not in only:
                continue
            before = _files(copy) | _files(scratch / "combined")
            command = [sys.executable, "-c", MEASURE, *MUCIL, *map(str, arguments)]
            cache = {"MUCIL_CACHE_DIR": str(scratch / "cache")} if title.startswith("learn") or title == "purge" else {}
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=os.environ | cache) as process:
                if title == "serve":
                    _stop_once_it_answers(process)
                figures, said = process.communicate()
            if process.returncode and title != "serve":
                sys.exit(f"{title} went wrong:\n{said[-2000:]}")
            after = _files(copy) | _files(scratch / "combined")
            written = sum(size for file, size in after.items() if file not in before)
            print(f"{model.name} {title}: {figures.strip()}, {written / 1e6:.1f} MB written", flush=True)


def _stop_once_it_answers(process: subprocess.Popen[str]) -> None:
    assert process.stderr is not None
    address = next(word for line in process.stderr for word in line.split() if word.startswith("http://"))
    try:
        urllib.request.urlopen(address).close()
    finally:
        process.terminate()


def score(model: Path, cifar: Path, per_class: int) -> None:
    learner = Learner(model)
    paths = [path for own in sorted((cifar / "test").iterdir()) for path in sorted(own.iterdir())[:: 100 // per_class]]
    by_status = collections.defaultdict(list)
    for path, answer in zip(paths, learner.predict(paths), strict=True):
        for status in ("all", answer.status):
            by_status[status].append((answer.label == path.parent.name, answer.probability))
    print(f"{model.name} held out: {learner.evaluate().accuracy:.3f} right")
    for status, own in by_status.items():
        right, probability = np.mean(own, axis=0)
        print(f"{model.name} {status}: {len(own)} test photos, {right:.3f} right, mean probability {probability:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=("build", "time", "score"))
    for name in ("cifar", "concepts", "work"):
        parser.add_argument(name, type=lambda it: Path(it).absolute())
    parser.add_argument("size", type=int)
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="such as learn, relabel or predict")
    parser.add_argument("--per-class", type=int, default=100, help="how many test photos of each class to score")
    given = parser.parse_args()
    if given.step == "build":
        build(given.cifar, given.concepts, given.work, given.size)
    elif given.step == "time":
        time_commands(model_in(given.work, given.size), given.cifar, given.only)
    else:
        score(model_in(given.work, given.size), given.cifar, given.per_class)


if __name__ == "__main__":
    main()
