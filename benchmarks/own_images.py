"""Measures what a user of `Learner` gets with `ridge_cbm`. DATA has `train/<class>/` and `test/<class>/` folders.

python benchmarks/own_images.py lessons DATA CONCEPTS     two lessons against one, and catching unknown classes
python benchmarks/own_images.py bursts DATA CONCEPTS      the held-out score when the images come in camera bursts
python benchmarks/own_images.py scale DATA CONCEPTS       the commands' time and memory for 1,000 and 10,000 images

On CUB, after the first of the `lessons`, 93.0% of the known species' photos are `ok`, 2.1% `uncertain` and 4.8%
`unfamiliar`, with accuracies of 0.987, 0.710 and 0.729. docs/results.md has the other figures.

`bursts` learns three photos a species, each as three shifted shots. Holding out single shots scores 1.000,
near-duplicates together 0.774, and the true groups 0.767; the test accuracy is 0.874.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image, ImageEnhance

from mucil_jax import Learner
from mucil_jax.files.listing import unlabelled
from mucil_jax.model import holdout
from mucil_jax.model.components import Components
from mucil_jax.model.folder import ModelFolder

RIDGE = {"method": "ridge_cbm"}


def images_of(split: Path, classes: list[str], limit: int | None = None) -> tuple[list[Path], list[str]]:
    paths = [path for name in classes for path in sorted((split / name).iterdir())[:limit]]
    return paths, [path.parent.name for path in paths]


def lessons(data: Path, classes: list[str], concepts: Path, scratch: Path) -> None:
    first, later = classes[: len(classes) // 2], classes[len(classes) // 2 :]
    for name in first:
        shutil.copytree(data / "train" / name, scratch / "first" / name)
    learner, whole = Learner(scratch / "two", RIDGE), Learner(scratch / "one", RIDGE)
    learner.learn(scratch / "first", concepts=concepts)
    shutil.rmtree(scratch / "first")
    unfamiliar(learner, scratch / "two", *images_of(data / "test", classes))
    learner.learn(*images_of(data / "train", later), concepts=concepts)
    whole.learn(data / "train", concepts=concepts)
    for name, model in (("Two lessons", learner), ("One lesson", whole)):
        score = model.evaluate(data / "test")
        print(f"{name}: {score.accuracy:.3f} on {score.images} test images; held out {model.evaluate().accuracy:.3f}")


def unfamiliar(learner: Learner, folder: Path, paths: list[Path], labels: list[str]) -> None:
    model = ModelFolder(folder).read(lambda revision: revision.saved.model)
    encoders = Components.of(model.config, model).encoders.frozen()
    features = encoders.read([photo.image for photo in unlabelled(paths)], {})
    encoders.encode([features])
    answers = learner.predict(paths)
    is_known, is_right = np.isin(labels, list(learner.classes)), np.array([it.label for it in answers]) == labels
    signals = {
        "Strangeness": model.calibration.familiarity.strangeness(features.pooled()),
        "Top probability": [-it.probability for it in answers],
    }
    for name, signal in signals.items():
        values = np.array(signal)
        caught = (values[~is_known] > np.quantile(values[is_known], 0.95)).mean()
        print(f"{name}: catches {caught:.3f} of unknown classes' images at 5% false alarms")
    for status in ("ok", "uncertain", "unfamiliar"):
        has = np.array([it.status for it in answers]) == status
        shares = has[is_known].mean(), is_right[has & is_known].mean(), has[~is_known].mean()
        print("{}: {:.3f} of known images, of which {:.3f} right; {:.3f} of unknown ones".format(status, *shares))


def shot(path: Path, random: np.random.RandomState) -> Image.Image:
    """The same scene a moment later: each edge moves by up to 5%, with a slight tilt and change of exposure."""
    image = Image.open(path).convert("RGB").rotate(random.uniform(-2, 2), Image.Resampling.BILINEAR)
    box = (np.array([0.02, 0.02, 0.93, 0.93]) + random.uniform(0, 0.05, 4)) * np.tile(image.size, 2)
    return ImageEnhance.Brightness(image.resize(image.size, box=tuple(box))).enhance(random.uniform(0.9, 1.1))


def bursts(data: Path, classes: list[str], concepts: Path, scratch: Path) -> None:
    scenes, labels = images_of(data / "train", classes, limit=3)
    random = np.random.RandomState(0)
    shots = [shot(path, random) for path in scenes for _ in range(3)]
    for name, near, groups in (
        ("Each image alone", 0, None),
        ("With near-duplicates", holdout.NEAR, None),
        ("With the true groups", holdout.NEAR, np.repeat(scenes, 3)),
    ):
        with mock.patch.object(holdout, "NEAR", near):
            learner = Learner(scratch / name, RIDGE)
            score = learner.learn(shots, np.repeat(labels, 3), groups=groups, concepts=concepts).score
        print(f"{name}: {score.accuracy:.3f} on {score.images} images")
    print(f"Test images: {learner.evaluate(data / 'test').accuracy:.3f}")


def timed(title: str, *arguments: object) -> None:
    program, started = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())", time.monotonic()
    process = subprocess.Popen([sys.executable, "-c", program, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed.")
    print(f"{title}: {time.monotonic() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB", flush=True)


def scale(data: Path, classes: list[str], concepts: Path, scratch: Path) -> None:
    for count in (1000, 10_000):
        os.environ["MUCIL_CACHE_DIR"], model = str(scratch / f"cache{count}"), scratch / f"model{count}"
        paths, labels = images_of(data / "train", classes, count // len(classes))
        (scratch / "train.tsv").write_text(
            "".join(f"{path}\t{name}\n" for path, name in zip(paths, labels, strict=True))
        )
        flags = ["--method=ridge_cbm", "--config.image_encoder.size=112"]  # 224 pixels would take four times as long.
        timed(f"learn {len(paths)}", "learn", model, scratch / "train.tsv", "--concepts", concepts, *flags)
        paths, _ = images_of(data / "test", classes, count // len(classes))
        timed(f"predict {len(paths)}", "predict", model, *paths, "--format=csv")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (lessons, bursts, scale)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path)
    parser.add_argument("concepts", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        names = sorted(folder.name for folder in (given.data / "train").iterdir())
        measures[given.measure](given.data.absolute(), names, given.concepts, Path(temporary))
