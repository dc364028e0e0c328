"""Measures what `grounded_cbm` sees and costs, through `Learner`. CUB is the official folder, with its parts.

python benchmarks/grounding.py clicks CUB    pointing before and after clicks, and phrases that do not belong
python benchmarks/grounding.py colours CUB   how often a colour is seen where people ticked it, and where they did not
python benchmarks/grounding.py phrases CUB   new phrases in the demo's photos, with a model that knows only birds
python benchmarks/grounding.py order CUB     the same species in one lesson, and in four from last to first
python benchmarks/grounding.py times CUB     learning and predicting from an empty cache, beside ridge_cbm
python benchmarks/grounding.py presets CUB   each preset's accuracy, pointing and times, on training photos alone
python benchmarks/grounding.py small CUB --scenery FOLDER    the birds shrunk and pasted on those pictures

`colours` and `phrases` take `--method`. `colours` takes `--uncropped FOLDER`, of photos with CUB's file names.

`order` gives the same labels both ways. In `small`, each bird is a fifth of a picture of blurred scenery, and accuracy
on held-out training photos is 0.886. docs/results.md has the other figures.

In `clicks`, phrases for 21 tools, vehicles and pieces of furniture are seen in 1.2% of the photos; the worst, "a table
leg", in 22%. In `phrases`, a model that knows only birds looks for 23 new phrases in the demo's 15 test photos. It sees
47 of the 49 that are there, and 9 of the 281 that are not; those are model-labelled.

`presets` learns five training photos a species, and points on a sixth. The accuracy is held out, and good to about
0.013. The times are for those 500 photos, and leave out SigLIP's look at them.

    Preset     Accuracy   Pointing   Learning
    quick      0.822      0.571      73 s
    default    0.894      0.649      113 s
    accurate   0.914      0.632      269 s

In `colours`, `region_votes` learns two photos a species, and its 133 colour concepts are pooled:

                                                          581 test photos   273 uncropped, of 23 species
    Seen where people ticked it, and where they did not   0.658, 0.163      0.543, 0.114
    The same, without the check of pixels                 0.691, 0.358      0.607, 0.277
    AUC on listed attributes                              0.737             0.705
    A score above 0.5 agrees with `seen`                  0.939             0.942
"""

import argparse
import collections
import math
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mucil_jax import Learner
from mucil_jax.concepts import wording
from mucil_jax.concepts.lists import PhotoAnswers
from mucil_jax.config.presets import NAMES
from mucil_jax.config.schema import DataConfig
from mucil_jax.datasets import cub, demo_photos
from mucil_jax.datasets.dataset import Parts, Split
from mucil_jax.evaluation.agreement import concept_aucs
from mucil_jax.evaluation.localisation import RADIUS

METHODS = ("ridge_cbm", "grounded_cbm")
FOREIGN = [
    *("a hammer", "a screwdriver", "a saw blade", "a wrench", "scissors", "a keyboard", "a power cable"),
    *("a sofa", "a chair", "a drawer", "a bookshelf", "a lamp", "a cushion", "a table leg"),
    *("wheels", "a windscreen", "headlights", "a bicycle", "a truck", "a propeller", "a number plate"),
]
# The demo's test photos that show each phrase, and those that are in doubt, by class or name. Model-labelled.
SHOWN = {
    "a horse": ("horse", ""),
    "a sheep": ("sheep", ""),
    "a cow": ("", ""),
    "an owl": ("", ""),
    "a bird": ("bird", ""),
    "a fish": ("fish", ""),
    "a hammer": ("hammer", ""),
    "a windmill": ("windmill", ""),
    "blue sky": ("windmill1 windmill3", "horse nubian_ibex"),
    "clouds": ("windmill3", "windmill1 windmill2"),
    "water": ("duck", "fish"),
    "grass": ("sheep windmill2", "horse windmill1"),
    "trees": ("windmill1 windmill2", "kingfisher windmill3"),
    "a beak": ("bird", ""),
    "an eye": ("duck kingfisher fish", "heron hoofed_animal"),
    "horns": ("nubian_ibex", ""),
    "a mane": ("horse", ""),
    "ears": ("hoofed_animal", ""),
    "feathers": ("bird", ""),
    "fur": ("hoofed_animal", ""),
    "a fin": ("fish", ""),
    "a wooden handle": ("hammer1 hammer3", ""),
    "a metal head": ("hammer", ""),
}
CLICKED_PHOTOS = 5
OTHER_ENCODERS = ("google/vit-base-patch16-224-in21k",)


class Birds(NamedTuple):
    """CUB, with each species' attributes as `cub100_cpu` has them. Photos are paths, under their species' folder."""

    train: list[Path]
    test: list[Path]
    lists: dict[str, list[str]]
    parts: Parts
    answers: Callable[[], PhotoAnswers] | None

    def points(self, path: Path) -> dict[str, Sequence[tuple[float, float]]]:
        return dict(self.parts.points[f"{path.parent.name}/{path.name}"])

    def learned(self, folder: Path, method: str, *lessons: Sequence[Path]) -> Learner:
        learner = Learner(folder, {"method": method})
        for paths in lessons:
            learner.learn(paths, species(paths), concepts={name: self.lists[name] for name in species(paths)})
        return learner


