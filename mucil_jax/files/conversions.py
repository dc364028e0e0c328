"""A model's settings for reading images, and what reading with them does to one image's values."""

from typing import NamedTuple

from mucil_jax.errors import Fix, ImageName, Message, Setting
from mucil_jax.files.image_formats import unreadable
from mucil_jax.files.levels import Levels, Span, shared_levels


class ImageSettings(NamedTuple):
    """How a model reads images: the config keys of these names under `image_encoder`, which docs/files.md explains."""

    page: int = 0
    black_level: float = 0
    white_level: float = 0

    @property
    def is_plain(self) -> bool:
        """Whether each image of more than 8 bits is judged alone and only scaled, as in version 0.1.0."""
        return self.white_level < 0

    def levels(self, span: Span | None, image: ImageName) -> Levels | None:
        """Returns an image's black and white, or raises if it does not fit the model's."""
        if span is None or self.is_plain:
            return span.judged_alone() if span else None
        shared = Levels(self.black_level, self.white_level) if self.white_level else None
        if own := span.own_levels(shared):
            return own
        if shared and not span.fits(shared):
            needed = shared_levels([span])
            white = Setting("image_encoder.white_level", f"{max(needed.white, shared.white):.10g}")
            black = Message(" ", Setting("image_encoder.black_level", f"{needed.black:.10g}")) if needed.black else ""
            raise unreadable(
                image,
                f"its values run from {span.lowest:g} to {span.highest:g}, and this model reads {shared.black:g} as "
                f"black and {shared.white:g} as white.",
                Fix("Scale it to that range, or learn a new model with ", white, black, "."),
            )
        return shared or span.judged_alone()

    def judged_levels(self, span: Span | None) -> Levels | None:
        """Returns an image's black and white if they are unusual ones that are judged from its own values alone."""
        is_alone = span and (self.is_plain or not (self.white_level or span.own_levels(None)))
        return levels if span and is_alone and not (levels := span.judged_alone()).is_usual else None


NO_SETTINGS = ImageSettings()


class Conversion(NamedTuple):
    """What is done to an image's stored values as it is read.

    Attributes:
        steps: Names each step that the image's digest does not imply. Features are cached under the digest and these.
        judged_levels: Its black and white, if they were judged from its own values alone.
        has_damaged_profile: Whether it is taken as sRGB because its colour profile cannot be read.
        has_unheeded_tags: Whether a model that only scales it passes over tags that would change its picture.
    """

    steps: tuple[str, ...] = ()
    judged_levels: Levels | None = None
    has_damaged_profile: bool = False
    has_unheeded_tags: bool = False
