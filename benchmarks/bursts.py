"""Measures whether events are right more often than frames, on the frames of github.com/mikeyEcology/MLWIC_examples.

    python benchmarks/bursts.py MEASURE MLWIC WORKDIR

Those frames have no EXIF tags, so their times are read from the banner that the camera printed on each. Odd days of the
month train, and even days test. The models are kept in WORKDIR. The measures are:

    rules       ways to join frames' answers: learned on half of the training days, and scored on the other half
    events      frames and events on the test days
    scores      the held-out score with and without bursts as groups, beside the score on the test days

`rules` chose the product's rule, on 85 events. Summing the fourth powers of the probabilities of the frames that are
not empty gets 79 right. So does the surest such frame alone, and their mean gets 78. The mean of all frames gets 58,
and their majority 54.

`scores` can be lower without groups, because `region_votes` then holds look-alikes out together, which is harsher. The
ninth class has one burst, so it scores 7 of 7 without groups, and gets no score with them.

Over the eight classes with several bursts, the held-out mean recall is 0.84 with bursts as groups and 0.72 without; the
test days give 0.80.

Events are inferred with the gap of 60 seconds. The model learns up to 40 frames of each of nine classes. An event is
right if its class is an animal, person or vehicle that one of its frames is labelled with, or is `empty` when all are.
Events with an unlearned class are left out.

In `events`, resampling the events gives a gain over frames of 3 to 13 points (95% interval). One wrong frame spoils an
empty event; 8 of those 9 are right.
"""

import argparse
import collections
import csv
import datetime
import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mucil_jax import Answer, Burst, Learner

EMPTY = "empty"
FRAMES = 40
CLASSES = {1: "cattle", 4: "elk", 11: "human", 13: "bobcat", 14: "skunk", 20: "puma", 21: "squirrel", 22: "pig"}
CLASSES |= {25: "vehicle", 27: EMPTY}  # The others have under 13 frames.
# These frames' banners supply the shapes of the characters.
BANNERS = {
    0: "2015-11-30 3:54:04 PM",
    45: "2015-12-01 8:29:32 PM",
    90: "2015-12-02 7:48:14 PM",
    135: "2015-12-25 12:43:20 PM",
    180: "2016-01-12 3:09:11 AM",
    270: "2016-01-18 7:12:34 AM",
}


def characters(path: Path) -> np.ndarray:
    """Cuts the start of a frame's banner into characters, which are 4 pixels wide."""
    banner = np.asarray(Image.open(path).convert("L"), float)[:4, 4:92]
    return banner.reshape(4, -1, 4).transpose(1, 0, 2).reshape(-1, 16)


def printed_times(paths: list[Path]) -> list[datetime.datetime]:
    shapes = np.concatenate([characters(paths[row])[: len(text)] for row, text in BANNERS.items()])
    letters = np.array(list("".join(BANNERS.values())))
    nearest = (((characters(path)[:, None] - shapes) ** 2).sum(axis=2).argmin(axis=1) for path in paths)
    return [datetime.datetime.strptime("".join(letters[it]).strip(), "%Y-%m-%d %I:%M:%S %p") for it in nearest]


class Trap:
    """The frames' classes, and a table of their times."""

    def __init__(self, data: Path, workdir: Path) -> None:
        with (data / "image_labels.csv").open() as stream:
            numbers = {data.absolute() / "images" / name: int(number) for name, number in csv.reader(stream)}
        paths = sorted(numbers)
        self.workdir = workdir
        self.times = dict(zip(map(str, paths), printed_times(paths), strict=True))
        self.truth = {str(path): CLASSES.get(numbers[path], "other") for path in paths}
        self.table = workdir / "times.csv"
        workdir.mkdir(parents=True, exist_ok=True)
        with self.table.open("w", newline="") as stream:
            csv.writer(stream).writerows([("path", "time"), *self.times.items()])

    def on_days(self, remainder: int, of: int) -> list[str]:
        return [path for path, time in self.times.items() if time.day % of == remainder]

    def learned(self, name: str, paths: list[str], **options: Any) -> Learner:
        """Returns a model of up to `FRAMES` frames of each class, which are spread evenly over some paths."""
        by_class = collections.defaultdict(list)
        for path in paths:
            by_class[self.truth[path]].append(path)
        by_class.pop("other")
        spread = (own[it] for own in by_class.values() for it in np.linspace(0, len(own) - 1, FRAMES).astype(int))
        chosen = list(dict.fromkeys(spread))
        learner = Learner(self.workdir / name)
        if not (self.workdir / name).exists():
            concepts = {label: [label] for label in by_class}
            learner.learn(chosen, [self.truth[it] for it in chosen], concepts=concepts, groups=self.table, **options)
        return learner

    def events(self, learner: Learner, paths: list[str]) -> list[tuple[Burst, set[str]]]:
        """Returns the events of classes that the model knows, each with its true classes."""
        known = learner.classes.keys()
        found = learner.predict(paths, groups=self.table)
        truths = [{self.truth[it] for it in event.frames} - {EMPTY} or {EMPTY} for event in found]
        return [(event, truth) for event, truth in zip(found, truths, strict=True) if truth <= known]


