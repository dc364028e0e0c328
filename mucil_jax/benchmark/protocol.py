"""A data set cut for one run: its classes in learning order, split into experiences."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mucil_jax.benchmark import scenarios
from mucil_jax.benchmark.photo_concepts import read_for_images
from mucil_jax.concepts.lists import ConceptLists, PhotoAnswers, refuse_flat, warn_of_twins
from mucil_jax.concepts.reading import read_concept_file
from mucil_jax.config.schema import Config, DataConfig
from mucil_jax.datasets.dataset import Dataset, Parts, Split, joined
from mucil_jax.datasets.registry import DATASETS
from mucil_jax.errors import Call, ConfigError, Fix, InputError, Message, Setting, listing, suggest
from mucil_jax.files import names
from mucil_jax.files.images import ImageSource
from mucil_jax.files.text_tables import read_text_table
from mucil_jax.model.catalog import Catalog, require_lists
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """A data set as one run uses it. Labels number the classes in learning order.

    Each split is sorted by experience, and then by label. An experience is one lesson, unless the run is online.

    Attributes:
        classes: Class names.
        phrases: What the text encoder reads for each class.
        catalogs: The classes and concepts that are known in each experience.
        experiences: The labels that each experience has images of.
        domains: Each experience's domain. There are none unless the scenario is `domain`.
        domain_of: The domain of each image, by its name.
        lessons_each: How many lessons an experience has.
        dealt: For each training image, its lesson within its experience.
        train: The images to learn from.
        validation: Training images held out to choose settings on.
        test: The images that the scores come from.
        parts: Reads where objects' parts lie in the images, if the data set says.
        texts: Each image's text by its name, for a method that reads texts. An image without one is not there.
        photo_concepts: The labels of single photos in `data.photo_concepts`, if that is set.
        answers: Reads people's answers on single photos, if the data set has any.
    """

    classes: tuple[str, ...]
    phrases: tuple[str, ...]
    catalogs: tuple[Catalog, ...]
    experiences: tuple[range, ...]
    domains: tuple[str, ...]
    domain_of: Mapping[str, str]
    lessons_each: int
    dealt: np.ndarray
    train: Split
    validation: Split
    test: Split
    parts: Callable[[], Parts] | None
    texts: Mapping[str, str]
    photo_concepts: PhotoAnswers | None = None
    answers: Callable[[], PhotoAnswers] | None = None

    @property
    def catalog(self) -> Catalog:
        """All the classes and concepts. Those of an earlier experience are the first of them."""
        return self.catalogs[-1]

    @property
    def lessons(self) -> int:
        """How many lessons there are in all."""
        return len(self.experiences) * self.lessons_each

    @functools.cached_property
    def lesson_of(self) -> np.ndarray:
        """For each training image, the lesson that brings it."""
        return self.experience_of(self.train.images, self.train.labels) * self.lessons_each + self.dealt

    def experiences_begun(self, lessons: int) -> int:
        """Counts the experiences that the first `lessons` lessons belong to."""
        return math.ceil(lessons / self.lessons_each)

    def experience_of(self, images: Sequence[ImageSource], labels: np.ndarray) -> np.ndarray:
        """Returns the experience that each of these images belongs to."""
        if self.domains:
            return np.array([self.domains.index(self.domain_of[image.name]) for image in images], int)
        return np.searchsorted([classes.stop for classes in self.experiences], labels, side="right")


def load_benchmark(
    config: Config, allow_bare: bool = False, with_texts: bool = False, with_concepts: bool = True
) -> Benchmark:
    """Reads the config's data set, and cuts it into experiences.

    Args:
        config: The run's settings.
        allow_bare: Whether a class may have an empty list of concepts.
        with_texts: Whether to read each image's text, in place of each class's concepts.
        with_concepts: False reads no concepts even without texts.
    """
    data = config.data
    dataset = DATASETS[data.name](data)
    order = _class_order(dataset, data, config.seed)
    classes = tuple(dataset.classes[label] for label in order)
    domains = scenarios.domain_order(dataset, config)
    experiences = (range(len(classes)),) * len(domains) or scenarios.split_into_experiences(
        len(classes), config.num_experiences, config.first_classes
    )
    if data.modality != "both" and not with_texts:
        raise ConfigError(f"{config.method} reads no texts.", Fix("Leave ", Setting("data.modality"), " unset."))
    has_concepts = with_concepts and not with_texts
    lists, vocabulary = _lists(dataset, config, classes, allow_bare) if has_concepts else ([[] for _ in classes], [])
    parts = scenarios.by_domain(dataset, dataset.train, domains)
    parts = [_arrange(part, order, data.train_per_class, dataset.domains) for part in parts]
    _require_images(classes, parts, domains)
    photo_concepts = _photo_concepts(dataset, config, has_concepts)
    if photo_concepts:
        vocabulary = [*vocabulary, *_only_labelled(photo_concepts, joined(parts), lists, data)]
    catalogs = _catalogs(classes, lists, vocabulary, experiences)
    warn_of_twins(catalogs[-1].concepts)
    pairs = [_hold_out(part, data.validation_fraction, dataset.domains) for part in parts]
    train, validation = map(joined, zip(*pairs, strict=True))
    test = validation
    if data.score_on == "test":
        parts = scenarios.by_domain(dataset, dataset.test, domains)
        test = joined([_arrange(part, order, data.test_per_class, dataset.domains) for part in parts])
    _check_scored(test, data.score_on, classes, domains, dataset.domains)
    phrases = tuple(dataset.phrases.get(name) or names.tidy(name) for name in classes)
    used = [image.name for split in (train, validation, test) for image in split.images]
    texts = _texts(dataset, data, used) if with_texts and data.modality != "image" else {}
    return Benchmark(
        classes=classes,
        phrases=phrases,
        catalogs=catalogs,
        experiences=experiences,
        domains=domains,
        domain_of=dataset.domains,
        lessons_each=scenarios.lessons_each(config),
        dealt=scenarios.deal_into_lessons(train.labels, classes, scenarios.lessons_each(config), config.seed),
        train=train,
        validation=validation,
        test=test,
        parts=dataset.parts,
        texts=texts,
        photo_concepts=photo_concepts,
        answers=dataset.answers,
    )


def _require_images(classes: Sequence[str], parts: Sequence[Split], domains: Sequence[str]) -> None:
    """Raises unless every class has training images in the first of `parts`, and every domain has some."""
    if empty := _without_images(classes, parts[0]):
        where = f" in the first domain, {domains[0]!r}" if domains else ""
        other = Message(", put another domain first with ", Setting("data.domain_order")) if domains else ""
        raise InputError(
            f"No training images for {listing(empty)}{where}. Add some", other, ", or remove the class from the data."
        )
    if empty := [domain for domain, part in zip(domains, parts, strict=False) if not len(part)]:
        fix = Fix("Choose with ", Setting("data.domain_order"), ".")
        raise InputError(f"No training images of these classes in {listing(empty)}.", fix)


def _check_scored(
    test: Split, kind: str, classes: Sequence[str], domains: Sequence[str], domain_of: Mapping[str, str]
) -> None:
    """Raises if there is no image to score on, and warns of the classes and domains that have none."""
    if not len(test):
        held_out = Message(Setting("data.score_on", "validation"), " ", Setting("data.validation_fraction", 0.2))
        fix = Fix("Add test/<class>/ folders, or score on held-out training images with ", held_out, ".")
        raise InputError(f"There are no {kind} images to score on.", fix)
    message = "%d of %d %s have no %s images, so no score covers them: %s."
    if unscored := _without_images(classes, test):
        log.warning(message, len(unscored), len(classes), "classes", kind, listing(unscored))
    present = {domain_of.get(image.name) for image in test.images}
    if unscored := [domain for domain in domains if domain not in present]:
        log.warning(message, len(unscored), len(domains), "domains", kind, listing(unscored))


def _photo_concepts(dataset: Dataset, config: Config, has_concepts: bool) -> PhotoAnswers | None:
    if not config.data.photo_concepts:
        return None
    if not has_concepts:
        raise ConfigError(
            f"{config.method} has no concepts, so it cannot use ", Setting("data.photo_concepts"), ". Leave that unset."
        )
    return read_for_images(user_path(config.data.photo_concepts), [*dataset.train.images, *dataset.test.images])


def _only_labelled(labels: PhotoAnswers, train: Split, lists: Sequence[Sequence[str]], data: DataConfig) -> list[str]:
    """Returns the concepts that some training image has a label for, and no class lists."""
    table = labels.table([image.name for image in train.images], labels.concepts)
    if not table.any():
        log.warning("%s labels none of the training images, so nothing is learned from it.", data.photo_concepts)
    listed = {concept for own in lists for concept in own}
    return [name for name, column in zip(labels.concepts, table.T, strict=True) if column.any() and name not in listed]


def _lists(
    dataset: Dataset, config: Config, classes: Sequence[str], allow_bare: bool
) -> tuple[list[list[str]], Sequence[str]]:
    """Returns each class's concepts, and those that are known from the start."""
    given = refuse_flat(_concept_lists(dataset, config.data), "a benchmark")
    lists = require_lists(
        classes,
        given,
        allow_empty=allow_bare,
        setting=Setting("data.concepts"),
        aliases=dataset.aliases,
        all_classes=dataset.classes,
    )
    if not (given.vocabulary or any(lists)):
        raise InputError(f"There is not one concept for these classes in {given.source}. List some.")
    if config.data.shuffle_concepts:
        lists = _shuffled(classes, lists, given.vocabulary, config.seed)
    return lists, given.vocabulary


