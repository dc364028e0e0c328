"""Measures the nearest-neighbour index against the exact search. DATA has `train/<class>/` folders.

python benchmarks/neighbours.py prepare DATA FOLDER                   keeps the features of DATA's training photos
python benchmarks/neighbours.py recall FOLDER --photos 50000          of the nearest, for 1,000 of the photos
python benchmarks/neighbours.py review FOLDER --photos 50000 --search exact index
python benchmarks/neighbours.py sort FOLDER --photos 50000 --search exact index
python benchmarks/neighbours.py next FOLDER --photos 50000 --search exact index
python benchmarks/neighbours.py explain FOLDER --photos 50000 --search auto

Each measures the step that compares photos, without encoding them or loading a model. With two searches, it says how
far the second's results are from the first's. Peak memory is the process's, so give one search to measure that.

- `review`: one photo in 100 is made a near-copy of one of another class.
- `sort`: a tenth of the photos, or `--learned`, are learned, without ten classes; the rest are sorted, in rounds.
  Of 49,978 real photos, one round groups 0.052 of the unknown classes' and 0.003 of the others; two, 0.067 and 0.004.
- `next`: half are learned, and 100 of the rest are picked.

Beyond the number of real photos the features are SYNTHETIC: each mixes three real photos of one class, so that the
class keeps its mean and its spread.
"""

import argparse
import itertools
import math
import resource
import time
from pathlib import Path

import numpy as np

from mucil_jax.encoders.kinds import POOLED
from mucil_jax.files.listing import unlabelled
from mucil_jax.learner.sorting import MOST_IN_A_ROUND
from mucil_jax.model import calibration, discovery, label_checks, neighbours, novelty, picking
from mucil_jax.model.components import Components
from mucil_jax.model.rows import Rows, converted, gathered, held, selected
from mucil_jax.model.settings import given_settings, model_config

COSTS = {"exact": math.inf, "index": 0, "auto": neighbours.COST_OF_A_POINT}
QUERIES = 1000
LEFT_OUT = 10
PICKS = 100


def prepare(data: Path, folder: Path, size: int) -> None:
    """Saves the pooled features and the labels, in a shuffled order."""
    paths = np.random.RandomState(0).permutation(np.array(sorted(data.glob("train/*/*"))))
    settings = {"method": "region_votes", "image_encoder.name": "facebook/dinov2-small", "image_encoder.size": size}
    store = Components.of(model_config(given_settings(settings), None), None).encoders.frozen().store
    images = [photo.image for photo in unlabelled(list(paths))]
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "pooled.npy", store.read(POOLED, images, store.digests(images)))
    np.save(folder / "labels.npy", np.unique([it.parent.name for it in paths], return_inverse=True)[1])


