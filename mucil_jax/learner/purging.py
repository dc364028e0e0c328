"""`edit(purge=True)`: deleting what is left of the images that a model has dropped."""

from mucil_jax.encoders import cache
from mucil_jax.errors import ResourceError
from mucil_jax.model import events
from mucil_jax.model.folder import ModelFolder
from mucil_jax.model.model import Archive
from mucil_jax.runtime.progress import log


def purge(folder: ModelFolder) -> events.Purged:
    """Deletes all revisions but the current one, and the cached features of the images that it does not have.

    The cache comes first, so that a purge that was killed can be repeated.
    """
    current = folder.read(lambda revision: revision.saved)
    model = folder.with_archive(current)
    identities = _identities(model.archive)
    others = 0
    for saved in folder.other_revisions():
        identities |= _identities(saved.archive)
        others += 1
    purged = events.Purged(revisions=others)
    try:
        cache.evict(identities - {key for record in model.archive.records for key in record.identities()})
        if not current.has_corrections:  # They are known only from the history's paths, which are about to go.
            folder.commit(model, [purged])
        folder.purge()
    except (OSError, ResourceError) as error:
        raise ResourceError("The edit is saved, but the purge is not complete, so purge again. ", error) from error
    if model.archive.dropped and model.state.info.get("ignored"):
        log.warning(
            "The rules for what is ignored keep averages of the photos that they were made from, dropped ones too. "
            "Only a new model is free of that."
        )
    return purged


def _identities(archive: Archive) -> set[str]:
    learned = {key for record in archive.records for key in record.identities()}
    return learned.union(*(it.identities for it in archive.dropped))
