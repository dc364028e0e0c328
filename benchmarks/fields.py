"""Measures whether the stated evidence is what decides, on sets of photos from real fields.

    python benchmarks/fields.py MEASURE FIELDS WORKDIR [--sets NAME ...] [--methods NAME ...]

FIELDS holds a folder for each set, with `train/<class>/` and `test/<class>/`. The models are kept in WORKDIR, so each
is learned only once. The measures are:

    recall      mean recall after three lessons, and how often the status `ok` is right
    covering    how often covering the stated evidence changes the answer, beside two controls
    sticker     whether the audit shows a planted shortcut, and whether three boxes remove it
    names       whether the top reason's name is true, for sets with `concepts.json` and `labels` in `truth.json`

The trap's earlier frames train, and the tiles are split by tile. Each defect is seen on ten tiles at most, in several
lights. The few held-out tiles hardly show how often a small one is missed, so calibration mends only part of it.

`covering` fills the 26 hottest of 16 by 16 cells with the photo's mean colour, on 100 test photos a set. The sticker is
numbered, and three cells wide.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mucil_jax import Learner
from mucil_jax.encoders.details import Details
from mucil_jax.files.listing import unlabelled
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder

METHODS = ("region_votes", "grounded_cbm", "ridge_cbm")
LESSONS = 3
SIDE = 16  # Cells along each side of a photo.
COVERED_CELLS = 26
COVERED_PHOTOS = 100
STICKER_CELLS = 3
STICKERED = {"blood": "monocyte", "trap": "bobcat", "coffee": "rust"}  # In any other set, the third class.


def photos_in(split: Path) -> list[Path]:
    return sorted(split.glob("*/*"))


def classes_of(paths: list[Path]) -> list[str]:
    return [path.parent.name for path in paths]


def lists_for(data: Path, method: str) -> dict[str, list[str]] | None:
    """Returns concept lists for a method. `grounded_cbm` chooses its own, and `ridge_cbm` cannot."""
    if method != "grounded_cbm" and (data / "concepts.json").exists():
        lists = json.loads((data / "concepts.json").read_text())
        if method == "region_votes" or all(lists.values()):
            return lists
    names = classes_of(photos_in(data / "train"))
    return {name: [f"the look of {name}"] for name in names} if method == "ridge_cbm" else None


def learned(data: Path, workdir: Path, method: str) -> Learner:
    """Returns a model that has learned a third of the classes in each lesson."""
    folder = workdir / data.name / method
    learner = Learner(folder, {"method": method})
    paths = photos_in(data / "train")
    lists = lists_for(data, method)
    for names in np.array_split(sorted(set(classes_of(paths))), LESSONS):
        if not (folder.exists() and set(names) <= learner.classes.keys()):
            own = [path for path in paths if path.parent.name in names]
            learner.learn(own, classes_of(own), concepts=lists and {str(name): lists[name] for name in names})
    return learner


def are_right(learner: Learner, paths: list[Path]) -> np.ndarray:
    return np.array([answer.label for answer in learner.predict(paths)]) == classes_of(paths)


def recall(data: Path, workdir: Path, method: str) -> dict[str, float]:
    learner = learned(data, workdir, method)
    paths = photos_in(data / "test")
    truth = np.array(classes_of(paths))
    answers = learner.predict(paths)
    is_right = np.array([it.label for it in answers]) == truth
    is_ok = np.array([it.status == "ok" for it in answers])
    return {
        "mean recall": np.mean([is_right[truth == name].mean() for name in np.unique(truth)]),
        "its own held-out estimate": learner.evaluate().mean_recall,
        "ok": is_ok.mean(),
        "ok is right": is_right[is_ok].mean(),
    }


def stated_evidence(learner: Learner, path: Path) -> tuple[str, np.ndarray]:
    """Returns the answer and its heat: its reasons', or else its concepts' maps times their contributions."""
    why = learner.explain(path, with_maps=True)
    if why.evidence:
        return why.answer.label, np.sum([reason.heat for reason in why.evidence], axis=0)
    heat = np.zeros((SIDE, SIDE))
    for effect in why.supporting:
        heat += effect.contribution * np.mean([why.maps[it].heat for it in effect.concepts[:3]], axis=0)
    return why.answer.label, heat


def attention_on(folder: Path, paths: list[Path]) -> np.ndarray:
    model = ModelFolder(folder).read(lambda revision: revision.saved.model)
    store = Components.of(model.config, model).encoders.frozen().store_for_answers()
    images = [photo.image for photo in unlabelled(paths)]
    return Details.of(store.read(store.tokens, images, store.digests(images))).attention


def covered(path: Path, heat: np.ndarray) -> Image.Image:
    """Fills the hottest cells with the photo's mean colour."""
    photo = Image.open(path).convert("RGB")
    cells = np.zeros(SIDE * SIDE, bool)
    cells[np.argsort(-heat.ravel(), kind="stable")[:COVERED_CELLS]] = True
    mask = Image.fromarray(cells.reshape(SIDE, SIDE)).resize(photo.size, Image.Resampling.NEAREST)
    photo.paste(tuple(np.mean(photo, axis=(0, 1)).round().astype(int).tolist()), mask=mask)
    return photo


