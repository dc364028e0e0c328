"""Compares a combined model with one that was taught everything.

    python benchmarks/combining.py FOLDER WORK

FOLDER has `train` and `test`, with class folders. Two models are taught apart, in WORK, with default settings. Each has
a third of the classes to itself. They split the photos of the other classes, and share a fifth of those. A model that
is in WORK already is not learned again.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from mucil_jax import Learner


def shares(train: Path) -> dict[str, list[Path]]:
    """Returns the photos that each model is taught."""
    found: dict[str, list[Path]] = {"first": [], "second": [], "everything": []}
    for number, folder in enumerate(sorted(train.iterdir())):
        photos = sorted(folder.iterdir())
        found["everything"] += photos
        if number % 3 == 2:
            found["first"] += photos[: round(0.6 * len(photos))]
            found["second"] += photos[round(0.4 * len(photos)) :]
        else:
            found["second" if number % 3 else "first"] += photos
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    arguments = parser.parse_args()
    work = arguments.work
    for name, photos in shares(arguments.folder / "train").items():
        if not (work / name).exists():
            Learner(work / name).learn(photos, [it.parent.name for it in photos])
    if not (work / "combined").exists():
        start = time.process_time()
        print(*Learner(work / "combined").combine([work / "first", work / "second"]).summary)
        print(f"Combining took {time.process_time() - start:.0f} s of CPU.")

    test = sorted((arguments.folder / "test").glob("*/*"))
    combined, whole = (Learner(work / name).predict(test) for name in ("combined", "everything"))
    for field in ("label", "status"):
        same = np.mean(
            [getattr(one, field) == getattr(other, field) for one, other in zip(combined, whole, strict=True)]
        )
        print(f"The same {field} on {same:.1%} of {len(test)} photos.")


if __name__ == "__main__":
    main()
