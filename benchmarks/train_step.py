"""Times our training steps beside PyTorch's at the paper's size: as MuCIL's released code has it, and tuned.

    pip install -e ".[parity]"
    python benchmarks/train_step.py [--json] [--random-weights]

`tuned_pytorch.py` has the tuned rival. It runs eagerly and compiled, and on a CPU with whole and micro-batches.
`against_tuned_pytorch` is for its fastest form at the same precision, with cached tokens on both sides. It and `mucil`
run in bfloat16 too where that multiplies faster, and `fastest` names each side's best.

The released peer runs the frozen ViT-B/16 on every batch, then `FlavaMultimodalModel` over all tokens, the three
losses and Adam. It is handed its pixels ready made. Our steps have each method's defaults, and read the token cache.
A speed-up counts a tenth of the one-off encoding, from files to cache, against us: the paper trains for ten epochs.
The contestants take turns in one process, and each one's median counts.
On a GPU float32 means TensorFloat-32 in both sides' steps. With bfloat16 the peer runs under autocast.
"""

import argparse
import contextlib
import importlib.metadata
import json
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU.

import jax
import numpy as np
from PIL import Image

import mucil_jax
from mucil_jax import Experience, Known, MucilError, file_image
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.encoders.features import Features
from mucil_jax.encoders.kinds import TOKENS
from mucil_jax.encoders.registry import load_image_encoder
from mucil_jax.encoders.store import FeatureStore
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model.components import Components
from mucil_jax.runtime import parallel
from mucil_jax.training.loop import batches, plan
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import TrainState

VIT = "google/vit-base-patch16-224-in21k"
OURS = ("mucil", "mucil_plus")
WIDTH, CLASSES, EPOCHS = 768, 100, 10

Timed = Callable[[], object]


def random_known(concepts: int, width: int = WIDTH) -> Known:
    """Each class has about 20 concepts."""
    random = np.random.RandomState(0)
    anchors = (random.randn(count, width).astype(np.float32) for count in (CLASSES, concepts))
    names = (tuple(map(str, range(count))) for count in (CLASSES, concepts))
    return Known(*names, random.rand(CLASSES, concepts) < 20 / concepts, *anchors)


