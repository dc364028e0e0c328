"""A classifier whose explanation is its computation: each region of a photo votes. docs/votes.md describes it.

Concepts name what voted, and are looked for as `grounded_cbm` does. The class does not depend on them.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from mucil_jax.concepts import wording
from mucil_jax.config.schema import Config
from mucil_jax.encoders.kinds import Kind
from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.forward import Outputs
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.fitting import Training, fit_concepts
from mucil_jax.methods.grounded.memory import Memory, Photos
from mucil_jax.methods.grounded.sighted import Sighted
from mucil_jax.methods.grounded.sketches import Regions
from mucil_jax.methods.grounded.solving import Concepts
from mucil_jax.methods.protocol import Examples, Experience, ImageTokens, Known, State
from mucil_jax.methods.votes import ignoring, solving, switching, trials
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import REGIONS, Scene, sketch_in
from mucil_jax.methods.votes.voting import Ballot, Classifier, class_logits, shares_of

PyTree = Any


class RegionVotes(Sighted):
    """Sums the votes of a photo's regions for each class, and groups the regions that vote into motifs."""

    summary: ClassVar[Kind] = REGIONS
    defaults: ClassVar[Mapping[str, Any]] = {**Sighted.defaults, "options.photos": 10_000}

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        if config.options["photos"] < 1:
            raise ConfigError(Setting("options.photos"), " must be at least 1.")

    def forward(self, model: PyTree, known: Known, features: np.ndarray, tokens: ImageTokens | None = None) -> Outputs:
        """Answers for some images from their summaries. With their `tokens` it also says where the votes came from."""
        scene = Scene.of(features, np.float64)
        log_votes = Classifier.of(model).log_votes(scene)
        logits = class_logits(log_votes).astype(np.float32)

        detectors = Detectors(**model["detectors"])
        scores = detectors.scores(Regions.of(sketch_in(features), model["mean"]).astype(np.float64), scene.colours)
        if tokens is None:
            return Outputs(logits, scores)

        sight = detectors.sight(tokens, model["mean"])
        evidence = Ballot.of(Classifier.of(model), tokens, features).heat(shares_of(log_votes))
        return Outputs(logits, scores, maps=sight.heat, class_maps=evidence, seen=sight.seen)

    def ballot(self, model: PyTree, tokens: ImageTokens) -> Ballot:
        """Returns the votes of some images' regions, and where those lie."""
        return Ballot.of(Classifier.of(model), tokens)

    def learn(self, state: State | None, experience: Experience) -> State:
        """Adds the experience's images to the sample, fits the votes again, and then the concepts."""
        known = experience.known
        memory = self._remembering(Memory.of(state), experience.train, known)
        sample = solving.with_photos(solving.sample_in(state), experience.train, self._config.options["photos"])
        return self._described(solving.solve(state, sample, len(known.classes)), memory, known)

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """Fits again without images, with each old class renumbered to its entry in `labels`."""
        memory = self._regrouped_memory(state, labels, known)
        sample = solving.sample_in(state)
        assert sample is not None
        sample = sample._replace(labels=labels[sample.labels].astype(np.int32))
        sample = solving.bounded(sample, self._config.options["photos"])
        return self._described(solving.solve(state, sample, len(known.classes)), memory, known)

    def restarted(self, state: State, forgotten: Collection[str]) -> State:
        """Returns a state that has learned no photo, but keeps the motifs, what is ignored, and the clicks."""
        state = self._restarted_memory(state, forgotten).into(state)
        return dataclasses.replace(state, memory={**state.memory, "sample": None})

    def _sketched(self, photos: Photos) -> Photos:
        return photos._replace(sketches=sketch_in(photos.sketches))

    def _described(self, state: State, memory: Memory, known: Known) -> State:
        """Fits the concepts' detectors. A class's list teaches only a concept that photos have labels for too."""
        concepts = Concepts.of(memory, known, self._teacher.embed)
        photos = memory.kept
        no_class = np.zeros((len(photos.keys), len(known.classes)), np.float32)
        training = Training(Regions.of(photos.sketches, concepts.space.mean), photos.labels, photos.marks, no_class)
        is_clicked = np.array([bool(wording.named_part(it, concepts.space.pointers)) for it in known.concepts])
        fit = fit_concepts(concepts.words, training, known.matrix & photos.marks.any(axis=0), is_clicked)
        return switching.with_typical_votes(concepts.into(state, fit.detectors), known)

    def held_out_logits(self, state: State, known: Known, learned: Examples[Any], groups: np.ndarray) -> np.ndarray:
        """Returns the logits that each learned image would get, had no image of its group been learned."""
        sample = solving.sample_in(state)
        assert sample is not None
        return trials.held_out_logits(Classifier.of(state.model), sample, learned, groups)

    def with_name(self, state: State, motif: int, name: str) -> State:
        """Gives a motif a person's own name; or with "", takes that away."""
        motifs = Motifs.of(state)
        return motifs.with_motif(dataclasses.replace(motifs.all[motifs.position(motif)], given_name=name)).into(state)

    def ignoring_motif(self, state: State, motif: int) -> State:
        """Notes for the next fit that the regions which are like a motif may not vote. It must be a part."""
        motifs = Motifs.of(state)
        at = motifs.position(motif)
        rule = ignoring.rule_for_motif(motifs.centres[at], motifs.all[at].reach, Classifier.of(state.model).view.mean)
        state = solving.with_rule(state, rule, {"motif": motif, "name": motifs.all[at].name, "photos": 0})
        members = state.memory["members"]
        return dataclasses.replace(state, memory={**state.memory, "members": members[members[:, 0] != motif]})

    def ignoring_boxes(self, state: State, photos: Sequence[ignoring.Boxed]) -> State:
        """Notes for the next fit that the regions which are like what lies in some boxes may not vote."""
        rule = ignoring.rule_for_boxes(photos, Classifier.of(state.model).view.mean)
        return solving.with_rule(state, rule, {"motif": None, "name": None, "photos": len(photos)})