def _shuffled(classes: Sequence[str], lists: list[list[str]], vocabulary: Sequence[str], seed: int) -> list[list[str]]:
    """Deals the same lists out so that no class keeps its own, as a control."""
    (catalog,) = _catalogs(classes, lists, vocabulary, [range(len(classes))])
    cycle = np.random.RandomState([seed, 1]).permutation(len(classes))
    giver = dict(zip(cycle.tolist(), np.roll(cycle, 1).tolist(), strict=True))
    return [list(catalog.lists[giver[label]]) for label in range(len(classes))]


def _catalogs(
    classes: Sequence[str], lists: Sequence[Sequence[str]], vocabulary: Sequence[str], experiences: Sequence[range]
) -> tuple[Catalog, ...]:
    """Returns what is known in each experience. A class's id is its label, and concepts come as they first appear."""
    catalog = Catalog().with_concepts(vocabulary)
    catalogs = []
    for labels in experiences:
        catalog = catalog.with_classes(classes[len(catalog.classes) : labels.stop])
        catalog = catalog.with_lists({label: lists[label] for label in labels})
        catalogs.append(catalog)
    return tuple(catalogs)


def _texts(dataset: Dataset, data: DataConfig, used: Sequence[str]) -> dict[str, str]:
    """Returns the texts of the images that are named in `used`."""
    if data.texts:
        every = [image.name for split in (dataset.train, dataset.test) for image in split.images]
        found: Mapping[str, str] = read_text_table(user_path(data.texts), every)
    else:
        found = dataset.texts(used) if dataset.texts else {}
    if texts := {name: found[name] for name in used if found.get(name, "").strip()}:
        return texts
    raise InputError(
        "None of these images has a text.",
        Fix("Name a table of file and text with ", Setting("data.texts"), " (", Call("caption"), " writes one)."),
        Fix("For CUB, put the captions in text/ beside CUB_200_2011. Or set ", Setting("data.modality", "image"), "."),
    )


