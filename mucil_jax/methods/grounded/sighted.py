"""What `grounded_cbm` and `region_votes` share: finding concepts in a photo, with SigLIP as the teacher."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mucil_jax.concepts import wording
from mucil_jax.config.schema import Config, Scenario
from mucil_jax.encoders.kinds import Kind
from mucil_jax.encoders.teacher import DEFAULT_TEACHER, TaughtEncoders
from mucil_jax.errors import ConfigError, Fix, Message, Setting
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.abilities import Click, Doubts, Sight
from mucil_jax.methods.forward import OneForward
from mucil_jax.methods.grounded import choosing, doubts, solving, subjects
from mucil_jax.methods.grounded.bridge import Bridge
from mucil_jax.methods.grounded.clicks import click_samples
from mucil_jax.methods.grounded.detectors import Detectors, Embed, read_words
from mucil_jax.methods.grounded.memory import Memory, Photos, key_of
from mucil_jax.methods.grounded.phrases import PhraseFinder
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.methods.protocol import Examples, ImageTokens, Input, Known, State
from mucil_jax.methods.tags import ALL_SCENARIOS, Tags
from mucil_jax.runtime.progress import log

PyTree = Any


class Sighted(OneForward):
    """Keeps the `Memory` from which concepts' detectors are fitted, and looks for concepts with them.

    A subclass adds how the class is found. Its `State.model` has the entries that `solving.Concepts.into` adds.
    """

    input: ClassVar[Input] = "summary"
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    summary: ClassVar[Kind]
    tags: ClassVar[Tags] = Tags(settings=("replay.strategy",), takes_bare_classes=True)
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "text_encoder.name": DEFAULT_TEACHER,
        "options.about": "",
        "options.sketches": 32,
    }

    def __init__(self, config: Config) -> None:
        if config.replay.strategy != "none":
            raise ConfigError(
                f"{config.method} forgets nothing, and has no use for exemplars.",
                Fix("Set ", Setting("replay.strategy", "none"), "."),
            )
        if config.options["sketches"] < 2:
            raise ConfigError(Setting("options.sketches"), " must be at least 2.")
        self._config = config
        self._about = wording.subject(config.options["about"])
        if config.options["about"].strip() and not self._about:
            raise ConfigError(
                Setting("options.about"), " has no word in it. Say what the photos are of, such as 'a bird'."
            )
        self._teacher: TaughtEncoders

    def taught_by(self, teacher: TaughtEncoders) -> Self:
        method = type(self)(self._config)
        method._teacher = teacher
        return method

    def _restarted_memory(self, state: State, forgotten: Collection[str]) -> Memory:
        """Returns a memory with no learned photo, which keeps the clicks and all that SigLIP has said."""
        memory = Memory.of(state)
        gone = set(map(key_of, forgotten))
        clicks = {click: samples for click, samples in memory.clicks.items() if click[0] not in gone}
        return dataclasses.replace(memory, photos=None, clicks=clicks)

    def with_clicks(self, state: State, clicks: Sequence[Click]) -> State:
        """Notes some clicks for the next fit. They replace earlier ones on the same part of the same photo."""
        memory = Memory.of(state)
        new = {(key_of(it.digest), it.part): click_samples(it.tokens, it.points) for it in clicks}
        return dataclasses.replace(memory, clicks={**memory.clicks, **new}).into(state)

    def without_clicks(self, state: State, digest: str) -> State | None:
        """Drops the clicks on one photo before the next fit. Returns None if there are none."""
        memory = Memory.of(state)
        clicks = {click: samples for click, samples in memory.clicks.items() if click[0] != key_of(digest)}
        if len(clicks) == len(memory.clicks):
            return None
        return dataclasses.replace(memory, clicks=clicks).into(state)

    def choose_concepts(
        self, state: State | None, examples: Examples, known: Known, wanted: Sequence[int], offered: Sequence[str]
    ) -> tuple[list[list[str]], State]:
        """Chooses a list for each class in `wanted`. Also returns the state, with what SigLIP has said meanwhile."""
        before = Memory.of(state)
        memory = self._remembering(before, examples, known)
        offers = dict.fromkeys(wanted, offered) if offered else self._suitable_phrases(memory, known, wanted)
        plausible = None if offered else self._plausible(state, offers)
        # Reading a phrase takes SigLIP up to three sentences, so those that cannot be chosen are not read.
        phrases = list(dict.fromkeys(phrase for own in (plausible or offers).values() for phrase in own))
        space = solving.Space.of(memory)
        words = read_words(phrases, memory.subject, self._teacher.embed, space.bridge, space.pointers)
        regions = Regions.of(memory.kept.sketches, space.mean)
        palettes = choosing.palettes(memory.kept, examples.features.at_hand, self._teacher.image, len(known.classes))
        labels = memory.kept.labels
        lists = choosing.choose(phrases, words, regions, labels, palettes, known, plausible or offers, not plausible)
        primed = dataclasses.replace(before, pairs={**before.pairs, **memory.pairs}, subject=memory.subject)
        return lists, primed.into(state)

    def _plausible(self, state: State | None, offers: Mapping[int, Sequence[str]]) -> Mapping[int, list[str]] | None:
        """Narrows the phrases on offer, for a method whose classes may have none. By default they need some."""
        return None

    def doubts(self, state: State, listed: np.ndarray, at_hand: Mapping[str, ImageSource]) -> Doubts:
        """Checks the concepts that are `listed`, by class and concept, on the photos that the method has kept."""
        photos = Memory.of(state).kept
        detectors = Detectors(**state.model["detectors"])
        regions = Regions.of(photos.sketches, state.model["mean"])
        palettes = choosing.palettes(photos, at_hand, self._teacher.image, len(listed))
        unseen = doubts.unseen(detectors, regions, photos.labels, palettes, listed)
        return Doubts(unseen, doubts.twins(detectors, np.flatnonzero(listed.any(axis=0))))

    def _suitable_phrases(self, memory: Memory, known: Known, wanted: Sequence[int]) -> dict[int, Sequence[str]]:
        """Offers each class the phrases that a person has given the model, and the shipped ones for its subject."""
        shipped = set(subjects.vocabulary())
        written = [concept for concept in known.concepts if concept not in shipped]
        own = subjects.subjects_in(memory, known.classes, self._teacher.embed)
        return {it: [*written, *subjects.vocabulary([memory.subject, own.get(it, "")])] for it in wanted}

    def _remembering(self, memory: Memory, examples: Examples[Any], known: Known) -> Memory:
        """Adds examples to the memory, and shows some of them to SigLIP."""
        return self._shown(self._with_examples(memory, examples, known), known, examples.features.at_hand)

    def _with_examples(self, memory: Memory, examples: Examples[Any], known: Known) -> Memory:
        memory = memory.for_concepts(known.concepts)
        if not len(examples):
            return memory
        per_class = self._config.options["sketches"]
        examples = examples.select(Memory.may_keep(examples, per_class))
        for photos in Photos.in_parts(examples, self.summary, len(known.concepts)):
            memory = memory.with_photos(self._sketched(photos), per_class)
        return memory

    def _shown(
        self, memory: Memory, known: Known, at_hand: Mapping[str, ImageSource], embed: Embed | None = None
    ) -> Memory:
        """Shows SigLIP some of the photos at hand, and drops what it said of those that are no longer kept."""
        memory = memory.with_pairs(at_hand, self._teacher)
        return self._with_subject(memory, known, embed or self._teacher.embed, has_new_photos=bool(at_hand))

    def _with_subject(self, memory: Memory, known: Known, embed: Embed, has_new_photos: bool) -> Memory:
        """Settles what the photos are of. An edit keeps the subject, so that it does not need SigLIP."""
        subject = self._about or memory.subject
        if not self._about and (has_new_photos or memory.about):
            subject = subjects.shared_subject(subjects.subjects_in(memory, known.classes, embed).values())
            if subject != memory.subject:
                example = wording.sentence(subject, "red spots")
                fix = Fix("If that is the wrong subject, set ", Setting("options.about"), ".")
                log.info(Message(f"Concepts are read as in {example!r}", fix))
        return dataclasses.replace(memory, subject=subject, about=self._about)

    def concept_finder(self, model: PyTree, columns: Sequence[int] | None = None) -> Callable[[ImageTokens], Sight]:
        """Returns a function from all of some images' tokens to the `Sight` of these concepts; by default, of all."""
        detectors = Detectors(**model["detectors"]).select(slice(None) if columns is None else np.asarray(columns, int))
        return lambda tokens: detectors.sight(tokens, model["mean"])

    def phrase_finder(self, state: State, phrases: Sequence[str]) -> PhraseFinder:
        """Returns a function from some images' tokens, and the images, to the scores and the `Sight` of new phrases."""
        model = state.model
        pointers = dict(zip(state.info["parts"], model["pointers"], strict=True))
        space = solving.Space(model["mean"], Bridge(**model["bridge"]), pointers)
        return PhraseFinder(phrases, state.info["subject"], space, self._teacher)

    def _regrouped_memory(self, state: State, labels: np.ndarray, known: Known) -> Memory:
        """Returns the state's memory with each old class renumbered to its entry in `labels`."""
        memory = Memory.of(state).for_concepts(known.concepts)
        photos = memory.kept._replace(labels=labels[memory.kept.labels])
        return dataclasses.replace(memory, photos=None).with_photos(photos, self._config.options["sketches"])

    def _sketched(self, photos: Photos) -> Photos:
        """Reduces the summaries of some photos to their sketches."""
        return photos
