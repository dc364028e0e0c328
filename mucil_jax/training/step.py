"""One gradient step, as a pure function. Its result depends on neither the device count nor the micro-batch size.

So counts are summed before any split, each row has its own random key, and A-GEM projects after summing. To test that,
compare gradients across devices, because Adam magnifies rounding noise.
"""

import dataclasses
import functools
import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int

from mucil_jax.config.schema import TrainConfig
from mucil_jax.nn.gradients import written_out
from mucil_jax.runtime import parallel
from mucil_jax.training.replay import buffer as buffers
from mucil_jax.training.replay.agem import draw_reference, project

PyTree = Any
Scalars = dict[str, Array]

_ROWS_THAT_A_PIECE_COSTS = 0.25


class Batch(NamedTuple):
    """Some rows of a step's batch.

    Attributes:
        rows: `inputs`, `labels`, any `photo_concepts`, and whatever else the buffer keeps with an exemplar. A row that
            lacks an entry has zeros there.
        mask: False for padding, which must not count.
        replayed: True for an exemplar.
        seeds: The data of a random key for each row, which is the same however the batch is split.
    """

    rows: dict[str, Any]
    mask: Bool[Array, " row"]
    replayed: Bool[Array, " row"]
    seeds: Int[Array, "row key"]


class Objective(Protocol):
    """A loss that can be computed piece by piece. `constants` are arrays that it needs and that do not train."""

    def totals(self, constants: PyTree, batch: Batch) -> PyTree:
        """Counts what the loss is divided by. The counts are summed over the whole batch before it is split."""

    def losses(self, params: PyTree, constants: PyTree, batch: Batch, totals: PyTree) -> Scalars:
        """Returns these rows' share of each term; the shares of all pieces add up to it. `loss` is minimised."""


@runtime_checkable
class Sharing(Protocol):
    """An `Objective` with costly work that does not depend on the rows. Its `losses` may be given that as `shared`."""

    def shared(self, params: PyTree, constants: PyTree, batch: Batch) -> PyTree:
        """Does that work, once for all micro-batches."""


class PureObjective:
    """The base of an `Objective` that is a frozen dataclass with no arrays. Equal ones share a compiled step.

    So all that its loss reads must be a field.
    """


class TrainState(NamedTuple):
    """What a step changes: the parameters, and the optimiser's state."""

    params: PyTree
    optimizer: PyTree


