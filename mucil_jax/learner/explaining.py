"""`explain`: one image's evidence and concepts, interventions by name, its nearest training images, and maps."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mucil_jax.encoders.protocols import view, view_of_size
from mucil_jax.errors import Argument, Fix, InputError, MucilError, NotFoundError, UnsupportedError, suggest
from mucil_jax.evaluation.heads import available_heads
from mucil_jax.files.photos import Photo
from mucil_jax.files.pixels import full_size
from mucil_jax.learner import effects, evidence, several
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.crops import Crops
from mucil_jax.learner.finding import check_picture_name, findings
from mucil_jax.learner.outputs import ConceptMap, Effect, Evidence, Explanation, Neighbour
from mucil_jax.learner.reading import one_read_by
from mucil_jax.learner.switches import Switches
from mucil_jax.methods.abilities import HeatMaps, Locating, Seeing, Sight, Voting
from mucil_jax.methods.tags import tags_of
from mucil_jax.methods.votes import closer, unnamed
from mucil_jax.methods.votes.reasons import reasons
from mucil_jax.methods.votes.voting import Ballot, Classifier
from mucil_jax.model.records import Record
from mucil_jax.model.status import PRESENT
from mucil_jax.nn.outputs import Head
from mucil_jax.nn.squashing import sigmoid, softmax

_NEIGHBOURS = 3
_MAPS = 3
_LEAST_LEFT = 1e-3  # Of a class's votes, without its largest reason.
_MOST_MAPS_SHOWN = 24


class _Trial(NamedTuple):
    """What an intervention does to one photo.

    Attributes:
        before: The class logits without it.
        after: Those with it.
        contributions: How far each concept moves the first class of `before` ahead of the second.
        caveats: Which of the switches do nothing.
    """

    before: np.ndarray
    after: np.ndarray
    contributions: np.ndarray
    caveats: Sequence[str] = ()


class _Map(NamedTuple):
    """A map to draw. `seen` is None if the model cannot tell."""

    name: str
    score: float
    heat: Any
    seen: bool | None = None


def _two_best(logits: np.ndarray) -> tuple[int, int]:
    """Returns the likeliest class and the next; the same twice if there is only one."""
    top = np.argsort(-logits, kind="stable")[:2]
    return top[0], top[-1]


class Explainer:
    """Explains one photo under one revision. It encodes the photo once, for the answer and for all its maps."""

    def __init__(self, answerer: Answerer, photo: Photo) -> None:
        self._answerer = answerer
        self._model = answerer.model
        self._known = answerer.model.known
        (self._reading,) = answerer.read([photo], skip_damaged=False, with_tokens=True)
        assert self._reading.tokens is not None
        self._tokens = self._reading.tokens
        (self._photo,) = self._reading.photos  # As the model reads it.
        self._picture = self._photo.image.load()
        self._crops = Crops(answerer)
        scores = self._reading.prediction.concept_scores
        if scores is None:
            raise UnsupportedError(f"The method {self._model.config.method} has no concepts to explain an image with.")
        self._scores = np.clip(np.asarray(scores)[0], 0, 1)
        self._sight: Sight | None = None
        if isinstance(answerer.method, Seeing):
            self._sight = answerer.method.concept_finder(self._model.state.model)(self._tokens)
        self._ballot: Ballot | None = None
        (self._looks,) = self._reading.looks
        if self._looks:
            tokens = np.concatenate([self._tokens, self._looks.tokens])
            self._ballot = closer.ballot(Classifier.of(self._model.state.model), tokens, self._looks.views)
        elif isinstance(answerer.method, Voting):
            self._ballot = answerer.method.ballot(self._model.state.model, self._tokens)

    @functools.cached_property
    def _switches(self) -> Switches:
        assert self._ballot
        assert self._sight
        sight = self._sight
        if self._looks:  # A concept's map covers the patches of every look, as the ballot does.
            assert isinstance(self._answerer.method, Seeing)
            assert self._looks.tokens is not None
            heat = self._answerer.method.concept_finder(self._model.state.model)(self._looks.tokens).heat
            sight = sight._replace(heat=np.concatenate([*sight.heat, *heat], axis=1)[None])
        return Switches(self._answerer, self._ballot, sight)

    def explain(self, on: Sequence[str], off: Sequence[str], head_name: str | None) -> Explanation:
        """Explains the class under the head `own`, `probe` or `match`; by default the first that the model has."""
        method = self._answerer.method
        heads = available_heads(method, self._model.state.model, self._known, self._model.calibration.probe)
        if self._model.catalog.is_multi_label:  # The other heads choose one class.
            heads = {}
        choices = list(heads) if self._ballot is None else ["own", *heads]
        head_name = head_name or choices[0]
        if head_name not in choices:
            raise UnsupportedError(f"This model has no {head_name} head. Choose one of: {', '.join(choices)}.")
        if head_name in heads:
            scale = self._model.calibration.scale if head_name == "own" else 1.0
            trial = self._tried_on_head(heads[head_name], scale, on, off)
        else:
            trial = self._tried_on_votes(on, off)

        contest = effects.Contest(self._known, *_two_best(trial.before), self._scores, trial.contributions)
        if self._sight:
            found = contest.effects_one_by_one(self._sight.seen[0])
        else:
            found = contest.effects_by_group(tags_of(method).restates_class)
        if self._ballot:
            found = [effect for effect in found if not effect.only_typical]
        explanation = Explanation(
            answer=self._reading.answers[0],
            head=head_name,
            before=self._likeliest(trial.before),
            after=self._likeliest(trial.after) if on or off else None,
            supporting=effects.strongest(found, 1),
            opposing=effects.strongest(found, -1),
            nearest=self._nearest(),
            caveats=effects.caveats(self._reading.answers[0], contest, found, can_see=bool(self._sight)),
        )
        if self._ballot:
            explanation = self._with_evidence(explanation, self._ballot, trial.caveats)
            if head_name == "own" and not explanation.supporting:
                explanation = dataclasses.replace(explanation, supporting=self._as_effects(explanation.evidence, trial))
        return self._with_sight(explanation, contest, self._sight) if self._sight else explanation

    def _tried_on_head(self, head: Head, scale: float, on: Sequence[str], off: Sequence[str]) -> _Trial:
        columns = np.arange(len(self._known.concepts))
        is_on = np.isin(columns, self._columns(on))
        is_off = np.isin(columns, self._columns(off))
        if (is_on & is_off).any():
            raise InputError(f"{self._known.concepts[(is_on & is_off).argmax()]!r} cannot be both on and off.")
        prediction = self._reading.prediction
        before = scale * head.logits(prediction)[0]
        winner, rival = _two_best(before)
        gaps = scale * (head.weights[:, winner] - head.weights[:, rival])
        return _Trial(
            before=before,
            after=scale * head.logits(prediction, is_on | is_off, is_on)[0],
            contributions=(head.values(prediction)[0] - head.off) * gaps,
        )

    def _tried_on_votes(self, on: Sequence[str], off: Sequence[str]) -> _Trial:
        switches = self._switches
        scale = self._model.calibration.scale
        shifts = np.asarray(self._model.calibration.shifts or 0)
        before = scale * np.asarray(self._reading.prediction.class_logits, np.float64)[0] + shifts
        return _Trial(
            before=before,
            after=scale * switches.logits(on, off) + shifts,
            contributions=scale * switches.contributions(*_two_best(before)),
            caveats=switches.caveats(on, off),
        )

    def _as_effects(self, reasons: Sequence[Evidence], trial: _Trial) -> list[Effect]:
        """Returns the reasons that favour the class, with what switching each off costs its lead."""
        winner, rival = _two_best(trial.before)
        if winner == rival:
            return []
        reasons = [it for it in reasons if it.kind != "rest"]
        found = []
        for title in dict.fromkeys(it.title for it in reasons):
            lost = self._model.calibration.scale * (self._switches.logits([], []) - self._switches.logits([], [title]))
            contribution = self._switches.lead(lost, winner, rival)
            found.append(Effect(concepts=[title], score=1.0, contribution=contribution, only_typical=False))
        # Without its reasons the class may still lead, by the constant. The largest then counts by its own votes.
        own_votes = -self._model.calibration.scale * math.log(max(1 - reasons[0].share, _LEAST_LEFT))
        return effects.strongest(found, 1) or [dataclasses.replace(found[0], contribution=own_votes)]

    def _with_evidence(self, explanation: Explanation, ballot: Ballot, idle: Sequence[str]) -> Explanation:
        """Adds the reasons for the answer and for the runner-up, and the caveats that go with them."""
        size = full_size(self._picture)
        seen = self._looks.views.tolist() if self._looks else [view_of_size(self._answerer.store.encoder, size)]

        @functools.cache
        def evidence_for(name: str) -> list[Evidence]:
            found = reasons(self._model.state, ballot, self._known.classes.index(name))
            found = [it if self._may_say(it.name) else it._replace(name=None) for it in found]
            return evidence.evidence(found, ballot.scene, seen, size, self._crops)

        answer = explanation.answer
        own = evidence_for(answer.label)
        has_ignored = bool((ballot.is_ignored & (ballot.scene.areas > 0)).any())
        is_multi_label = self._model.catalog.is_multi_label
        caveats = [*effects.status_caveats(answer, is_multi_label), *evidence.caveats(own, has_ignored), *idle]
        if len(answer.labels) > 1 and not is_multi_label:
            caveats.append(
                f"Another region is strong evidence for {answer.labels[1].label!r}. The photo may show both."
            )
        if not answer.labels:
            caveats.insert(0, f"No class is present. The reasons are those for the likeliest, {answer.label!r}.")
        if unnamed.is_unnamed(self._model.state):
            caveats.append(unnamed.WAITING)
        return dataclasses.replace(
            explanation,
            evidence=own,
            runner_up_evidence=evidence_for(answer.runner_up) if answer.runner_up else [],
            evidence_by_label={it.label: evidence_for(it.label) for it in answer.labels},
            caveats=caveats,
            second_look=[list(it) for it in self._looks.windows] if self._looks else [],
        )

    def _may_say(self, name: str | None) -> bool:
        """Tells whether a reason may carry a name. It may not if that is a concept which is not seen."""
        assert self._sight
        column = self._answerer.columns([name])[0] if name else None
        return column is None or bool(self._sight.seen[0, column])

    def _with_sight(self, explanation: Explanation, contest: effects.Contest, sight: Sight) -> Explanation:
        """Adds which of the class's concepts are seen, and where; first those that count most."""
        concepts = self._known.concepts
        found = findings(self._photo, self._answerer.store.encoder, concepts, self._scores, sight)
        own = np.flatnonzero(self._known.matrix[contest.winner]).tolist()
        own.sort(key=lambda it: -contest.contributions[it])
        names = [it.name for it in (*explanation.evidence, *explanation.runner_up_evidence) if it.name]
        named = [column for column in self._answerer.columns(names) if column is not None]
        against = self._columns([effect.concepts[0] for effect in explanation.opposing])
        return dataclasses.replace(
            explanation,
            seen=[found[column] for column in dict.fromkeys([*own, *named, *against]) if found[column].seen],
            not_seen=[concepts[column] for column in own if not found[column].seen],
        )

    def _columns(self, wanted: Sequence[str]) -> list[int]:
        """Finds concepts by name, or raises."""
        columns = []
        for name, column in zip(wanted, self._answerer.columns(wanted), strict=True):
            if column is None:
                hint = suggest(name, self._known.concepts, always=True)
                raise NotFoundError(f"The model has no concept {name!r}.{hint}")
            columns.append(column)
        return columns

    def _likeliest(self, logits: np.ndarray) -> dict[str, float]:
        """Returns the two likeliest classes; or for a multi-label model, all that are present if there are more."""
        is_multi_label = self._model.catalog.is_multi_label
        probabilities = sigmoid(logits) if is_multi_label else softmax(logits)
        count = max(2, np.count_nonzero(probabilities >= PRESENT) * is_multi_label)
        return {self._known.classes[i]: float(probabilities[i]) for i in np.argsort(-logits, kind="stable")[:count]}

    @functools.cached_property
    def _nearest_records(self) -> list[tuple[Record, float]]:
        return self._answerer.revision.saved.index.nearest(self._reading.pooled[0], _NEIGHBOURS)

    def _nearest(self) -> list[Neighbour]:
        return [
            Neighbour(
                path=record.path or None,
                label=several.names_of(record.class_ids, self._model.catalog),
                similarity=min(1 - distance, 1.0),
            )
            for record, distance in self._nearest_records
        ]

    def _heat_maps(self, block: int | None = None, head: int | None = None) -> HeatMaps:
        """Draws the maps of all concepts, from the tokens that the answer came from."""
        method = self._answerer.method
        if not isinstance(method, Locating):
            raise UnsupportedError("This method has no heat maps.")
        return method.concept_locator(self._model.state.model, self._known, block, head)(self._tokens)

    def maps(self, concepts: Sequence[str]) -> list[ConceptMap]:
        """Returns the maps of some concepts; or of reasons, by their titles."""
        maps = self._maps_of(concepts, self._heat_maps())
        picture = self._picture
        box = (np.array(view(self._answerer.store.encoder, picture)) / np.tile(picture.size, 2)).tolist()
        grids = [np.asarray(it.heat, np.float64).reshape(math.isqrt(len(it.heat)), -1).round(4) for it in maps]
        return [ConceptMap(heat=grid.tolist(), box=box, seen=it.seen) for it, grid in zip(maps, grids, strict=True)]

    def _maps_of(self, wanted: Sequence[str], maps: HeatMaps) -> list[_Map]:
        """Finds each name's map, or raises. That of a reason has a peak of 1."""
        found = []
        for name, column in zip(wanted, self._answerer.columns(wanted), strict=True):
            if column is None and self._ballot:
                heat = self._switches.heat(name)
                found.append(_Map(name, float(heat.any()), heat / max(heat.max(), 1e-30), bool(heat.any())))
                continue
            column = self._columns([name])[0] if column is None else column
            seen = bool(self._sight.seen[0, column]) if self._sight else None
            found.append(_Map(self._known.concepts[column], self._scores[column], maps.concepts[0, column], seen))
        return found

    def maps_to_show(self, found: Explanation, wanted: Sequence[str]) -> dict[str, ConceptMap | None]:
        """Returns maps by concept, each None if the method has no maps.

        By default they are of the concepts that count most, then of the class's others, and then of the runner-up's.
        """
        lists = self._model.catalog.lists_by_name()
        counting = [concept for effect in (*found.supporting, *found.opposing) for concept in effect.concepts[:3]]
        own = [*(it.concept for it in found.seen or ()), *lists[found.answer.label]][: _MOST_MAPS_SHOWN // 2]
        rivals = lists.get(found.answer.runner_up or "", [])
        concepts = wanted or list(dict.fromkeys([*counting, *own, *rivals]))[:_MOST_MAPS_SHOWN]
        if not isinstance(self._answerer.method, Locating):
            return dict.fromkeys(concepts)
        return dict(zip(concepts, self.maps(concepts), strict=True))

    def draw(self, path: Path, found: Explanation, maps: Sequence[str], block: int | None, head: int | None) -> None:
        """Saves a picture of the evidence; or without any, of the maps, the effects and the nearest images."""
        from mucil_jax.evaluation import drawing  # Matplotlib is slow to import.
        from mucil_jax.learner import evidence_figure, figures

        check_picture_name(path)
        encoder = self._answerer.store.encoder
        panels = [
            figures.Panel.of(self._picture, f"{it.name} ({it.score:.2f})", encoder, it.heat, it.seen)
            for it in self._maps(found, maps, block, head)
        ]
        with drawing.style():
            if found.evidence:
                evidence_figure.draw(path, found, self._picture, self._crops.photo, panels)
            else:
                nearest = [figures.Panel.of(*it, encoder) for it in self._pictures(found.nearest)]
                figures.explanation(path, found, [figures.Panel.of(self._picture, "", encoder), *panels], nearest)

    def _maps(self, found: Explanation, wanted: Sequence[str], block: int | None, head: int | None) -> list[_Map]:
        """Returns the maps to draw. By default: none beside evidence; of what is seen; or of what counts most."""
        known = self._known
        if not isinstance(self._answerer.method, Locating):
            raise UnsupportedError("This method has no heat maps.", Fix("Leave out ", Argument("out"), "."))
        maps = self._heat_maps(block, head)
        if self._sight:
            default = [*(it.concept for it in found.seen or ()), *(found.not_seen or ())][: _MAPS + 1]
            return self._maps_of(wanted if wanted or found.evidence else default, maps)
        panels = self._maps_of(wanted or [effect.concepts[0] for effect in found.supporting[:_MAPS]], maps)
        if maps.classes is not None:
            label = known.classes.index(found.answer.label)
            panels.insert(0, _Map("the class", found.answer.probability, maps.classes[0, label]))
        return panels

    def _pictures(self, nearest: Sequence[Neighbour]) -> list[tuple[Image.Image, str]]:
        """Returns the photo and a caption for each neighbour whose file is still where it was."""
        pictures = []
        for neighbour, (record, _) in zip(nearest, self._nearest_records, strict=True):
            if neighbour.path and Path(neighbour.path).is_file():
                image = one_read_by(self._answerer.config, neighbour.path).image
                with contextlib.suppress(MucilError):
                    if image.digest() in record.identities():
                        pictures.append((image.load(), f"{neighbour.label} ({neighbour.similarity:.2f})"))
        return pictures
