"""A classifier whose explanation is its computation: each region of a photo votes. docs/votes.md describes it.

Concepts name what voted, and are looked for as `grounded_cbm` does. The class does not depend on them.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mucil_jax.concepts import wording
from mucil_jax.config.schema import Config
from mucil_jax.encoders.kinds import Kind
from mucil_jax.errors import Call, ConfigError, Fix, Message, Setting, UnsupportedError
from mucil_jax.files.images import ImageSource
from mucil_jax.methods.abilities import Doubts, Sight
from mucil_jax.methods.forward import Outputs
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.fitting import Training, fit_concepts
from mucil_jax.methods.grounded.memory import Memory, Photos, key_of
from mucil_jax.methods.grounded.phrases import PhraseFinder
from mucil_jax.methods.grounded.sighted import Sighted
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.methods.grounded.solving import Concepts, Remembered
from mucil_jax.methods.protocol import Examples, Experience, ImageTokens, Known, State
from mucil_jax.methods.votes import ignoring, naming, remaking, sightings, solving, switching, trials, unnamed
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import REGIONS, Scene, sketch_in
from mucil_jax.methods.votes.voting import Ballot, Classifier, class_logits, shares_of
from mucil_jax.runtime.progress import log

PyTree = Any

_REPEAT = Fix("Give it its photos again, with ", Call("learn"), ".")


class RegionVotes(Sighted):
    """Sums the votes of a photo's regions for each class, and groups the regions that vote into motifs."""

    summary: ClassVar[Kind] = REGIONS
    defaults: ClassVar[Mapping[str, Any]] = {**Sighted.defaults, "options.photos": 10_000}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if config.options["photos"] < 1:
            raise ConfigError(Setting("options.photos"), " must be at least 1.")
        self._asks_teacher = True

    def without_teacher(self) -> Self:
        """Returns the method that fits only the votes and motifs. Its states are unnamed until they are `described`."""
        method = self.taught_by(self._teacher)
        method._asks_teacher = False
        return method

    def forward(self, model: PyTree, known: Known, features: np.ndarray, tokens: ImageTokens | None = None) -> Outputs:
        """Answers for some images from their summaries. With their `tokens` it also says where the votes came from."""
        scene = Scene.of(features, np.float64)
        log_votes = Classifier.of(model).log_votes(scene)
        logits = class_logits(log_votes).astype(np.float32)

        detectors = Detectors(**model["detectors"])
        scores = detectors.scores(Regions.of(sketch_in(features), model["mean"]).astype(np.float64), scene.colours)
        scores = sightings.raised(scores, model, scene, log_votes)
        if tokens is None:
            return Outputs(logits, scores)

        ballot = Ballot.of(Classifier.of(model), tokens, features)
        sight = sightings.with_named(detectors.sight(tokens, model["mean"]), model, ballot, range(len(detectors.bias)))
        return Outputs(logits, scores, maps=sight.heat, class_maps=ballot.heat(shares_of(log_votes)), seen=sight.seen)

    def concept_finder(self, model: PyTree, columns: Sequence[int] | None = None) -> Callable[[ImageTokens], Sight]:
        """Returns a function from some images' tokens to the `Sight` of these concepts. A reason's name is seen too."""
        by_maps = super().concept_finder(model, columns)
        own = range(len(model["detectors"]["bias"])) if columns is None else columns
        if not sightings.names_any(model, own):
            return by_maps
        return lambda tokens: sightings.with_named(by_maps(tokens), model, self.ballot(model, tokens), own)

    def concepts_seen(
        self, model: PyTree, columns: Sequence[int], tokens: ImageTokens, summaries: np.ndarray
    ) -> np.ndarray:
        """Returns the `seen` of `concept_finder`. It draws no reason's map, so it need not find the regions again."""
        seen = super().concept_finder(model, columns)(tokens).seen
        if not sightings.names_any(model, columns):
            return seen
        scene = Scene.of(summaries, np.float64)
        return seen | sightings.are_named(model, scene, Classifier.of(model).log_votes(scene), columns)

    def ballot(self, model: PyTree, tokens: ImageTokens) -> Ballot:
        """Returns the votes of some images' regions, and where those lie."""
        return Ballot.of(Classifier.of(model), tokens)

    def learn(self, state: State | None, experience: Experience) -> State:
        """Adds the experience's images to the sample, fits the votes again, and then the concepts."""
        known = experience.known
        train: Examples[Any] = experience.train
        memory = self._with_examples(Memory.of(state), train.once_for_each_class(), known)
        most = self._config.options["photos"]
        if train.presence is None:
            sample, marked = solving.with_photos(solving.sample_in(state), train, most), None
        else:  # It is given all its photos each time.
            sample, marked = solving.marked_photos(train, most)
        return self._solved(state, sample, marked, memory, known, train.features.at_hand)

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """Fits again without images, with each old class renumbered to its entry in `labels`."""
        memory = self._regrouped_memory(state, labels, known)
        sample = _sample_in(state)
        sample = sample._replace(labels=labels[sample.labels].astype(np.int32))
        marked = solving.marked_in(state)
        sample = sample if marked else solving.bounded(sample, self._config.options["photos"])
        return self._solved(state, sample, marked, memory, known, at_hand={})

    def restarted(self, state: State, forgotten: Collection[str]) -> State:
        """Returns a state that has learned no photo, but keeps the motifs, what is ignored, and the clicks."""
        state = self._restarted_memory(state, forgotten).into(state)
        if forgotten:
            state = unnamed.without_detectors(state)
        return dataclasses.replace(state, memory={**state.memory, "sample": None})

    def without_clicks(self, state: State, digest: str) -> State | None:
        """Drops the clicks on one photo, and what was fitted to them. Returns None if there are none."""
        unclicked = super().without_clicks(state, digest)
        return unclicked and unnamed.without_detectors(unclicked)

    def _sketched(self, photos: Photos) -> Photos:
        return photos._replace(sketches=sketch_in(photos.sketches))

    def _solved(
        self,
        old: State | None,
        sample: Photos,
        marked: Photos | None,
        memory: Memory,
        known: Known,
        at_hand: Mapping[str, ImageSource],
    ) -> State:
        """Fits the votes, and then the concepts. A state that was unnamed stays so until photos are at hand."""
        state = unnamed.of(solving.solve(old, sample, len(known.classes), marked), memory)
        state = sightings.linked(naming.without_stale_crops(state, sample))
        must_wait = old is not None and unnamed.is_unnamed(old) and not at_hand
        if self._asks_teacher and not must_wait:
            state = self.described(state, known, at_hand)
        return switching.with_typical_votes(state, known) if unnamed.is_unnamed(state) else state

    def described(self, state: State, known: Known, at_hand: Mapping[str, ImageSource]) -> State:
        """Shows SigLIP some of the photos at hand, by digest, fits the concepts, and names the motifs.

        It stays unnamed if it keeps no photo that SigLIP has seen or can see now.
        """
        memory = Memory.of(state)
        if not (memory.pairs or np.isin(memory.kept.keys, list(map(key_of, at_hand))).any()):
            cause = "SigLIP has seen none of the photos that the model keeps, so its concepts and names must wait."
            log.warning(Message(cause, _REPEAT))
            return state
        embed = Remembered(naming.Impressions.of(state).sentences, self._teacher.embed)
        state = self._with_concepts(state, self._shown(memory, known, at_hand, embed), known)
        state = naming.with_new_crops(state, _sample_in(state), at_hand, self._teacher)
        state = naming.named(state, _sample_in(state), known, self._teacher.embed, has_photos=bool(at_hand))
        return unnamed.marked(sightings.linked(state), False)

    def _with_concepts(self, state: State, memory: Memory, known: Known) -> State:
        """Fits the concepts' detectors. A class's list teaches only a concept that photos have labels for too."""
        concepts = Concepts.of(memory, known, self._teacher.embed)
        photos = memory.kept if memory.kept.marks.any() else memory.kept.select(np.s_[:1])  # Else nothing is fitted.
        no_class = np.zeros((len(photos.keys), len(known.classes)), np.float32)
        training = Training(Regions.of(photos.sketches, concepts.space.mean), photos.labels, photos.marks, no_class)
        is_clicked = np.array([bool(wording.named_part(it, concepts.space.pointers)) for it in known.concepts], bool)
        matrix = known.matrix & photos.marks.any(axis=0)
        fit = fit_concepts(concepts.words, training, matrix, is_clicked, leans_on_class=False)
        return switching.with_typical_votes(concepts.into(state, fit.detectors), known)

    def choose_concepts(
        self, state: State | None, examples: Examples, known: Known, wanted: Sequence[int], offered: Sequence[str]
    ) -> tuple[list[list[str]], State]:
        """Chooses a list, perhaps an empty one, for each class in `wanted`. `state` must have learned them already."""
        lists, state = super().choose_concepts(state, examples.once_for_each_class(), known, wanted, offered)
        new = {it for own in lists for it in own}.difference(known.concepts)
        return lists, naming.with_chosen(state, new)

    def _plausible(self, state: State | None, offers: Mapping[int, Sequence[str]]) -> Mapping[int, list[str]]:
        assert state is not None
        return naming.plausible(state, _sample_in(state), offers, self._teacher.embed)

    def doubts(self, state: State, listed: np.ndarray, at_hand: Mapping[str, ImageSource]) -> Doubts:
        """Checks the concepts that are `listed`. One that names a motif of its class has been seen there."""
        found = super().doubts(state, listed, at_hand)
        concepts = np.array(Memory.of(state).concepts)
        for motif in Motifs.of(state).all:
            found.unseen[motif.label, concepts == motif.found_name] = False
        return found

    def phrase_finder(self, state: State, phrases: Sequence[str]) -> PhraseFinder:
        """Returns a function from some images' tokens, and the images, to the scores and the `Sight` of new phrases."""
        if "bridge" not in state.model:
            raise UnsupportedError("This model cannot look for phrases: SigLIP has seen none of its photos.", _REPEAT)
        return super().phrase_finder(state, phrases)

    def held_out_logits(self, state: State, known: Known, learned: Examples[Any], groups: np.ndarray) -> np.ndarray:
        """Returns the logits that each learned image would get, had no image of its group been learned."""
        sample = solving.marked_in(state) or _sample_in(state)
        return trials.held_out_logits(Classifier.of(state.model), sample, learned, groups)

    def logits_for_new_groups(self, state: State, learned: Examples[Any], groups: np.ndarray) -> np.ndarray:
        """The same, with the groups dealt out by chance alone, so that each is held out as a new one would come."""
        return trials.held_out_logits(
            Classifier.of(state.model), _sample_in(state), learned, groups, seeks_groups=False
        )

    def held_out_classifiers(
        self, state: State, learned: Examples[Any], groups: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Classifier]]:
        """Yields the rows of a few groups of the learned images at a time, with the votes as fitted without them."""
        sample = solving.marked_in(state) or _sample_in(state)
        return trials.held_out_classifiers(Classifier.of(state.model), sample, learned, groups)

    def with_name(self, state: State, motif: int, name: str) -> State:
        """Gives a motif a person's own name; or with "", takes that away."""
        motifs = Motifs.of(state)
        named = dataclasses.replace(motifs.all[motifs.position(motif)], given_name=name)
        return sightings.linked(motifs.with_motif(named).into(state))

    def ignoring_motif(self, state: State, motif: int) -> State:
        """Notes for the next fit that the regions which are like a motif may not vote. It must be a part."""
        motifs = Motifs.of(state)
        at = motifs.position(motif)
        members = state.memory["members"]
        _, keys, voters = members[members[:, 0] == motif].T
        mean, scene = _mean_and_scene(state)
        tokens = scene.tokens[np.searchsorted(_sample_in(state).keys, keys), voters]
        rule = ignoring.rule_for_motif(motifs.centres[at], tokens, mean, scene)
        state = solving.with_rule(state, rule, {"motif": motif, "name": motifs.all[at].name, "photos": 0})
        return dataclasses.replace(state, memory={**state.memory, "members": members[members[:, 0] != motif]})

    def ignoring_boxes(self, state: State, photos: Sequence[ignoring.Boxed]) -> State:
        """Notes for the next fit that the regions which are like what lies in some boxes may not vote."""
        rule = ignoring.rule_for_boxes(photos, *_mean_and_scene(state))
        state = solving.with_rule(state, rule, {"motif": None, "name": None, "photos": len(photos)})
        return remaking.with_boxed(state, photos)


def _sample_in(state: State) -> Photos:
    sample = solving.sample_in(state)
    assert sample is not None
    return sample


def _mean_and_scene(state: State) -> tuple[np.ndarray, Scene]:
    """Returns the classifier's mean token, and the regions of the photos that it is fitted on."""
    sample = solving.sample_in(state)
    assert sample is not None
    return Classifier.of(state.model).view.mean, Scene.of(sample.sketches)