def read_birds(root: Path) -> Birds:
    dataset = cub.load(DataConfig(name="cub", path=str(root), attribute_threshold=50.0))
    assert dataset.concepts
    assert dataset.parts

    def paths(split: Split) -> list[Path]:
        return [root / "images" / image.name for image in split.images]

    lists = {name: list(own) for name, own in dataset.concepts().by_class.items()}
    return Birds(paths(dataset.train), paths(dataset.test), lists, dataset.parts(), dataset.answers)


def species(paths: Sequence[Path]) -> list[str]:
    return [path.parent.name for path in paths]


def labels(learner: Learner, paths: Sequence[Path]) -> np.ndarray:
    return np.array([answer.label for answer in learner.predict(paths)])


def pointing(learner: Learner, birds: Birds, paths: Sequence[Path]) -> str:
    """Plays the pointing game of docs/measures.md with the points that `find` gives."""
    hits = collections.defaultdict(list)
    for found in learner.find(paths):
        path = Path(found.path or "")
        part = birds.parts.of_concept.get(found.concept, "")
        if found.concept in birds.lists[path.parent.name] and (points := birds.points(path).get(part)):
            with Image.open(path) as image:
                width, height = image.size
            hits[part].append(
                any(math.hypot((x - found.x) / width, (y - found.y) / height) <= RADIUS for x, y in points)
            )
    by_part = ", ".join(f"{part} {np.mean(own):.2f}" for part, own in sorted(hits.items()))
    return f"{np.concatenate(list(hits.values())).mean():.3f} ({by_part})"


def clicks(birds: Birds, scratch: Path, _: argparse.Namespace) -> None:
    learner = birds.learned(scratch / "model", "grounded_cbm", birds.train)
    test = birds.test[::3]
    print(f"Pointing on {len(test)} test photos: {pointing(learner, birds, test)}")
    seen = np.reshape([found.seen for found in learner.find(test, FOREIGN)], (len(test), len(FOREIGN))).mean(axis=0)
    print(f"Phrases that do not belong are seen in {seen.mean():.3f}; {FOREIGN[seen.argmax()]!r} in {seen.max():.3f}")
    for seed in range(3):
        chosen = [birds.train[row] for row in np.random.default_rng(seed).permutation(len(birds.train))]
        points = [
            (path, part, x, y)
            for path in chosen[:CLICKED_PHOTOS]
            for part, places in birds.points(path).items()
            for x, y in places
        ]
        learner.edit(points=points)
        print(f"After clicks on {CLICKED_PHOTOS} photos, seed {seed}: {pointing(learner, birds, test)}")
        learner.undo()


def colours(birds: Birds, scratch: Path, given: argparse.Namespace) -> None:
    """Learns the two photos a species that SigLIP sees, since more hardly change what is seen."""
    if birds.answers is None:
        raise SystemExit("This copy of CUB lacks attributes/image_attribute_labels.txt.")
    answers = birds.answers()
    by_file_name = {Path(name).name: name for name in answers.photos}
    by_species = [[path for path in birds.train if path.parent.name == name] for name in birds.lists]
    learned = [path for own in by_species for path in own[:2]]
    learner = birds.learned(scratch / "model", given.method, learned)
    concepts = list(dict.fromkeys(concept for own in birds.lists.values() for concept in own))
    has_colour = np.array([bool(wording.parse(concept).colour) for concept in concepts])

    samples = {"test": birds.test[::5]}
    if given.uncropped:
        usable = by_file_name.keys() - {path.name for path in learned}
        samples["uncropped"] = sorted(path for path in given.uncropped.rglob("*") if path.name in usable)
    for name, paths in samples.items():
        said = answers.table([by_file_name[path.name] for path in paths], concepts)
        found = learner.find(paths, concepts)
        seen = np.reshape([it.seen for it in found], said.shape)
        scores = np.reshape([it.score for it in found], said.shape)
        ticked, others = (seen[(said == answer) & has_colour].mean() for answer in (1, -1))
        print(f"{len(paths)} {name} photos: a colour is seen on {ticked:.3f} where it was ticked, else on {others:.3f}")
        auc = np.mean([it for it in concept_aucs(scores, said) if it is not None])
        print(f"All scores have an AUC of {auc:.3f}, and agree with `seen` on {((scores >= 0.5) == seen).mean():.3f}")


def phrases(birds: Birds, scratch: Path, given: argparse.Namespace) -> None:
    learner = birds.learned(scratch / "model", given.method, birds.train[::100])
    seen = collections.defaultdict(list)
    for found in learner.find(demo_photos.FOLDER / "test", SHOWN):
        path = Path(found.path or "")
        is_shown, is_in_doubt = (bool({path.stem, path.parent.name} & set(it.split())) for it in SHOWN[found.concept])
        if not is_in_doubt:
            seen["there" if is_shown else "absent"].append(found.seen)
            if found.seen != is_shown:
                print(f"{found.concept!r} is {'missed' if is_shown else 'wrongly seen'} in {path.name}")
    for truth, own in seen.items():
        print(f"Where a phrase is {truth}, it is seen in {sum(own)} of {len(own)} cases")


