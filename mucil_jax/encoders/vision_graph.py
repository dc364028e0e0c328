"""The vision transformer of `vision.py` and its preprocessing, as ONNX graphs of standard operators.

The encoder is the only part of a model that is written twice, so change both.
"""

import dataclasses

import numpy as np
from PIL import Image

from mucil_jax.encoders.preprocessing import Preprocessing
from mucil_jax.encoders.protocols import ImageEncoder
from mucil_jax.encoders.tuned import TunedEncoder
from mucil_jax.encoders.vision import PretrainedImageEncoder, VisionSpec
from mucil_jax.encoders.weights import Params
from mucil_jax.nn import adapter
from mucil_jax.runtime.graphs import Value

# Weights get 7 of their 8 bits. On x86 without VNNI, two products are added in 16 bits, which 8 would overflow.
_LARGEST_WEIGHT = 63


def resized(pixels: Value, preprocessing: Preprocessing) -> Value:
    """Resizes and crops (batch, height, width, 3) pixels as `Preprocessing.pixels` does, up to its rounding."""
    sides = pixels.op("Shape", start=1, end=3)
    sizes = pixels.graph.constant([preprocessing.resize] * 2)
    if preprocessing.short_side:
        sizes = (sides * sizes) / sides.op("ReduceMin")
    if preprocessing.resample == Image.Resampling.NEAREST:
        how: dict[str, object] = {"mode": "nearest", "nearest_mode": "round_prefer_ceil"}
    else:
        mode = "linear" if preprocessing.resample == Image.Resampling.BILINEAR else "cubic"
        how = {"mode": mode, "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    planes = pixels.transpose(0, 3, 1, 2).astype(np.float32)
    shape = pixels.graph.op("Concat", planes.op("Shape", end=2), sizes, axis=0)
    planes = planes.op("Resize", None, None, shape, **how).op("Round").op("Clip", np.float32(0), np.float32(255))
    start = sizes.op("Sub", [preprocessing.size]).op("Div", [2])
    return planes.op("Slice", start, start.op("Add", [preprocessing.size]), [2, 3]).transpose(0, 2, 3, 1)


@dataclasses.dataclass(frozen=True)
class VisionGraph:
    """Writes a pretrained encoder into a graph.

    Attributes:
        spec: The architecture.
        preprocessing: How images are resized and normalised.
        params: The parameters of `VisionTransformer`.
        int8: Whether the blocks' linear layers multiply 8-bit numbers. Their inputs are scaled as they come.
        scales_each_token: Whether each token then has a scale of its own. That is a little slower, and keeps one
            token with huge values, as DINOv2-base has, from taking all the precision of the others.
    """

    spec: VisionSpec
    preprocessing: Preprocessing
    params: Params
    int8: bool
    scales_each_token: bool = False

    @classmethod
    def of(cls, encoder: ImageEncoder, int8: bool) -> "VisionGraph | None":
        """Returns None for a plug-in's encoder, whose architecture is not known."""
        base = encoder.base if isinstance(encoder, TunedEncoder) else encoder
        if not isinstance(base, PretrainedImageEncoder):
            return None
        return cls(base.spec, base.preprocessing, encoder.params, int8, base.precision == "int8")

    def attended(self, pixels: Value) -> Value:
        """Maps (batch, side, side, 3) single-precision pixels from 0 to 255 to tokens that end in their attention."""
        spec = self.spec
        params = self.params
        x = self._embedded(pixels)
        if spec.input_norm:
            x = self._norm(x, params["input_norm"])
        for index in range(spec.depth):
            x, weights = self._block(x, params[f"block_{index}"])
        x = self._norm(x, params["output_norm"])
        if spec.pool_type == "attention":
            x = self._pooled(x, params["head"])
        if spec.pool_type == "mean":
            x = x.mean(axis=1, keepdims=True).op("Concat", x, axis=1)
        if spec.projection:
            x = x @ params["projection"]["kernel"]
        if spec.pool_type == "cls":
            attention = weights.op("Gather", 0, axis=2).mean(axis=1)
        else:
            attention = weights.mean(axis=2).mean(axis=1).op("Pad", [0, 1, 0, 0])
        patches = (self.preprocessing.size // spec.patch) ** 2
        return x.op("Concat", (attention * patches).reshape(0, -1, 1), axis=2)

    def _embedded(self, pixels: Value) -> Value:
        """Embeds the patches. Normalising the pixels is part of the same linear map."""
        patch = self.spec.patch
        grid = self.preprocessing.size // patch
        patches = pixels.reshape(0, grid, patch, grid, patch * 3).transpose(0, 1, 3, 2, 4).reshape(0, grid * grid, -1)
        layer = self.params["patches"]
        mean = np.tile(self.preprocessing.mean, patch * patch)
        kernel = layer["kernel"] / np.tile(self.preprocessing.std, patch * patch)[:, None]
        x = patches @ (kernel * self.preprocessing.scale)
        start = np.tile(layer.get("bias", 0) - mean @ kernel, (grid * grid, 1))
        if self.spec.pool_type == "cls":
            x = x.op("Pad", [0, 1, 0, 0, 0, 0])
            start = np.vstack([self.params["cls"], start])
        return x + (start + self.params["positions"])

    def _block(self, x: Value, block: Params) -> tuple[Value, Value]:
        """Returns a block's output, and its attention weights."""
        normed = self._norm(x, block["attention_norm"])
        queries = self._linear(normed, block["query"], self._query_scale)
        keys = self._linear(normed, block["key"])
        attended, weights = self._attention(queries, keys, self._linear(normed, block["value"]))
        x = x + self._linear(attended, block["attention_out"], block.get("attention_scale", 1.0))
        y = x + self._mlp(x, block)
        if "adapter_up" in block:
            down = block["adapter_down"]
            up = block["adapter_up"]
            hidden = (x @ down["kernel"] + down["bias"]).op("Relu")
            y = y + (hidden @ (adapter.SCALE * up["kernel"]) + adapter.SCALE * up["bias"])
        return y, weights

    def _pooled(self, patches: Value, head: Params) -> Value:
        query = (head["probe"] @ head["query"]["kernel"] + head["query"]["bias"]) * self._query_scale
        values = self._linear(patches, head["value"])
        queries = patches.graph.constant(query.astype(np.float32))
        pooled, _ = self._attention(queries, self._linear(patches, head["key"]), values)
        x = self._linear(pooled.op("Concat", values, axis=1), head["attention_out"])
        return x + self._mlp(x, head)

    @property
    def _query_scale(self) -> float:
        return (self.spec.block.width // self.spec.block.heads) ** -0.5

    def _attention(self, queries: Value, keys: Value, values: Value) -> tuple[Value, Value]:
        block = self.spec.block
        q, k, v = (it.reshape(0, 0, block.heads, block.width // block.heads) for it in (queries, keys, values))
        weights = (q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1)).softmax()
        return (weights @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3).reshape(0, 0, block.width), weights

    def _mlp(self, x: Value, block: Params) -> Value:
        hidden = self._linear(self._norm(x, block["mlp_norm"]), block["mlp_in"])
        activation = self.spec.block.activation
        if activation == "quick_gelu":
            hidden = hidden * (hidden * 1.702).op("Sigmoid")
        else:  # The tanh form is quicker, and its error is far below that of 8 bits.
            hidden = hidden.op("Gelu", approximate="none" if activation == "gelu" and not self.int8 else "tanh")
        return self._linear(hidden, block["mlp_out"], block.get("mlp_scale", 1.0))

    def _norm(self, x: Value, norm: Params) -> Value:
        return x.op("LayerNormalization", norm["scale"], norm["bias"], epsilon=self.spec.block.eps)

    def _linear(self, x: Value, layer: Params, factor: np.ndarray | float = 1.0) -> Value:
        """Applies a linear layer, and then `factor`, which costs nothing since it goes into the weights."""
        kernel = layer["kernel"] * factor
        if self.int8:
            steps = np.maximum(np.abs(kernel).max(axis=0), 1e-12) / _LARGEST_WEIGHT
            sizes = x.op("Abs").max(axis=-1, keepdims=True).at_least(1e-12) if self.scales_each_token else None
            small, step, zero = x.graph.ops("DynamicQuantizeLinear", 3, x * sizes.op("Reciprocal") if sizes else x)
            sums = small.op(
                "MatMulInteger", np.rint(kernel / steps).astype(np.int8), zero, np.zeros(len(steps), np.int8)
            )
            y = sums.astype(np.float32) * (step * steps)
            y = y * sizes if sizes else y
        else:
            y = x @ kernel
        return y + layer["bias"] * factor if "bias" in layer else y
