"""Measures `review`, `sort` and statuses. DATA has `train/<class>/` and `test/<class>/` folders.

python benchmarks/collection.py review DATA CONCEPTS        with 5% of the labels made wrong
python benchmarks/collection.py sort DATA CONCEPTS          with ten classes left out, on the test photos
python benchmarks/collection.py unknown DATA CONCEPTS       the same classes' test photos, caught one at a time
python benchmarks/collection.py unfamiliar DATA CONCEPTS    false alarms, on test photos and on unlearned training ones
"""

import argparse
import collections
import dataclasses
import re
import tempfile
from pathlib import Path

import numpy as np

from mucil_jax import Learner
from mucil_jax.files.photos import unlabelled
from mucil_jax.model.components import Components


def photos(split: Path) -> tuple[np.ndarray, np.ndarray]:
    paths = sorted(split.glob("*/*"))
    return np.array(paths), np.array([path.parent.name for path in paths])


def review(learner: Learner, data: Path, concepts: Path, random: np.random.RandomState) -> str:
    paths, labels = photos(data / "train")
    wrong = random.choice(len(paths), len(paths) // 20, replace=False)
    labels[wrong] = [random.choice(sorted(set(labels) - {label})) for label in labels[wrong]]
    learner.learn(paths, labels, concepts=concepts)
    suspects = learner.review()
    made_wrong = set(map(str, paths[wrong]))
    found = [it for it in suspects[: len(wrong)] if it.path in made_wrong]
    mended = np.mean([it.suggested == Path(it.path).parent.name for it in found])
    share = len(found) / len(wrong)
    return f"{share:.3f} among the 5% most suspect, {mended:.3f} suggested rightly; {len(suspects)} listed"


def learn_all_but_ten(learner: Learner, data: Path, concepts: Path, random: np.random.RandomState) -> np.ndarray:
    """Returns the ten classes that were left out."""
    paths, labels = photos(data / "train")
    left_out = random.choice(np.unique(labels), 10, replace=False)
    is_known = ~np.isin(labels, left_out)
    learner.learn(paths[is_known], labels[is_known], concepts=concepts)
    return left_out


def unknown(learner: Learner, data: Path, concepts: Path, random: np.random.RandomState) -> str:
    left_out = learn_all_but_ten(learner, data, concepts, random)
    paths, labels = photos(data / "test")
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


def sort(learner: Learner, data: Path, concepts: Path, random: np.random.RandomState) -> str:
    left_out = learn_all_but_ten(learner, data, concepts, random)
    paths, labels = photos(data / "test")
    is_known = ~np.isin(labels, left_out)
    answers = learner.predict(paths)
    folders = np.array([it.folder for it in learner.sort(paths)])
    is_new = np.array([bool(re.fullmatch(r"new-\d+", it)) for it in folders])
    groups = [collections.Counter(labels[folders == it]) for it in np.unique(folders[is_new])]
    is_ok = np.array([it.status == "ok" for it in answers])
    is_right = np.array([it.label for it in answers]) == labels
    is_filed = ~is_new & (folders != "uncertain")
    return (
        f"{is_new[~is_known].mean():.3f} of unknown photos in {len(groups)} groups of purity "
        f"{sum(max(it.values()) for it in groups) / is_new.sum():.3f}; "
        f"predict calls {np.mean([it.status == 'unfamiliar' for it in np.array(answers)[~is_known]]):.3f} unfamiliar. "
        f"Known photos: {(folders == labels)[is_known].mean():.3f} in their folder, "
        f"{(is_filed & (folders != labels))[is_known].mean():.3f} in another class's, {is_new[is_known].mean():.3f} in "
        f"a new group; predict has {(is_ok & is_right)[is_known].mean():.3f} right and ok, "
        f"{(is_ok & ~is_right)[is_known].mean():.3f} wrong and ok, {is_right[is_known].mean():.3f} right"
    )


def unfamiliar(learner: Learner, data: Path, concepts: Path, random: np.random.RandomState) -> str:
    paths, labels = photos(data / "train")
    is_learned = random.rand(len(paths)) < 0.7
    learner.learn(paths[is_learned], labels[is_learned], concepts=concepts)
    own, test = (
        np.mean([it.status == "unfamiliar" for it in learner.predict(some)])
        for some in (paths[~is_learned], data / "test")
    )
    return f"{own:.3f} of the other training photos and {test:.3f} of the test photos are unfamiliar"


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (review, sort, unknown, unfamiliar)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("concepts", type=Path)
    parser.add_argument("--method", default="ridge_cbm")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    for seed in range(given.seeds):
        with tempfile.TemporaryDirectory() as temporary:
            settings = {"method": given.method, "image_encoder.size": given.size, "image_encoder.fast": False}
            new = Learner(Path(temporary, "model"), settings)
            print(measures[given.measure](new, given.data.absolute(), given.concepts, np.random.RandomState(seed)))
