"""Pretrains a small ViLT on the CUB species that `cub_captions_cpu` leaves out, and saves it as a ViLT checkpoint.

    python benchmarks/small_vilt.py DATA runs/small_vilt

`image_encoder.name` then names the folder, and `text_encoder.name` names MiniLM for its tokenizer. The model starts as
DINOv2-small's first four blocks with MiniLM's word embeddings. It reads 36 patches and two captions, and sees no class
label. Four losses train it:

    summary     the text's CLS gives the whole DINOv2's features, and what all ten captions say of each part
    matching    each word for a colour or other quality tells whether its caption is the photo's own
    guessing    hidden words are guessed
    alignment   in the last block, a patch that holds a part attends to the words that name or describe that part

Two things favour exemplar masking more than ViLT's own pretraining does. Alignment is supervised, by CUB's part
locations. And every other step drops most patches and words at random, so the model is used to partial samples.

On the 4,715 photos of 80 species, the 1,700 steps take 17 minutes on one core of an AMD EPYC. The model is far from
converged: its matching loss has only fallen from chance, 1.39, to 1.22. `word_attention.py` measures it.
"""

import argparse
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import captioned_birds
import jax
import jax.numpy as jnp
import numpy as np
import optax
import safetensors.numpy
from captioned_birds import PARTS, QUALITIES, Bird
from jaxtyping import Array

from mucil_jax import load_config
from mucil_jax.config.schema import Config
from mucil_jax.encoders import layouts
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.encoders.weights import Params
from mucil_jax.methods.image_text.backbone import Backbone, load_backbone
from mucil_jax.methods.image_text.samples import to_patches
from mucil_jax.methods.image_text.single_stream import Samples
from mucil_jax.methods.registry import resolve_config
from mucil_jax.nn.bottleneck import linear
from mucil_jax.nn.losses import class_loss
from mucil_jax.nn.vectors import cosine, unit_length
from mucil_jax.runtime import parallel

DEPTH = 4
WORDS = 40
BATCH = 32
LEARNING_RATE = 4e-4
TEACHER_SIZE = 112
GUESSED = 256  # Only so many of the commonest words are hidden and guessed.
MISMATCHED = BATCH // 4
GAIN = 10.0  # DINOv2's first tokens are about 0.1 in size. Prompts and adapters are made for tokens of about 1.
THINNED = (0.4, 0.5)  # The shares of the patches and of the words that every other step keeps.


class Batch(NamedTuple):
    """A step's samples, with what each loss wants of them.

    Attributes:
        samples: The first `MISMATCHED` have another photo's captions.
        summary: What the text's CLS should give: the teacher's features, and what all the photo's captions say.
        hidden: The word behind each [MASK], and -1 elsewhere.
        checked: The qualities that are not hidden. Each must tell whether its caption is the photo's own.
        aligned: For each patch, the words that name or describe a part that lies in it.
    """

    samples: Samples
    summary: Any
    hidden: Any
    checked: Any
    aligned: Any


