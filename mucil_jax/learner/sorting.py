"""`sort`: deciding on a folder for each photo: its class's, `uncertain`, or that of a group of no known class.

The photos are judged in rounds, so that memory does not grow with their number. After each round, those that cannot be
in a new group are placed. The rest wait on disk until the groups are known.
"""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import label_lists, sorted_names
from mucil_jax.files.inbox import Inbox
from mucil_jax.files.listing import PhotoList
from mucil_jax.files.photos import Pictures, listed
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.learner import batches, survey
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.filling import Filler
from mucil_jax.learner.memo import Notes
from mucil_jax.learner.new_groups import Group, Namer, describe
from mucil_jax.learner.outputs import Answer, Placement
from mucil_jax.learner.placing import Judged, Plan, all_classes
from mucil_jax.learner.survey import Survey
from mucil_jax.model import discovery, neighbours, novelty, presence
from mucil_jax.model.status import STATUSES
from mucil_jax.runtime import stores
from mucil_jax.runtime.disk_list import DiskList, in_order, in_parts
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.storage import user_path

OnAnswers = Callable[[Sequence[Answer]], object]

MOST_IN_A_ROUND = 50_000


def sort(
    answerer: Answerer,
    given: Pictures,
    out: Path | None,
    namer: Namer | None,
    link: bool,
    skip_damaged: bool,
    on_answers: OnAnswers | None = None,
) -> Sequence[Placement]:
    """Decides where each photo goes, and puts it there if there is a folder `out`."""
    paths = listed(given)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("Only files can be sorted. Give their paths.")
    if link and any(map(stores.is_address, paths)):
        raise InputError("A link cannot lead into an object store. Leave out ", Argument("link"), ".")
    folder = None if out is None else SortedFolder(out)
    inbox = Inbox(list(map(user_path, paths)), out)
    photos = inbox.photos
    judge = _Judge(answerer, photos, on_answers)
    classes = all_classes(answerer.model.known.classes, answerer.model.catalog.is_multi_label)
    if not folder:
        judged = DiskList[Judged]()
        for found in survey.in_rounds(answerer, photos, skip_damaged, MOST_IN_A_ROUND):
            judged.extend(photo for photo, _ in judge.judged(found))
        plan = Plan(sorted_names.class_folders(classes), len(photos))
        plan.name_groups(judge.groups(namer), (), (f"new-{it}" for it in itertools.count(1)))
        return DiskList(plan.placement(photo, *it) for photo in judged for it in plan.folders(photo))

    fingerprint = survey.fingerprint(answerer)
    with folder.writing(fingerprint), contextlib.ExitStack() as stack:

        @functools.cache
        def filler() -> Filler:
            """Nothing but verdicts is written before there is a photo to place."""
            stack.enter_context(folder.filling())
            plan = Plan(folder.class_folders(classes), len(photos))
            return Filler(folder, inbox, plan, link, answerer.model.catalog.is_multi_label)

        waiting = DiskList[Judged]()
        with folder.answers() as database:
            notes = Notes(database, "verdicts", fingerprint, most_bytes=math.inf)
            if notes.were_of_another:
                log.info("The model or a setting has changed since the last sort into %s. Answering afresh.", out)
            for found in survey.in_rounds(answerer, photos, skip_damaged, MOST_IN_A_ROUND, notes, folder.path):
                settled = DiskList[Judged]()
                for photo, may_be_grouped in judge.judged(found):
                    (waiting if may_be_grouped or len(photos) <= MOST_IN_A_ROUND else settled).append(photo)
                if settled:
                    filler().place(settled)
        groups = judge.groups(namer)
        filler().place(waiting, groups)
        return DiskList(it for _, it in in_order(filler().finish(), key=lambda it: it[0]))


class _Judge:
    """Decides which verdicts to trust, a round at a time, and at the end finds the new groups."""

    def __init__(self, answerer: Answerer, photos: PhotoList, on_answers: OnAnswers | None) -> None:
        self._answerer = answerer
        self._photos = photos
        self._on_answers = on_answers
        self._familiarity = answerer.model.calibration.familiarity
        self._grouper = self._familiarity and discovery.Grouper(self._familiarity)

    @functools.cached_property
    def _meter(self) -> novelty.Meter:
        assert self._familiarity
        archive = self._answerer.revision.saved.archive
        learned = None
        if archive.is_complete:
            labels = presence.one_label_each(archive.records, self._answerer.model.catalog)
            learned = novelty.Learned(neighbours.pooled_of(archive.records), labels)
        return novelty.Meter(self._familiarity, learned, len(self._photos))

    def judged(self, found: Survey) -> Iterator[tuple[Judged, bool]]:
        """Yields each photo of a round, and whether it may end in a new group."""
        count = len(found.rows)
        if self._on_answers:
            for part in in_parts(range(count), batches.IMAGES_AT_ONCE):
                self._on_answers(list(map(found.answer, part)))
        is_trusted, may_be_grouped = self._trust(found) if self._grouper else np.zeros((2, count), bool)
        known = self._answerer.model.known.classes
        for at, row in enumerate(found.rows.tolist()):
            classes = [known[it] for it in found.present(at)] or [label_lists.NO_CLASS]
            photo = Judged(row, found.photos.path(at), found.digest(at), classes, bool(is_trusted[at]))
            yield photo, may_be_grouped[at]

    def _trust(self, found: Survey) -> tuple[np.ndarray, np.ndarray]:
        assert self._grouper
        model = self._answerer.model
        labels = np.array(found.labels)
        if model.catalog.is_multi_label:
            labels[[not found.present(at) for at in range(len(labels))]] = len(model.known.classes)
        measured = self._meter.measure(found.pooled, np.where(found.is_sure, labels, novelty.UNSURE))
        # A photo that is unfamiliar alone is trusted if its neighbours are familiar.
        is_trusted = (found.status == STATUSES.index("ok")) | (found.is_sure & (measured.plain <= 0))
        if aside := model.calibration.aside:  # That class's folder gets only what the miss rate allows.
            is_of_it = found.labels == list(model.catalog.classes).index(aside.class_id)
            is_trusted = np.where(is_of_it, found.set_aside, is_trusted)
        return is_trusted, self._grouper.add(found.rows, found.pooled, measured)

    def groups(self, namer: Namer | None) -> list[Group]:
        """Finds and describes the new groups, after the last round."""
        if not self._grouper:
            log.warning("The model has too few photos to be sure of any, or to tell new classes. Teach it more.")
            return []
        vars(self).pop("_meter", None)  # It may hold a large index.
        groups = []
        found = self._grouper.groups()
        with progress("Describing new groups", len(found)) as advance:
            for members in found:
                groups.append(describe(self._answerer, members, self._photos, namer))
                advance()
        return groups
