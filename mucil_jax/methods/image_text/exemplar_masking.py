"""Exemplar masking (Lee et al., 2024): an exemplar keeps only the patches and words that the model attends to."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mucil_jax.errors import ConfigError, Setting
from mucil_jax.methods.image_text import compression
from mucil_jax.methods.image_text.backbone import Backbone
from mucil_jax.methods.image_text.masking import Masks, Rule, masks
from mucil_jax.methods.image_text.packing import Exemplar
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.image_text.ssf import Ssf

PyTree = Any


class ExemplarMasking(Ssf):
    """SSF whose exemplars are masked by attention, so that more of them fit the budget.

    `options.block` and `options.head` choose the attention map. They count from 1, and 0 means the last block and the
    mean of the heads.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        **Ssf.defaults,
        **{f"options.{name}": value for name, value in vars(Rule()).items()},
        "options.swap_text": True,
        "options.block": 0,
        "options.head": 0,
        "options.cls": "auto",
    }

    def check(self) -> None:
        super().check()
        if self.config.options["cls"] not in ("auto", "text", "image"):
            raise ConfigError(
                Setting("options.cls"), " must be text, image or auto, which is the one that the classifier reads."
            )

    @functools.cached_property
    def backbone(self) -> Backbone:
        """The backbone, once it is known to have the chosen block and head."""
        backbone = super().backbone
        for name, count in (("block", backbone.spec.depth), ("head", backbone.spec.block.heads)):
            if self.config.options[name] > count:
                raise ConfigError(Setting(f"options.{name}"), f" must be at most {count} for this model.")
        return backbone

    def examined(self, frozen: PyTree, tuned: PyTree, samples: Samples) -> tuple[Array, Masks]:
        """Returns the samples' features, and the patches and words that each would keep as an exemplar."""
        options = self.config.options
        length = samples.words.shape[1]
        outputs = self.outputs(frozen, tuned, samples, head=options["head"] - 1 if options["head"] else None)
        places = samples.word_places
        is_inner = (places > 0) & (places < places.max(axis=1, keepdims=True))  # Neither [CLS] nor [SEP].
        patches = jnp.pad(samples.places >= 0, [(0, 0), (length + 1, 0)])
        words = jnp.pad(is_inner, [(0, 0), (0, patches.shape[1] - length)])
        reads_text = options["cls"] == "text" or (options["cls"] == "auto" and self.backbone.spec.is_vilt)
        rule = Rule(**{field.name: options[field.name] for field in dataclasses.fields(Rule)})
        kept = jax.vmap(functools.partial(masks, cls=0 if reads_text else length, rule=rule))(
            outputs.attention[options["block"] - 1], patches, words
        )
        is_cls_or_sep = (places >= 0) & ~is_inner  # These always stay.
        words = kept.words[:, :length] | is_cls_or_sep
        return outputs.features, Masks(patches=kept.patches[:, length + 1 :], words=words)

    def stored(self, sample: Samples, notes: PyTree) -> Exemplar:
        return compression.masked(sample, *notes)

    def masker(self, model: PyTree) -> Callable[[Samples], Masks]:
        """Returns a function from samples to the patches and words that an exemplar of each would keep."""
        run = self.mapped(self._survey, model)
        return lambda samples: run(samples).notes
