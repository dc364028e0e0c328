"""Measures `review`, `sort` and statuses. DATA has `train/<class>/` and `test/<class>/` folders.

python benchmarks/collection.py review DATA CONCEPTS        with 5% of the labels made wrong
python benchmarks/collection.py sort DATA CONCEPTS          with ten classes left out, on the test photos
python benchmarks/collection.py known DATA CONCEPTS         `sort` with every class known
python benchmarks/collection.py each DATA CONCEPTS          `sort` with each class left out in turn
python benchmarks/collection.py unknown DATA CONCEPTS       the ten classes' test photos, caught one at a time
python benchmarks/collection.py unfamiliar DATA CONCEPTS    false alarms, on test photos and on unlearned training ones

Without CONCEPTS, `region_votes` and `grounded_cbm` choose their own, and any other method gets the classes' names.

The rule for groups was chosen on the training photos of five fields. On their test photos it gives these:

    Share of photos                                      Trap   Coffee   Tiles   Blood   Birds
    In new groups, with every class known                3.8%   0%       0%      1.6%    2.5%
    Of an unknown class, in new groups                   39%    16%      0%      23%     95%
    Of an unknown class, `unfamiliar`                    72%    17%      29%     22%     85%
    Of known classes meanwhile, in new groups, at most   5.6%   0.6%     0%      2.0%    3.5%

The first row is `known --method grounded_cbm --seeds 1`, the others `each --seeds 1`, and for the birds
`sort --left-out 4`. With only 10 to 13 photos a class, up to 14% of known photos are grouped. That is from training
photos, by a script that is not shipped.
"""

import argparse
import collections
import dataclasses
import re
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from mucil_jax import Learner
from mucil_jax.files.listing import unlabelled
from mucil_jax.model.components import Components

Photos = tuple[np.ndarray, np.ndarray]  # Paths and labels.


def photos(split: Path) -> Photos:
    paths = sorted(split.glob("*/*"))
    return np.array(paths), np.array([path.parent.name for path in paths])