def write_photos(folder: Path, count: int) -> list[Path]:
    """Smooth random pictures of ImageNet's usual size."""
    random, paths = np.random.RandomState(0), [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        Image.fromarray(random.randint(0, 256, (38, 50, 3), np.uint8)).resize((500, 375)).save(path, quality=90)
    return paths


class Encoding:
    """Each call takes the next `batch` files into the cache."""

    def __init__(self, config: ImageEncoderConfig, paths: list[Path], batch: int) -> None:
        self.store, self._paths, self._batch = FeatureStore(load_image_encoder(config)), iter(paths), batch
        self._images, self._digests = [], []

    def __call__(self) -> None:
        images = [file_image(path, path.name) for _, path in zip(range(self._batch), self._paths, strict=False)]
        digests = self.store.digests(images)
        self.store.fill(TOKENS, images, digests)
        self._images, self._digests = self._images + images, self._digests + digests

    def examples(self, count: int) -> Examples:
        """The images so far, repeated."""
        features = Features(self.store, TOKENS, self._images, self._digests)
        return Examples(features.select(np.arange(count) % len(features)), np.arange(count, dtype=np.int32) % CLASSES)


class OurStep:
    """A method's step as the gradient loop takes it."""

    def __init__(self, values: dict[str, Any], known: Known, train: Examples) -> None:
        config = resolve_config(values)
        self.method = METHODS[config.method](config)
        start, task = self.method.begin(None, Experience(0, known, train, train, Monitor(), len(known.concepts)))
        step, _ = plan(task, config.train, start.model)
        state = TrainState(start.model, step.optimizer.init(start.model))
        self._state, self._constants = parallel.replicate((state, task.constants))
        self._run, self._feed = parallel.pmap(step, donate=(0,)), batches(task, step.new, 0, 10**6)
        self.model, self.micro_batch = start.model | getattr(task.constants, "frozen", {}), step.micro_batch

    def __call__(self) -> None:
        self._state, _ = jax.block_until_ready(self._run(self._state, self._constants, None, *next(self._feed)))

    def scratch_bytes(self) -> int:
        program = self._run.lower(self._state, self._constants, None, *next(self._feed)).compile()
        return program.memory_analysis().temp_size_in_bytes

    def flops(self) -> float:
        return product_flops(jax.make_jaxpr(self._run)(self._state, self._constants, None, *next(self._feed)).jaxpr)


def product_flops(program: Any) -> float:
    """In the matrix products whose results are used. XLA's own count takes a loop's body only once."""
    from jax.interpreters import partial_eval

    total = 0.0
    for equation in partial_eval.dce_jaxpr(program, [True] * len(program.outvars))[0].eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * equation.outvars[0].aval.size * math.prod(equation.invars[0].aval.shape[i] for i in summed)
        for inner in equation.params.values():
            if hasattr(inner := getattr(inner, "jaxpr", inner), "eqns"):
                total += equation.params.get("length", 1) * product_flops(inner)
    return total


def peer_device() -> str:
    """Names the device for PyTorch, and lets it use TensorFloat-32 on a GPU, as JAX does."""
    import torch

    is_gpu = jax.default_backend() == "gpu"
    torch.set_float32_matmul_precision("high" if is_gpu else "highest")
    return "cuda" if is_gpu else "cpu"


def peer_steps(vit_name: str, known: Known, batch: int, precision: str) -> tuple[Timed, Timed]:
    """As released; and given cached tokens."""
    import torch
    import transformers
    from torch.nn import functional

    device = peer_device()
    autocast = torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16")
    vit = transformers.ViTModel.from_pretrained(vit_name, add_pooling_layer=False).to(device).eval()
    sizes = transformers.FlavaMultimodalConfig(num_hidden_layers=2, intermediate_size=2304)
    encoder = transformers.FlavaMultimodalModel(sizes, add_pooling_layer=False)
    neuron, grounding = torch.nn.Linear(WIDTH, 1), torch.nn.Linear(WIDTH, WIDTH)
    trained = torch.nn.ModuleList([encoder, neuron, grounding]).to(device)
    adam = torch.optim.Adam(trained.parameters(), weight_decay=1e-5)
    arrays = known.concept_anchors, known.class_anchors, known.matrix
    anchors, classes, matrix = (torch.as_tensor(array, device=device) for array in arrays)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(CLASSES, (batch,))

    def encode() -> torch.Tensor:
        with torch.no_grad(), autocast:
            return vit(images.to(device)).last_hidden_state

    def train(tokens: torch.Tensor) -> float:
        targets = labels.to(device)
        with autocast:
            sequence = torch.cat([tokens, anchors.expand(len(tokens), -1, -1)], dim=1)
            embeddings, active = encoder(sequence).last_hidden_state[:, -len(anchors) :], matrix[targets]
            logits, share = neuron(embeddings)[..., 0], active.float().mean()
            bce = functional.binary_cross_entropy_with_logits(logits, active.float(), reduction="none")
            loss = functional.cross_entropy((embeddings @ classes.T).mean(dim=1), targets)
            loss = loss + 5 * ((1 - share) * bce[active].mean() + share * bce[~active].mean())
            loss = loss - 10 * functional.cosine_similarity(grounding(embeddings), anchors, dim=-1).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    cached = encode().half().cpu()
    return lambda: train(encode()), lambda: train(cached.to(device).float())


def precisions(given: str) -> list[str]:
    """Float32, and bfloat16 if it is asked for or multiplies faster here."""
    import torch

    square = torch.randn(512, 512, device=peer_device())
    full, half = (min(seconds(lambda x=x: (x @ x)[0, 0].item()) for _ in range(5)) for x in (square, square.bfloat16()))
    return ["float32", "bfloat16"] if half < full or given == "bfloat16" else ["float32"]


def tuned_steps(known: Known, batch: int, precision: str) -> dict[str, Timed]:
    """The tuned rival's forms."""
    import torch
    import tuned_pytorch

    device = peer_device()
    arrays = [torch.as_tensor(it) for it in (known.concept_anchors, known.class_anchors, known.matrix)]
    tokens, labels = torch.randn(batch, 197, WIDTH).half(), torch.randint(CLASSES, (batch,))
    return {
        f"tuned_pytorch_{precision}{'_compiled' * compiled}_by_{rows}": tuned_pytorch.step(
            tuned_pytorch.Mucil(*arrays).to(device), tokens, labels, compiled, precision == "bfloat16", rows
        )
        for compiled in (False, True)
        for rows in ({batch, min(batch, 2)} if device == "cpu" else {batch})
    }


def products(precision: str) -> tuple[dict[str, Timed], float]:
    """One large matrix product in each library, and its arithmetic. The faster sets the machine's rate."""
    import torch

    is_gpu = jax.default_backend() == "gpu"
    side = 8192 if is_gpu else 2048
    ours, multiply = jax.random.normal(jax.random.key(0), (side, side), precision), jax.jit(jax.numpy.matmul)
    theirs = torch.randn(side, side, dtype=getattr(torch, precision), device=peer_device())
    timed = {
        "jax_product": lambda: multiply(ours, ours).block_until_ready(),
        "pytorch_product": lambda: (theirs @ theirs)[0, 0].item(),
    }
    return timed, 2.0 * side**3


def seconds(function: Timed) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def seconds_each(function: Timed) -> float:
    """Repeats a short step for a second, as training would. A single one would mostly time cold memory."""
    taken = [seconds(function)]
    while sum(taken) < 1 and not isinstance(function, Encoding):
        taken.append(seconds(function))
    return statistics.mean(taken)


def peak_bytes(is_ours: bool = True) -> int:
    """Of the GPU's memory, or else of this whole process."""
    if jax.default_backend() == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    if is_ours:
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    return sys.modules["torch"].cuda.max_memory_allocated()


def vit_for(given: argparse.Namespace, folder: Path) -> str:
    if not given.random_weights:
        with contextlib.suppress(MucilError):
            load_image_encoder(ImageEncoderConfig(name=given.vit))
            return given.vit
        print(f"{given.vit} cannot be had, so the weights are random.", file=sys.stderr)
    import transformers

    transformers.ViTModel(transformers.ViTConfig()).save_pretrained(folder / "vit")
    return str(folder / "vit")


def contestants(given: argparse.Namespace, vit: str, folder: Path, names: tuple[str, ...]) -> dict[str, Any]:
    known, timed = random_known(given.concepts), {}
    if ours := [name for name in OURS if name in names]:
        paths = write_photos(folder, given.batch * (given.rounds + 2))
        timed["encoding"] = Encoding(ImageEncoderConfig(name=vit, precision=given.precision), paths, given.batch)
        timed["encoding"]()
        values = {"train.batch_size": given.batch, "train.precision": given.precision}
        train = timed["encoding"].examples(CLASSES * given.batch)
        timed |= {name: OurStep(values | {"method": name}, known, train) for name in ours}
    if "pytorch" in names:
        timed["pytorch"], timed["pytorch_cached_tokens"] = peer_steps(vit, known, given.batch, given.precision)
    if "tuned_pytorch" in names:
        for precision in precisions(given.precision):
            timed |= tuned_steps(known, given.batch, precision)
            if precision != given.precision:
                other = values | {"method": "mucil", "train.precision": precision}
                timed[f"mucil_{precision}"] = OurStep(other, known, train)
    return timed


def peaks(given: argparse.Namespace, vit: str) -> dict[str, float]:
    """In GB, each from a process of its own."""
    flags = [f"--{name}={getattr(given, name)}" for name in ("batch", "concepts", "precision")]
    command = [sys.executable, __file__, *flags, f"--vit={vit}", "--peak-of"]
    return {name: int(subprocess.check_output([*command, name])) / 1e9 for name in (*OURS, "pytorch")}


def whole_runs(data: str, cache: str | None, folder: Path) -> dict[str, float]:
    """With compiling and all measures. The token cache is filled first, untimed."""
    os.environ.pop("MUCIL_CACHE_DIR")
    os.environ.update({"MUCIL_CACHE_DIR": cache} if cache else {})
    config = mucil_jax.load_config("cifar20_cpu")
    config.data.path = data
    RunInputs(Components.of(resolve_config(config))).encode()
    command = [sys.executable, "-m", "mucil_jax.main", "--config=cifar20_cpu", f"--config.data.path={data}"]

    def run(name: str) -> None:
        flags = [f"--config.method={name}", f"--workdir={folder / name}"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / f"compiled_{name}")}
        subprocess.run([*command, *flags], env=environment, check=True, stdout=sys.stderr)

    return {name: seconds(lambda name=name: run(name)) for name in OURS}


