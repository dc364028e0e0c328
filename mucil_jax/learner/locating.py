"""Finding the record of a photo that a person names: by its content, or by its path if the file is gone."""

from pathlib import Path

from mucil_jax.encoders.cache import features_digest
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.errors import ImageName, InputError, NotFoundError, UnsupportedError, listing
from mucil_jax.files.images import pixel_digest
from mucil_jax.files.photos import Photo
from mucil_jax.learner.draft import Draft
from mucil_jax.model.components import Components


def is_at_hand(photo: Photo) -> bool:
    """Tells whether a photo can be read: it is in memory, or its file is still there."""
    return not photo.path or Path(photo.path).is_file()


class RecordFinder:
    """Finds photos among the learned records of a draft.

    Attributes:
        records: The record at each position.
    """

    def __init__(self, draft: Draft, components: Components) -> None:
        self.records = draft.at_positions
        self._draft = draft
        self._obstacle = draft.refit_obstacle(components)
        self._encoders = components.encoders.frozen()
        self._dropped = {key for it in draft.dropped for key in it.identities}

    def _with(self, identity: str) -> int | None:
        return max(self._draft.staying(self.records.index.with_identities([identity]).get(identity, ())), default=None)

    def _at_path(self, photo: Photo) -> list[int]:
        return self._draft.staying(self.records.at_paths([photo.place]).get(photo.place, ())) if photo.path else []

    def position(self, photo: Photo) -> int:
        """Returns the position of a photo that is to be unlearned, or raises."""
        if self._obstacle:
            raise UnsupportedError(f"This model cannot unlearn an image: {self._obstacle}. Learn a new model instead.")
        if (position := self.by_content(photo)) is not None:
            return position
        at_its_path = self._at_path(photo)
        if at_its_path and is_at_hand(photo):
            raise InputError(
                ImageName(photo.path), " is not the image that was learned there. Move it away to mean the old one."
            )
        if len(at_its_path) > 1:
            raise InputError(
                "The model has learned several images from ", ImageName(photo.place), ". Give a copy of the one meant."
            )
        if not at_its_path:
            paths = (it.path for it in self._draft.records if it.path) if photo.path else ()
            namesakes = list(dict.fromkeys(it for it in paths if Path(it).name == Path(photo.path).name))
            hint = f" It has {listing(namesakes, 3)}." if namesakes else ""
            name = ImageName(photo.path) if photo.path else "that image"
            raise NotFoundError("The model has not learned ", name, f".{hint}")
        return at_its_path[0]

    def is_dropped(self, photo: Photo) -> bool:
        """Tells whether a photo has been forgotten or removed. One whose file is gone cannot be known again."""
        if not (self._dropped and is_at_hand(photo)):
            return False
        digest = photo.image.digest()
        return self._with(digest) is None and not self._dropped.isdisjoint([digest, pixel_digest(photo.image)])

    def by_content(self, photo: Photo) -> int | None:
        """Returns the position of the record of this photo, or of a copy that was saved in another way."""
        if not is_at_hand(photo):
            return None
        digest = photo.image.digest()
        if (position := self._with(digest)) is not None:
            return position
        (pooled,) = self._encoders.store.read(POOLED, [photo.image], [digest])
        found = map(self._with, [features_digest(pooled), pixel_digest(photo.image)])
        return next((it for it in found if it is not None), None)

    def has_path(self, photo: Photo) -> bool:
        """Tells whether a learned photo was last seen at this one's path."""
        return bool(self._at_path(photo))
