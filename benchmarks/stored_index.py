"""Measures the recall of a model's stored index, by which `explain` finds the nearest photos, against the exact search.

python benchmarks/neighbours.py prepare DATA FOLDER                  keeps the features of DATA's training photos
python benchmarks/stored_index.py FOLDER --photos 50000 --test DATA  asks with 1,000 photos of DATA's `test`
python benchmarks/stored_index.py FOLDER --photos 50000              holds 1,000 of the photos out, to choose settings

The records are stored a class at a time, as a lesson of class folders leaves them, or with `--shuffled` in any order.
Beyond the number of real photos they are SYNTHETIC, as in `neighbours.py`, and so are those of `--burst`.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from neighbours import QUERIES, collection, in_bursts

from mucil_jax.encoders.kinds import POOLED
from mucil_jax.files.listing import unlabelled
from mucil_jax.model import neighbours
from mucil_jax.model.block import Block
from mucil_jax.model.components import Components
from mucil_jax.model.records import Record
from mucil_jax.model.rows import Rows, parts, selected
from mucil_jax.model.settings import given_settings, model_config
from mucil_jax.model.shards import Records
from mucil_jax.model.stored_index import StoredIndex
from mucil_jax.runtime.shared_files import SharedFiles

NEAREST = 3


def encoded(data: Path, size: int, count: int) -> np.ndarray:
    """Returns the pooled features of some test photos."""
    paths = np.random.RandomState(0).permutation(np.array(sorted(data.glob("test/*/*"))))[:count]
    settings = {"method": "region_votes", "image_encoder.name": "facebook/dinov2-small", "image_encoder.size": size}
    store = Components.of(model_config(given_settings(settings), None), None).encoders.frozen().store
    images = [photo.image for photo in unlabelled(list(paths))]
    return store.read(POOLED, images, store.digests(images))


def stored(pooled: Rows, folder: Path) -> StoredIndex:
    """Saves a record for each row, whose digest is its position, and indexes them."""
    shared = SharedFiles(folder)
    entries = []
    for rows, part in parts(pooled):
        own = [Record(digest=str(it), features="") for it in range(rows.start, rows.stop)]
        entries += Records.of(own, {"pooled": part}).save(shared)
    records = Records.open(entries, shared)
    start = time.process_time()
    blocks = [Block.open(it, shared) for it in StoredIndex(records).save(shared, Records())]
    size = sum(file.path.stat().st_size for it in blocks for file in it.files.values())
    print(
        f"{len(records):,} records, {len(blocks)} blocks ({sum(it.is_crowded for it in blocks)} crowded), "
        f"{size / 1e6:.1f} MB, built in {time.process_time() - start:.1f} s of CPU.",
        flush=True,
    )
    return StoredIndex(records, blocks)


def report(index: StoredIndex, queries: np.ndarray, exact: neighbours.Found) -> None:
    start = time.process_time()
    found = [index.nearest(query, NEAREST) for query in queries]
    seconds = (time.process_time() - start) / len(queries)
    rows = np.array([[int(record.digest) for record, _ in own] for own in found])
    loss = np.array([[distance for _, distance in own] for own in found]) - exact.distances
    is_found = (exact.rows[:, :, None] == rows[:, None]).any(axis=2)
    print(
        f"{len(queries):,} queries of {seconds:.3f} s. Recall of the nearest: {is_found[:, 0].mean():.4f}, "
        f"and of three: {is_found.mean():.4f}. A similarity is at most {loss.max():.4f} too low.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=50_000)
    parser.add_argument("--test", type=Path, metavar="DATA")
    parser.add_argument("--size", type=int, default=56, help="in pixels, as it was for `prepare`")
    parser.add_argument("--queries", type=int, default=QUERIES)
    parser.add_argument("--burst", type=int, help="turns half of the photos into bursts of so many frames")
    parser.add_argument("--shuffled", action="store_true")
    given = parser.parse_args()
    pooled, labels = collection(given.folder, given.photos)
    if given.burst:
        pooled, labels = in_bursts(pooled, labels, given.burst)
    rows = np.arange(len(labels))
    if given.test:
        queries = encoded(given.test, given.size, given.queries)
    else:
        held_out = np.random.RandomState(0).permutation(rows)[: given.queries]
        queries = pooled[held_out]
        rows = np.delete(rows, held_out)
    pooled = selected(pooled, rows if given.shuffled else rows[np.argsort(labels[rows], kind="stable")])
    exact = neighbours.nearest(neighbours.points_of(queries), neighbours.points_of(pooled), NEAREST)
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        report(stored(pooled, Path(name)), queries, exact)


if __name__ == "__main__":
    main()
