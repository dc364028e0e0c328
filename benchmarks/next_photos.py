"""Measures mean recall against the number of labels, when `mucil next` chooses them and when chance does.

    python benchmarks/next_photos.py FIELDS [--seeds N] [--validate] [--out FILE.png]

FIELDS is as for fields.py. Both start from the same few photos of each class, and add ten at a time from `train`. They
are scored on `test`; or with --validate, which is for choosing settings, on a quarter of `train`. The fit and the
choice are the package's own. To be quick it takes a fixed scale for the probabilities, calls no photo unfamiliar, and
decides once, on the whole pool, whether the subject as a whole votes.

The start is two photos of each class, or one for birds. The picture has the means over the seeds, with their standard
errors. The strategy was chosen on training photos.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from cached import features_of
from matplotlib.figure import Figure

from mucil_jax.evaluation import drawing
from mucil_jax.methods.votes import fitting, trials
from mucil_jax.methods.votes.ignoring import Rules
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import class_logits
from mucil_jax.model import picking
from mucil_jax.nn.squashing import softmax

STEP = 10
STEPS = 10
SCALE = 2.0
WAYS = {"mucil next": drawing.BLUE, "at random": drawing.GREY}


def curves(data: Path, seeds: int, validates: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of labels, and the mean recall by way, seed and number."""
    paths = sorted((data / "train").glob("*/*"))
    pool_size = len(paths)
    paths += [] if validates else sorted((data / "test").glob("*/*"))
    names, labels = np.unique([path.parent.name for path in paths], return_inverse=True)
    features = features_of(paths)
    everything = fitting.Training(Scene.of(features.read(REGIONS)), labels, len(names))
    points = picking.Placer()(features.pooled())
    rules = Rules.none(everything.scene.whole.shape[1])
    share = trials.wholes_share(everything.select(np.arange(pool_size)), rules)
    by_class = [np.flatnonzero(labels == label) for label in range(len(names))]
    first = 2 if len(names) <= STEP else 1

    recalls = np.zeros((len(WAYS), seeds, STEPS + 1))
    for way, seed in np.ndindex(recalls.shape[:2]):
        random = np.random.RandomState(seed)
        is_scored = np.arange(len(paths)) >= pool_size
        for rows in by_class if validates else ():  # Neighbours in name are often of one burst, so they go together.
            is_scored[np.roll(rows, -random.randint(len(rows)))[: len(rows) // 4]] = True
        known = np.concatenate([random.permutation(rows[~is_scored[rows]])[:first] for rows in by_class])
        for step in range(STEPS + 1):
            training = everything.select(known)
            classifier = fitting.fit(training, rules)
            classifier = fitting.with_whole(classifier, training, share) if share else classifier
            probabilities = softmax(SCALE * class_logits(classifier.log_votes(everything.scene)))
            is_right = probabilities.argmax(axis=1) == labels
            recalls[way, seed, step] = np.mean([is_right[rows[is_scored[rows]]].mean() for rows in by_class])
            pool = np.setdiff1d(np.flatnonzero(~is_scored), known)
            if way == 0:
                none = np.zeros(len(pool), bool)
                doubts = picking.doubts(probabilities[pool], none, is_multi_label=False)
                picks = picking.picks(points[pool], doubts, points[known], labels[known], np.arange(len(pool)), none)
                known = np.append(known, pool[[it.row for it in itertools.islice(picks, STEP)]])
            else:
                known = np.append(known, random.permutation(pool)[:STEP])
    return first * len(names) + STEP * np.arange(STEPS + 1), recalls


def labels_to_reach(recall: float, counts: np.ndarray, own: np.ndarray) -> float:
    """Returns the number of labels at which a curve first reaches a recall; NaN if it never does."""
    if own.max() < recall:
        return np.nan
    at = int((own >= recall).argmax())
    return float(np.interp(recall, own[at - 1 : at + 1], counts[at - 1 : at + 1]) if at else counts[0])


def draw(path: Path, found: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Draws the mean over the seeds, in a band of one standard error."""
    with drawing.style():
        figure = Figure(figsize=(2 * len(found), 2.3), layout="constrained")
        for axes, (name, (counts, recalls)) in zip(
            figure.subplots(1, len(found), squeeze=False)[0], found.items(), strict=True
        ):
            for (way, colour), own in zip(WAYS.items(), recalls, strict=True):
                mean = own.mean(axis=0)
                error = own.std(axis=0) / len(own) ** 0.5
                axes.plot(counts, mean, color=colour, label=way)
                axes.fill_between(counts, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
            axes.set(title=name, xlabel="Labels")
        figure.axes[0].set_ylabel("Mean recall")
        figure.axes[-1].legend(loc="lower right")
        figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fields", type=Path)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    found = {}
    print("| Set | Labels | Mean recall, at random | With `next` | Labels that `next` needs for the first | Saved |")
    for data in sorted(path.parent for path in given.fields.glob("*/train")):
        counts, recalls = found[data.name] = curves(data, given.seeds, given.validate)
        chosen, by_chance = recalls.mean(axis=1)
        for at in (STEPS // 2, STEPS):
            needed = labels_to_reach(by_chance[at], counts, chosen)
            cells = f"{by_chance[at]:.3f} | {chosen[at]:.3f} | {needed:.0f} | {1 - needed / counts[at]:.0%}"
            print(f"| {data.name} | {counts[at]} | {cells} |", flush=True)
    if given.out:
        draw(given.out, found)


if __name__ == "__main__":
    main()
