"""What a `Learner` keeps in memory from one call to the next: its encoders, and the answerer of one revision."""

from collections.abc import Mapping
from typing import Any

from mucil_jax.config.schema import Config
from mucil_jax.learner.answering import Answerer
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.model.model import Model
from mucil_jax.model.settings import model_config
from mucil_jax.runtime import memory


class Loaded:
    """Builds a model's components and its answerer, and reuses what is loaded already.

    Attributes:
        given: The owner's settings, by flat key.
        components: Those that were used last.
    """

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = given
        self.components: Components | None = None
        self._answerer: Answerer | None = None

    def components_for(self, model: Model | None, config: Config) -> Components:
        """Builds the components of a model, with the encoders that are loaded already if they are the same."""
        components = Components.of(config, model)
        encoders = components.encoders.frozen()
        if self.components:
            encoders.reuse(self.components.encoders.frozen())
        self.components = components
        return components

    def answerer(self, revision: Revision) -> Answerer:
        """Returns the answerer of a revision."""
        answerer = self._answerer
        if answerer is None or answerer.revision is not revision:
            model = revision.saved.model
            answerer = Answerer(revision, self.components_for(model, model_config(self.given, model)))
            self._answerer = answerer
        return answerer

    def free_text_encoder(self) -> None:
        for holder in (self.components, self._answerer):
            if holder:
                holder.encoders.frozen().unload_text()
        memory.give_back()

    def free_all(self) -> None:
        self.components = None
        self._answerer = None
        memory.give_back()