def _class_order(dataset: Dataset, data: DataConfig, seed: int) -> list[int]:
    """Returns the data set's labels in the order in which they are learned."""
    order = list(range(len(dataset.classes)))
    if data.class_order:
        found = names.match(dataset.classes, dataset.aliases, data.class_order, "data.class_order")
        label_of = {name: dataset.classes.index(label) for label, name in found.items()}
        for position, name in enumerate(data.class_order):
            if name in data.class_order[:position]:
                raise ConfigError(Setting("data.class_order"), f" lists {name!r} twice. List each class once.")
            if name not in label_of:
                raise ConfigError(
                    Setting("data.class_order"), f" lists {name!r}, which is no class.{suggest(name, dataset.classes)}"
                )
        order = [label_of[name] for name in data.class_order]
    order = order[: data.num_classes or None]
    if data.shuffle_classes:
        # NumPy freezes this generator's stream, so a seed means one order for good.
        order = [order[position] for position in np.random.RandomState(seed).permutation(len(order))]
    return order


def _concept_lists(dataset: Dataset, data: DataConfig) -> ConceptLists:
    if data.concepts:
        wanted = [*dataset.classes, *(alias for aliases in dataset.aliases.values() for alias in aliases)]
        return read_concept_file(user_path(data.concepts), wanted)
    if dataset.concepts is None:
        fix = Fix("Write a file that lists some for each class, and name it with ", Setting("data.concepts"), ".")
        raise ConfigError("These classes have no concepts yet.", fix)
    return dataset.concepts()


def _in_each_domain(split: Split, label: int, domain_of: Mapping[str, str]) -> list[list[int]]:
    """Returns the rows of one class in each domain. A data set without domains counts as one."""
    found = collections.defaultdict(list)
    for row in np.flatnonzero(np.asarray(split.labels) == label).tolist():
        found[domain_of.get(split.images[row].name) if domain_of else None].append(row)
    return list(found.values())


def _arrange(split: Split, order: Sequence[int], per_class: int, domain_of: Mapping[str, str]) -> Split:
    """Takes the first `per_class` images of each class in `order`, in each domain, and relabels them by that order."""
    groups = [
        sorted(row for rows in _in_each_domain(split, label, domain_of) for row in rows[: per_class or None])
        for label in order
    ]
    labels = np.repeat(np.arange(len(order), dtype=np.int32), [len(rows) for rows in groups])
    return Split([split.images[row] for rows in groups for row in rows], labels)


def _hold_out(train: Split, fraction: float, domain_of: Mapping[str, str]) -> tuple[Split, Split]:
    """Holds out the last images of each class in each domain, whatever the seed, and leaves one there at least."""
    held = np.zeros(len(train), bool)
    for label in np.unique(train.labels):
        for rows in _in_each_domain(train, label, domain_of):
            count = min(max(round(fraction * len(rows)), 1), len(rows) - 1) if fraction else 0
            held[rows[len(rows) - count :]] = True
    return train.select(np.flatnonzero(~held)), train.select(np.flatnonzero(held))


def _without_images(classes: Sequence[str], split: Split) -> list[str]:
    present = set(split.labels.tolist())
    return [name for label, name in enumerate(classes) if label not in present]
