"""Times our training step beside a PyTorch step that does what MuCIL's released code does, at the paper's size.

    pip install -e ".[parity]"
    python benchmarks/train_step.py [--json]

The peer runs the frozen ViT-B/16 on every batch, then `FlavaMultimodalModel` over all tokens, the three losses and
Adam. Our time includes reading tokens from a memory-mapped file, and a tenth of the one-off encoding, since the paper
trains for ten epochs. Weights and images are random, so nothing is downloaded. The contestants take turns, and each
one's median counts. On a GPU both sides use TensorFloat-32 in their training steps.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.

import jax
import numpy as np
import torch
import transformers
from torch.nn import functional

from mucil_jax import Known, parallel
from mucil_jax.encoders.block import BlockSpec
from mucil_jax.encoders.vision import VisionSpec, VisionTransformer
from mucil_jax.methods.mucil import MucilObjective
from mucil_jax.methods.multimodal import Constants, initial_params
from mucil_jax.methods.registry import resolve_config
from mucil_jax.models.mucil import Mucil
from mucil_jax.training.loop import Task, batches, plan
from mucil_jax.training.step import TrainState

TOKENS, WIDTH, CLASSES, EPOCHS = 197, 768, 100, 10

Timed = Callable[[], object]


def our_step(known: Known, batch: int, folder: Path) -> Timed:
    config, random = resolve_config({"train.batch_size": batch}), np.random.RandomState(0)
    np.save(folder / "tokens.npy", random.randn(4 * batch, TOKENS, WIDTH).astype(np.float16))
    tokens, labels = np.load(folder / "tokens.npy", mmap_mode="r"), random.randint(CLASSES, size=4 * batch)
    task = Task(
        MucilObjective(config),
        Constants.of(known),
        len(labels),
        lambda i: {"inputs": tokens[i], "labels": labels[i]},
        (0, 0),
    )
    params = initial_params(Mucil(config.model), 0, WIDTH, known)
    step, _ = plan(task, config.train, params)
    state, constants = parallel.replicate((TrainState(params, step.optimizer.init(params)), task.constants))
    run, feed = parallel.pmap(step, donate=(0,)), batches(task, batch, 0, 10**6)

    def take() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(run(state, constants, None, *next(feed)))

    return take


def our_encoding(pixels: np.ndarray) -> Timed:
    model = VisionTransformer(VisionSpec(BlockSpec(WIDTH, 12, 3072), depth=12, patch=16))

    def encode(params: dict, pixels: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):  # As the token cache is filled.
            return model.apply(params, pixels).astype(np.float16)

    run = parallel.RowMap(encode, jax.jit(model.init)(jax.random.key(0), pixels[:1]), len(pixels))
    return lambda: run(pixels)


def peer_steps(known: Known, pixels: np.ndarray) -> tuple[Timed, Timed]:
    """As released; and given cached tokens."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")
    vit = transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False).to(device).eval()
    sizes = transformers.FlavaMultimodalConfig(num_hidden_layers=2, intermediate_size=2304)
    encoder = transformers.FlavaMultimodalModel(sizes, add_pooling_layer=False)
    neuron, grounding = torch.nn.Linear(WIDTH, 1), torch.nn.Linear(WIDTH, WIDTH)
    adam = torch.optim.Adam(
        torch.nn.ModuleList([encoder, neuron, grounding]).to(device).parameters(), weight_decay=1e-5
    )
    anchors, classes, matrix = (torch.as_tensor(array, device=device) for array in Constants.of(known))
    images, labels = torch.as_tensor(pixels).permute(0, 3, 1, 2).contiguous(), torch.randint(CLASSES, (len(pixels),))

    def encode() -> torch.Tensor:
        with torch.no_grad():
            return vit(images.to(device)).last_hidden_state

    def train(tokens: torch.Tensor) -> float:
        targets = labels.to(device)
        sequence = torch.cat([tokens, anchors.expand(len(tokens), -1, -1)], dim=1)
        embeddings, active = encoder(sequence).last_hidden_state[:, -len(anchors) :], matrix[targets]
        bce = functional.binary_cross_entropy_with_logits(neuron(embeddings)[..., 0], active.float(), reduction="none")
        share = active.float().mean()
        loss = functional.cross_entropy((embeddings @ classes.T).mean(dim=1), targets)
        loss = loss + 5 * ((1 - share) * bce[active].mean() + share * bce[~active].mean())
        loss = loss - 10 * functional.cosine_similarity(grounding(embeddings), anchors, dim=-1).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    cached = encode().half().cpu()
    return lambda: train(encode()), lambda: train(cached.to(device).float())


def seconds(function: Timed) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure(batch: int, concepts: int, rounds: int) -> dict[str, object]:
    random = np.random.RandomState(0)
    anchors = (random.randn(count, WIDTH).astype(np.float32) for count in (CLASSES, concepts))
    known = Known((), (), random.rand(CLASSES, concepts) < 0.02, *anchors)
    pixels = random.randn(batch, 224, 224, 3).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        timed = {"mucil_step": our_step(known, batch, Path(folder)), "our_encoding": our_encoding(pixels)}
        timed["pytorch"], timed["pytorch_cached_tokens"] = peer_steps(known, pixels)
        first = {name: seconds(function) for name, function in timed.items()}
        turns = [{name: seconds(function) for name, function in timed.items()} for _ in range(rounds)]
    median = {name: statistics.median(turn[name] for turn in turns) for name in timed}
    return {
        "speedup": {"mucil": median["pytorch"] / (median["mucil_step"] + median["our_encoding"] / EPOCHS)},
        "seconds": median,
        "compile_seconds": first["mucil_step"] - median["mucil_step"],
        "batch": batch,
        "concepts": concepts,
        "device": parallel.describe_devices()[0],
        "versions": {"jax": jax.__version__, "torch": torch.__version__},
    }


if __name__ == "__main__":
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=8 if on_cpu else 48)
    parser.add_argument("--concepts", type=int, default=925)
    parser.add_argument("--rounds", type=int, default=3 if on_cpu else 20)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if parallel.device_count() > 1:
        parser.error("the peer uses one device, so give JAX one too: CUDA_VISIBLE_DEVICES=0")
    found = measure(arguments.batch, arguments.concepts, arguments.rounds)
    print(json.dumps(found) if arguments.json else "\n".join(f"{name}: {value}" for name, value in found.items()))