def masked_mean(values: Array, mask: Array, total: Array) -> Array:
    """Returns the share that the rows in `mask` contribute to a mean over `total` rows."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(total, 1)


@functools.lru_cache(maxsize=64)  # Two steps are equal only if their optimiser is one object.
def make_optimizer(config: TrainConfig, steps: int) -> optax.GradientTransformation:
    """Builds Adam with coupled L2, as `torch.optim.Adam` has it, and a cosine decay over the experience.

    Narrow matrices may take Muon's orthogonalised updates instead. Their cost grows with the shorter side.
    """
    final = min(config.final_learning_rate / config.learning_rate, 1.0) if config.learning_rate else 0.0
    schedule = optax.cosine_decay_schedule(config.learning_rate, steps, alpha=final)
    update = optax.adam(schedule)
    if config.muon_width:

        def kind(leaf: Array) -> str:
            return "muon" if leaf.ndim == 2 and min(leaf.shape) <= config.muon_width else "adam"

        muon = optax.contrib.muon(schedule, consistent_rms=0.2)  # Updates of Adam's usual size, so one rate serves.
        update = optax.partition({"muon": muon, "adam": update}, lambda params: jax.tree.map(kind, params))
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        optax.add_decayed_weights(config.weight_decay),
        update,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One gradient step on new images and exemplars. Call it inside `parallel.pmap`.

    Attributes:
        objective: The loss.
        optimizer: The update.
        new: New images in a full batch, over all devices.
        replayed: Exemplars in a full batch, over all devices.
        agem: Whether exemplars only constrain the gradient, in place of joining the loss.
        micro_batch: The most rows that one device differentiates at once.
    """

    objective: Objective
    optimizer: optax.GradientTransformation
    new: int
    replayed: int
    agem: bool
    micro_batch: int

    def __call__(
        self, state: TrainState, constants: PyTree, buffer: PyTree, rows: PyTree, mask: Array, seed: Array
    ) -> tuple[TrainState, Scalars]:
        """Returns the updated state, and the scalars to log. The arguments are those of `gradient`."""
        gradient, scalars = self.gradient(state.params, constants, buffer, rows, mask, seed)
        updates, optimizer = self.optimizer.update(gradient, state.optimizer, state.params)
        scalars["gradient_norm"] = optax.tree.norm(gradient)
        return TrainState(optax.apply_updates(state.params, updates), optimizer), scalars

    def gradient(
        self, params: PyTree, constants: PyTree, buffer: PyTree, rows: PyTree, mask: Array, seed: Array
    ) -> tuple[PyTree, Scalars]:
        """Returns the whole batch's gradient and loss terms, summed over the devices.

        Args:
            params: What trains.
            constants: The objective's other arrays.
            buffer: The exemplars to draw from, if any.
            rows: This device's new images.
            mask: False for their padding.
            seed: The run's seed, the experience's index and the step's number.
        """
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed[0]), seed[1]), seed[2])
        new_key, draw_key, old_key = jax.random.split(key, 3)
        new = Batch(rows=rows, mask=mask, replayed=jnp.zeros_like(mask), seeds=_own_seeds(new_key, self.new))
        if not self.replayed:
            return self._accumulate(params, constants, new)
        # A short last batch gets fewer exemplars too, which keeps their share of it.
        wanted = jnp.arange(self.replayed) * self.new < parallel.total(mask.sum()) * self.replayed
        draw = draw_reference if self.agem else buffers.draw
        drawn = buffers.take(buffer, parallel.own_rows(draw(buffer, draw_key, self.replayed)))
        old_mask = parallel.own_rows(wanted)
        old = Batch(
            rows=drawn, mask=old_mask, replayed=jnp.ones_like(old_mask), seeds=_own_seeds(old_key, self.replayed)
        )
        if self.agem:
            gradient, scalars = self._accumulate(params, constants, new)
            reference, _ = self._accumulate(params, constants, old)
            return project(gradient, reference), scalars
        both = Batch(
            rows=buffers.join(new.rows, old.rows),
            mask=jnp.concatenate([new.mask, old.mask]),
            replayed=jnp.concatenate([new.replayed, old.replayed]),
            seeds=jnp.concatenate([new.seeds, old.seeds]),
        )
        return self._accumulate(params, constants, both)

    @written_out()
    def _accumulate(self, params: PyTree, constants: PyTree, batch: Batch) -> tuple[PyTree, Scalars]:
        """Sums the gradient and the loss terms over micro-batches and devices."""
        totals = parallel.total(self.objective.totals(constants, batch))

        def loss(inputs: dict[str, PyTree], piece: Batch) -> tuple[Array, Scalars]:
            more = {name: it for name, it in inputs.items() if name != "params"}
            scalars = self.objective.losses(inputs["params"], constants, piece, totals, **more)
            return scalars["loss"], scalars

        differentiate = jax.grad(loss, has_aux=True)
        inputs = {"params": params}
        if len(batch.mask) <= self.micro_batch:
            gradients, scalars = differentiate(inputs, batch)
            return parallel.total((gradients["params"], scalars))
        if isinstance(objective := self.objective, Sharing):
            inputs["shared"], backward = jax.vjp(lambda it: objective.shared(it, constants, batch), params)
        pieces = _cut(batch, self.micro_batch)
        shapes = jax.eval_shape(differentiate, inputs, jax.tree.map(lambda leaf: leaf[0], pieces))
        (gradients, scalars), _ = jax.lax.scan(
            lambda sums, piece: (optax.tree.add(sums, differentiate(inputs, piece)), None),
            jax.tree.map(lambda it: jnp.zeros(it.shape, jnp.promote_types(it.dtype, jnp.float32)), shapes),
            pieces,
        )
        gradient = gradients["params"]
        if "shared" in inputs:
            gradient = optax.tree.add(gradient, *backward(optax.tree.cast_like(gradients["shared"], inputs["shared"])))
        return parallel.total((gradient, scalars))


def shared(step: Step) -> Step:
    """Returns an earlier step that computes the same, if there is one, since JAX finds compiled code by the object."""
    return _shared_step(**vars(step)) if isinstance(step.objective, PureObjective) else step


_shared_step = functools.lru_cache(maxsize=64)(Step)


def _own_seeds(key: Array, rows: int) -> Array:
    """Makes a key for each row of the whole batch, and returns this device's."""
    return parallel.own_rows(jax.random.key_data(jax.random.split(key, rows)))


def _cut(batch: Batch, limit: int) -> Batch:
    """Cuts a batch into equal pieces of at most `limit` rows, on a new leading axis.

    Padding costs as much as real rows, so it takes a few more pieces if those need less of it.
    """
    rows = len(batch.mask)
    fewest = math.ceil(rows / limit)
    pieces = min(range(fewest, 2 * fewest), key=lambda it: it * (math.ceil(rows / it) + _ROWS_THAT_A_PIECE_COSTS))
    size = math.ceil(rows / pieces)

    def cut(leaf: Array) -> Array:
        padded = jnp.pad(leaf, [(0, pieces * size - rows)] + [(0, 0)] * (leaf.ndim - 1))
        return padded.reshape(pieces, size, *leaf.shape[1:])

    return jax.tree.map(cut, batch)
