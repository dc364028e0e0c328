"""The language side of SmolVLM (Marafioti et al., 2025): it answers in words about its image tower's tokens."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from jaxtyping import Array, Float, Int

from mucil_jax.config.schema import ImageEncoderConfig, Precision
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.weights import Params, Tensors
from mucil_jax.errors import ConfigError, DamagedError, Fix, Setting, UnsupportedError
from mucil_jax.nn.llama import Llama, LlamaSpec

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_USE_DEFAULT = Fix("Set ", Setting("image_encoder.name", DEFAULT_MODEL), ".")

_END = "<end_of_utterance>"
_AROUND_IMAGE = "<fake_token_around_image>"
_BLOCK_LAYERS = {
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "attention_out": "self_attn.o_proj",
    "mlp_gate": "mlp.gate_proj",
    "mlp_in": "mlp.up_proj",
    "mlp_out": "mlp.down_proj",
}
_BLOCK_NORMS = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}


@dataclasses.dataclass(frozen=True)
class Prompt:
    """The token ids that come before an image, and those between it and the answer."""

    before: tuple[int, ...]
    after: tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Speaker:
    """A language model, with the connector that turns an image's patches into its embeddings.

    Attributes:
        spec: The language model's sizes.
        params: Its weights: the `decoder`, and the tables of `words` and of `outputs`.
        connector: The pretrained matrix from merged patches to embeddings.
        merge: The side of the square of patches that becomes one embedding.
        tokenizer: It reads a marker in a text as plain text.
    """

    spec: LlamaSpec
    params: Params
    connector: np.ndarray
    merge: int
    tokenizer: tokenizers.Tokenizer

    @property
    def end(self) -> int:
        """The id that ends a turn."""
        return self._marker(_END)

    def _marker(self, name: str) -> int:
        found = self.tokenizer.token_to_id(name)
        if found is None:
            raise UnsupportedError(f"This model's tokenizer lacks {name}.", _USE_DEFAULT)
        return found

    def ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def prompt(self, question: str, opening: str) -> Prompt:
        """Lays out a chat as the model's own template does, up to the `opening` of its answer."""
        marker = self._marker
        before = [marker("<|im_start|>"), *self.ids("User:"), marker(_AROUND_IMAGE), marker("<global-img>")]
        after = [marker(_AROUND_IMAGE), *self.ids(question), self.end, *self.ids(f"\nAssistant: {opening}".rstrip())]
        return Prompt(tuple(before), tuple(after))

    def text(self, ids: Sequence[int]) -> str:
        """Returns what the ids say, up to the end of the turn."""
        return self.tokenizer.decode(list(ids[: [*ids, self.end].index(self.end)]))

    def answer_logits(
        self,
        params: Params,
        connector: Array,
        prompt: Prompt,
        tokens: Float[Array, "batch token image_width"],
        answers: Int[Array, "batch word"],
        precision: Precision = "float32",
    ) -> Float[Array, "batch word vocabulary"]:
        """Predicts each word of the answers from the image, the prompt and the words before it."""
        asked = self._asked(params, connector, prompt, tokens)
        x = jnp.concatenate([asked, params["words"][answers[:, :-1]]], axis=1)
        outputs, _ = self._decode(params, x, self.spec.empty_cache(*x.shape[:2]), 0, precision)
        return outputs[:, asked.shape[1] - 1 :] @ params["outputs"]

    def generate(
        self,
        params: Params,
        connector: Array,
        prompt: Prompt,
        tokens: Float[Array, "batch token image_width"],
        most: int,
    ) -> Int[Array, "batch word"]:
        """Answers with the likeliest word each time, for `most` words or until every row has ended its turn."""
        asked = self._asked(params, connector, prompt, tokens)
        batch, length, _ = asked.shape
        outputs, cache = self._decode(params, asked, self.spec.empty_cache(batch, length + most), 0)

        def with_next(words: Array, at: Any, outputs: Array) -> Array:
            return words.at[:, at].set((outputs[:, -1] @ params["outputs"]).argmax(axis=-1))

        def goes_on(carry: tuple[Array, Array, Array]) -> Array:
            count, words, _ = carry
            return (count < most) & ~(words == self.end).any(axis=1).all()

        def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            count, words, cache = carry
            outputs, cache = self._decode(params, params["words"][words[:, count - 1, None]], cache, length + count - 1)
            return count + 1, with_next(words, count, outputs), cache

        first = with_next(jnp.full((batch, most), -1, jnp.int32), 0, outputs)
        return jax.lax.while_loop(goes_on, step, (jnp.asarray(1), first, cache))[1]

    def _asked(self, params: Params, connector: Array, prompt: Prompt, tokens: Array) -> Array:
        """Embeds the prompt, with the image in it."""
        batch = len(tokens)
        side = math.isqrt(tokens.shape[1] - 1) // self.merge
        squares = tokens[:, 1:].astype(jnp.float32).reshape(batch, side, self.merge, side, -1).swapaxes(2, 3)
        before, after = (jnp.tile(params["words"][np.array(it)], (batch, 1, 1)) for it in (prompt.before, prompt.after))
        return jnp.concatenate([before, squares.reshape(batch, side * side, -1) @ connector, after], axis=1)

    def _decode(
        self, params: Params, x: Array, cache: Array, start: int | Array, precision: Precision = "float32"
    ) -> Any:
        return Llama(self.spec, precision).apply({"params": params["decoder"]}, x, cache, start)


