"""The boxes of `edit(ignore_boxes=...)`: checking them against their photos, and encoding those with and without."""

import math
import numbers
import os
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from mucil_jax.concepts.boxes import read_boxes
from mucil_jax.encoders.protocols import Box, view_in_file
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import Argument, ImageName, InputError
from mucil_jax.files.images import ArrayImage, pixel_digest
from mucil_jax.files.photos import Photo, Picture
from mucil_jax.files.pixels import full_size
from mucil_jax.learner.reading import one_read_by, readable
from mucil_jax.methods.votes.ignoring import Boxed
from mucil_jax.model.components import Components
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import progress
from mucil_jax.runtime.storage import user_path

Boxes = str | os.PathLike[str] | Iterable[tuple[Picture, float, float, float, float]]
Edges = Float[np.ndarray, "box 4"]

_OVERHANG = 1  # Pixels by which rounding may have put an edge outside its photo.
_RING = 0.25  # The width of the ring around a box, as a share of the box's shorter side.


def encoded(given: Boxes, components: Components) -> list[Boxed]:
    """Reads the `ignore_boxes` argument, and returns each of its photos as the method takes it."""
    rows = checked_rows(given, Argument("ignore_boxes"))
    if len(rows) > limits.BOXES_TO_IGNORE:
        raise InputError(f"That is more than the limit of {limits.BOXES_TO_IGNORE:,} boxes. A few are enough.")
    store = components.encoders.frozen().store
    photos = [one_read_by(components.config, row[0]) for row in rows]
    photos, digests = readable(store, photos, skip_damaged=False, may_skip=False)
    edges = np.array([row[1:] for row in rows], float)
    by_digest = dict(zip(digests, photos, strict=True))
    found = []
    with progress("Encoding the boxes", len(by_digest)) as advance:
        for digest, photo in by_digest.items():
            found.append(_boxed(photo, digest, edges[np.array(digests) == digest], store))
            advance(1)
    if all((it.inside > 0.5).all() for it in found):
        raise InputError("The boxes cover their whole photos. Draw them closely around what is to be ignored.")
    return found


def checked_rows(given: Boxes, argument: Argument) -> list[Sequence]:
    """Returns the rows of a table or a list, each an image and four numbers. Errors name the `argument`."""
    rows = read_boxes(user_path(given)) if isinstance(given, str | os.PathLike) else given
    listed = [tuple(row) if isinstance(row, Sequence) else () for row in rows] if isinstance(rows, Iterable) else []
    if not listed or any(len(row) != 5 for row in listed):
        raise InputError(
            argument,
            " must be a file, or a list of (image, left, top, right, bottom) with at least one entry.",
        )
    if odd := [it for row in listed for it in row[1:] if not (isinstance(it, numbers.Real) and math.isfinite(it))]:
        raise InputError(f"A box's edges must be numbers, not {odd[0]!r}.")
    return list(listed)


def _boxed(photo: Photo, digest: str, edges: Edges, store: FeatureStore) -> Boxed:
    picture = photo.image.load()
    view = view_in_file(store.encoder, picture)
    for box in edges.tolist():
        check(box, photo, full_size(picture), view)
    scale = np.tile(np.divide(picture.size, full_size(picture)), 2)  # A huge photo is scaled down as it is read.
    painted = ArrayImage(photo.image.name, blanked(picture, edges * scale))
    tokens = store.read(store.tokens, [photo.image, painted], [digest, painted.digest()])
    inside = shares_inside(edges, view, math.isqrt(tokens.shape[1] - 1))
    return Boxed(tokens[0], tokens[1], inside, identities=(digest, pixel_digest(photo.image)))


def check(box: Sequence[float], photo: Photo, size: tuple[int, int], view: Box) -> None:
    """Raises unless a box has an area, lies within its photo, and reaches into `view`."""
    if fault := _fault(box, size, view):
        shown = ", ".join(f"{edge:g}" for edge in box)
        raise InputError(f"The box ({shown}) in ", ImageName(photo.image.name), f" {fault}")


def _fault(box: Sequence[float], size: tuple[int, int], view: Box) -> str | None:
    """Says what is wrong with a box, and how to mend it; None if nothing is."""
    left, top, right, bottom = box
    if left > right or top > bottom:
        return "is inverted. Give left, top, right and bottom, from the top left corner, and no width or height."
    if left == right or top == bottom:
        return "is empty. Its right must lie beyond its left, and its bottom below its top."
    if min(box) >= 0 and max(box) <= 1:
        return "lies within one pixel of the corner. Give its edges in pixels, not as shares."
    if min(box) < -_OVERHANG or right > size[0] + _OVERHANG or bottom > size[1] + _OVERHANG:
        return f"reaches outside the photo, which has {size[0]} x {size[1]} pixels. Give pixels of the upright photo."
    if right <= view[0] or bottom <= view[1] or left >= view[2] or top >= view[3]:
        seen = f"x from {view[0]:g} to {view[2]:g} and y from {view[1]:g} to {view[3]:g}"
        return f"lies outside what the model sees of it, which is {seen}. Leave that box out."
    return None


def blanked(picture: Image.Image, edges: Edges) -> UInt8[np.ndarray, "height width 3"]:
    """Fills each box with the median colour of a ring around it. What lies in any box is no part of a ring."""
    pixels = np.array(picture.convert("RGB"))
    is_boxed: Bool[np.ndarray, "height width"] = np.zeros(pixels.shape[:2], bool)
    for box in edges:
        is_boxed[_area(box)] = True
    for box in edges:
        wider = _area(box, margin=max(1, _RING * min(box[2:] - box[:2])))
        ring = pixels[wider][~is_boxed[wider]]
        if not len(ring):  # Other boxes close it in.
            ring = pixels[~is_boxed | is_boxed.all()]
        pixels[_area(box)] = np.median(ring, axis=0)
    return pixels


def _area(box: np.ndarray, margin: float = 0) -> tuple[slice, slice]:
    """Returns the rows and the columns that a box touches."""
    left, top = np.maximum(np.floor(box[:2] - margin), 0).astype(int)
    right, bottom = np.ceil(box[2:] + margin).astype(int)
    return slice(top, bottom), slice(left, right)


def shares_inside(edges: Edges, view: Box, side: int) -> Float[np.ndarray, " patch"]:
    """Returns how much of each of `side` x `side` patches lies in a box. Where boxes overlap, that counts once."""
    corner = np.array(view[:2])
    on_grid = np.clip((edges.reshape(-1, 2, 2) - corner) / (view[2:] - corner) * side, 0, side)
    # All the edges and the patches' borders cut the view into cells, each wholly inside a box or wholly outside.
    xs, ys = (np.union1d(on_grid[..., axis], np.arange(side + 1)) for axis in (0, 1))
    is_inside = np.zeros((len(ys) - 1, len(xs) - 1), bool)
    for box in on_grid:
        is_inside[slice(*np.searchsorted(ys, box[:, 1])), slice(*np.searchsorted(xs, box[:, 0]))] = True
    across, down = ((cuts[:-1].astype(int) == np.arange(side)[:, None]) * np.diff(cuts) for cuts in (xs, ys))
    return (down @ is_inside @ across.T).ravel().astype(np.float32)
