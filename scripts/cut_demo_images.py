"""Cuts the demo's photos from Fashion-MNIST: the first 120 training and 80 test images of each class.

apt-get install dataset-fashion-mnist
python scripts/cut_demo_images.py /usr/share/datasets/fashion-mnist mucil_jax/resources/demo
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image


def sheet(source: Path, prefix: str, per_class: int) -> Image.Image:
    """Returns one image that has a column of 28 x 28 photos for each class."""
    labels = np.frombuffer(
        gzip.decompress((source / f"{prefix}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8
    )
    pixels = gzip.decompress((source / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    photos = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
    return Image.fromarray(np.hstack([np.vstack(list(photos[labels == label][:per_class])) for label in range(10)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="the folder with Fashion-MNIST's four .gz files")
    parser.add_argument("target", type=Path, help="where train.png and test.png go")
    arguments = parser.parse_args()
    sheet(arguments.source, "train", 120).save(arguments.target / "train.png", optimize=True)
    sheet(arguments.source, "t10k", 80).save(arguments.target / "test.png", optimize=True)
