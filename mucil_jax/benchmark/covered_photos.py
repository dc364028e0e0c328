"""Running the covering test on a model: painting over parts of test photos, and reading its concepts again."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.datasets.dataset import Parts
from mucil_jax.encoders.features import Features
from mucil_jax.evaluation import covering
from mucil_jax.files.images import ArrayImage
from mucil_jax.methods.abilities import Locating, Seeing
from mucil_jax.methods.protocol import Examples
from mucil_jax.model.model import Model
from mucil_jax.runtime import hosts, stopping
from mucil_jax.runtime.progress import progress

_PHOTOS_AT_ONCE = 16


class _Reading(NamedTuple):
    """What a model says of the head's concepts, with a row for each photo. None where the method cannot say."""

    scores: np.ndarray
    heights: np.ndarray | None
    seen: np.ndarray | None


class _Readings(NamedTuple):
    """The readings of the same photos with the head covered, with the control part covered, and as they are."""

    head: _Reading
    control: _Reading
    seen_in_plain: np.ndarray | None


def covering_test(model: Model, inputs: RunInputs, test: Examples[Features]) -> dict[str, Any] | None:
    """Returns the test's figures, or None unless the data set marks a head and the model has concepts of it."""
    parts = inputs.marked_parts
    if parts is None:
        return None
    columns = covering.head_concepts(model.known.concepts, parts)
    photos = test.select(covering.chosen_photos([image.name for image in test.features.images], parts))
    trials = covering.counted_trials(model.known.matrix[photos.labels][:, columns])
    answers = inputs.answers_on(photos) if isinstance(inputs.components.method, Seeing) else None
    ticked = np.zeros_like(trials) if answers is None else answers[:, columns] > 0
    if not (trials.any() or ticked.any()):
        return None
    head, control, seen_in_plain = _in_parts(_Reader(model, inputs, parts, columns).read, photos.features)

    def fallen(one: np.ndarray | None, other: np.ndarray | None) -> float | None:
        return None if one is None or other is None else covering.fallen_share(one, other, trials)

    def share_of_ticked(seen: np.ndarray | None) -> float | None:
        return float(seen[ticked].mean()) if seen is not None and ticked.any() else None

    return {
        "score": fallen(head.scores, control.scores),
        "map_height": fallen(head.heights, control.heights),
        "seen_plain": share_of_ticked(seen_in_plain),
        "seen_head_covered": share_of_ticked(head.seen),
        "photos": len(photos),
        "trials": int(trials.sum()),
        "ticked": None if answers is None else int(ticked.sum()),
        "control": parts.control,
    }


def _in_parts(read: Callable[[Features], _Readings], photos: Features) -> _Readings:
    """Reads all the photos, a few at a time, and joins the results. The hosts share each few."""

    def read_own(rows: np.ndarray) -> _Readings | None:
        stopping.check()
        return read(photos.select(rows)) if len(rows) else None

    rows = np.arange(len(photos))
    size = _PHOTOS_AT_ONCE * hosts.count()
    found: list[_Readings] = []
    with progress("Covering parts", len(photos)) as advance:
        for part in np.split(rows, rows[size::size]):
            own = part[np.array(hosts.share(len(part)), int)]
            found += filter(None, hosts.on_each(functools.partial(read_own, own)))
            advance(len(part))
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *found)


class _Reader:
    """Asks a model about the concepts in `columns`, in each way that its method offers."""

    def __init__(self, model: Model, inputs: RunInputs, parts: Parts, columns: np.ndarray) -> None:
        method = inputs.components.method
        state = model.state.model
        self._encoders = inputs.components.encoders
        self._parts = parts
        self._columns = columns
        self._predict = method.predictor(state, model.known)
        self._locate = method.concept_locator(state, model.known, None, None) if isinstance(method, Locating) else None
        self._find = method.concept_finder(state, columns.tolist()) if isinstance(method, Seeing) else None

    def read(self, photos: Features) -> _Readings:
        """Covers each photo in both ways, and reads the results."""
        heads = []
        controls = []
        for image in photos.images:
            photo = image.load()
            head, control = covering.boxes(self._parts.points[image.name], self._parts, photo.size)
            heads.append(ArrayImage(image.name, covering.covered(np.asarray(photo), head)))
            controls.append(ArrayImage(image.name, covering.covered(np.asarray(photo), control)))
        seen_in_plain = self._find(photos.tokens(range(len(photos)))).seen if self._find else None
        return _Readings(self._reading(heads), self._reading(controls), seen_in_plain)

    def _reading(self, images: list[ArrayImage]) -> _Reading:
        """Encodes the images once. The method's own input is computed from their tokens, as the cache's is."""
        features = self._encoders.read(images, {})
        tokens = features.tokens(range(len(images)))
        computed = np.asarray(features.kind.compute(tokens), np.float16)
        scores = self._predict(self._encoders.frozen().method_input(images, computed)).concept_scores
        maps = np.asarray(self._locate(tokens).concepts)[:, self._columns] if self._locate else None
        return _Reading(
            scores=np.asarray(scores)[:, self._columns],
            heights=None if maps is None else covering.heights(maps),
            seen=self._find(tokens).seen if self._find else None,
        )