def order(birds: Birds, scratch: Path, _: argparse.Namespace) -> None:
    quarters = np.array_split(list(birds.lists), 4)[::-1]
    lessons = [[path for path in birds.train if path.parent.name in quarter] for quarter in quarters]
    whole = labels(birds.learned(scratch / "whole", "grounded_cbm", birds.train), birds.test)
    stepwise = labels(birds.learned(scratch / "stepwise", "grounded_cbm", *lessons), birds.test)
    truth = species(birds.test)
    print(f"One lesson {(whole == truth).mean():.4f}; four {(stepwise == truth).mean():.4f}")
    print(f"Their labels agree on {(whole == stepwise).mean():.4f} of {len(truth)} test photos")


def times(birds: Birds, scratch: Path, _: argparse.Namespace) -> None:
    learners = {}
    for method in METHODS:
        os.environ["MUCIL_CACHE_DIR"] = str(scratch / f"{method}_cache")
        started = time.monotonic()
        learners[method] = birds.learned(scratch / method, method, birds.train)
        print(f"{method} learns {len(birds.train)} photos in {time.monotonic() - started:.0f} s", flush=True)
    seconds: dict[str, float] = collections.defaultdict(float)
    for turn in range(3):
        for method, learner in learners.items():
            started = time.monotonic()
            learner.predict(birds.test[100 * turn : 100 * turn + 100])
            seconds[method] += time.monotonic() - started
    for method in METHODS:
        print(f"{method} predicts 300 photos in {seconds[method]:.1f} s")


def presets(birds: Birds, scratch: Path, _: argparse.Namespace) -> None:
    """Learns five photos a species, and points on a sixth. The first model does SigLIP's work for all."""
    os.environ["MUCIL_CACHE_DIR"] = str(scratch / "cache")
    by_species = [[path for path in birds.train if path.parent.name == name] for name in birds.lists]
    learned = [path for own in by_species for path in own[:5]]
    others = [own[5] for own in by_species]
    choices = {"28 pixels, with SigLIP's work": {"image_encoder.size": 28}}
    choices |= {name: {"preset": name} for name in NAMES} | {it: {"image_encoder.name": it} for it in OTHER_ENCODERS}
    for number, (name, config) in enumerate(choices.items()):
        learner = Learner(scratch / str(number), {"method": "grounded_cbm"} | config)
        started = time.monotonic()
        score = learner.learn(learned, species(learned), concepts=birds.lists, about="a bird").score
        print(f"{name}: {score.accuracy:.3f} on {score.images} held-out photos; {time.monotonic() - started:.0f} s")
        learner.predict(learned[0])
        started = time.monotonic()
        learner.predict(others)
        rate = len(others) / (time.monotonic() - started)
        print(f"Predicts {rate:.1f} photos a second; pointing {pointing(learner, birds, others)}", flush=True)


def pasted(path: Path, scenery: Sequence[Path], random: np.random.Generator, folder: Path) -> Path:
    """Pastes a photo, with a soft edge, so that it covers about a fifth of a picture of scenery."""
    canvas = Image.open(scenery[random.integers(len(scenery))]).convert("RGB").resize((500, 375))
    side = int(random.integers(160, 220))
    mask = Image.new("L", (side, side))
    ImageDraw.Draw(mask).rectangle((6, 6, side - 6, side - 6), fill=255)
    corner = (int(random.integers(500 - side)), int(random.integers(375 - side)))
    canvas.paste(Image.open(path).convert("RGB").resize((side, side)), corner, mask.filter(ImageFilter.BoxBlur(5)))
    target = folder / path.parent.name / path.name
    target.parent.mkdir(parents=True, exist_ok=True)
    canvas.save(target, quality=92)
    return target


def small(birds: Birds, scratch: Path, given: argparse.Namespace) -> None:
    """Learns each species' first 12 training photos and scores its last 10, so no test photo is opened."""
    if given.scenery is None:
        raise SystemExit("Name a folder of pictures with --scenery.")
    pictures = sorted(path for path in given.scenery.rglob("*") if path.is_file())
    random = np.random.default_rng(0)
    by_species = [[path for path in birds.train if path.parent.name == name] for name in birds.lists]
    first = [pasted(path, pictures, random, scratch / "first") for own in by_species for path in own[:12]]
    last = [pasted(path, pictures, random, scratch / "last") for own in by_species for path in own[-10:]]
    for method in METHODS:
        learner = birds.learned(scratch / method, method, first)
        print(f"{method}: {(labels(learner, last) == species(last)).mean():.3f} on {len(last)} photos")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (clicks, colours, phrases, order, times, presets, small)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("cub", type=Path)
    parser.add_argument("--scenery", type=Path)
    parser.add_argument("--uncropped", type=Path)
    parser.add_argument("--method", choices=("grounded_cbm", "region_votes"), default="region_votes")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measures[given.measure](read_birds(given.cub.absolute()), Path(temporary), given)
