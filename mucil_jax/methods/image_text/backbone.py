"""Loads a pretrained single-stream model: ViLT; or a ViT, alone or with a text model, as ViLT began.

With `text_encoder.contextual`, the text model's outputs enter the ViT as tokens. Much of the text is lost there, so
their mean is also added to what the classifier reads.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from mucil_jax.config.schema import Config, Precision
from mucil_jax.encoders import layouts
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.preprocessing import Preprocessing, read_preprocessing
from mucil_jax.encoders.registry import is_registered, load_image_encoder, load_text_encoder
from mucil_jax.encoders.text import PretrainedTextEncoder, Tokenizer
from mucil_jax.encoders.text_families import load_tokenizer
from mucil_jax.encoders.vision import PretrainedImageEncoder
from mucil_jax.encoders.weights import Params, Tensors, fingerprint
from mucil_jax.errors import ConfigError, Fix, Setting
from mucil_jax.methods.image_text import single_stream
from mucil_jax.methods.image_text.single_stream import Samples, SingleStream, StreamOutputs, StreamSpec, Tuning

VILT_DEFAULTS = layouts.BASE_DEFAULTS | {"image_size": 384, "patch_size": 32}

_LONG_SIDE = 1333 / 800  # ViLT's limit, as a multiple of the short side.


@dataclasses.dataclass(frozen=True, eq=False)
class Backbone:
    """A pretrained transformer over an image's patches and a text's words, with what prepares its inputs.

    Attributes:
        spec: Its sizes.
        params: Its pretrained weights.
        preprocessing: How images are resized and normalised.
        keeps_shape: Whether images keep their aspect ratio, and so vary in size.
        tokenizer: Splits texts into words; None for a model of images alone.
        revisions: Those of the image model and of the text model.
        fingerprint: Changes whenever the weights or the preprocessing do.
    """

    spec: StreamSpec
    params: Params
    preprocessing: Preprocessing
    keeps_shape: bool
    tokenizer: Tokenizer | None
    revisions: tuple[str, str]
    fingerprint: str

    @property
    def most_patches(self) -> int:
        """The most patches that an image can have."""
        size = self.preprocessing.size
        patch = self.spec.patch
        return (size // patch) * ((int(_LONG_SIDE * size) if self.keeps_shape else size) // patch)

    def pixels(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        """Resizes an image so that each side is a whole number of patches."""
        if not self.keeps_shape:
            return self.preprocessing.pixels(image)
        size = self.preprocessing.size
        patch = self.spec.patch
        scale = min(size / min(image.size), int(_LONG_SIDE * size) / max(image.size))
        width, height = (max(int(side * scale + 0.5) // patch, 1) * patch for side in image.size)
        return np.asarray(image.resize((width, height), self.preprocessing.resample))

    def apply(
        self,
        params: Params,
        samples: Samples,
        tuning: Tuning,
        precision: Precision = "float32",
        head: int | None = None,
    ) -> StreamOutputs:
        """Normalises the samples' pixels and runs the model. `SingleStream` describes `tuning` and `head`."""
        colours = samples.patches.reshape(*samples.patches.shape[:2], self.spec.patch**2, 3)
        samples = samples._replace(patches=self.preprocessing.normalise(colours).reshape(samples.patches.shape))
        outputs = SingleStream(self.spec, precision, head).apply({"params": params}, samples, tuning)
        assert isinstance(outputs, StreamOutputs)
        return outputs


def load_backbone(config: Config) -> Backbone:
    """Loads ViLT if the config names it, and otherwise joins the config's image and text encoders."""
    image = config.image_encoder
    if is_registered(image, config.text_encoder):
        raise ConfigError(f"{config.method} tunes a model's blocks, so it cannot use a registered encoder.")
    checkpoint = HubModel(image.name, image.revision, "image_encoder.name")
    if checkpoint.config.get("model_type") != "vilt":
        return _assembled(config)
    if config.text_encoder.contextual:
        fix = Fix("Unset ", Setting("text_encoder.contextual"), ".")
        raise ConfigError("ViLT has learned to read its own word embeddings.", fix)
    return _vilt(checkpoint, config)


def stretched(table: Float[np.ndarray, "old width"], length: int) -> Float[np.ndarray, "length width"]:
    """Returns `length` position embeddings: the first ones, or if there are too few, a linear interpolation of all."""
    if length <= len(table):
        return table[:length]
    centres = np.linspace(0, len(table) - 1, length)[:, None]
    return (np.maximum(1 - np.abs(centres - np.arange(len(table))), 0) @ table).astype(np.float32)


def _stacked(params: Params, depth: int) -> Params:
    """Stacks the blocks' weights along a leading axis, which is how `SingleStream` scans over them."""
    blocks = [params.pop(f"block_{index}") for index in range(depth)]
    return params | {"layers": {"block": jax.tree.map(lambda *leaves: np.stack(leaves), *blocks)}}


