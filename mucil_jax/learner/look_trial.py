"""The second look in a lesson: noting its boxes and its owner's choice, and trying it on held-out photos.

Under `auto` it is on if all the trials together show more right answers and a clear gain in probability. A lesson also
reports what a look at its boxes gains, whether they came apart or with COCO's or YOLO's labels. It does not decide by
that, since new photos may have none.
"""

import dataclasses
import typing
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mucil_jax.errors import Argument, UnsupportedError
from mucil_jax.files import cuts
from mucil_jax.learner import samples, second_look
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.given_boxes import AnyBoxes, Edges, GivenBoxes
from mucil_jax.learner.steps.calibrate import held_out_set
from mucil_jax.learner.steps.encode import Identified
from mucil_jax.learner.steps.solve import examples_of
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.votes.regions import Scene
from mucil_jax.methods.votes.voting import Classifier, class_logits
from mucil_jax.model import events, status
from mucil_jax.model.components import Components
from mucil_jax.model.labels import BoxLabel, Source
from mucil_jax.model.looking import Choice
from mucil_jax.model.model import Model
from mucil_jax.model.records import Record
from mucil_jax.model.shards import Records
from mucil_jax.runtime import blas
from mucil_jax.runtime.progress import progress

_MOST_TRIED = 200  # In one lesson.
_AT_ONCE = 16


def with_choice(draft: Draft, components: Components, choice: Choice | None, boxes: AnyBoxes | None = None) -> Draft:
    """Sets whether the model takes a second look, or raises if it can use neither that nor the lesson's `boxes`."""
    second_look.check(components.method, components.config.method, choice, boxes, choices=typing.get_args(Choice))
    if choice is None or choice == draft.second_look.choice:
        return draft
    setting = dataclasses.replace(draft.second_look, choice=choice)
    return dataclasses.replace(draft, second_look=setting).noting(
        events.SecondLookSet(choice=choice, is_on=setting.is_on)
    )


def checked_boxes(draft: Draft, photos: Sequence[Identified], given: GivenBoxes | None) -> dict[str, list[Edges]]:
    """Returns the given boxes of a lesson's photos by digest, or raises if they do not fit."""
    if given is None:
        return {}
    if draft.catalog.is_multi_label:
        raise UnsupportedError(
            "A multi-label model keeps a box under its class, and ",
            Argument("boxes"),
            " names none. Learn from COCO or YOLO labels, and give these boxes when you ask for answers.",
        )
    digests = [it.digest for it in photos]
    found = given.of([it.photo for it in photos], digests)
    return {digest: own for digest, own in zip(digests, found, strict=True) if own}


def with_boxes(draft: Draft, boxes: dict[str, list[Edges]], source: Source) -> Draft:
    """Gives the records of some photos, by digest, boxes around their class, in place of those that they had."""
    changes: dict[int, Record | None] = {}
    for position, record in draft.with_identities(boxes).items():
        own = boxes.get(record.digest, [])
        if own and own != [(it.left, it.top, it.right, it.bottom) for it in record.boxes]:
            labels = (
                BoxLabel(class_id=record.class_id, left=left, top=top, right=right, bottom=bottom, source=source)
                for left, top, right, bottom in own
            )
            changes[position] = dataclasses.replace(record, boxes=tuple(labels))
    known = sum(position < len(draft.old_records) for position in changes)
    return draft.amending(changes).noting(*[events.BoxesNoted(images=known)] * bool(known))