class Corpus:
    """Draws batches. Words are numbered by how common they are, so that only those that occur are trained."""

    def __init__(self, birds: Sequence[Bird], backbone: Backbone, features: np.ndarray) -> None:
        tokenizer = backbone.tokenizer
        assert tokenizer is not None
        self.birds = birds
        self.spec = backbone.spec
        ids = [tokenizer.split(bird.captions, WORDS)[0] for bird in birds]
        all_pieces = tokenizer.pieces(np.arange(self.spec.vocabulary))
        markers = [all_pieces.index(piece) for piece in ("[CLS]", "[MASK]", "[SEP]")]
        counts = np.bincount(np.concatenate([markers, *(row[1:-1] for rows in ids for row in rows)]))
        self.vocabulary = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        number = np.argsort(np.argsort(-counts, kind="stable"))
        self.cls, self.mask, self.sep = number[markers]
        said = np.zeros((len(birds), len(QUALITIES), len(PARTS) + 1), np.float32)
        self.captions: list[list[np.ndarray]] = [[] for _ in birds]  # A row of words, of parts and of qualities.
        for index, rows in enumerate(ids):
            for row in rows:
                pieces = tokenizer.pieces(row[1:-1])
                parts = captioned_birds.described_parts(pieces)
                qualities = captioned_birds.qualities(pieces)
                np.add.at(said[index], (qualities[qualities >= 0], parts[qualities >= 0]), 1)
                self.captions[index].append(np.stack([number[row[1:-1]], parts, qualities]))
        said = np.concatenate([said, said.sum(axis=2, keepdims=True)], axis=2).reshape(len(birds), -1) ** 0.5
        self.summaries = np.hstack([unit_length(it - it.mean(axis=0)) for it in (features, said)])

    def batch(self, random: np.random.RandomState, thinned: bool) -> Batch:
        """Draws a batch. A thinned one keeps a random part of each sample, and sometimes only one modality."""
        photos = random.randint(len(self.birds), size=BATCH)
        texts = np.concatenate([random.randint(len(self.birds), size=MISMATCHED), photos[MISMATCHED:]])
        rows = [self._row(random, photo, text, thinned) for photo, text in zip(photos, texts, strict=True)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    def _row(self, random: np.random.RandomState, photo: int, text: int, thinned: bool) -> Batch:
        side = self.spec.side
        patches, holds = self._view(random, self.birds[photo])
        captions = self.captions[text]
        tokens = np.hstack([captions[at] for at in random.permutation(len(captions))[:2]])[:, : WORDS - 2]
        places = np.arange(side * side)
        inner = np.arange(tokens.shape[1])
        room = WORDS
        if thinned:
            room = round(THINNED[1] * WORDS)
            alone = random.rand()
            places = random.permutation(places)[: round(THINNED[0] * len(places))]
            places = np.full_like(places, -1) if alone < 0.1 else places
            inner = random.permutation(inner)[: 0 if alone > 0.8 else random.randint(room // 3, room - 1)]
        words, parts, qualities = tokens[:, inner]
        is_hidden = (random.rand(len(words)) < np.where(qualities >= 0, 0.2, 0.05)) & (words < GUESSED)

        def padded(first: int, values: np.ndarray, last: int, padding: int = -1) -> np.ndarray:
            return np.array([first, *values, last, *[padding] * (room - len(values) - 2)], np.int32)

        parts = padded(-1, parts, -1)
        return Batch(
            samples=Samples(
                patches=patches[places],
                places=places.astype(np.int32),
                grid=np.array([side, side], np.int32),
                words=padded(self.cls, np.where(is_hidden, self.mask, words), self.sep, 0),
                word_places=padded(0, inner + 1, tokens.shape[1] + 1 if len(inner) else 1),
            ),
            summary=self.summaries[photo],
            hidden=padded(-1, np.where(is_hidden & (photo == text), words, -1), -1),
            checked=padded(0, (qualities >= 0) & ~is_hidden & (places[0] >= 0), 0, 0),
            aligned=holds[parts][:, places].T & (parts >= 0) & (places >= 0)[:, None],
        )

    def _view(self, random: np.random.RandomState, bird: Bird) -> tuple[np.ndarray, np.ndarray]:
        """Crops and perhaps mirrors a photo. Returns its patches, and those that hold each part."""
        extent = random.uniform(0.75, 1, 2)
        corner = random.rand(2) * (1 - extent)
        size = self.spec.side * self.spec.patch
        box = np.concatenate([corner, corner + extent]) * bird.image.width
        pixels = np.asarray(bird.image.resize((size, size), box=tuple(box)))
        points = {part: (at - corner) / extent for part, at in bird.points.items()}
        if random.rand() < 0.5:
            pixels = pixels[:, ::-1]
            points = {part: at * [-1, 1] + [1, 0] for part, at in points.items()}
        return to_patches(pixels, self.spec.patch), captioned_birds.patches_of_parts(points, self.spec.side)


def teacher_features(config: Config, birds: Sequence[Bird]) -> np.ndarray:
    """Returns the CLS of the whole image encoder for each photo."""
    encoder = load_image_encoder(dataclasses.replace(config.image_encoder, size=TEACHER_SIZE, precision="bfloat16"))
    run = parallel.RowMap(lambda params, pixels: encoder.apply(params, pixels)[:, 0], encoder.params, 16)
    return np.asarray(run(np.stack([encoder.preprocess(bird.image) for bird in birds])), np.float32)


def untrained(config: Config) -> Backbone:
    """Joins the image encoder's first blocks with the text encoder's word embeddings, as ViLT began."""
    joined = load_backbone(config)
    depth = min(DEPTH, joined.spec.depth)
    params = joined.params | {"layers": jax.tree.map(lambda leaf: leaf[:depth], joined.params["layers"])}
    params["output_norm"] = {"scale": np.ones_like(params["cls"]), "bias": np.zeros_like(params["cls"])}
    spec = dataclasses.replace(joined.spec, depth=depth, is_vilt=True)
    return dataclasses.replace(joined, spec=spec, params=params)


def losses(backbone: Backbone, params: Params, batch: Batch) -> dict[str, Array]:
    """Returns the four losses, which are added."""
    outputs = backbone.apply(params["stream"], batch.samples, {}, "bfloat16")
    length = batch.hidden.shape[1]
    is_matched = jnp.arange(BATCH) >= MISMATCHED

    def mean(values: Array, weights: Array) -> Array:
        return (values * weights).sum() / weights.sum().clip(1)

    verdicts = linear(params["match"], outputs.tokens[:, :length])[..., 0]
    matching = optax.sigmoid_binary_cross_entropy(verdicts, is_matched[:, None])
    guesses = linear(params["guess"], outputs.tokens[:, :length]).reshape(-1, GUESSED)
    guessing = class_loss(guesses, batch.hidden.clip(0).ravel())
    attention = outputs.attention[-1][:, length + 1 :, :length] + 1e-9
    surprise = -jnp.log(attention / attention.sum(axis=2, keepdims=True))
    unlike = 1 - cosine(linear(params["summary"], outputs.features), batch.summary)
    return {
        "summary": 8 * mean(unlike, is_matched),
        "matching": 2 * mean(matching, batch.checked * jnp.where(is_matched, 1, BATCH / MISMATCHED - 1)[:, None]),
        "guessing": 0.5 * mean(guessing, batch.hidden.ravel() >= 0),
        "alignment": 0.5 * mean(surprise, batch.aligned / batch.aligned.sum(axis=2, keepdims=True).clip(1)),
    }


def pretrained(start: Backbone, corpus: Corpus, steps: int) -> Backbone:
    """Trains all of the model with AdamW. The heads of the losses are then dropped."""
    random = np.random.RandomState(0)
    width = start.spec.block.width
    backbone = dataclasses.replace(start, spec=dataclasses.replace(start.spec, vocabulary=len(corpus.vocabulary)))
    params: Params = {
        name: {"kernel": np.float32(0.02 * random.randn(width, size)), "bias": np.zeros(size, np.float32)}
        for name, size in {"summary": corpus.summaries.shape[1], "match": 1, "guess": GUESSED}.items()
    }
    params["stream"] = start.params | {"words": start.params["words"][corpus.vocabulary]}
    warm = steps // 20 + 1
    rising = optax.linear_schedule(0, LEARNING_RATE, warm)
    schedule = optax.join_schedules([rising, optax.linear_schedule(LEARNING_RATE, 0, steps - warm)], [warm])
    optimizer = optax.adamw(schedule, b2=0.98, weight_decay=0.01)

    def step(params: Params, moments: Any, batch: Batch) -> tuple[Params, Any, dict[str, Array]]:
        def total(params: Params) -> tuple[Any, dict[str, Array]]:
            terms = losses(backbone, params, batch)
            return sum(terms.values()), terms

        gradient, terms = jax.grad(total, has_aux=True)(params)
        updates, moments = optimizer.update(gradient, moments, params)
        return optax.apply_updates(params, updates), moments, terms

    compiled = jax.jit(step, donate_argnums=(0, 1))
    moments = optimizer.init(params)
    recent = []
    for done in range(1, steps + 1):
        params, moments, terms = compiled(params, moments, corpus.batch(random, thinned=done % 2 == 0))
        recent.append(jax.device_get(terms))
        if done % 100 == 0 or done == steps:
            print(done, *(f"{name} {np.mean([it[name] for it in recent]):.3f}" for name in terms), flush=True)
            recent.clear()
    stream = jax.device_get(params["stream"])
    words = np.array(start.params["words"])
    words[corpus.vocabulary] = stream["words"]
    return dataclasses.replace(start, params=stream | {"words": words})


def save(backbone: Backbone, folder: Path) -> None:
    """Writes a ViLT checkpoint that computes the same.

    ViLT has no layer scales, so they are multiplied into the layers before them. And all that is added to a token is
    multiplied by `GAIN`, which the norms undo.
    """
    spec = backbone.spec
    params = jax.tree.map(lambda leaf: GAIN * leaf, backbone.params)
    params |= {name: backbone.params[name] for name in ("layers", "output_norm")}
    width = spec.block.width
    text = "embeddings.text_embeddings"
    projection = params["patches"]["kernel"].reshape(spec.patch, spec.patch, 3, width).transpose(3, 2, 0, 1)
    tensors = {
        f"{text}.word_embeddings.weight": params["words"],
        f"{text}.position_embeddings.weight": params["text_positions"],
        f"{text}.token_type_embeddings.weight": np.stack([params["segment"]] * 2),
        "embeddings.token_type_embeddings.weight": params["modalities"],
        "embeddings.patch_embeddings.projection.weight": projection,
        "embeddings.patch_embeddings.projection.bias": params["patches"]["bias"],
        "embeddings.cls_token": params["cls"][None, None],
        "embeddings.position_embeddings": params["positions"][None],
    }
    modules = {f"{text}.LayerNorm": params["text_norm"], "layernorm": params["output_norm"]}
    vit = layouts.VIT
    names = {name: f"{vit.attention}.{name}" for name in vit.qkv} | {"attention_out": vit.attention_out}
    names |= dict(zip(("mlp_in", "mlp_out", "attention_norm", "mlp_norm"), (*vit.mlp, *vit.norms), strict=True))
    for index in range(spec.depth):
        block = jax.tree.map(lambda leaf, index=index: leaf[index], params["layers"]["block"])
        for layer, scale in (("attention_out", "attention_scale"), ("mlp_out", "mlp_scale")):
            block[layer] = {name: GAIN * value * block.get(scale, 1) for name, value in block[layer].items()}
        modules |= {f"{vit.layer.format(index)}.{theirs}": block[ours] for ours, theirs in names.items()}
    for name, module in modules.items():
        tensors[f"{name}.weight"] = module["kernel"].T if "kernel" in module else module["scale"]
        tensors[f"{name}.bias"] = module["bias"]
    size = spec.side * spec.patch
    sizes = {
        "model_type": "vilt",
        "hidden_size": width,
        "num_hidden_layers": spec.depth,
        "num_attention_heads": spec.block.heads,
        "intermediate_size": spec.block.hidden,
        "layer_norm_eps": GAIN**2 * spec.block.eps,
        "image_size": size,
        "patch_size": spec.patch,
        "vocab_size": spec.vocabulary,
        "max_position_embeddings": spec.text_positions,
    }
    colours = {"image_mean": backbone.preprocessing.mean, "image_std": backbone.preprocessing.std}
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(
        {name: np.ascontiguousarray(it) for name, it in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": size, "size_divisor": spec.patch} | colours))
    (folder / "config.json").write_text(json.dumps(sizes))


def starting_config() -> Config:
    """Returns the config that names the models to start from, and the images' size."""
    config = load_config("cub_captions_cpu")
    config.data.text_tokens = WORDS
    return resolve_config(config)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds CUB_200_2011 and text")
    parser.add_argument("out", type=Path, help="a new folder for the checkpoint")
    parser.add_argument("--steps", type=int, default=1700)
    arguments = parser.parse_args()
    if arguments.out.exists() or arguments.steps < 1:
        parser.error("The folder must be new, and --steps at least 1.")
    config = starting_config()
    birds = captioned_birds.read(arguments.data, of_protocol=False)
    print(f"Pretraining on {len(birds)} photos.", flush=True)
    start = untrained(config)
    corpus = Corpus(birds, start, teacher_features(config, birds))
    save(pretrained(start, corpus, arguments.steps), arguments.out)


if __name__ == "__main__":
    main()
