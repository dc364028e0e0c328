"""GMM (Cao et al., 2024) on SmolVLM: a language model names the class, and only its connector to the image trains.

It trains for one epoch, and is given the opening of its answer, which the original generates.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Int

from mucil_jax.config.schema import Config, Scenario
from mucil_jax.encoders import smolvlm
from mucil_jax.encoders.pair import Download
from mucil_jax.encoders.protocols import TextEncoder
from mucil_jax.encoders.registry import load_text_encoder
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods import rehearsal
from mucil_jax.methods.protocol import Experience, Input, Known, Predictor, State
from mucil_jax.methods.tags import ALL_SCENARIOS, BUFFER_SETTINGS, LOOP_SETTINGS, Tags
from mucil_jax.nn.outputs import Prediction
from mucil_jax.nn.vectors import unit_length
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import fit
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.step import Batch, Scalars, masked_mean

PyTree = Any

_LOGIT_SCALE = 10.0  # Turns cosines into logits. It changes no answer.
_ROWS_PER_DEVICE = 32
_WARM_UP = 0.1


class Gmm:
    """Teaches the model to finish a sentence with the class's name. The known name nearest to its words wins."""

    input: ClassVar[Input] = "tokens"
    tags: ClassVar[Tags] = Tags(settings=(*LOOP_SETTINGS, *BUFFER_SETTINGS, "train.precision"), has_concepts=False)
    scenarios: ClassVar[Collection[Scenario]] = ALL_SCENARIOS
    defaults: ClassVar[Mapping[str, Any]] = {
        "replay.strategy": "none",
        "train.epochs": 1,
        "train.batch_size": 4,
        "train.learning_rate": 3e-5,
        "train.final_learning_rate": 1e-6,
        "train.weight_decay": 0.05,
        "train.clip_norm": 0.0,
        "options.question": "What is this a photo of?",
        "options.opening": "This is a photo of a",
    }

    def __init__(self, config: Config) -> None:
        rehearsal.require_plain_replay(config)
        if config.image_encoder.adapt:
            fix = Fix("Unset ", Setting("image_encoder.adapt"), ".")
            raise ConfigError("gmm's language model needs the image tower as it is.", fix)
        self._config = config
        self._checkpoint = smolvlm.open_checkpoint(config.image_encoder)
        self._vectors: dict[str, np.ndarray] = {}

    @functools.cached_property
    def _speaker(self) -> smolvlm.Speaker:
        return smolvlm.load_speaker(self._checkpoint)

    @functools.cached_property
    def _on_devices(self) -> parallel.OnDevices:
        return parallel.OnDevices(parallel.replicate(self._speaker.params))

    @functools.cached_property
    def _prompt(self) -> smolvlm.Prompt:
        return self._speaker.prompt(self._config.options["question"], self._config.options["opening"])

    @functools.cached_property
    def _text_encoder(self) -> TextEncoder:
        return load_text_encoder(self._config.text_encoder)

    def own_downloads(self) -> list[Download]:
        """Returns the language model, with its tokenizer."""
        image = self._config.image_encoder
        return [Download((smolvlm.Speaker, image), f"the language model in {image.name}", lambda: self._prompt)]

    def learn(self, state: State | None, experience: Experience) -> State:
        """Trains the connector to say each image's class, and refills the buffer if there is one."""
        known = experience.known
        state = state or State({"connector": self._speaker.connector})
        answers = self._answers(experience.class_phrases or known.classes)

        def predictor(connector: PyTree) -> Predictor:
            return self.predictor({"connector": connector, "answers": answers}, known)

        constants = {"speaker": self._speaker.params, "answers": answers}
        task = rehearsal.task(self._config, experience, self, constants, state.memory, predictor)
        task = dataclasses.replace(task, optimizer=self._optimizer)
        connector = fit(state.model["connector"], task, self._config.train, experience.monitor)
        buffer = rehearsal.next_buffer(self._config, experience, state.memory, predictor(connector))
        return State(model={"connector": connector, "answers": answers}, memory=buffer, exemplars=buffers.count(buffer))

    def predictor(self, model: PyTree, known: Known) -> Predictor:
        """Returns a function from images' tokens to class logits: how near the model's words are to each name."""
        speaker = self._speaker

        def generate(shared: tuple[PyTree, Array], tokens: Array) -> Array:
            return speaker.generate(*shared, self._prompt, tokens, most=model["answers"].shape[1])

        run = parallel.RowMap(generate, (self._on_devices, model["connector"]), _ROWS_PER_DEVICE)

        def predict(tokens: np.ndarray) -> Prediction:
            said = [speaker.text(ids).strip(" .") for ids in run(tokens).tolist()]
            if new := sorted(set(said) - set(self._vectors)):
                self._vectors.update(zip(new, unit_length(self._text_encoder.encode(new)), strict=True))
            vectors = np.reshape([self._vectors[text] for text in said], (-1, known.class_anchors.shape[1]))
            return Prediction(_LOGIT_SCALE * vectors.astype(np.float32) @ unit_length(known.class_anchors).T)

        return predict

    def totals(self, constants: PyTree, batch: Batch) -> Array:
        """Counts the words of the batch's answers."""
        return ((constants["answers"][batch.rows["labels"]] >= 0) & batch.mask[:, None]).sum()

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: Array) -> Scalars:
        """Returns these rows' share of the cross-entropy of each next word."""
        answers = constants["answers"][batch.rows["labels"]]
        logits = self._speaker.answer_logits(
            constants["speaker"], params, self._prompt, batch.rows["inputs"], answers, self._config.train.precision
        )
        each = optax.softmax_cross_entropy_with_integer_labels(logits, answers.clip(0))
        return {"loss": masked_mean(jnp.where(answers >= 0, each, 0).sum(axis=1), batch.mask, totals)}

    def training_flops(self, token_shape: tuple[int, int], concepts: int) -> float:
        """Estimates the floating-point operations for one image in one step."""
        spec = self._speaker.spec
        length = len(self._prompt.before) + token_shape[0] // self._speaker.merge**2 + len(self._prompt.after)
        return 4.0 * length * spec.depth * spec.width * (3 * spec.width + 3 * spec.hidden)

    def _answers(self, names: Sequence[str]) -> Int[np.ndarray, "class word"]:
        """Returns the ids of each name and of the end of the turn, padded with -1."""
        rows = [[*self._speaker.ids(f" {name}"), self._speaker.end] for name in names]
        return np.array([row + [-1] * (max(map(len, rows)) - len(row)) for row in rows], np.int32)

    def _optimizer(self, steps: int) -> optax.GradientTransformation:
        """Builds AdamW, with a warm-up and then a cosine decay."""
        train = self._config.train
        final = min(train.final_learning_rate, train.learning_rate)
        schedule = optax.warmup_cosine_decay_schedule(final, train.learning_rate, int(_WARM_UP * steps), steps, final)
        clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
        return optax.chain(clip, optax.adamw(schedule, weight_decay=train.weight_decay))
