"""Measures the time and memory that it takes to refuse a file past a limit, and to read very large ones below it.

python benchmarks/limits.py refusals    concept files and labels of single photos, just past their limits
python benchmarks/limits.py photos      images of very many pixels, alone and many at once
python benchmarks/limits.py growth      `learn` and `predict` with ten times the photos, classes or concepts

Each is run in a process of its own, whose start counts.

On 2 cores of an AMD EPYC with AVX-512, a file is refused within 3.7 s and 0.3 GB, or 9 s for an xlsx file of a million
cells.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import openpyxl
from PIL import Image

from mucil_jax.runtime import limits

COMMAND = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
READ_CONCEPTS = """
import sys, pathlib
from mucil_jax.concepts import photo_labels, reading
path = pathlib.Path(sys.argv[1])
(photo_labels.read_photo_concepts if "photo" in path.name else reading.read_concept_file)(path)
"""
READ_IMAGE = "import sys, pathlib, mucil_jax; mucil_jax.file_image(pathlib.Path(sys.argv[1]), '').load()"
# The kernel starts a child's peak memory at its parent's, so a small process stands between.
MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_maxrss / 2**20)
sys.exit(bool(status))
"""


def timed(title: str, program: str, *arguments: object, must_be_refused: bool = False) -> None:
    started = time.monotonic()
    command = [sys.executable, "-c", MEASURE, sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if ("the limit of" not in done.stderr) if must_be_refused else done.returncode:
        sys.exit(f"{title} went wrong:\n{done.stderr}")
    print(f"{title}: {time.monotonic() - started:.1f} s, {float(done.stdout):.2f} GB", flush=True)


def refusals(scratch: Path) -> None:
    own = [f"phrase {number}" for number in range(1000)]
    classes = [f"bird {number}" for number in range(limits.CLASS_CONCEPT_PAIRS // len(own) + 1)]
    photos = range(limits.PHOTO_LABELS // len(own) + 1)
    files: dict[str, Iterable[str]] = {
        "pairs.csv": ["class,concept", *(f"{name},{it}" for name in classes for it in own)],
        "rows.csv": (",".join([name, *own]) for name in classes),
        "cells.csv": (f'{name},"{", ".join(own)}"' for name in classes),
        "matrix.csv": [",".join(["class", *own]), *(name + ",1" * len(own) for name in classes)],
        "lists.json": [json.dumps(dict.fromkeys(classes, own))],
        "lists.yaml": (f"{name}:\n  - " + "\n  - ".join(own) for name in classes),
        "flat.txt": (f"phrase number {number}" for number in range(limits.CONCEPTS + 1)),
        "photos.csv": [",".join(["path", *own]), *(f"{number}.jpg" + ",1" * len(own) for number in photos)],
    }
    for name, lines in files.items():
        (scratch / name).write_text("\n".join(lines))
    (scratch / "cp1252.csv").write_text((scratch / "pairs.csv").read_text().replace("phrase", "blé"), "cp1252")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in (["class", *own], *([name, *[1] * len(own)] for name in classes)):
        sheet.append(row)
    book.save(scratch / "matrix.xlsx")
    for path in sorted(scratch.iterdir()):
        timed(path.name, READ_CONCEPTS, path, must_be_refused=True)


def picture(width: int, height: int, channels: int, seed: int) -> Image.Image:
    colours = np.random.RandomState(seed).randint(256, size=(6, 6, channels), dtype=np.uint8)
    return Image.fromarray(colours).resize((width, height), Image.Resampling.NEAREST)


def photos(scratch: Path) -> None:
    os.environ["MUCIL_CACHE_DIR"] = str(scratch / "cache")
    for title, suffix, size, channels, count in (
        ("144-megapixel PNGs with transparency", "png", (12_000, 12_000), 4, 6),
        ("48-megapixel JPEGs", "jpg", (8000, 6000), 3, 40),
    ):
        folder = scratch / suffix
        for number in range(count):
            (folder / f"class{number % 2}").mkdir(parents=True, exist_ok=True)
            picture(*size, channels, number).save(folder / f"class{number % 2}" / f"{number}.{suffix}")
        timed(f"Reading one of the {title}", READ_IMAGE, folder / "class0" / f"0.{suffix}")
        (scratch / "lists.json").write_text(json.dumps({"class0": ["red"], "class1": ["blue"]}))
        flags = ["--method=ridge_cbm", "--concepts", scratch / "lists.json"]
        timed(f"Learning {count} {title}", COMMAND, "learn", scratch / f"model_{suffix}", folder, *flags)


def growth(scratch: Path) -> None:
    for count, classes, concepts in ((300, 10, 50), (3000, 10, 50), (300, 100, 50), (300, 10, 500)):
        folder = scratch / f"{count}_{classes}_{concepts}"
        os.environ["MUCIL_CACHE_DIR"] = str(folder / "cache")
        for number in range(count):
            (folder / "photos" / f"class{number % classes}").mkdir(parents=True, exist_ok=True)
            picture(160, 120, 3, number).save(folder / "photos" / f"class{number % classes}" / f"{number}.jpg")
        random = np.random.RandomState(0)
        dealt = np.resize(random.permutation(concepts), (classes, max(5, concepts // classes)))
        lists = {f"class{it}": [f"mark {n}" for n in (*dealt[it], random.randint(concepts))] for it in range(classes)}
        (folder / "lists.json").write_text(json.dumps(lists))
        title = f"{count} photos, {classes} classes, {concepts} concepts"
        flags = ["--concepts", folder / "lists.json", "--config.image_encoder.size=112"]
        timed(f"learn, {title}", COMMAND, "learn", folder / "model", folder / "photos", *flags)
        timed(f"predict, {title}", COMMAND, "predict", folder / "model", folder / "photos", "--format=csv")


if __name__ == "__main__":
    measures = {measure.__name__: measure for measure in (refusals, photos, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    with tempfile.TemporaryDirectory() as temporary:
        measures[parser.parse_args().measure](Path(temporary))
