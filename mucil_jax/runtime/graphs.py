"""Writing an ONNX graph operator by operator. `tracing.py` does so for NumPy code.

`onnx` is imported only when a graph is written.
"""

import hashlib
import importlib.util
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mucil_jax.errors import UnsupportedError

OPSET = 20
_IR_VERSION = 9  # The oldest that has this opset, so that older runtimes read the file.
_LARGE_ARRAY_BYTES = 1024  # Shapes and axes are smaller, and must stay in the graph.
_ALIGNMENT = 64

Shape = Sequence[int | str]


def is_installed() -> bool:
    """Tells whether the extra `export` is there, without importing it."""
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxruntime"))


def require_installed(purpose: str = "Exporting") -> None:
    """Raises unless the extra `export` is there. `purpose` says what needs it."""
    if not is_installed():
        raise UnsupportedError(f'{purpose} needs ONNX and ONNX Runtime. Install them: pip install "mucil-jax[export]"')


class Value:
    """A tensor in a graph. Arithmetic on it adds nodes. An array or a number beside it becomes a constant."""

    __array_ufunc__ = None  # So that `array * value` comes here.

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Applies an ONNX operator, with this as its first input."""
        return self.graph.op(kind, self, *others, **attributes)

    def _with(self, kind: str, other: Any) -> "Value":
        return self.op(kind, _operand(other))

    def __add__(self, other: Any) -> "Value":
        return self._with("Add", other)

    def __mul__(self, other: Any) -> "Value":
        return self._with("Mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self._with("Div", other)

    def __matmul__(self, other: Any) -> "Value":
        return self._with("MatMul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def mean(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceMean", [axis], keepdims=int(keepdims))

    def max(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ReduceMax", [axis], keepdims=int(keepdims))

    def at_least(self, floor: float) -> "Value":
        return self._with("Max", floor)

    def reshape(self, *shape: int) -> "Value":
        """Reshapes, where 0 keeps the size of that axis."""
        return self.op("Reshape", list(shape))

    def transpose(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def softmax(self) -> "Value":
        """Applies the softmax along the last axis."""
        return self.op("Softmax", axis=-1)

    def astype(self, dtype: type) -> "Value":
        return self.op("Cast", to=_element_type(dtype))


def _operand(given: Any) -> Any:
    """Makes a number or an array single-precision. Half precision stays, so that it takes half the room in the file."""
    if isinstance(given, Value) or getattr(given, "dtype", None) == np.float16:
        return given
    return np.asarray(given, np.float32)


def _element_type(dtype: type) -> int:
    import onnx

    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """An ONNX graph that is being written."""

    def __init__(self) -> None:
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._nodes: list[Any] = []
        self._constants: dict[str, Any] = {}

    def input(self, name: str, dtype: type, shape: Shape) -> Value:
        """Declares an input. An axis with a name may have any size."""
        import onnx

        self._inputs.append(onnx.helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return Value(self, name)

    def output(self, name: str, value: Value, dtype: type, shape: Shape) -> None:
        """Declares the next output."""
        import onnx

        self._nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(onnx.helper.make_tensor_value_info(name, _element_type(dtype), shape))

    def constant(self, given: Any) -> Value:
        """Adds an array to the file, unless an equal one is there. Half precision is widened on use."""
        import onnx

        array = np.asarray(given)
        tensor = onnx.numpy_helper.from_array(array)
        tensor.name = hashlib.sha256(tensor.SerializeToString()).hexdigest()[:16]
        self._constants[tensor.name] = tensor
        value = Value(self, tensor.name)
        return value.astype(np.float32) if array.dtype == np.float16 else value

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds an operator with one output. None stands for an optional input that is left out."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Adds an operator with `count` outputs."""
        import onnx

        names = ["" if it is None else (it if isinstance(it, Value) else self.constant(it)).name for it in inputs]
        outputs = [f"{kind}_{len(self._nodes)}_{number}" for number in range(count)]
        self._nodes.append(onnx.helper.make_node(kind, names, outputs, **attributes))
        return [Value(self, name) for name in outputs]

    def to_bytes(self, metadata: Mapping[str, str] | None = None) -> bytes:
        """Returns the contents of an ONNX file, without the work that no output needs."""
        import onnx

        nodes = []
        needed = {output.name for output in self._outputs}
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed.update(filter(None, node.input))
        constants = [tensor for name, tensor in self._constants.items() if name in needed]
        if sum(it.ByteSize() for it in constants) > onnx.checker.MAXIMUM_PROTOBUF - 2**24:
            raise UnsupportedError("An ONNX file holds at most 2 GB, and this model is larger. Use a smaller encoder.")
        graph = onnx.helper.make_graph(nodes[::-1], "mucil", self._inputs, self._outputs, constants)
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="mucil_jax")
        onnx.helper.set_model_props(model, dict(metadata or {}))
        return model.SerializeToString()


def with_weights_apart(graph: bytes, weights_name: str) -> tuple[bytes, bytes]:
    """Splits an ONNX file into a small one, and its large arrays for a file named `weights_name` beside it.

    ONNX Runtime maps that file into memory, which is much quicker than parsing the whole.
    """
    import onnx

    model = onnx.load_from_string(graph)
    weights = io.BytesIO()
    for tensor in model.graph.initializer:
        if len(data := tensor.raw_data) >= _LARGE_ARRAY_BYTES:
            weights.write(bytes(-weights.tell() % _ALIGNMENT))
            onnx.external_data_helper.set_external_data(tensor, weights_name, weights.tell(), len(data))
            tensor.ClearField("raw_data")
            weights.write(data)
    return model.SerializeToString(), weights.getvalue()