def collection(folder: Path, count: int) -> tuple[Rows, np.ndarray]:
    """Returns the features and labels of some photos. The features stay on disk, as a model's do."""
    labels = np.load(folder / "labels.npy")
    path = folder / "pooled.npy"
    if count > len(labels):
        path = folder / f"synthetic_{count}.npy"
        if not path.exists():
            synthesize(np.load(folder / "pooled.npy"), labels, count, path)
        print("These features are synthetic.")
    width = np.load(path, mmap_mode="r").shape[1:]
    blocks = 2**16  # One map of the whole file would count as memory.

    def read(rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *width), np.float16)
        for own in neighbours.by_label(rows // blocks):
            found[own] = np.load(path, mmap_mode="r")[rows[own]]
        return found

    return Rows(count, read), np.resize(labels, count)


def in_bursts(pooled: Rows, labels: np.ndarray, frames: int) -> tuple[Rows, np.ndarray]:
    """Turns every second run of photos into a burst: nine tenths of each frame is the run's first photo."""
    positions = np.arange(len(labels))
    firsts = np.where(positions // frames % 2, positions - positions % frames, positions)
    return Rows(len(labels), lambda rows: 0.9 * pooled[firsts[rows]] + 0.1 * pooled[rows]), labels[firsts]


def synthesize(real: np.ndarray, labels: np.ndarray, count: int, path: Path) -> None:
    random = np.random.RandomState(0)
    made = np.lib.format.open_memmap(path.with_suffix(".part"), "w+", np.float16, (count, *real.shape[1:]))
    for own, rows in zip(neighbours.by_label(labels), neighbours.by_label(np.resize(labels, count)), strict=True):
        photos = real[own].astype(np.float32)
        offsets = (photos - photos.mean(axis=0)) / 3**0.5
        made[rows] = photos.mean(axis=0) + sum(offsets[random.randint(len(own), size=len(rows))] for _ in range(3))
    made.flush()
    path.with_suffix(".part").rename(path)


def recall(pooled: Rows, labels: np.ndarray, given: argparse.Namespace) -> dict[str, np.ndarray]:
    points = neighbours.points_of(selected(pooled, np.arange(QUERIES, len(pooled))))
    found = neighbours.nearest(neighbours.points_of(pooled[:QUERIES]), points, 10)
    pairs = found.rows + len(pooled) * np.arange(QUERIES)[:, None]
    return {"nearest": pairs[:, 0], "nearest three": pairs[:, :3].ravel(), "nearest ten": pairs.ravel()}


def review(pooled: Rows, labels: np.ndarray, given: argparse.Namespace) -> dict[str, np.ndarray]:
    def read(rows: np.ndarray) -> np.ndarray:
        found = pooled[rows]
        is_copy = rows % 100 == 1
        found[is_copy] = 0.1 * found[is_copy] + 0.9 * pooled[rows[is_copy] - 1]
        return found

    checks = label_checks.check(Rows(len(pooled), read), labels, [""] * len(labels), labels.max() + 1)
    copies = np.arange(1, len(labels), 100)
    copies = copies[labels[copies] != labels[copies - 1]]
    print(f"  {(checks.twins[copies] == copies - 1).mean():.4f} of {len(copies):,} planted copies are found.")
    return {
        "mislabelled": np.flatnonzero(label_checks.is_mislabelled(checks.leads)),
        "near-duplicates": np.flatnonzero(checks.twins >= 0),
        "outliers": np.flatnonzero(checks.oddness > label_checks.OUTLIER),
    }


def sort(pooled: Rows, labels: np.ndarray, given: argparse.Namespace) -> dict[str, np.ndarray]:
    """The nearest class mean stands in for the model, which is sure of every photo that is not unfamiliar."""
    first = given.learned or len(labels) // 10
    known = labels.max() + 1 - LEFT_OUT
    rows = np.flatnonzero(labels[:first] < known)
    sample = rows[:10_000]
    statistics = calibration.class_statistics(pooled[sample], labels[sample], known)
    familiarity = calibration.HeldOutSet.of(
        pooled[sample], labels[sample], [""] * len(sample), statistics
    ).familiarity()
    inbox = selected(pooled, np.arange(first, len(labels)))
    means = statistics.by_class / np.linalg.norm(statistics.by_class, axis=1, keepdims=True).clip(1e-9)
    sure = gathered(neighbours.points_of(inbox), lambda it: (it @ means.T).argmax(axis=1))
    meter = novelty.Meter(familiarity, novelty.Learned(selected(pooled, rows), labels[rows]), len(inbox))
    grouper = discovery.Grouper(familiarity)
    is_novel = np.zeros(len(inbox), bool)
    waiting = 0
    for own in np.array_split(np.arange(len(inbox)), math.ceil(len(inbox) / given.round)):
        measured = meter.measure(selected(inbox, own), sure[own])
        is_novel[own] = measured.plain > 0
        waiting += grouper.add(own, selected(inbox, own), measured).sum()
    groups = grouper.groups()
    print(f"  {waiting / len(inbox):.3f} of the photos wait for the groups.")
    grouped = np.concatenate([rows[:0], *groups])
    is_grouped = np.isin(np.arange(len(inbox)), grouped)
    is_unknown = labels[first:] >= known
    purest = sum(np.bincount(labels[first:][it]).max() for it in groups)
    print(
        f"  {len(groups)} groups have {is_grouped[is_unknown].mean():.3f} of the unknown classes' photos and "
        f"{is_grouped[~is_unknown].mean():.3f} of the others. Their purity is {purest / max(len(grouped), 1):.3f}."
    )
    return {"in new groups": grouped, "novel": np.flatnonzero(is_novel)}


def pick(pooled: Rows, labels: np.ndarray, given: argparse.Namespace) -> dict[str, np.ndarray]:
    """The doubts are random."""
    first = given.learned or len(labels) // 2
    place = picking.Placer()
    learned = held(converted(selected(pooled, np.arange(first)), place))
    points = gathered(selected(pooled, np.arange(first, len(labels))), place)
    doubts = np.random.RandomState(0).rand(len(points))
    picks = picking.picks(points, doubts, learned, labels[:first], np.arange(len(points)), np.zeros(len(points), bool))
    return {"picks": np.array([it.row for it in itertools.islice(picks, PICKS)])}


def explain(pooled: Rows, labels: np.ndarray, given: argparse.Namespace) -> dict[str, np.ndarray]:
    return {"nearest": neighbours.nearest(neighbours.points_of(pooled[:1]), neighbours.points_of(pooled), 3).rows[0]}


MEASURES = {"recall": recall, "review": review, "sort": sort, "next": pick, "explain": explain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=["prepare", *MEASURES])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--size", type=int, default=56, help="in pixels, for `prepare`")
    parser.add_argument("--photos", type=int, default=10_000)
    parser.add_argument("--learned", type=int)
    parser.add_argument("--round", type=int, default=MOST_IN_A_ROUND, help="the most photos in a round of `sort`")
    parser.add_argument("--burst", type=int, help="turns half of the photos into synthetic bursts of so many frames")
    parser.add_argument("--search", choices=COSTS, nargs="+", default=["exact", "index"])
    given = parser.parse_args()
    if given.measure == "prepare":
        prepare(*given.folders, given.size)
        return
    pooled, labels = collection(*given.folders, given.photos)
    if given.burst:
        pooled, labels = in_bursts(pooled, labels, given.burst)
    first: dict[str, np.ndarray] = {}
    for search in given.search:
        print(f"{given.measure}, {given.photos:,} photos, {search}:", flush=True)
        neighbours.COST_OF_A_POINT = COSTS[search]
        start = time.process_time()
        found = MEASURES[given.measure](pooled, labels, given)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"  {time.process_time() - start:.1f} s of CPU, and a peak of {peak:.2f} GB so far.")
        for name, rows in found.items():
            both = len(np.intersect1d(rows, first.get(name, [])))
            kept = f"; {both:,} of the first search's ({both / max(len(first[name]), 1):.4f})" if first else ""
            print(f"  {name}: {len(rows):,}{kept}", flush=True)
        first = first or found


if __name__ == "__main__":
    main()
