"""Measures the CPU time, the peak memory and the bytes written of commands on very many photos. Linux only.

    python benchmarks/streaming.py WORK --model MODEL --photos FOLDER --count 10000    # real photos
    python benchmarks/streaming.py WORK --count 1000000                                # synthetic

Synthetic photos are files of two pixels, a thousand to a folder. Nothing decodes or encodes them: a stand-in makes
features of DINOv2-small's size from their bytes, around 100 known classes and 3 new ones. The model is a `ridge_cbm`.
All the rest is the product, run as a command. Each command is then repeated, with nothing left to write.

These further `--commands` are for synthetic photos, and write CSV:

    resumed   is killed halfway, and then goes on
    moved     is repeated once all the photos have other paths
    bursts    has `--bursts`, with three frames to each; the stand-in makes their times
    store     reads `s3://` addresses, for which the stand-in is PyArrow's local file system
    damaged   has `--skip-damaged`, on copies of which every other one is empty
    xmp       has `--xmp`, on copies

`learn` teaches a new model all the synthetic photos in one lesson. Each folder gets a class that says nothing of them.
`votes` is that lesson for the default method, with the 16 patches of 56 pixels. SigLIP really looks at its few photos.
"""

import argparse
import datetime
import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

KNOWN = 100
CLASSES = 103
HEADER = b"P6 2 1 255\n"
FLAGS = {"bursts": ["--bursts"], "damaged": ["--skip-damaged"], "xmp": ["--xmp"]}
SETTINGS = ["--config.method=ridge_cbm", "--config.options.width=1000", "--config.image_encoder.size=14"]
LESSONS = {"learn": SETTINGS, "votes": ["--config.image_encoder.size=56"]}
FORMS = ("csv", "jsonl", "parquet")


