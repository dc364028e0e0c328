"""The unit of answering: a batch of photos, and what comes of it. Both can be sent to another process."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from mucil_jax.errors import MucilError
from mucil_jax.files.photos import Photo
from mucil_jax.learner import second_look
from mucil_jax.learner.given_boxes import Edges
from mucil_jax.learner.outputs import Answer
from mucil_jax.learner.reading import report_damaged
from mucil_jax.model.status import Verdict
from mucil_jax.nn.outputs import Prediction
from mucil_jax.runtime.progress import Progress, log

IMAGES_AT_ONCE = 128


class Encoded(NamedTuple):
    """What no lesson changes about a photo: its digest, its pooled features, and those that the method takes."""

    digest: str
    pooled: np.ndarray
    features: np.ndarray


class Batch(NamedTuple):
    """A few photos to answer for.

    Attributes:
        photos: The photos.
        boxes: Each one's given boxes, as `Answerer.start` returns them.
        wanted: A `Reading` of the `answers`, one that also has the `tokens`, or only a `Glance` with the `verdict`.
        digests: Each one's, if they have been checked already.
        known: For a verdict, what an earlier glance has found of each photo, if anything.
    """

    photos: Sequence[Photo]
    boxes: Sequence[Sequence[Edges] | None]
    wanted: Literal["answers", "tokens", "verdict"] = "answers"
    digests: Sequence[str] = ()
    known: Sequence[Encoded | None] = ()


class Reading(NamedTuple):
    """What the model makes of a few photos.

    `tokens` are those of the whole photos, if they were needed or asked for. `looks` has each photo's second look, if
    it had one.
    """

    photos: Sequence[Photo]
    digests: Sequence[str]
    pooled: np.ndarray
    prediction: Prediction
    answers: list[Answer]
    tokens: np.ndarray | None
    looks: Sequence[second_look.Looks | None]


class Glance(NamedTuple):
    """How sure the model is of a few photos, with nothing named or located."""

    encoded: Sequence[Encoded]
    verdict: Verdict


class Worked(NamedTuple):
    """What came of a batch.

    Attributes:
        rows: The positions in it of the photos that could be read. `reading` or `glance` is of those, if there are any.
        errors: By position, why each other photo could not.
        notices: What there is to tell of the photos.
    """

    rows: Sequence[int]
    errors: Mapping[int, MucilError]
    notices: Sequence[Progress]
    reading: Reading | None = None
    glance: Glance | None = None

    def report(self, skip_damaged: bool) -> None:
        """Gives the notices, and names the photos that could not be read: in an error, unless `skip_damaged`."""
        for it in self.notices:
            log.log(logging.WARNING if it.is_warning else logging.INFO, it.notice)
        report_damaged(list(self.errors.values()), skip_damaged)