def ranks(labels: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Numbers each class's photos from 0, in the order of their keys."""
    found = np.zeros(len(labels), int)
    for label in np.unique(labels):
        found[labels == label] = keys[labels == label].argsort(kind="stable").argsort()
    return found


class Trial:
    """The photos to learn and to sort for one seed, and the means to learn them."""

    def __init__(self, given: argparse.Namespace, seed: int, folder: Path) -> None:
        self.given = given
        self.folder = folder
        self.random = np.random.RandomState(seed)
        self.train = paths, labels = photos(given.data.absolute() / "train")
        self.test = photos(given.data.absolute() / "test")
        if given.held_out:
            numbers = np.array([int(re.findall(r"\d+", f"0 {path.stem}")[-1]) for path in paths])
            is_early = ranks(labels, numbers) < ranks(labels, -numbers)
            self.test = paths[~is_early], labels[~is_early]
            self.train = paths, labels = paths[is_early], labels[is_early]
        if given.photos:
            keys = np.arange(len(paths)) if given.first else self.random.rand(len(paths))
            is_chosen = ranks(labels, keys) < given.photos
            self.train = paths[is_chosen], labels[is_chosen]

    def learn(self, paths: np.ndarray, labels: np.ndarray) -> Learner:
        settings = {"method": self.given.method, "image_encoder.size": self.given.size}
        learner = Learner(tempfile.mkdtemp(dir=self.folder), settings)
        chooses = self.given.method in ("region_votes", "grounded_cbm")
        names = None if chooses else {str(label): [str(label)] for label in labels}
        learner.learn(paths, labels, concepts=self.given.concepts or names)
        return learner

    def learn_all_but(self, left_out: Collection[str]) -> Learner:
        paths, labels = self.train
        is_known = ~np.isin(labels, list(left_out))
        return self.learn(paths[is_known], labels[is_known])

    def some_classes(self) -> np.ndarray:
        return self.random.choice(np.unique(self.train[1]), self.given.left_out, replace=False)


def review(trial: Trial) -> str:
    paths, labels = trial.train
    wrong = trial.random.choice(len(paths), len(paths) // 20, replace=False)
    labels[wrong] = [trial.random.choice(sorted(set(labels) - {label})) for label in labels[wrong]]
    suspects = trial.learn(paths, labels).review()
    made_wrong = set(map(str, paths[wrong]))
    found = [it for it in suspects[: len(wrong)] if it.path in made_wrong]
    mended = np.mean([it.suggested == Path(it.path).parent.name for it in found])
    share = len(found) / len(wrong)
    return f"{share:.3f} among the 5% most suspect, {mended:.3f} suggested rightly; {len(suspects)} listed"


def unknown(trial: Trial) -> str:
    left_out = trial.some_classes()
    learner = trial.learn_all_but(left_out)
    paths, labels = trial.test
    is_known = ~np.isin(labels, left_out)
    model = learner._folder.read(lambda revision: revision.saved.model)
    encoders = Components.of(model.config, model).encoders.frozen()
    features = encoders.read([photo.image for photo in unlabelled(paths)], {})
    encoders.encode([features])
    own = model.calibration.familiarity
    even = dataclasses.replace(own, limit=dataclasses.replace(own.limit, weights=np.ones(2)))
    caught = [
        (values[~is_known] > np.quantile(values[is_known], 0.95)).mean()
        for values in (it.strangeness(features.pooled()) for it in (own, even))
    ]
    is_strange = own.is_strange(features.pooled())
    return (
        f"{caught[0]:.3f} caught at 5% false alarms, and {caught[1]:.3f} with even weights. The model's own limit "
        f"flags {is_strange[~is_known].mean():.3f} of unknown photos and {is_strange[is_known].mean():.3f} of known"
    )


def sort(trial: Trial) -> str:
    left_out = trial.some_classes()
    return sorted_by(trial.learn_all_but(left_out), trial.test, left_out)


def known(trial: Trial) -> str:
    return sorted_by(trial.learn_all_but([]), trial.test, [])


def each(trial: Trial) -> str:
    classes = np.unique(trial.train[1])
    return "\n".join(f"{it}: {sorted_by(trial.learn_all_but([it]), trial.test, [it])}" for it in classes)


def sorted_by(learner: Learner, inbox: Photos, left_out: Collection[str]) -> str:
    paths, labels = inbox
    is_known = ~np.isin(labels, list(left_out))
    answers = learner.predict(paths)
    folders = np.array([it.folder for it in learner.sort(paths)])
    is_new = np.array([bool(re.fullmatch(r"new-\d+", it)) for it in folders])
    groups = [collections.Counter(labels[folders == it]) for it in np.unique(folders[is_new])]
    is_ok = np.array([it.status == "ok" for it in answers])
    is_right = np.array([it.label for it in answers]) == labels
    is_filed = ~is_new & (folders != "uncertain")
    is_strange = np.array([it.status == "unfamiliar" for it in answers])
    unknown_photos = ""
    if not is_known.all():
        unknown_photos = (
            f"{is_new[~is_known].mean():.3f} of unknown photos in {len(groups)} groups of purity "
            f"{sum(max(it.values()) for it in groups) / max(is_new.sum(), 1):.3f}; "
            f"predict calls {is_strange[~is_known].mean():.3f} unfamiliar. "
        )
    return unknown_photos + (
        f"Known photos: {(folders == labels)[is_known].mean():.3f} in their folder, "
        f"{(is_filed & (folders != labels))[is_known].mean():.3f} in another class's, {is_new[is_known].mean():.3f} in "
        f"a new group; predict has {(is_ok & is_right)[is_known].mean():.3f} right and ok, "
        f"{(is_ok & ~is_right)[is_known].mean():.3f} wrong and ok, {is_right[is_known].mean():.3f} right. "
        f"In a new group: {(is_new & is_ok & is_right).sum()} of the {(is_ok & is_right).sum()} that are right and ok"
    )


def unfamiliar(trial: Trial) -> str:
    paths, labels = trial.train
    is_learned = trial.random.rand(len(paths)) < 0.7
    learner = trial.learn(paths[is_learned], labels[is_learned])
    own, test = (
        np.mean([it.status == "unfamiliar" for it in learner.predict(some)])
        for some in (paths[~is_learned], trial.test[0])
    )
    return f"{own:.3f} of the other training photos and {test:.3f} of the test photos are unfamiliar"


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (review, sort, known, each, unknown, unfamiliar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("concepts", type=Path, nargs="?")
    parser.add_argument("--method", default="ridge_cbm")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--left-out", type=int, default=10, help="how many classes `sort` and `unknown` leave out")
    parser.add_argument("--photos", type=int, help="learn only this many of each class, chosen at random")
    parser.add_argument("--first", action="store_true", help="choose them by their names instead")
    parser.add_argument(
        "--held-out",
        action="store_true",
        help="use no test photo: learn the first half of each class, by the last number in a name, and sort the rest",
    )
    arguments = parser.parse_args()
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as temporary:
            print(measures[arguments.measure](Trial(arguments, seed, Path(temporary))))
