"""Measures what the second look gains on large photos, and what it costs.

    python benchmarks/second_look.py SET WORKDIR

SET holds `train.csv` and `test.csv`, with path, label and perhaps group; and perhaps `boxes.csv`, with path, left, top,
right and bottom for the test photos. The model and each way's answers are kept in WORKDIR, so a repeated run goes on.

Aquarium has 220 training and 205 test photos of 7 classes. A photo's class is the rarest in it, and its box is the
largest that people drew of that class. Runs of eight shot numbers, with all frames of their videos, go to training and
test in turn. The leaves are 200 training and 200 test photos of the segmentation set, split at random, and labelled by
their main disease. They are seen in two halves.

Aquarium (Roboflow, CC BY 4.0) has photos of 1024 pixels, and the leaves (Esgario et al., 2020) are 2048 by 1024. On 12
photos enlarged to 12 megapixels, one takes 235 ms without the second look and 362 ms with it.

A cell gives the accuracy, the answers that were mended and spoiled, and the CPU time for a photo:

    Set        The lesson's trial        Off             On                        With boxes
    Aquarium   176 and 181 of 200: on    0.863; 129 ms   0.912 (+11, -1); 221 ms   0.907 (+10, -1); 205 ms
    Leaves     173 and 177 of 200: off   0.940; 133 ms   0.920 (+3, -7); 332 ms    Not run

The trial counts right answers without and with the second look. Aquarium's test photos are from the same tanks as its
training photos.

The votes are fitted on whole photos only. On the Aquarium set's training photos, fitting on boxes too raised mean
recall from 0.90 to 0.91 where boxes were given, and lowered it from 0.83 to 0.79 where they were not.
"""

import argparse
import csv
import json
import time
from pathlib import Path

import numpy as np

from mucil_jax import Learner


def answered(learner: Learner, paths: list[Path], file: Path, **way: object) -> dict:
    """Returns each photo's class, and the seconds that a photo takes on the clock and on all cores together."""
    if not file.exists():
        learner.predict(paths[:2], second_look="off")  # The encoder loads.
        start = np.array([time.perf_counter(), time.process_time()])
        labels = [it.label for it in learner.predict(paths, **way)]
        clock, cores = (np.array([time.perf_counter(), time.process_time()]) - start) / len(paths)
        file.write_text(json.dumps({"labels": labels, "clock": clock, "cores": cores}))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("workdir", type=Path)
    arguments = parser.parse_args()
    data, workdir = arguments.set, arguments.workdir

    learner = Learner(workdir / "model")
    if not (workdir / "model").exists():
        learner.learn(data / "train.csv")
    print(*(line for it in learner.history for line in it["summary"] if "second look" in line), sep="\n")

    with (data / "test.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    paths = [data / row["path"] for row in rows]
    truth = np.array([row["label"] for row in rows])
    ways: dict[str, dict] = {"off": {"second_look": "off"}, "on": {"second_look": "on"}}
    if (data / "boxes.csv").exists():
        ways["boxes"] = {"boxes": data / "boxes.csv"}
    right = {}
    for name, way in ways.items():
        found = answered(learner, paths, workdir / f"{name}.json", **way)
        right[name] = is_right = found["labels"] == truth
        recall = np.mean([is_right[truth == it].mean() for it in np.unique(truth)])
        print(
            f"{name}: accuracy {is_right.mean():.3f} and mean recall {recall:.3f} on {len(truth)} photos; "
            f"mended {(is_right & ~right['off']).sum()}, spoiled {(right['off'] & ~is_right).sum()}; "
            f"{1000 * found['clock']:.0f} ms a photo, and {1000 * found['cores']:.0f} ms of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
