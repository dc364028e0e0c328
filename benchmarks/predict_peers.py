"""The peers of `predict.py`: DINOv2-small with a linear head, from photos on disk to labels, in other runtimes.

Each decodes in threads, and a large JPEG at a smaller scale, where we decode it whole as learning does. Each may run
one photo on each core, or batches on all cores.
"""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from PIL import Image, ImageOps

ENCODER = "facebook/dinov2-small"
SIDE = 224
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Labeller = Callable[[Sequence[Path]], np.ndarray]

FIRST_ANSWER = f"""
import sys, numpy, torch, transformers
from PIL import Image
encoder = transformers.Dinov2Model.from_pretrained("{ENCODER}", local_files_only=True)
photo = Image.open(sys.argv[1])
photo.draft(None, ({SIDE}, {SIDE}))
pixels = torch.tensor(numpy.array(photo.convert("RGB").resize(({SIDE}, {SIDE}))))
x = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
with torch.inference_mode():
    print(int((encoder(x.permute(2, 0, 1)[None]).pooler_output @ torch.load(sys.argv[2])).argmax()))
"""


class Layout(NamedTuple):
    """How the cores are used: `streams` batches run at once, on `CORES // streams` threads each."""

    streams: int
    batch: int


LAYOUTS = (Layout(CORES, 1), Layout(CORES, 4), Layout(1, 8))


class Classifier(torch.nn.Module):
    """The encoder at one size, with a head that picks the nearest class mean."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = transformers.Dinov2Model.from_pretrained(ENCODER).eval()
        embeddings = self.encoder.embeddings
        with torch.no_grad():  # Once, and not for every batch.
            positions = embeddings.interpolate_pos_encoding(torch.zeros(1, (SIDE // 14) ** 2 + 1, 384), SIDE, SIDE)
        self.register_buffer("positions", positions)
        embeddings.interpolate_pos_encoding = lambda *_: self.positions
        self.register_buffer("mean", 255 * torch.tensor([0.485, 0.456, 0.406]))
        self.register_buffer("std", 255 * torch.tensor([0.229, 0.224, 0.225]))
        self.register_buffer("head", torch.eye(384))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        return (self.encoder(x).pooler_output @ self.head).float()

    def fit(self, paths: Sequence[Path], labels: np.ndarray) -> None:
        with torch.no_grad():
            features = self(torch.tensor(np.stack(list(map(decode, paths)))))
        means = torch.stack([features[labels == label].mean(dim=0) for label in np.unique(labels)])
        self.head = torch.nn.functional.normalize(means).T.contiguous()


def decode(path: Path) -> np.ndarray:
    photo = Image.open(path)
    photo.draft(None, (SIDE, SIDE))
    ImageOps.exif_transpose(photo, in_place=True)
    return np.asarray((photo if photo.mode == "RGB" else photo.convert("RGB")).resize((SIDE, SIDE)))


def labeller(forward: Callable[[np.ndarray], np.ndarray], layout: Layout) -> Labeller:
    def label(paths: Sequence[Path]) -> np.ndarray:
        batches = [paths[start : start + layout.batch] for start in range(0, len(paths), layout.batch)]
        with ThreadPoolExecutor(CORES) as threads:
            if layout.streams > 1:
                scores = threads.map(lambda batch: forward(np.stack(list(map(decode, batch)))), batches)
            else:
                scores = map(forward, threads.map(lambda batch: np.stack(list(map(decode, batch))), batches))
            return np.concatenate(list(scores)).argmax(axis=1)

    return label


def pytorch(model: Classifier, layout: Layout) -> Labeller:
    def forward(pixels: np.ndarray) -> np.ndarray:
        torch.set_num_threads(CORES // layout.streams)
        with torch.inference_mode():
            return model(torch.from_numpy(pixels)).numpy()

    return labeller(forward, layout)


def onnx_runtime(file: Path, layout: Layout) -> Labeller:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // layout.streams
    session = onnxruntime.InferenceSession(file, options)
    return labeller(lambda pixels: session.run(None, {"pixels": pixels})[0], layout)


def openvino(file: Path, layout: Layout) -> Labeller:
    """With its own choice of precision, which is bfloat16 on a CPU that has it."""
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    compiled = core.compile_model(model, "CPU", {"NUM_STREAMS": str(layout.streams)})
    return labeller(lambda pixels: compiled.create_infer_request().infer([pixels])[0], layout)


def peers(model: Classifier, folder: Path) -> dict[str, Callable[[Layout], Labeller]]:
    """Exports and quantises the model with each runtime's own tools."""
    exact, small = folder / "float32.onnx", folder / "int8.onnx"
    example = (torch.zeros(2, SIDE, SIDE, 3, dtype=torch.uint8),)
    axes = {"pixels": {0: "batch"}}
    torch.onnx.export(model, example, exact, input_names=["pixels"], dynamic_axes=axes, dynamo=False, opset_version=20)
    quantization.quantize_dynamic(exact, small, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
    half = Classifier()
    half.head = model.head
    half.to(torch.bfloat16)
    found = {
        "pytorch_float32": functools.partial(pytorch, model),
        "pytorch_bfloat16": functools.partial(pytorch, half),
        "onnxruntime_float32": functools.partial(onnx_runtime, exact),
        "onnxruntime_int8": functools.partial(onnx_runtime, small),
    }
    return found | ({"openvino": functools.partial(openvino, exact)} if importlib.util.find_spec("openvino") else {})