def measure(given: argparse.Namespace, vit: str, folder: Path) -> dict[str, Any]:
    peak = {} if given.skip_memory else peaks(given, vit)  # First, because a child's count starts from its parent's.
    multiply, product = products(given.precision)
    timed = contestants(given, vit, folder, (*OURS, "tuned_pytorch", *(() if given.skip_released else ("pytorch",))))
    first = {name: seconds(function) for name, function in (timed | multiply).items()}
    turns = [
        {name: seconds_each(it) for name, it in timed.items()} | {name: seconds(it) for name, it in multiply.items()}
        for _ in range(given.rounds)
    ]
    median = {name: statistics.median(turn[name] for turn in turns) for name in timed}
    rate = product / min(turn[name] for turn in turns for name in multiply)

    def fastest(start: str) -> str:
        return min((name for name in timed if name.startswith(start) and name != "mucil_plus"), key=median.__getitem__)

    ours = dict.fromkeys(OURS, given.precision) | {f"mucil_{it}": it for it in ("float32", "bfloat16")}
    released = () if given.skip_released else OURS
    rivals = {name: fastest(f"tuned_pytorch_{precision}") for name, precision in ours.items() if name in timed}
    return {
        "against_tuned_pytorch": {name: median[rival] / median[name] for name, rival in rivals.items()},
        "fastest": {name: median[name] for name in (fastest("mucil"), fastest("tuned"))},
        "speedup": {name: median["pytorch"] / (median[name] + median["encoding"] / EPOCHS) for name in released},
        "speedup_given_cached_tokens": {name: median["pytorch_cached_tokens"] / median[name] for name in released},
        "seconds": median,
        "matmul_gflops": rate / 1e9,
        "share_of_matmul_rate": {name: timed[name].flops() / median[name] / rate for name in OURS},
        "compile_seconds": {name: first[name] - median[name] for name in OURS},
        "peak_gb": peak,
        "setting": {name: getattr(given, name) for name in ("batch", "concepts", "precision", "rounds")},
        "micro_batch": {name: min(timed[name].micro_batch, given.batch) for name in OURS},
        "weights": "pretrained" if vit == given.vit else "random",
        "device": parallel.describe_devices()[0],
        "versions": {name: importlib.metadata.version(name) for name in ("jax", "torch", "transformers")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, help="default: 8 on a CPU, and else 48")
    parser.add_argument("--concepts", type=int, default=925)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--rounds", type=int, help="default: 5 on a CPU, and else 20")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--skip-memory", action="store_true", help="do not measure peak memory")
    parser.add_argument("--skip-released", action="store_true", help="time only the tuned peer")
    parser.add_argument("--whole-runs", nargs="?", const="", metavar="CIFAR100", help="also time cifar20_cpu")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--vit", default=VIT, help=argparse.SUPPRESS)
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    given, cache = parser.parse_args(), os.environ.get("MUCIL_CACHE_DIR")
    with tempfile.TemporaryDirectory() as temporary:
        folder, os.environ["MUCIL_CACHE_DIR"] = Path(temporary), temporary  # Nothing is encoded or compiled already.
        parallel.keep_compiled_code()
        batch, rounds = (8, 5) if jax.default_backend() == "cpu" else (48, 20)
        given.batch, given.rounds = given.batch or batch, given.rounds or rounds
        if parallel.device_count() > 1:
            parser.error("the peer uses one device, so give JAX one too: CUDA_VISIBLE_DEVICES=0")
        if jax.default_backend() not in ("cpu", "gpu"):
            parser.error("the peer runs only on a CPU or a GPU")
        if name := given.peak_of:
            step = contestants(given, given.vit, folder, (name,))[name]
            step(), step()
            print(peak_bytes(name in OURS))
            return
        found = measure(given, vit_for(given, folder), folder)
        if given.whole_runs is not None:
            found["whole_run_seconds"] = whole_runs(given.whole_runs, cache, folder)
    print(json.dumps(found) if given.json else "\n".join(f"{name}: {value}" for name, value in found.items()))


if __name__ == "__main__":
    main()
