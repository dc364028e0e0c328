"""What a trained model holds. It is never changed: learning and editing return a new one."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from mucil_jax.config.schema import Config
from mucil_jax.encoders.pair import Versions
from mucil_jax.encoders.weights import Params
from mucil_jax.methods.closed_form.ridge import Sums
from mucil_jax.methods.protocol import Known, State
from mucil_jax.model.adaptation import Adaptation
from mucil_jax.model.block import Block
from mucil_jax.model.catalog import Catalog
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.looking import SecondLook
from mucil_jax.model.miss_rate import Aside
from mucil_jax.model.records import Dropped
from mucil_jax.model.shards import Records
from mucil_jax.nn.outputs import Head


@dataclasses.dataclass(frozen=True)
class Tally:
    """Counts of right and wrong answers.

    Attributes:
        basis: Which images were scored, or why none were, in words.
        counts: Rows of [true class, predicted class, images]. They hold class ids, which outlast a renaming.
        left_out: For each reason why images were not scored, how many.
        by_class: For a multi-label model, in place of `counts`: rows of a class's id, the images in which it was found,
            missed, wrongly found and rightly not found, and its average precision or None.
        all_right: Likewise, the images in which every class was right, and all that were scored.
    """

    basis: str
    counts: Sequence[Sequence[int]] = ()
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)
    by_class: Sequence[Sequence[Any]] = ()
    all_right: Sequence[int] = (0, 0)

    @classmethod
    def of(cls, basis: str, true: Iterable[int], predicted: Iterable[int], left_out: Mapping[str, int]) -> Self:
        """Counts the pairs of true and predicted class ids."""
        pairs = collections.Counter(zip(true, predicted, strict=True))
        counts = [[int(own), int(answer), count] for (own, answer), count in sorted(pairs.items())]
        return cls(basis, counts, {reason: int(count) for reason, count in left_out.items() if count})

    @property
    def accuracy(self) -> float | None:
        """The share of the scored images that were answered rightly; None if there are none."""
        right, images = self.all_right
        right += sum(count for true, predicted, count in self.counts if true == predicted)
        images += sum(count for _, _, count in self.counts)
        return right / images if images else None


class Doubt(NamedTuple):
    """A class that a learned photo is said to show or to lack, and the held-out probability of the opposite."""

    digest: str
    class_id: int
    strength: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibration:
    """What held-out images showed about a model. The defaults are those of a benchmark's model.

    Attributes:
        tally: Its answers on them.
        scale: Class logits times this give calibrated probabilities.
        images: How many images the scale rests on.
        familiarity: Tells an unfamiliar image; None if too few images could be held out.
        sure_from: The probability from which an answer of each class is `ok`; None if it is the least for all.
        is_trusted: Whether its probabilities may be relied on. A benchmark's are its method's own.
        aside: The class that it sets aside, with what gives the threshold; None if there is none.
        probe: A benchmark's linear probe on the concept neurons, for interventions.
        shifts: In a multi-label model, what is added to each class's scaled logit before a sigmoid; else None.
        doubts: In a multi-label model, the labels that `review` lists.
    """

    tally: Tally = Tally("this is a benchmark's model, whose scores are in results.json")
    scale: float = 1.0
    images: int = 0
    familiarity: Familiarity | None = None
    sure_from: Sequence[float] | None = None
    is_trusted: bool = True
    aside: Aside | None = None
    probe: Head | None = None
    shifts: Sequence[float] | None = None
    doubts: Sequence[Doubt] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Archive:
    """What a model keeps of its images, for later lessons and edits. The defaults are those of a benchmark's model.

    Attributes:
        records: One for each learned image that was recorded.
        clicked: One for each image that was clicked on, but not learned. These have no features.
        keeps_records: Whether the images to come will be.
        is_complete: Whether `records` covers every image that the model has learned.
        dropped: The images that were forgotten, or removed with their class.
        blocks: Parts of a stored index. Saving keeps those that hold for `records`.
    """

    records: Records = dataclasses.field(default_factory=Records)
    clicked: Records = dataclasses.field(default_factory=Records)
    keeps_records: bool = True
    is_complete: bool = False
    dropped: tuple[Dropped, ...] = ()
    blocks: tuple[Block, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """A trained model: a learner's revision, or a benchmark's checkpoint.

    Attributes:
        config: Its settings.
        encoders: The name, revision and fingerprint of each pretrained encoder.
        tuned_encoder: The image encoder's tuned weights, such as adapters; None if it is used as it comes.
        adaptation: What came of `image_encoder.adapt`; None if that is not set.
        catalog: Its classes and concepts.
        known: The same as the method sees them, with their text anchors.
        state: What the method has learned.
        statistics: Sums over all its images, from which familiarity is fitted; None if they would miss some. Like the
            method's memory, only learning needs them, and only `SavedModel.whole` reads them.
        lessons: How many times the method has learned.
        steps: Its gradient steps so far.
        seconds: The time that the last lesson took.
        calibration: What held-out images showed.
        archive: What it keeps of its images.
        second_look: Whether it looks at large photos again, from closer.
    """

    config: Config
    encoders: Versions
    tuned_encoder: Params | None = None
    adaptation: Adaptation | None = None
    catalog: Catalog
    known: Known
    state: State
    statistics: Sums | None = None
    lessons: int
    steps: int
    seconds: float
    calibration: Calibration = Calibration()
    archive: Archive = dataclasses.field(default_factory=Archive)
    second_look: SecondLook = dataclasses.field(default_factory=SecondLook)

    @property
    def aside_class(self) -> str:
        """The name of the class that is set aside; "" for none."""
        return self.catalog.classes[self.calibration.aside.class_id] if self.calibration.aside else ""
