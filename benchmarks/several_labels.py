"""Measures multi-label models on real photos.

python benchmarks/several_labels.py MEASURE DATA WORKDIR

leaves    DATA has `train/<class>/`, `test/<class>/`, and a `truth.json` with each file's `labels`
boxes     DATA is in YOLO's layout; it also says how often an answer's box is on a thing of its class
second    DATA is as for `leaves`, with or without `labels`: how often a single-label model gives a second class

Settings were chosen by cross-validation on the training photos.

In `second`, of the 42 leaves with two diseases, a single-label model gives 9 a second class, 8 the right pair, and 22
one label with `ok`. Of the other 158, it gives 2 a second class.

Of Aquarium's 63 test photos, `evaluate` scores 45, and leaves out 18 as too close to learned ones. The boxes are judged
in all 63, where 77 classes are rightly found. The middle of the answer's box lies on such an animal for 64% of them,
the photo's middle for 38%, and a random point for 13%. In cross-validation, learning from the boxes raises that share
from 51% to 66%.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from mucil_jax import Learner, Score
from mucil_jax.files.images import upright_size
from mucil_jax.files.photos import labelled


def marked(data: Path, split: str) -> dict[Path, list[str]]:
    """Returns each photo's labels. In a set that has none, that is its folder."""
    truth = json.loads((data / "truth.json").read_text())
    paths = sorted(data.glob(f"{split}/*/*"))
    return {path: truth.get(path.name, {}).get("labels", [path.parent.name]) for path in paths}


def figures(learner: Learner, score: Score) -> dict[str, float | None]:
    return {
        "all labels right, held out in training": learner.evaluate().accuracy,
        "test photos": score.images,
        "all labels right": score.accuracy,
        "mAP": score.mean_average_precision,
    }


def leaves(data: Path, learner: Learner) -> dict[str, float | None]:
    train = marked(data, "train")
    test = marked(data, "test")
    learner.learn(list(train), train.values(), multi_label=True)
    answers = learner.predict(list(test))
    is_right = np.array([{it.label for it in answer.labels} for answer in answers]) == list(map(set, test.values()))
    return figures(learner, learner.evaluate(list(test), test.values())) | {
        "all labels right, with none left out": is_right.mean(),
        "the same, among those with two": is_right[[len(it) > 1 for it in test.values()]].mean(),
        "ok": np.mean([it.status == "ok" for it in answers]),
        "ok is right": is_right[[it.status == "ok" for it in answers]].mean(),
    }


def boxes(data: Path, learner: Learner) -> dict[str, float | None]:
    """A box is on a thing if its middle lies in a marked box of its class. Only rightly found classes count."""
    learner.learn(data, multi_label=True)
    photos = labelled(data, None, None, is_training=False, is_multi_label=True)
    places = np.random.RandomState(0).rand(1000, 2)
    hits = []
    for photo, answer in zip(photos, learner.predict([it.path for it in photos]), strict=True):
        size = upright_size(photo.image)
        for found in (it for it in answer.labels if it.label in photo.classes):
            true = np.array([it.in_pixels(*size) for it in photo.boxes if it.label == found.label])[:, None]
            points = np.vstack([np.add(found.box[:2], found.box[2:]) / 2, np.divide(size, 2), places * size])
            is_on = ((true[..., :2] <= points) & (points <= true[..., 2:])).all(axis=2).any(axis=0)
            hits.append([*is_on[:2], is_on[2:].mean()])
    names = ("the box is on it", "the photo's middle is", "a random point is")
    shares = dict(zip(names, np.mean(hits, axis=0), strict=True))
    return figures(learner, learner.evaluate(data)) | {"classes rightly found": len(hits)} | shares


def second(data: Path, learner: Learner) -> dict[str, float | None]:
    learner.learn(data / "train")
    test = marked(data, "test")
    pairs = list(zip(learner.predict(list(test)), test.values(), strict=True))
    two = [(answer, own) for answer, own in pairs if len(own) > 1]
    return {
        "photos with two classes": len(two),
        "given a second": sum(len(answer.labels) > 1 for answer, _ in two),
        "given just those two": sum({it.label for it in answer.labels} == set(own) for answer, own in two),
        "given one, and ok": sum(len(answer.labels) == 1 and answer.status == "ok" for answer, _ in two),
        "other photos": len(pairs) - len(two),
        "given a second all the same": sum(len(answer.labels) > 1 for answer, own in pairs if len(own) < 2),
    }


def main() -> None:
    measures = {it.__name__: it for it in (leaves, boxes, second)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    given = parser.parse_args()
    learner = Learner(given.workdir / f"{given.data.name}-{given.measure}")
    for name, value in measures[given.measure](given.data, learner).items():
        print(f"| {name} | {value:.3g} |")


if __name__ == "__main__":
    main()
