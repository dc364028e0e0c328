"""All that a run reads: its benchmark's images, as its method's input."""

import copy
import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from mucil_jax.benchmark.protocol import Benchmark, load_benchmark
from mucil_jax.concepts.lists import PhotoAnswers
from mucil_jax.datasets.dataset import Split
from mucil_jax.encoders import image_settings
from mucil_jax.encoders.kinds import POOLED
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.methods.abilities import Downloading, Locating
from mucil_jax.methods.inputs import summary_kind
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.tags import tags_of
from mucil_jax.model.components import Components
from mucil_jax.model.step import Lesson
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import log

# The one input that only some runs have in their `content`.
PHOTO_LABELS = "labels of single photos"


def benchmark_for(components: Components) -> Benchmark:
    """Reads the config's data set, with the concepts or texts that the method needs."""
    return load_benchmark(
        components.config,
        allow_bare=components.allows_empty_lists,
        with_texts=components.encoders.reads_texts,
        with_concepts=tags_of(components.method).has_concepts,
    )


class RunInputs:
    """A run's examples. Building it finds every mistake that can be found cheaply; the long work waits for `encode`.

    Args:
        components: The method and its encoders.
        settings: How the run has read its images so far; None for a new run.

    Attributes:
        components: The method and its encoders.
        benchmark: The classes, concepts and experiences.
        settings: How the images are read. They all share one white level.
        train: The training examples of all experiences.
        validation: Those that are held out.
        test: Those that the scores come from. They never carry labels of single photos.
        marked_parts: Where objects' parts lie, if concepts are to be measured.
        parts: The same, if heat maps are to be measured too.
        answers: What people said of single photos, if concepts are to be measured.
        texts: How many images lack a text or had theirs cut short; None for a method that reads no texts.
    """

    def __init__(self, components: Components, settings: ImageSettings | None = None) -> None:
        config = components.config
        self.components = components
        self.benchmark = benchmark = benchmark_for(components)
        measures_concepts = config.eval.concepts and bool(benchmark.catalog.concepts)
        self.marked_parts = benchmark.parts() if measures_concepts and benchmark.parts else None
        self.parts = self.marked_parts if isinstance(components.method, Locating) else None
        self.answers = None
        if measures_concepts:
            self.answers = benchmark.answers() if benchmark.answers else benchmark.photo_concepts
        components.encoders.load()
        if isinstance(components.method, Downloading):
            for download in components.method.own_downloads():
                download.load()
        self._announce()
        images = [image for split in (benchmark.train, benchmark.validation, benchmark.test) for image in split.images]
        self.settings = image_settings.with_shared_levels(settings or image_settings.settings_of(config), images)
        self.train = self._labelled(self._examples(benchmark.train))
        validation = self._examples(benchmark.validation)
        self.validation = self._labelled(validation)
        self.test = validation if benchmark.test is benchmark.validation else self._examples(benchmark.test)
        self.texts = components.encoders.report_texts()

    def with_components(self, components: Components) -> Self:
        """Returns the same examples for components whose image encoder may have been tuned."""
        inputs = copy.copy(self)
        inputs.components = components
        if components.encoders is not self.components.encoders:
            store = components.encoders.frozen().store
            inputs.train, inputs.validation, inputs.test = (
                dataclasses.replace(it, features=dataclasses.replace(it.features, store=store))
                for it in (self.train, self.validation, self.test)
            )
        return inputs

    def _announce(self) -> None:
        config = self.components.config
        benchmark = self.benchmark
        devices = parallel.describe_devices()
        tokens, width = self.components.encoders.token_shape
        log.info("Device: %d x %s", len(devices), devices[0])
        log.info("Image encoder: %s (%d tokens of width %d)", config.image_encoder.name, tokens, width)
        log.info("Text encoder: %s", config.text_encoder.name or "none")
        log.info(
            f"Data: {config.data.name}; {len(benchmark.classes)} classes in {len(benchmark.experiences)} experiences, "
            f"{len(benchmark.catalog.concepts)} concepts, {len(benchmark.train)} training and "
            f"{len(benchmark.test)} {config.data.score_on} images"
        )

    def _examples(self, split: Split) -> Examples[Any]:
        images = [image_settings.with_settings(image, self.settings) for image in split.images]
        return Examples(self.components.encoders.read(images, self.benchmark.texts), split.labels)

    def _labelled(self, examples: Examples[Any]) -> Examples[Any]:
        """Gives the examples their labels from `data.photo_concepts`, with a column for each concept of the run."""
        return dataclasses.replace(examples, photo_concepts=self._table(self.benchmark.photo_concepts, examples))

    def answers_on(self, examples: Examples[Any]) -> np.ndarray | None:
        """Returns people's answers on these images, for each concept of the run; or None if there is not one."""
        return self._table(self.answers, examples)

    def _table(self, answers: PhotoAnswers | None, examples: Examples[Any]) -> np.ndarray | None:
        if answers is None:
            return None
        table = answers.table([image.name for image in examples.features.images], list(self.benchmark.catalog.concepts))
        return table if table.any() else None

    @property
    def _splits(self) -> list[Any]:
        return [examples.features for examples in (self.train, self.validation, self.test)]

    def encoding_flops(self) -> float:
        """Estimates the arithmetic that `encode` has left to do."""
        return self.components.encoders.encoding_flops(self._splits)

    def encode(self) -> None:
        """Does the work on the images that is the same in every epoch."""
        encoders = self.components.encoders
        if self.parts and self.components.config.image_encoder.cache:
            # Heat maps need all the tokens, whatever the method learns from.
            encoders.encode([self.test.features], encoders.frozen().store.tokens)
        encoders.encode(self._splits)
        if (kind := summary_kind(self.components.method)) and kind != POOLED:
            encoders.encode([self.train.features], kind)

    def experience_of(self, examples: Examples[Any]) -> np.ndarray:
        """Returns the experience that each example belongs to."""
        return self.benchmark.experience_of(examples.features.images, examples.labels)

    def of_experiences(self, examples: Examples[Any], experiences: Sequence[int]) -> Examples[Any]:
        """Returns the examples that belong to these experiences."""
        return examples.select(np.flatnonzero(np.isin(self.experience_of(examples), experiences)))

    def of_lessons(self, lessons: Sequence[int]) -> Examples[Any]:
        """Returns the training examples that these lessons bring."""
        return self.train.select(np.flatnonzero(np.isin(self.benchmark.lesson_of, lessons)))

    def lesson(self, index: int) -> Lesson:
        """Returns what there is to learn in a lesson."""
        benchmark = self.benchmark
        experience = index // benchmark.lessons_each
        concepts = len(benchmark.catalogs[experience].concepts)
        # All phrases in one pass, which is quicker than a pass for each experience.
        self.components.encoders.anchors([*benchmark.phrases, *benchmark.catalog.concepts])
        return Lesson(
            catalog=benchmark.catalogs[experience],
            train=_with_first_concepts(self.of_lessons([index]), concepts),
            validation=_with_first_concepts(self.of_experiences(self.validation, [experience]), concepts),
            phrases=dict(zip(benchmark.classes, benchmark.phrases, strict=True)),
            concepts_in_all=len(benchmark.catalog.concepts),
        )

    def content(self) -> dict[str, str]:
        """Returns a digest of each input, whatever its path. A run goes on only with the inputs that it began with."""
        benchmark = self.benchmark
        splits = {"training images": self.train, "validation images": self.validation, "test images": self.test}
        content = {
            "classes and their order": _digest(benchmark.classes, benchmark.phrases),
            "concepts": _digest(list(benchmark.catalog.concepts), np.argwhere(benchmark.catalog.matrix).tolist()),
            **{name: _digest(list(it.features.digests), it.labels.tolist()) for name, it in splits.items()},
            **{f"{role} encoder": it["fingerprint"] for role, it in self.components.encoders.versions().items()},
        }
        if benchmark.domains:
            content["domains"] = _digest(benchmark.domains, benchmark.lesson_of.tolist())
        if benchmark.photo_concepts:
            content[PHOTO_LABELS] = _digest(*(table_digest(it.photo_concepts) for it in (self.train, self.validation)))
        return content


def _with_first_concepts(examples: Examples[Any], count: int) -> Examples[Any]:
    """Drops the labels of single photos for the concepts that are not known yet."""
    labels = examples.photo_concepts
    return examples if labels is None else dataclasses.replace(examples, photo_concepts=labels[:, :count])


def table_digest(labels: np.ndarray | None) -> str:
    """Returns a digest of a table of labels."""
    return "" if labels is None else hashlib.sha256(labels.tobytes()).hexdigest()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
