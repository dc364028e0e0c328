"""`sort`: deciding on a folder for each photo: its class's, `uncertain`, or that of a group of no known class."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.errors import Argument, InputError
from mucil_jax.files import sorted_names
from mucil_jax.files.inbox import Inbox
from mucil_jax.files.listing import PhotoList
from mucil_jax.files.photos import Pictures, listed
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.learner import batches, filling, survey
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.memo import Notes
from mucil_jax.learner.new_groups import Namer, describe
from mucil_jax.learner.outputs import Answer, Placement
from mucil_jax.learner.placing import Decision
from mucil_jax.learner.survey import Survey
from mucil_jax.model import discovery, neighbours, presence
from mucil_jax.model.status import STATUSES
from mucil_jax.runtime import stores
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.storage import user_path

OnAnswers = Callable[[Sequence[Answer]], object]


def sort(
    answerer: Answerer,
    given: Pictures,
    out: Path | None,
    namer: Namer | None,
    link: bool,
    skip_damaged: bool,
    on_answers: OnAnswers | None = None,
) -> list[Placement]:
    """Decides where each photo goes, and then puts it there if there is a folder `out`."""
    paths = listed(given)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("Only files can be sorted. Give their paths.")
    if link and any(map(stores.is_address, paths)):
        raise InputError("A link cannot lead into an object store. Leave out ", Argument("link"), ".")
    folder = None if out is None else SortedFolder(out)
    inbox = Inbox(list(map(user_path, paths)), out)
    photos = PhotoList(inbox.photos)
    if not folder:
        decision = _decide(answerer, survey.of(answerer, photos, skip_damaged), namer, on_answers)
        folder_of = sorted_names.class_folders(decision.all_classes)
        decision = decision.with_folders(folder_of, [None] * len(decision), None)
        return [decision.placement(row, *it) for row in range(len(decision)) for it in decision.folders(row)]
    fingerprint = survey.fingerprint(answerer)
    with folder.writing(fingerprint):
        with folder.answers() as database:
            notes = Notes(database, "verdicts", fingerprint, most_bytes=math.inf)
            if notes.were_of_another:
                log.info("The model or a setting has changed since the last sort into %s. Answering afresh.", out)
            found = survey.of(answerer, photos, skip_damaged, notes, folder.path)
        decision = _decide(answerer, found, namer, on_answers)
        with folder.filling():
            return filling.fill(folder, inbox, decision, link)


def _decide(answerer: Answerer, found: Survey, namer: Namer | None, on_answers: OnAnswers | None) -> Decision:
    rows = range(len(found.photos))
    if on_answers:
        for start in rows[:: batches.IMAGES_AT_ONCE]:
            on_answers(list(map(found.answer, rows[start : start + batches.IMAGES_AT_ONCE])))
    model = answerer.model
    familiarity = model.calibration.familiarity
    if familiarity is None:
        log.warning("The model has too few photos to be sure of any, or to tell new classes. Teach it more.")
        return Decision(found, np.zeros(len(rows), bool), [])
    labels = np.array(found.labels)
    if model.catalog.is_multi_label:
        labels[[not found.present(row) for row in rows]] = len(model.known.classes)
    sure = np.where(found.is_sure, labels, discovery.UNSURE)
    discovered = discovery.discover(found.pooled, sure, familiarity, _learned(answerer))
    # A photo that is unfamiliar alone is trusted if its neighbours are familiar.
    is_trusted = (found.status == STATUSES.index("ok")) | (found.is_sure & (discovered.novelty <= 0))
    if aside := model.calibration.aside:  # That class's folder gets only what the miss rate allows.
        is_of_it = found.labels == list(model.catalog.classes).index(aside.class_id)
        is_trusted = np.where(is_of_it, found.set_aside, is_trusted)
    groups = []
    with progress("Describing new groups", len(discovered.groups)) as advance:
        for members in discovered.groups:
            groups.append(describe(answerer, members.tolist(), found.photos.at(members), namer))
            advance()
    return Decision(found, is_trusted, groups)


def _learned(answerer: Answerer) -> discovery.Learned | None:
    archive = answerer.revision.saved.archive
    if not archive.is_complete:
        return None
    labels = presence.one_label_each(archive.records, answerer.model.catalog)
    return discovery.Learned(neighbours.pooled_of(archive.records), labels)