def open_checkpoint(config: ImageEncoderConfig) -> HubModel:
    """Opens the image encoder's checkpoint, and refuses one that has no language model which can be run here."""
    checkpoint = HubModel(config.name, config.revision, "image_encoder.name")
    if checkpoint.config.get("model_type") != "idefics3":
        raise ConfigError(f"{config.name} is no SmolVLM.", _USE_DEFAULT)
    sizes = checkpoint.config["text_config"]
    rope = sizes.get("rope_parameters") or sizes.get("rope_scaling") or {}
    kind = (sizes.get("model_type", "llama"), sizes.get("hidden_act", "silu"), rope.get("rope_type", "default"))
    if kind != ("llama", "silu", "default"):
        raise checkpoint.unsupported("a language model other than a plain Llama")
    step = checkpoint.config["scale_factor"] * checkpoint.config["vision_config"]["patch_size"]
    if config.size % step:
        fix = Fix("Set ", Setting("image_encoder.size"), " to a multiple of that.")
        raise ConfigError(f"SmolVLM reads squares of {step} pixels.", fix)
    return checkpoint


def load_speaker(checkpoint: HubModel) -> Speaker:
    """Reads the language model, the connector and the tokenizer."""
    sizes = checkpoint.config["text_config"]
    heads = sizes["num_attention_heads"]
    spec = LlamaSpec(
        width=sizes["hidden_size"],
        depth=sizes["num_hidden_layers"],
        heads=heads,
        shared_heads=sizes.get("num_key_value_heads") or heads,
        head_width=sizes.get("head_dim") or sizes["hidden_size"] // heads,
        hidden=sizes["intermediate_size"],
        eps=sizes["rms_norm_eps"],
        rope_base=float((sizes.get("rope_parameters") or sizes).get("rope_theta", 10_000)),
    )
    tensors = Tensors(checkpoint, ["model.", "text_model."], r"vision_model\.")

    def stacked(name: str) -> np.ndarray:
        return np.stack([tensors.take(f"layers.{index}.{name}.weight").T for index in range(spec.depth)])

    blocks = {ours: {"kernel": stacked(theirs)} for ours, theirs in _BLOCK_LAYERS.items()}
    blocks |= {ours: {"scale": stacked(theirs)} for ours, theirs in _BLOCK_NORMS.items()}
    decoder = {"blocks": blocks, "output_norm": {"scale": tensors.take("norm.weight")}}
    words = tensors.take("embed_tokens.weight")
    outputs = tensors.take("lm_head.weight") if "lm_head.weight" in tensors else words
    connector = tensors.dense("connector.modality_projection.proj", bias=False)["kernel"]
    shapes = jax.eval_shape(Llama(spec).init, jax.random.key(0), jnp.zeros((1, 1, spec.width)), spec.empty_cache(1, 1))
    return Speaker(
        spec=spec,
        params={"decoder": tensors.finish(decoder, shapes["params"]), "words": words, "outputs": outputs.T},
        connector=connector,
        merge=checkpoint.config["scale_factor"],
        tokenizer=_tokenizer(checkpoint),
    )


def _tokenizer(checkpoint: HubModel) -> tokenizers.Tokenizer:
    path = checkpoint.require(["tokenizer.json"])
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # The Rust tokenizers raise the bare type.
        raise DamagedError(f"Cannot load {path}: {error}. Download the model again.") from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return tokenizer
