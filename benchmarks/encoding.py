"""Times image encoding, from JPEG files to half-precision tokens on disk, beside `transformers` in PyTorch.

    python benchmarks/encoding.py

The peer uses the checkpoint's own image processor and model in inference mode, and decodes ahead in as many threads
as we do. It takes the best of several batch sizes and, on a CPU, of one or two batches at once, since ours runs two.
Ours also hashes and checks each file, and syncs what it writes.
The two take turns on the same files, and each one's median counts.
"""

import functools
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
import transformers
from PIL import Image
from train_step import VIT, Encoding, seconds, write_photos

from mucil_jax.config.schema import ImageEncoderConfig
from mucil_jax.runtime import parallel

ROUNDS = 5
THREADS = torch.get_num_threads()


class Plan(NamedTuple):
    """How PyTorch is run: the batch size, the number of batches at once, and the threads for each."""

    batch: int
    at_once: int
    threads: int


def compare(name: str, size: int, count: int, folder: Path) -> None:
    """Prints both speeds for one encoder at one image size, on `count` new images a round."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    paths = write_photos(folder, count * (ROUNDS + 1))
    config = ImageEncoderConfig(name=name, size=size, resize="checkpoint" if size == 224 else "bicubic")
    model = transformers.AutoModel.from_pretrained(name).to(device).eval()
    plain = {} if size == 224 else {"size": {"height": size, "width": size}, "do_center_crop": False}
    kind = transformers.ViTImageProcessorPil if name == VIT else transformers.BitImageProcessorPil
    processor = kind.from_pretrained(name, **plain)

    def pixels(chosen: list[Path]) -> torch.Tensor:
        return processor([Image.open(path).convert("RGB") for path in chosen], return_tensors="pt")["pixel_values"]

    @torch.inference_mode()
    def tokens(part: torch.Tensor) -> np.ndarray:
        return model(part.to(device)).last_hidden_state.half().cpu().numpy()

    def peer(plan: Plan, files: list[Path]) -> None:
        """Encodes the files with PyTorch and saves their tokens."""
        torch.set_num_threads(plan.threads)
        batches = [files[start : start + plan.batch] for start in range(0, len(files), plan.batch)]
        with ThreadPoolExecutor() as reader:
            each = map if plan.at_once == 1 else pools[plan.threads].map
            np.save(folder / "peer.npy", np.concatenate(list(each(tokens, reader.map(pixels, batches)))))

    def trial(plan: Plan) -> float:
        return seconds(functools.partial(peer, plan, paths[:count]))

    half = max(THREADS // 2, 1)
    pools = {threads: ThreadPoolExecutor(2, "", torch.set_num_threads, [threads]) for threads in (half, THREADS)}
    plans = [Plan(batch, 1, THREADS) for batch in ((4, 8, 16) if device == "cpu" else (64, 256))]
    plans += [Plan(batch, 2, threads) for batch in (2, 4, 12) for threads in pools if device == "cpu"]
    ours = Encoding(config, paths, count)
    # Both warm up, and then the peer's three quickest plans are timed again to choose one.
    ours()
    trial(plans[0])
    plan = min(sorted(plans, key=trial)[:3], key=trial)
    turns = [
        (seconds(ours), seconds(functools.partial(peer, plan, paths[start : start + count])))
        for start in range(count, len(paths), count)
    ]
    mine, theirs = (count / statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{name} at {size} pixels: {mine:.1f} images a second against {theirs:.1f}, or {mine / theirs:.2f}x")
    print(f"  The peer's best: {plan}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MUCIL_CACHE_DIR"] = temporary
        parallel.keep_compiled_code()
        scale = 1 if jax.default_backend() == "cpu" else 32
        for name, size, count in (
            (VIT, 224, 24),
            ("facebook/dinov2-small", 224, 48),
            ("facebook/dinov2-small", 112, 192),
        ):
            compare(name, size, scale * count, Path(temporary))