def _vilt(checkpoint: HubModel, config: Config) -> Backbone:
    """Reads a ViLT checkpoint."""
    sizes: dict[str, Any] = VILT_DEFAULTS | checkpoint.config
    tensors = Tensors(checkpoint, ["vilt."], r"mlm_score\.|classifier\.|rank_output\.|.*token_type_ids$")
    block = layouts.VIT.spec(checkpoint, sizes)
    depth = sizes["num_hidden_layers"]
    text = "embeddings.text_embeddings"
    params: Params = _stacked(layouts.VIT.blocks(tensors, block, depth), depth) | {
        "words": tensors.take(f"{text}.word_embeddings.weight"),
        "text_positions": tensors.take(f"{text}.position_embeddings.weight"),
        "segment": tensors.take(f"{text}.token_type_embeddings.weight")[0],
        "text_norm": tensors.norm(f"{text}.LayerNorm"),
        "modalities": tensors.take("embeddings.token_type_embeddings.weight")[:2],
        "patches": tensors.dense("embeddings.patch_embeddings.projection"),
        "cls": tensors.take("embeddings.cls_token").reshape(-1),
        "positions": tensors.take("embeddings.position_embeddings")[0],
        "output_norm": tensors.norm("layernorm"),
    }
    if "pooler.dense.weight" in tensors:
        params["pooler"] = tensors.dense("pooler.dense")
    patch = sizes["patch_size"]
    length = config.data.text_tokens
    stored = dict(params)
    spec = StreamSpec(
        block=block,
        depth=depth,
        patch=patch,
        side=sizes["image_size"] // patch,
        vocabulary=len(params["words"]),
        text_positions=length,
        is_vilt=True,
        pooler="pooler" in params,
    )
    params["text_positions"] = stretched(params["text_positions"], length)
    tensors.finish(params, single_stream.param_shapes(spec))
    preprocessing = read_preprocessing(checkpoint, "vilt", sizes["image_size"])
    preprocessing = preprocessing.at_size(config.image_encoder.size or preprocessing.size)
    if preprocessing.size % patch:
        raise ConfigError(
            "Set ", Setting("image_encoder.size"), f" to a multiple of {patch}, the side of ViLT's patches."
        )
    keeps_shape = config.image_encoder.resize == "checkpoint"
    preprocessing = preprocessing if keeps_shape else preprocessing.plain_bicubic()
    words = HubModel(config.text_encoder.name, config.text_encoder.revision, "text_encoder.name")
    digest = fingerprint(stored, spec, preprocessing)
    return Backbone(
        spec=spec,
        params=params,
        preprocessing=preprocessing,
        keeps_shape=keeps_shape,
        tokenizer=load_tokenizer(words),
        revisions=(checkpoint.revision, words.revision),
        fingerprint=digest,
    )


def _assembled(config: Config) -> Backbone:
    """Takes a ViT's blocks, and joins a text model to them if the config names one."""
    image = load_image_encoder(dataclasses.replace(config.image_encoder, precision="float32"))
    assert isinstance(image, PretrainedImageEncoder)
    if not image.spec.is_plain_vit:
        raise _cannot_join(config)
    alone = _images_alone(image)
    return _with_text(alone, config) if config.text_encoder.name else alone


def _cannot_join(config: Config) -> ConfigError:
    return ConfigError(
        f"{config.image_encoder.name} and {config.text_encoder.name or 'no text model'} cannot be joined into one "
        "model. Choose a ViLT; or a ViT and a BERT of one width, such as facebook/dinov2-small with "
        "sentence-transformers/all-MiniLM-L6-v2."
    )


def _images_alone(image: PretrainedImageEncoder) -> Backbone:
    """Turns a ViT into a single-stream model with no words.

    Any words or prompts are centred on the token that an empty patch gives, and scaled to that token's size. Anywhere
    else they would be unlike all that the blocks have seen, draw the attention, and ruin the image's features.
    """
    width = image.spec.block.width
    empty = image.params["patches"]["bias"] + image.stored_positions[1:].mean(axis=0)
    params = _stacked(dict(image.params), image.spec.depth) | {
        "words": np.zeros((1, width), np.float32),
        "text_positions": np.zeros((1, width), np.float32),
        "segment": np.zeros(width, np.float32),
        "text_norm": {"scale": np.full_like(empty, np.sqrt(np.mean(empty**2))), "bias": empty},
        "modalities": np.zeros((2, width), np.float32),
    }
    spec = StreamSpec(
        block=image.spec.block,
        depth=image.spec.depth,
        patch=image.spec.patch,
        side=image.preprocessing.size // image.spec.patch,
        vocabulary=1,
        text_positions=1,
        is_vilt=False,
        pooler=False,
    )
    return Backbone(
        spec=spec,
        params=params,
        preprocessing=image.preprocessing,
        keeps_shape=False,
        tokenizer=None,
        revisions=(image.revision, ""),
        fingerprint=image.fingerprint,
    )


def _with_text(alone: Backbone, config: Config) -> Backbone:
    """Adds a text model's word embeddings; or, with `text_encoder.contextual`, the whole text model."""
    text = load_text_encoder(config.text_encoder)
    length = config.data.text_tokens
    assert isinstance(text, PretrainedTextEncoder)
    if not text.spec.has_bert_embeddings or alone.spec.block.width != text.spec.block.width:
        raise _cannot_join(config)
    spec = dataclasses.replace(alone.spec, vocabulary=text.spec.vocabulary, text_positions=length)
    params = alone.params | {
        "words": text.params["words"],
        "text_positions": stretched(text.params["positions"], length),
        "segment": text.params["segment"],
    }
    settings: list[object] = [alone.fingerprint, text.fingerprint, length]
    if config.text_encoder.contextual:
        spec = dataclasses.replace(spec, text_tower=text.spec, text_positions=min(length, text.spec.positions))
        params["text_tower"] = {name: value for name, value in text.params.items() if name != "words"}
        del params["segment"], params["text_positions"]
        settings.append("contextual")
    return dataclasses.replace(
        alone,
        spec=spec,
        params=params,
        tokenizer=text.tokenizer,
        revisions=(alone.revisions[0], text.revision),
        fingerprint=fingerprint({}, *settings),
    )