def covering(data: Path, workdir: Path, method: str) -> dict[str, float]:
    learner = learned(data, workdir, method)
    random = np.random.RandomState(0)
    paths = list(random.permutation(photos_in(data / "test"))[:COVERED_PHOTOS])
    labels, evidence = zip(*(stated_evidence(learner, path) for path in paths), strict=True)
    heats = {"evidence covered": evidence}
    if method == "region_votes":
        heats["attention covered"] = attention_on(workdir / data.name / method, paths)
        heats["random cells covered"] = random.rand(len(paths), SIDE * SIDE)
    return {
        name: np.mean(np.array([it.label for it in learner.predict(list(map(covered, paths, own)))]) != labels)
        for name, own in heats.items()
    }


def with_stickers(paths: list[Path], folder: Path) -> dict[Path, np.ndarray]:
    """Copies photos with a numbered sticker near the top left corner. Returns each copy with its sticker's box."""
    boxes = {}
    for seed, path in enumerate(paths):
        random = np.random.RandomState(seed)
        photo = Image.open(path).convert("RGB")
        corner = random.uniform(0.01, 0.04, 2)
        box = (np.append(corner, corner + STICKER_CELLS / SIDE) * np.tile(photo.size, 2)).round().astype(int)
        sticker = Image.new("RGB", (84, 84), (250, 245, 210))
        pen = ImageDraw.Draw(sticker)
        pen.rectangle((0, 0, 83, 83), outline="black", width=2)
        pen.text((42, 42), str(random.randint(10, 100)), "black", ImageFont.load_default(48), anchor="mm")
        photo.paste(sticker.resize((box[2:] - box[:2]).tolist()), box[:2].tolist())
        copy = folder / path.parent.name / f"{path.stem}.png"
        copy.parent.mkdir(parents=True, exist_ok=True)
        photo.save(copy, compress_level=1)
        boxes[copy] = box
    return boxes


def is_on(box: list[float], sticker: np.ndarray) -> bool:
    middle = np.add(box[:2], box[2:]) / 2
    return bool((sticker[:2] <= middle).all() and (middle <= sticker[2:]).all())


def sticker(data: Path, workdir: Path, method: str) -> dict[str, float]:
    """Puts a sticker on one class's training photos, and on the other classes' test photos."""
    train = photos_in(data / "train")
    test = photos_in(data / "test")
    target = STICKERED.get(data.name) or sorted(set(classes_of(train)))[2]
    others = [path for path in test if path.parent.name != target]
    own = [path for path in test if path.parent.name == target]
    scratch = workdir.resolve() / data.name / "stickers"
    planted = with_stickers([path for path in train if path.parent.name == target], scratch / "train")
    decoys = list(with_stickers(others, scratch / "test"))

    clean = learned(data, workdir, method)
    folder = scratch / method
    shutil.rmtree(folder, ignore_errors=True)
    learner = Learner(folder, {"method": method})
    paths = [*planted, *(path for path in train if path.parent.name != target)]
    learner.learn(paths, classes_of(paths), concepts=clean.classes)
    found = {
        "clean model, no stickers": are_right(clean, others).mean(),
        "clean model, stickers": are_right(clean, decoys).mean(),
        "fooled": are_right(learner, decoys).mean(),
    }
    if method != "region_votes":
        return found
    found["its share in the audit"] = sum(
        motif.share
        for motif in learner.audit()
        if motif.label == target and np.mean([is_on(it.box, planted[Path(it.path)]) for it in motif.examples]) > 0.5
    )
    learner.edit(ignore_boxes=[(path, *planted[path].tolist()) for path in list(planted)[:3]])
    return found | {
        "after ignoring it": are_right(learner, decoys).mean(),
        "that class, clean model": are_right(clean, own).mean(),
        "that class, after ignoring it": are_right(learner, own).mean(),
    }


def names(data: Path, workdir: Path, method: str) -> dict[str, float]:
    """A name is true if it is a phrase of something that people marked in the photo, or of its class if nothing is."""
    truth = json.loads((data / "truth.json").read_text())
    paths = photos_in(data / "test")
    if method != "region_votes" or "labels" not in truth[paths[0].name]:
        return {}
    lists = lists_for(data, method)
    learner = learned(data, workdir, method)
    is_true = []
    for path in paths:
        if name := learner.explain(path).evidence[0].name:
            is_true.append(any(name in lists[it] for it in truth[path.name]["labels"] or [path.parent.name]))
    return {"top reason is named": len(is_true) / len(paths), "its name is true": np.mean(is_true)}


def main() -> None:
    measures = {it.__name__: it for it in (recall, covering, sticker, names)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("fields", type=Path)
    parser.add_argument("workdir", type=Path)
    parser.add_argument("--sets", nargs="+", help="by default, all")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    given = parser.parse_args()
    sets = given.sets or sorted(path.parent.name for path in given.fields.glob("*/train"))
    print(f"| | {' | '.join(sets)} | Mean |")
    for method in given.methods:
        found = [measures[given.measure](given.fields / name, given.workdir, method) for name in sets]
        for row in dict.fromkeys(key for own in found for key in own):
            values = [own.get(row, np.nan) for own in found]
            cells = " | ".join(f"{value:.3f}" for value in (*values, np.nanmean(values)))
            print(f"| {method}: {row} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
