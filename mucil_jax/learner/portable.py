"""A copy of a revision for a cluster's workers, which may not have the model's folder."""

from pathlib import Path

import numpy as np

from mucil_jax.model.folder import Revision
from mucil_jax.model.model import Archive
from mucil_jax.model.saving import SavedModel
from mucil_jax.model.shards import Records
from mucil_jax.runtime.shared_files import SharedFiles


def for_answers(revision: Revision, with_boxes: bool) -> Revision:
    """Returns what answering needs, in memory: the model, and if asked the records with boxes for a second look."""
    nowhere = Path()
    saved = SavedModel(revision.saved.model, nowhere, nowhere, None, SharedFiles(nowhere))
    if with_boxes:
        records = revision.saved.archive.records
        saved.archive = Archive(records=Records.of(records.take(np.flatnonzero(records.index.has_boxes))))
    return Revision(revision.number, saved)
