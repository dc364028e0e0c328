"""A concept bottleneck whose concepts are looked for in the photo. docs/grounded.md describes it.

Every lesson or edit changes the ridge classifier's sums and the `Memory`, and then fits all the rest from those two.
So nothing is forgotten, and the order of the lessons does not matter.
"""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np

from mucil_jax.encoders.kinds import Kind
from mucil_jax.errors import listing
from mucil_jax.methods.closed_form import ridge
from mucil_jax.methods.closed_form.classifier import with_examples
from mucil_jax.methods.closed_form.ridge_cbm import indistinguishable
from mucil_jax.methods.forward import Outputs
from mucil_jax.methods.grounded import forward, solving
from mucil_jax.methods.grounded.memory import Memory
from mucil_jax.methods.grounded.sighted import Sighted
from mucil_jax.methods.grounded.sketches import SKETCH
from mucil_jax.methods.protocol import Examples, Experience, ImageTokens, Known, State
from mucil_jax.nn.outputs import Head
from mucil_jax.runtime.progress import log

PyTree = Any


class GroundedCbm(Sighted):
    """Reads each concept where its map points, and computes the class from the concept scores alone."""

    summary: ClassVar[Kind] = SKETCH

    def forward(self, model: PyTree, known: Known, features: np.ndarray, tokens: ImageTokens | None = None) -> Outputs:
        """Answers for some images from their sketches, and with their `tokens` also says what is seen where."""
        return forward.forward(model, features, tokens)

    def learn(self, state: State | None, experience: Experience) -> State:
        """Adds the experience's images to the sums and the memory, and fits again."""
        train = experience.train
        memory = self._remembering(Memory.of(state), train, experience.known)
        if state and state.memory.get("sums"):
            projection = state.model["projection"]
            sums = ridge.Sums(**state.memory["sums"])
        else:
            inputs = train.features.select(np.zeros(1, int)).pooled().size
            projection = ridge.random_projection(self._config.seed, inputs, ridge.WIDTH)
            sums = ridge.Sums.empty(ridge.WIDTH)
        sums = with_examples(sums, projection, train, len(experience.known.classes))
        return self._solved(projection, sums, memory, experience.known)

    def regrouped(self, state: State, labels: np.ndarray, known: Known) -> State:
        """Fits again without images, with each old class renumbered to its entry in `labels`."""
        memory = self._shown(self._regrouped_memory(state, labels, known), known, at_hand={})
        return self._solved(state.model["projection"], ridge.Sums(**state.memory["sums"]).merged(labels), memory, known)

    def restarted(self, state: State, forgotten: Collection[str]) -> State:
        """Returns a state that has learned no photo, but keeps the clicks and all that SigLIP has said."""
        return self._restarted_memory(state, forgotten).into(None)

    def _solved(self, projection: np.ndarray, sums: ridge.Sums, memory: Memory, known: Known) -> State:
        for names in indistinguishable(known):
            log.warning("%s have the same concepts, so grounded_cbm cannot tell them apart. Add one.", listing(names))
        return solving.solve(projection, sums, memory, known, self._teacher.embed)

    def held_out_logits(self, state: State, known: Known, learned: Examples[Any], groups: np.ndarray) -> np.ndarray:
        """Returns the logits that each learned image would get, had no image of its group been learned."""
        return solving.held_out_logits(state, known, learned, groups)

    def intervention_head(self, model: PyTree, known: Known) -> Head:
        """Returns the map from concept scores to classes, as the head on which concepts are edited."""
        count = len(known.concepts)
        layer = model["head"]
        return Head(weights=layer["kernel"], bias=layer["bias"], on=np.ones(count), off=np.zeros(count))