def tried(model: Model, draft: Draft, components: Components) -> tuple[Model, list[events.Event]]:
    """Tries the second look on the lesson's large photos, unless it is forced on or off, and says what came of that.

    Each photo is judged, and its windows are chosen, by votes that were fitted without its group. Only the looks that
    the model chooses itself decide, since new photos may come without boxes. Those at boxes are reported beside them.
    """
    setting = model.second_look
    if setting.choice != "auto" or not isinstance(components.method, Voting):
        return model, []
    sample = samples.to_score(draft.records, components)
    records = sample.records
    at_hand = records.by_position(sorted(records.find(draft.images).values()))
    large = {row: it for row, it in at_hand.items() if it.size and cuts.is_large(it.size)}
    if not large:
        return model, []
    before = {digest: it.boxes for digest, it in draft.old_records.known(it.digest for it in large.values()).items()}
    is_carried_over = draft.old is not None and model.state is draft.old.state
    whole = dataclasses.replace(draft.whole_old(), catalog=model.catalog) if is_carried_over else model
    images = held_out_set(whole, draft, sample)
    has_rivals = len(model.catalog.classes) > 1 or model.catalog.is_multi_label
    large = {row: it for row, it in large.items() if has_rivals and images.can_be_scored[row]}
    rows = _some({row: it for row, it in large.items() if it.digest not in before or not setting.images})
    boxed = _some({row: it for row, it in large.items() if it.boxes and it.boxes != before.get(it.digest)})
    if not (rows or boxed):
        nothing = events.SecondLookTried(is_on=False, images=0, right_without=0, right_with=0)
        return model, [] if setting.images else [nothing]

    learned = examples_of(records, draft, components, model.catalog)
    classifiers: dict[int, Classifier] = {}
    for fold, classifier in components.method.held_out_classifiers(whole.state, learned, images.groups):
        classifiers.update(dict.fromkeys(fold.tolist(), classifier))
        if classifiers.keys() >= {*rows, *boxed}:  # The other folds need no fit.
            break
    trial = _Trial(model, draft, records, components, classifiers)
    found: list[events.Event] = []
    if rows := [row for row in rows if row in classifiers]:
        setting = setting.with_trial(*trial.outcome(rows, at_boxes=False), images.groups[rows])
        found.append(
            events.SecondLookTried(
                is_on=setting.is_on,
                images=setting.images,
                right_without=setting.right_without,
                right_with=setting.right_with,
            )
        )
    if boxed := [row for row in boxed if row in classifiers]:
        without, with_boxes = trial.outcome(boxed, at_boxes=True)[0].sum(axis=1).tolist()
        found.append(events.BoxesTried(images=len(boxed), right_without=without, right_with=with_boxes))
    return dataclasses.replace(model, second_look=setting), found


def _some(records: dict[int, Record]) -> list[int]:
    """Picks the rows to try, by their digests, so that neither their order nor their class has a say."""
    return sorted(records, key=lambda row: records[row].digest)[:_MOST_TRIED]


@dataclasses.dataclass(frozen=True)
class _Trial:
    """Answers for some of a draft's records with and without a second look, each by the classifier for its row."""

    model: Model
    draft: Draft
    records: Records
    components: Components
    classifiers: dict[int, Classifier]

    def outcome(
        self, rows: list[int], at_boxes: bool
    ) -> tuple[Bool[np.ndarray, "2 image"], Float[np.ndarray, "2 image"]]:
        """Returns whether each answer is right, and the right one's probability: first without, and then with."""
        parts = []
        with progress("Trying the boxes" if at_boxes else "Trying a second look", len(rows)) as advance:
            for start in range(0, len(rows), _AT_ONCE):
                parts.append(self._logits(rows[start : start + _AT_ONCE], at_boxes))
                advance(parts[-1].shape[1])
        probabilities = status.probabilities_of(self.model.calibration, np.concatenate(parts, axis=1))
        records = self.records.take(rows)
        classes = list(self.model.catalog.classes)
        shown = np.array([np.isin(classes, it.class_ids) for it in records])
        if not self.model.catalog.is_multi_label:
            return probabilities.argmax(axis=2) == shown.argmax(axis=1), (probabilities * shown).sum(axis=2)
        absent = np.array([np.isin(classes, it.absent) for it in records])
        chances = np.where(shown, probabilities, np.where(absent, 1 - probabilities, 1))
        return chances.min(axis=2) >= status.PRESENT, chances.prod(axis=2)

    @blas.one_thread()
    def _logits(self, rows: Sequence[int], at_boxes: bool) -> Float[np.ndarray, "2 image class"]:
        store = self.components.encoders.frozen().store
        records = self.records.take(rows)
        classifiers = [self.classifiers[row] for row in rows]
        first = self.records.read("summary", rows)
        empty = second_look.empty_labels(self.model)
        sizes = [record.size for record in records if record.size]  # Only photos of a known size are tried.
        windows = [
            cuts.around(second_look.recorded_boxes(record), size)
            if at_boxes
            else second_look.own_windows(size, summary, classifier, empty, store.encoder)
            for record, size, summary, classifier in zip(records, sizes, first, classifiers, strict=True)
        ]
        second, _ = second_look.look(store, [self.draft.images[it.digest] for it in records], first, windows)
        pairs = zip(classifiers, np.stack([first, second], axis=1), strict=True)
        return np.stack([class_logits(it.log_votes(Scene.of(own, np.float64))) for it, own in pairs], axis=1)
