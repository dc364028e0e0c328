"""The second look: encoding parts of a photo from its full-size file, and letting their regions vote too.

It happens only while answering. The votes are fitted on whole photos, so a model keeps nothing more for it, and it can
be switched at any time. `look_trial.py` finds out whether it helps.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.encoders.details import Detailed
from mucil_jax.encoders.protocols import ImageEncoder, view_of_size
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.errors import Argument, Fix, InputError, Setting, UnsupportedError
from mucil_jax.files import cuts
from mucil_jax.files.cuts import Cut, Size, Window
from mucil_jax.files.images import ImageSource, upright_size
from mucil_jax.files.photos import Photo
from mucil_jax.learner import joining
from mucil_jax.learner.given_boxes import AnyBoxes, Edges, GivenBoxes
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.grounded.memory import key_of
from mucil_jax.methods.protocol import Method
from mucil_jax.methods.votes import closer
from mucil_jax.methods.votes.regions import REGIONS, Summaries
from mucil_jax.methods.votes.voting import Classifier
from mucil_jax.model.folder import Revision
from mucil_jax.model.model import Model
from mucil_jax.model.records import Record

_ROUGH = 0.25  # Of the photo's shorter side: the least window around a region, whose box is a few patches wide.


class Looks(NamedTuple):
    """The closer looks at one photo.

    Attributes:
        windows: What was cut out of it.
        views: What the encoder saw of the whole photo, and then of each window.
        tokens: Each window's, if they were asked for.
    """

    windows: Sequence[Window]
    views: closer.Views
    tokens: Detailed | None


def check(method: Method, name: str, second_look: str | None, boxes: AnyBoxes | None, choices: Sequence[str]) -> None:
    """Raises unless the arguments `second_look` and `boxes` suit each other, and the method, which is called `name`."""
    if second_look is not None and second_look not in choices:
        raise InputError(Argument("second_look"), f" must be one of {', '.join(choices)}, not {second_look!r}.")
    if second_look == "off" and boxes is not None:
        raise InputError(
            Argument("boxes"), " says where to take a second look, and ", Argument("second_look"), " is off. Give one."
        )
    if (second_look == "on" or boxes is not None) and not isinstance(method, Voting):
        fix = Fix("Learn a new model with ", Setting("method", "region_votes"), ".")
        raise UnsupportedError(f"{name} cannot take a second look, nor use boxes.", fix)


def empty_labels(model: Model) -> list[int]:
    """Returns the classes that mean that nothing is there."""
    empty = joining.empty_classes(model.known.classes, model.aside_class)
    return [label for label, name in enumerate(model.known.classes) if name in empty]


def recorded_boxes(record: Record) -> list[Edges]:
    """Returns a learned photo's boxes, the largest first."""
    edges = [(it.left, it.top, it.right, it.bottom) for it in record.boxes]
    return sorted(edges, key=lambda it: -(it[2] - it[0]) * (it[3] - it[1]))


def own_windows(
    size: Size, summary: np.ndarray, classifier: Classifier, empty: Sequence[int], encoder: ImageEncoder
) -> list[Window]:
    """Chooses where to look without boxes: at all of a very wide photo, or else at its evidence if that is small."""
    if tiles := cuts.tiles(size):
        return tiles
    view = np.reshape(view_of_size(encoder, size), (2, 2))
    box = view[0] + closer.strongest_box(classifier, summary, empty).reshape(2, 2) * (view[1] - view[0])
    return cuts.around([box.ravel().tolist()], size, least=_ROUGH)


def look(
    store: FeatureStore,
    images: Sequence[ImageSource],
    summaries: Summaries,
    windows: Sequence[Sequence[Window]],
    with_tokens: bool = False,
) -> tuple[Summaries, list[Looks | None]]:
    """Encodes each photo's windows. Returns the summaries with their regions joined in, and each photo's looks."""
    parts = [Cut(image, window) for image, own in zip(images, windows, strict=True) for window in own]
    looks: list[Looks | None] = [None] * len(images)
    if not parts:
        return summaries, looks
    keys = [""] * len(parts)  # A window's features are never cached.
    tokens, found = (
        store.read_with_tokens(REGIONS, parts, keys) if with_tokens else (None, store.read(REGIONS, parts, keys))
    )
    summaries = summaries.copy()
    ends = itertools.accumulate(map(len, windows))
    for row, (image, own, end) in enumerate(zip(images, windows, ends, strict=True)):
        if own:
            rows = slice(end - len(own), end)
            views = np.array([_view(store.encoder, it) for it in [(0, 0, *upright_size(image)), *own]])
            summaries[row] = closer.joined(np.concatenate([summaries[[row]], found[rows]]), views)
            looks[row] = Looks(own, views, None if tokens is None else tokens[rows])
    return summaries, looks


def _view(encoder: ImageEncoder, window: Window) -> np.ndarray:
    left, top, right, bottom = window
    return np.add(view_of_size(encoder, (right - left, bottom - top)), [left, top] * 2)


@dataclasses.dataclass(frozen=True)
class Plan:
    """Where one call looks again.

    Attributes:
        revision: The model that answers.
        is_on: Whether it looks at the large photos that `given` does not name.
        given: The call's boxes, which are always looked at.
    """

    revision: Revision
    is_on: bool
    given: GivenBoxes | None = None

    def _recorded(self, digest: str) -> list[Edges]:
        records = self.revision.saved.archive.records
        (row,) = records.index.rows_of([key_of(digest)])
        return recorded_boxes(records[row]) if row >= 0 and records.index.has_boxes[row] else []

    def windows(
        self, photo: Photo, digest: str, boxes: Sequence[Edges] | None, summary: np.ndarray, encoder: ImageEncoder
    ) -> list[Window]:
        """Chooses a photo's windows: around its given `boxes`, else around those in its record, else by itself."""
        if boxes is not None:
            return cuts.around(boxes, upright_size(photo.image)) if boxes else []
        if not (self.is_on and cuts.is_large(size := upright_size(photo.image))):
            return []
        if recorded := self._recorded(digest):
            return cuts.around(recorded, size)
        model = self.revision.saved.model
        return own_windows(size, summary, Classifier.of(model.state.model), empty_labels(model), encoder)