def stand_in() -> None:
    """Replaces all that decodes or encodes a photo."""
    from mucil_jax.encoders.details import DETAILS
    from mucil_jax.encoders.quick import QuickStore
    from mucil_jax.encoders.store import FeatureStore
    from mucil_jax.errors import InputError
    from mucil_jax.files import capture_times, contents
    from mucil_jax.files.conversions import Conversion
    from mucil_jax.files.images import ArrayImage, EncodedImage
    from mucil_jax.runtime import stores

    really_encode = FeatureStore._encode
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLASSES, 2, 384), np.float32)
    noise = 0.7 * random.standard_normal((2, 1009, 2, 384), np.float32)
    patches = random.standard_normal((1013, 16, 384), np.float32)

    def with_patches(tokens: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        tokens = np.concatenate([tokens[:, :1], tokens[:, 1:] + patches[numbers % len(patches)]], axis=1)
        return np.pad(tokens, [(0, 0), (0, 0), (0, DETAILS)], constant_values=1 / DETAILS)

    def encode(store: Any, images: Sequence[Any]) -> Iterator[np.ndarray]:
        if images and isinstance(images[0], ArrayImage):  # What SigLIP is shown.
            yield from really_encode(store, images)
            return
        for start in range(0, len(images), 128):
            numbers = np.array([int.from_bytes(it.read()[len(HEADER) :]) for it in images[start : start + 128]])
            tokens = centres[numbers % CLASSES] + noise[0, numbers % 1009] + noise[1, numbers // 7 % 997]
            yield (with_patches(tokens, numbers) if store.tokens.is_detailed else tokens).astype(np.float16)

    def digests(_: Any, images: Sequence[Any], is_hasty: bool = False) -> list[str | InputError]:
        each = ((it.name, it.read()) for it in images)
        return [hashlib.sha256(data).hexdigest() if data else InputError(f"{name} is empty.") for name, data in each]

    def capture(image: Any) -> capture_times.Capture:
        burst, frame = divmod(int.from_bytes(image.read()[len(HEADER) :]), 3)
        taken = datetime.datetime(2000, 1, 1) + datetime.timedelta(seconds=600 * burst + frame)
        return capture_times.Capture(taken, "Trail camera")

    def bucket(*_: Any) -> tuple[Any, str]:
        import pyarrow.fs

        return pyarrow.fs.LocalFileSystem(), os.environ["STAND_IN_BUCKET"]

    capture_times.of_image = capture
    stores._bucket = bucket
    FeatureStore._encode = QuickStore._encode = encode
    FeatureStore.digests_or_errors = digests
    EncodedImage.conversion = lambda _: Conversion((), None, False, False)
    contents.pixel_digest = lambda it: hashlib.sha256(b"pixels" + it.read()).hexdigest()


def write_photo(path: Path, number: int) -> None:
    path.write_bytes(HEADER + number.to_bytes(6))


def synthetic(work: Path, count: int) -> tuple[Path, list[Path]]:
    """Returns the model and the folders of photos, which are made once."""
    folders = [work / "synthetic" / f"camera{it:04d}" for it in range(count // 1000)]
    for at, folder in enumerate(folders):
        if not (folder / "IMG_0999.ppm").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(1000):
                write_photo(folder / f"IMG_{number:04d}.ppm", 1000 * at + number)
    if not (work / "model").exists():
        for label in range(KNOWN):
            (folder := work / "train" / f"class {label}").mkdir(parents=True, exist_ok=True)
            for number in range(20):
                write_photo(folder / f"{number}.ppm", label + CLASSES * (10**6 + 37 * number))
        (work / "concepts.csv").write_text(
            "class,concept\n" + "".join(f"class {it},mark {it}\n" for it in range(KNOWN))
        )
        run(work, ["learn", work / "model", work / "train", "--concepts", work / "concepts.csv", *SETTINGS], True)
    return work / "model", folders


def real(work: Path, source: Path, count: int) -> list[Path]:
    """Returns a folder of links to some photos, taken evenly from all."""
    folder = work / f"real{count}"
    if not folder.exists():
        files = sorted(it for it in source.absolute().rglob("*") if it.suffix.lower() in (".jpg", ".png"))
        folder.mkdir(parents=True)
        for at in np.linspace(0, len(files) - 1, count).round().astype(int):
            (folder / f"{at:06d}{files[at].suffix}").symlink_to(files[at])
    return [folder]


def photos_for(name: str, folders: Sequence[Path], out: Path) -> Sequence[object]:
    """Returns what a command is given for some folders of photos. Any copies or links are made in `out`."""
    if name == "store":
        return [f"s3://bucket/{it.name}" for it in folders]
    if name not in ("moved", *LESSONS, "damaged", "xmp"):
        return folders
    (photos := out / "photos").mkdir(parents=True)
    for number, folder in enumerate(folders):
        if name in ("moved", *LESSONS):
            (place := photos / f"class {number % KNOWN}" if name in LESSONS else photos).mkdir(exist_ok=True)
            (place / folder.name).symlink_to(folder)
            continue
        (photos / folder.name).mkdir()
        for at, file in enumerate(sorted(folder.iterdir())):
            (photos / folder.name / file.name).write_bytes(b"" if name == "damaged" and at % 2 else file.read_bytes())
    return [photos]


def start(work: Path, arguments: Sequence[object], is_synthetic: bool) -> subprocess.Popen:
    """Starts `mucil`."""
    command = (
        [__file__, "--stand-in"] if is_synthetic else ["-c", "from mucil_jax.cli.commands import main; exit(main())"]
    )
    own = {"MUCIL_CACHE_DIR": str(work / "cache"), "STAND_IN_BUCKET": str(work / "synthetic")} if is_synthetic else {}
    with (work / "log.txt").open("a") as log:
        return subprocess.Popen(
            [sys.executable, *command, *map(str, arguments)], stdout=log, stderr=log, env=os.environ | own
        )


def kill_at(rows: int, file: Path, process: subprocess.Popen) -> None:
    """Kills a run once its file has some rows."""
    read = 0
    while rows > 0 and process.poll() is None:
        time.sleep(0.2)
        if file.exists():
            with file.open("rb") as stream:
                stream.seek(read)
                rows -= stream.read().count(b"\n")
                read = stream.tell()
    process.kill()
    process.wait()


def run(work: Path, arguments: Sequence[object], is_synthetic: bool) -> str:
    """Runs `mucil`, and returns its figures."""
    _, status, usage = os.wait4(start(work, arguments, is_synthetic).pid, 0)
    if status:
        sys.exit(f"It failed: see {work / 'log.txt'}.")
    seconds = usage.ru_utime + usage.ru_stime
    return (
        f"{seconds:.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e9:.3f} GB, {usage.ru_oublock * 512 / 1e6:.1f} MB written"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path, help="a folder for the inputs and outputs")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    names = (*FORMS, "sort", "next", *LESSONS, "resumed", "moved", "store", *FLAGS)
    parser.add_argument("--commands", nargs="+", default=["csv", "sort"], choices=names)
    parser.add_argument("--once", action="store_true", help="do not repeat each command")
    given = parser.parse_args()
    work = given.work.absolute()
    is_synthetic = given.photos is None
    model, folders = (
        synthetic(work, given.count) if is_synthetic else (given.model, real(work, given.photos, given.count))
    )
    for name in given.commands:
        out = work / "out" / f"{name}{given.count}"
        shutil.rmtree(out, ignore_errors=True)
        file = out / f"answers.{name if name in FORMS else 'csv'}"
        photos = photos_for(name, folders, out)
        arguments = {
            "sort": ["sort", model, *folders, "--out", out, "--link"],
            "next": ["next", model, *folders],
        }.get(name, ["predict", model, *photos, "--out", file, *FLAGS.get(name, ())])
        if name in LESSONS:
            arguments = ["learn", out / "model", *photos, "--concepts", work / "concepts.csv", *LESSONS[name]]
            shutil.rmtree(work / "cache" / "tokens", ignore_errors=True)
        if name == "resumed":
            kill_at(given.count // 2, file, start(work, arguments, is_synthetic))
        for title in (name, f"{name} again")[: 1 if name == "next" or given.once else 2]:
            if title == "moved again":
                arguments[2] = (out / "photos").rename(out / "elsewhere")
            kind = "synthetic" if is_synthetic else "real"
            print(f"{given.count:,} {kind} photos, {title}: {run(work, arguments, is_synthetic)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--stand-in"]:
        from mucil_jax.cli import commands

        stand_in()
        sys.exit(commands.main(sys.argv[2:]))
    main()
