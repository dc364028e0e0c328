"""Tiny random checkpoints in Hugging Face's format, and a toy data set, so that whole runs take seconds.

Most of a test's time goes on tracing and compiling. So keep to these sizes, whose programs all files share, and call a
network through `jax.jit`. A test that patches traced code must clear the cache that holds it. Tests do not wait for the
disk, and render a report's figures only in files that set `RENDERS_FIGURES`.
"""

import json
import string

import numpy as np
import safetensors.numpy
from PIL import Image

WIDTH = 16
COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 40),
    "blue": (30, 40, 220),
    "yellow": (230, 220, 30),
    "white": (235, 235, 235),
}
CONCEPTS = {
    "red": ["reddish", "warm"],
    "green": ["greenish", "cool"],
    "blue": ["bluish", "cool"],
    "yellow": ["reddish", "greenish", "warm", "bright"],
    "white": ["reddish", "greenish", "bluish", "bright"],
}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
VOCABULARY += [f"##{letter}" for letter in string.ascii_lowercase]


def _write(folder, config, shapes, seed):
    """Writes a checkpoint with random tensors of the given shapes."""
    random = np.random.RandomState(seed)
    tensors = {}
    for name, shape in shapes.items():
        is_gain = "norm" in name.lower() and name.endswith("weight")
        scale = np.prod(shape[1:]) ** -0.5 if len(shape) in (2, 4) else 0.1
        tensors[name] = (is_gain + scale * random.randn(*shape)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": WIDTH}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    return folder


def _layers(dense, norms):
    """Returns the tensor shapes of the named dense layers and norms."""
    weights = {f"{name}.weight": (WIDTH, WIDTH) for name in dense} | {f"{name}.weight": (WIDTH,) for name in norms}
    return weights | {f"{name}.bias": (WIDTH,) for name in [*dense, *norms]}


def _block(attention, norms):
    """Returns the tensor shapes of one transformer block."""
    dense = [f"{attention}.{part}" for part in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    return {f"encoder.layer.0.{name}": shape for name, shape in _layers(dense, norms).items()}


def write_vit(folder, seed=0):
    """Writes a one-block ViT for 8-pixel images. The saved fixtures depend on its exact weights."""
    shapes = _block("attention.attention", ["layernorm_before", "layernorm_after"]) | _layers([], ["layernorm"])
    shapes |= {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.position_embeddings": (1, 5, WIDTH),
        "embeddings.patch_embeddings.projection.weight": (WIDTH, 3, 4, 4),
        "embeddings.patch_embeddings.projection.bias": (WIDTH,),
    }
    return _write(folder, {"model_type": "vit", "image_size": 8, "patch_size": 4}, shapes, seed)


def write_bert(folder, seed=0):
    """Writes a one-block BERT whose tokens are letters. The saved fixtures depend on its exact weights."""
    shapes = _block("attention.self", ["attention.output.LayerNorm", "output.LayerNorm"])
    shapes |= _layers([], ["embeddings.LayerNorm"]) | {
        "embeddings.word_embeddings.weight": (len(VOCABULARY), WIDTH),
        "embeddings.position_embeddings.weight": (32, WIDTH),
        "embeddings.token_type_embeddings.weight": (2, WIDTH),
    }
    _write(folder, {"model_type": "bert"}, shapes, seed)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY))
    # Mean pooling: the first token of a random model hardly depends on the text.
    steps = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "pool"}]
    (folder / "modules.json").write_text(json.dumps(steps))
    (folder / "pool").mkdir(exist_ok=True)
    (folder / "pool" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return folder


def write_image(path, colour=(200, 30, 30), seed=0):
    """Writes an 8-pixel PNG of one colour with noise."""
    pixels = np.clip(np.array(colour) + np.random.RandomState(seed).randint(-25, 25, (8, 8, 3)), 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path, format="PNG")
    return path


def write_colours(root, train=6, test=3):
    """Writes five classes of noisy colour, with their concept file."""
    seeds = iter(range(10_000))
    for split, count in (("train", train), ("test", test)):
        for name, colour in COLOURS.items():
            for index in range(count):
                write_image(root / split / name / f"{index:02d}.png", colour, next(seeds))
    (root / "concepts.json").write_text(json.dumps(CONCEPTS))
    return root


def settings(data, encoders):
    """Returns the settings, by flat key, of a run of two experiences on `write_colours`."""
    return {
        "data.path": str(data),
        "data.concepts": str(data / "concepts.json"),
        "image_encoder.name": str(encoders / "vit"),
        "text_encoder.name": str(encoders / "bert"),
        "num_experiences": 2,
        "model.width": 8,
        "model.heads": 2,
        "model.hidden": 8,
        "model.depth": 1,
        "replay.size": 10,
        "train.epochs": 3,
        "train.batch_size": 8,
        "train.micro_batch_size": 8,
        "eval.concepts": False,
        "eval.yardsticks": False,
    }


def write_config(path, values):
    """Writes a config file that returns `values`."""
    path.write_text(f"def get_config():\n    return {values!r}\n")
    return path


def learner_settings(encoders, method="ridge_cbm", **more):
    """Returns the settings of a small `Learner` on the tiny encoders."""
    values = {
        "image_encoder.name": str(encoders / "vit"),
        "text_encoder.name": str(encoders / "bert"),
        "method": method,
    }
    small = {"model.width": 8, "model.heads": 2, "model.hidden": 8, "model.depth": 1}
    small |= {"train.epochs": 2, "train.batch_size": 8, "train.micro_batch_size": 8}
    return values | ({"options.width": 100} if method == "ridge_cbm" else small) | more


def mixed_colours(count=12):
    """Returns images that lie between the classes, so that two different models disagree on them."""
    return list(np.random.RandomState(0).randint(0, 255, (count, 1, 1, 3), np.uint8).repeat(8, 1).repeat(8, 2))


def assert_same_answers(one, other, tolerance=1e-3):
    """Checks that two learners answer `mixed_colours` alike."""
    for a, b in zip(one.predict(mixed_colours()), other.predict(mixed_colours()), strict=True):
        assert (a.label, a.runner_up) == (b.label, b.runner_up)
        assert abs(a.probability - b.probability) < tolerance


def captioned_settings(data, encoders, method, **more):
    """Writes a caption for each image of `write_colours`, and returns the settings of a run on nine patches."""
    images = sorted(path.relative_to(data) for path in data.glob("*/*/*.png"))
    rows = [f"{path.as_posix()},a {path.parent.name[: 2 + number % 3]} one" for number, path in enumerate(images)]
    (data / "texts.csv").write_text("\n".join(["file,text", *rows]))
    return {
        "method": method,
        "data.path": str(data),
        "data.texts": str(data / "texts.csv"),
        "image_encoder.name": str(encoders / "vit"),
        "image_encoder.size": 12,
        "text_encoder.name": str(encoders / "bert"),
        "num_experiences": 2,
        "replay.budget": 2.0,
        "train.epochs": 10,
        "train.batch_size": 8,
        "train.micro_batch_size": 8,
        "train.learning_rate": 0.03,
        "eval.yardsticks": False,
    } | more