def rules(trap: Trap) -> dict[str, Any]:
    right: dict[str, list[bool]] = collections.defaultdict(list)
    for learned, scored in ((1, 3), (3, 1)):
        learner = trap.learned(f"days-{learned}", trap.on_days(learned, of=4))
        for event, truth in trap.events(learner, trap.on_days(scored, of=4)):
            frames = learner.predict(event.frames)
            animals = [it for it in frames if it.label != EMPTY] or frames
            for rule, label in {
                "mucil": event.label,
                "majority": statistics.mode(it.label for it in frames),
                "mean": likeliest(frames),
                "mean without empty frames": likeliest(animals),
                "surest frame that is not empty": max(animals, key=lambda it: it.probability).label,
            }.items():
                right[rule].append(label in truth)
    return {rule: f"{sum(own)}/{len(own)}" for rule, own in right.items()}


def likeliest(frames: list[Answer]) -> str:
    return max(frames[0].probabilities, key=lambda name: sum(it.probabilities[name] for it in frames))


def events(trap: Trap) -> dict[str, Any]:
    found = trap.events(trap.learned("odd-days", trap.on_days(1, of=2)), trap.on_days(0, of=2))
    frames = [
        [trap.truth[path] == label for path, label in zip(it.frames, it.frame_labels, strict=True)] for it, _ in found
    ]
    is_right = np.array([event.label in truth for event, truth in found])
    shares = np.array(list(map(np.mean, frames)))
    gains = np.random.default_rng(0).choice(is_right - shares, (10_000, len(found))).mean(axis=1)
    counts = {
        "frames": np.concatenate(frames),
        "events": is_right,
        "events, by their frames' majority": [statistics.mode(it.frame_labels) in truth for it, truth in found],
        "events that are ok": is_right[[event.status == "ok" for event, _ in found]],
        "empty events": is_right[[truth == {EMPTY} for _, truth in found]],
        "other events not called empty": [event.label != EMPTY for event, truth in found if truth != {EMPTY}],
    }
    return {name: f"{sum(own)}/{len(own)}" for name, own in counts.items()} | {
        "frames, with each event weighing the same": shares.mean().round(3),
        "the events' gain over that, 95% interval": np.quantile(gains, [0.025, 0.975]).round(3).tolist(),
    }


def scores(trap: Trap) -> dict[str, Any]:
    grouped = trap.learned("odd-days", trap.on_days(1, of=2))
    apart = trap.learned("odd-days-apart", trap.on_days(1, of=2), bursts=False)
    test = [it for it in trap.on_days(0, of=2) if trap.truth[it] in grouped.classes]
    found = {
        "held out without bursts": apart.evaluate(),
        "held out with bursts": grouped.evaluate(),
        "test days": grouped.evaluate(test, [trap.truth[it] for it in test]),
    }
    shared = [name for name in grouped.classes if all(it.classes[name].images for it in found.values())]
    recalls = {name: np.mean([it.classes[own].recall for own in shared]).round(3) for name, it in found.items()}
    return {"mean recall over": shared, **recalls}


def main() -> None:
    measures = {it.__name__: it for it in (rules, events, scores)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("workdir", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(measures[arguments.measure](Trap(arguments.data, arguments.workdir)), indent=2))


if __name__ == "__main__":
    main()
