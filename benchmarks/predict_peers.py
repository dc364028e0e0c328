"""The peers of `predict.py`: DINOv2-small with a linear head, from photos on disk to labels, in other runtimes.

Each decodes in threads, and a large JPEG at a smaller scale. Each may run one photo on each core, or batches on all
cores, and is told the batch's size beforehand. All share one head, which is fitted to float32 features.
"""

import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

# Each library reads its switch as it loads. The second is that of OpenVINO and of NNCF.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from PIL import Image, ImageOps

ENCODER = "facebook/dinov2-small"
SIDE = 224
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

CALIBRATION_PHOTOS = 64

Encoder = Callable[[Sequence[Path]], np.ndarray]  # From files to their CLS tokens.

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


class Network(torch.nn.Module):
    """The encoder at one size."""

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

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        return self.encoder(x).pooler_output.float()


def nearest_mean_head(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the matrix whose largest product with a photo's features is at the nearest class mean, by cosine."""
    means = np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)], axis=1)
    return means / np.linalg.norm(means, axis=0)


def decode(path: Path) -> np.ndarray:
    photo = Image.open(path)
    photo.draft(None, (SIDE, SIDE))
    ImageOps.exif_transpose(photo, in_place=True)
    return np.asarray((photo if photo.mode == "RGB" else photo.convert("RGB")).resize((SIDE, SIDE)))


def encoder(forward: Callable[[np.ndarray], np.ndarray], layout: Layout) -> Encoder:
    threads = ThreadPoolExecutor(CORES)

    def decoded(batch: Sequence[Path]) -> np.ndarray:
        pixels = list(map(decode, batch))
        return np.stack(pixels + pixels[:1] * (layout.batch - len(batch)))

    def encode(paths: Sequence[Path]) -> np.ndarray:
        batches = [paths[start : start + layout.batch] for start in range(0, len(paths), layout.batch)]
        if layout.streams > 1:
            features = threads.map(lambda batch: forward(decoded(batch)), batches)
        else:
            features = map(forward, threads.map(decoded, batches))
        return np.concatenate(list(features))[: len(paths)]

    return encode


def pytorch(network: Network, layout: Layout) -> Encoder:
    def forward(pixels: np.ndarray) -> np.ndarray:
        torch.set_num_threads(CORES // layout.streams)
        with torch.inference_mode():
            return network(torch.from_numpy(pixels)).numpy()

    return encoder(forward, layout)


def onnx_runtime(file: Path, layout: Layout) -> Encoder:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // layout.streams
    options.add_free_dimension_override_by_name("batch", layout.batch)
    session = onnxruntime.InferenceSession(file, options)
    return encoder(lambda pixels: session.run(None, {"pixels": pixels})[0], layout)


def openvino(file: Path, layout: Layout, precision: str = "") -> Encoder:
    """Without a `precision` it chooses its own, which is bfloat16 on a CPU that has it."""
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    model.reshape([layout.batch, SIDE, SIDE, 3])
    settings = {"NUM_STREAMS": str(layout.streams), "DYNAMIC_QUANTIZATION_GROUP_SIZE": "128"}
    settings |= {"INFERENCE_PRECISION_HINT": precision} if precision else {}
    compiled = core.compile_model(model, "CPU", settings)
    request_of = functools.cache(lambda _: compiled.create_infer_request())
    return encoder(lambda pixels: request_of(threading.get_ident()).infer([pixels])[0], layout)


def quantise_for_openvino(exact: Path, calibrated: Path, dynamic: Path, photos: Sequence[Path]) -> None:
    """Writes two forms in 8 bits.

    In the first, NNCF's settings for transformers fix the activations' ranges on some photos. In the second only the
    weights are quantised, and the runtime scales the activations as they come, if it otherwise computes in float32.
    """
    import nncf
    import openvino

    pixels = [decode(path)[None] for path in photos[:: -(-len(photos) // CALIBRATION_PHOTOS)]]
    model = openvino.Core().read_model(exact)
    model.reshape([-1, SIDE, SIDE, 3])
    openvino.save_model(nncf.compress_weights(model.clone()), dynamic, compress_to_fp16=False)
    model = nncf.quantize(model, nncf.Dataset(pixels), subset_size=len(pixels), model_type=nncf.ModelType.TRANSFORMER)
    openvino.save_model(model, calibrated, compress_to_fp16=False)


def peers(folder: Path, learned: Sequence[Path]) -> dict[str, Callable[[Layout], Encoder]]:
    """Exports and quantises the network with each runtime's own tools, unless the folder has the files already."""
    exact = folder / "float32.onnx"
    small = folder / "int8.onnx"
    calibrated = folder / "int8.xml"
    dynamic = folder / "int8_dynamic.xml"
    network = Network()
    if not small.exists():
        example = (torch.zeros(2, SIDE, SIDE, 3, dtype=torch.uint8),)
        axes = {"pixels": {0: "batch"}}
        torch.onnx.export(
            network, example, exact, input_names=["pixels"], dynamic_axes=axes, dynamo=False, opset_version=20
        )
        quantization.quantize_dynamic(
            exact, small, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )
    found = {
        "pytorch_float32": functools.partial(pytorch, network),
        "pytorch_bfloat16": functools.partial(pytorch, Network().to(torch.bfloat16)),
        "onnxruntime_float32": functools.partial(onnx_runtime, exact),
        "onnxruntime_int8": functools.partial(onnx_runtime, small),
    }
    if importlib.util.find_spec("openvino"):
        found["openvino_float32"] = functools.partial(openvino, exact, precision="f32")
        found["openvino_default"] = functools.partial(openvino, exact)
        if importlib.util.find_spec("nncf"):
            if not calibrated.exists():
                quantise_for_openvino(exact, calibrated, dynamic, learned)
            found["openvino_int8"] = functools.partial(openvino, calibrated)
            found["openvino_int8_dynamic"] = functools.partial(openvino, dynamic, precision="f32")
    return found
