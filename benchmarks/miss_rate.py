"""Checks the promised miss rate on the 1,933 camera-trap frames of github.com/mikeyEcology/MLWIC_examples.

    python benchmarks/miss_rate.py CHECKOUT [--splits N]

The frames have no capture times, so an event is taken to start wherever an animal follows an empty frame or another
species. Each split learns about two thirds of the events, with and without telling the model of them, and is scored on
the others. The first split learns the earlier frames. The fit, the calibration and the verdict are the package's own.

Of the frames, 501 are empty, and 190 events are inferred. docs/results.md has the scores.
"""

import argparse
import csv
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cached import features_of

from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.votes import solving, trials
from mucil_jax.methods.votes.regions import REGIONS, Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits
from mucil_jax.model import calibration, status
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.miss_rate import Aside

EMPTY = "27"
ONE_PARTY = ("11", "25")  # People and their vehicles take turns within one event.
RATES = (0.01, 0.02, 0.05, 0.1)


def events_of(species: np.ndarray) -> np.ndarray:
    kinds = np.where(np.isin(species, ONE_PARTY), ONE_PARTY[0], species)
    return np.cumsum(np.append(True, (kinds[1:] != kinds[:-1]) & (kinds[1:] != EMPTY)))


def trial(frames: Examples, species: np.ndarray, events: np.ndarray, is_learned: np.ndarray) -> Iterator[tuple]:
    """Yields a rule, whether events were given, and the shares of the other frames' animals and empties that go."""
    names, labels = np.unique(species[is_learned], return_inverse=True)
    learned = Examples(frames.features.select(np.flatnonzero(is_learned)), labels.astype(np.int32))
    sample = solving.with_photos(None, learned, len(species) * len(names))
    classifier = Classifier.of(solving.solve(None, sample, len(names)).model)
    others = frames.features.select(np.flatnonzero(~is_learned))
    logits = class_logits(classifier.log_votes(Scene.of(others.read(REGIONS))))
    is_empty = species[~is_learned] == EMPTY
    empty = names.tolist().index(EMPTY)
    pooled = learned.features.pooled()
    statistics = calibration.class_statistics(pooled, labels, len(names))
    for has_groups in (True, False):
        groups = [str(it) if has_groups else "" for it in events[is_learned]]
        images = calibration.HeldOutSet.of(pooled, labels, groups, statistics)
        held_out = trials.held_out_logits(classifier, sample, learned, images.groups)
        rows = np.flatnonzero(images.can_be_scored)
        catalog = Catalog().with_classes(names.tolist())
        found = calibration.calibration_from(images, rows, held_out[rows], catalog=catalog, basis="", before=None)
        logits_without = functools.partial(
            trials.held_out_logits, classifier, sample, learned, seeks_groups=not has_groups
        )
        aside = Aside(class_id=empty, miss_rate=1, label=empty)
        curve = calibration.curve_for(aside, found, images, groups, logits_without)
        verdict = status.judge(found, logits, others.pooled())
        gone = {"status `ok`": (verdict.label == empty) & (verdict.status == status.STATUSES.index("ok"))}
        for rate in RATES:
            own = dataclasses.replace(found, aside=dataclasses.replace(aside, miss_rate=rate, curve=curve))
            gone[f"{rate:.0%}"] = status.judge(own, logits, others.pooled()).set_aside
        for rule, goes in gone.items():
            yield rule, has_groups, goes[~is_empty].mean(), goes[is_empty].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--splits", type=int, default=6, help="random ones, beside the earlier frames")
    given = parser.parse_args()
    files, species = np.array(sorted(csv.reader((given.checkout / "image_labels.csv").read_text().splitlines()))).T
    events = events_of(species)
    frames = Examples(features_of([given.checkout / "images" / it for it in files]), np.zeros(len(files), np.int32))
    count = 2 * events.max() // 3
    splits = [
        np.arange(count),
        *(np.random.RandomState(it).permutation(events.max())[:count] for it in range(given.splits)),
    ]
    found: dict[tuple[bool, str], list[list[float]]] = {}
    for learned in splits:
        for rule, has_groups, *shares in trial(frames, species, events, np.isin(events, learned + 1)):
            found.setdefault((has_groups, rule), []).append(shares)
    print("| Events given | Rule | Animals lost: mean | Worst | Empties set aside | Earlier frames: lost | Set aside |")
    for (has_groups, rule), (earlier, *others) in found.items():
        lost, gone = np.array(others).T
        cells = f"{lost.mean():.1%} | {lost.max():.1%} | {gone.mean():.0%} | {earlier[0]:.1%} | {earlier[1]:.0%}"
        print(f"| {'yes' if has_groups else 'no'} | {rule} | {cells} |")


if __name__ == "__main__":
    main()
