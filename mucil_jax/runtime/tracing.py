"""Turning plain NumPy code into an ONNX graph, so that the code which answers is also what is exported.

Call the code with a `Traced` in place of an array. NumPy hands each operation over to it, and it adds nodes to a graph.

The code may use:

- the operators `+ - * / ** @ < <= > >= == != & | ~`, but none that works in place;
- the functions in `_ELEMENTWISE` and `_FUNCTIONS` below, such as `np.maximum`, `np.where` and `np.concatenate`;
- the attributes and methods of `Traced`, such as `shape`, `sum`, `argmax` and `reshape`;
- indexing with whole numbers, slices, `None` and `...`;
- any NumPy at all on arrays that do not come from the photos, such as weights. They become the file's constants.

Anything else raises a `TypeError`. To allow another function, add a line to one of the two tables.

There are three rules:

1. The first axis is the photos, and stays first. Its size reads as -1, which `reshape` understands.
2. No `if` or loop may depend on the photos' values. Use `np.where`.
3. The graph computes in single precision. `astype(np.float16)` rounds as NumPy does, and `np.float64` changes nothing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mucil_jax.runtime.graphs import Graph, Value

_GRAPH_TYPES = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}  # By the kind of a NumPy type.


class Traced(NDArrayOperatorsMixin):
    """Stands for an array with a row for each photo, and writes what is done with it into a graph.

    Attributes:
        value: The tensor in the graph.
        example: The array for one made-up photo. NumPy works on it alongside, which gives each result's shape and type.
    """

    def __init__(self, value: Value, example: np.ndarray) -> None:
        self.value = value
        self.example = example

    def declare_output(self, name: str) -> None:
        """Makes it the graph's next output."""
        self.value.graph.output(name, self.value, _GRAPH_TYPES[self.example.dtype.kind], ["batch", *self.shape[1:]])

    @property
    def shape(self) -> tuple[int, ...]:
        return (-1, *self.example.shape[1:])

    @property
    def ndim(self) -> int:
        return self.example.ndim

    def astype(self, dtype: type) -> "Traced":
        value = self.value.astype(np.float16).astype(np.float32) if dtype is np.float16 else _tensor(self, dtype)
        return Traced(value, self.example.astype(dtype))

    def reshape(self, *shape: int) -> "Traced":
        return Traced(self.value.reshape(*shape), self.example.reshape(shape))

    def swapaxes(self, first: int, second: int) -> "Traced":
        order = list(range(self.ndim))
        order[first] = _axis(self, second)
        order[second] = _axis(self, first)
        return Traced(self.value.transpose(*order), self.example.transpose(order))

    def sum(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceSum", self.example.sum(axis, keepdims=keepdims), axis)

    def mean(self, axis: int, dtype: type | None = None, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceMean", self.example.mean(axis, dtype, keepdims=keepdims), axis)

    def max(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceMax", self.example.max(axis, keepdims=keepdims), axis)

    def min(self, axis: int, keepdims: bool = False) -> "Traced":
        return self._reduced("ReduceMin", self.example.min(axis, keepdims=keepdims), axis)

    def argmax(self, axis: int, keepdims: bool = False) -> "Traced":
        value = self.value.op("ArgMax", axis=_axis(self, axis), keepdims=int(keepdims))
        return Traced(value, self.example.argmax(axis, keepdims=keepdims))

    def argmin(self, axis: int, keepdims: bool = False) -> "Traced":
        value = self.value.op("ArgMin", axis=_axis(self, axis), keepdims=int(keepdims))
        return Traced(value, self.example.argmin(axis, keepdims=keepdims))

    def _reduced(self, kind: str, result: np.ndarray, axis: int) -> "Traced":
        value = _tensor(self, result.dtype).op(kind, [_axis(self, axis)], keepdims=int(result.ndim == self.ndim))
        return Traced(value, result)

    def __getitem__(self, index: Any) -> "Traced":
        parts = index if isinstance(index, tuple) else (index,)
        if not all(it is None or it is ... or isinstance(it, int | slice) for it in parts):
            raise TypeError("An export cannot index with arrays. Use np.take_along_axis.")
        if parts[0] not in (..., slice(None)):
            raise TypeError("The first axis is the photos, and an export must keep it as it is.")
        example = self.example[index]
        cuts = [it for it in parts if it is not None]
        value = self.value
        for position, cut in reversed(list(enumerate(cuts))):  # From the back, since a number drops its axis.
            if cut not in (..., slice(None)):
                axis = _axis(self, position - len(cuts) if ... in cuts[:position] else position)
                taken = np.arange(self.shape[axis])[cut]
                value = value.op("Gather", taken, axis=axis)
        return Traced(value.reshape(-1, *example.shape[1:]) if None in parts else value, example)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc not in _ELEMENTWISE or method != "__call__" or options:
            return NotImplemented
        examples = _examples(inputs)
        with np.errstate(all="ignore"):
            result = ufunc(*examples)
        dtype = np.result_type(*examples) if result.dtype == bool else result.dtype
        operands = [_tensor(it, dtype, self.value.graph) for it in inputs]
        write = _ELEMENTWISE[ufunc]
        return Traced(self.value.graph.op(write, *operands) if isinstance(write, str) else write(*operands), result)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function not in _FUNCTIONS:
            return NotImplemented
        result = function(*_examples(arguments), **options)
        tensor = functools.partial(_tensor, dtype=result.dtype, graph=self.value.graph)
        return Traced(_FUNCTIONS[function](tensor, *arguments, **options), result)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        raise TypeError("An export does not know the photos' values, so it cannot make a NumPy array of them.")

    def __bool__(self) -> bool:
        raise TypeError("An export does not know the photos' values, so it cannot branch on them. Use np.where.")


def _examples(given: Any) -> Any:
    """Replaces each `Traced` in some arguments by its example."""
    if isinstance(given, list | tuple):
        return [_examples(it) for it in given]
    return given.example if isinstance(given, Traced) else given


def _axis(array: Any, axis: int) -> int:
    """Counts an axis from the front, and raises if it is that of the photos."""
    if axis % array.ndim == 0:
        raise TypeError("The first axis is the photos, and an export must keep it as it is.")
    return axis % array.ndim


def _tensor(given: Any, dtype: Any, graph: Graph | None = None) -> Value:
    """Returns a `Traced`, or an array or a number for `graph`, as a tensor of the graph's type for `dtype`."""
    wanted = _GRAPH_TYPES[np.dtype(dtype).kind]
    if isinstance(given, Traced):
        return given.value if _GRAPH_TYPES[given.example.dtype.kind] is wanted else given.value.astype(wanted)
    assert graph is not None
    array = np.asarray(given)
    is_compact = array.dtype in (np.float16, np.bool_)  # These stay as they are in the file, which keeps it small.
    return graph.constant(array).astype(wanted) if is_compact else graph.constant(array.astype(wanted))


# Each is the name of an ONNX operator, or a function of the operands.
_ELEMENTWISE: dict[np.ufunc, str | Callable[..., Value]] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sqrt: "Sqrt",
    np.exp: "Exp",
    np.log: "Log",
    np.logaddexp: lambda a, b: a.op("Max", b) + a.op("Sub", b).op("Abs").op("Neg").op("Softplus"),
    np.maximum: "Max",
    np.minimum: "Min",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.not_equal: lambda a, b: a.op("Equal", b).op("Not"),
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}

_AsTensor = Callable[..., Value]  # Turns an argument into a tensor of the result's type.


def _concatenate(tensor: _AsTensor, arrays: Sequence[Traced], axis: int) -> Value:
    first, *others = map(tensor, arrays)
    return first.op("Concat", *others, axis=_axis(arrays[0], axis))


def _stack(tensor: _AsTensor, arrays: Sequence[Traced], axis: int) -> Value:
    index = (*[slice(None)] * (axis % (arrays[0].ndim + 1)), None)
    return _concatenate(tensor, [it[index] for it in arrays], axis)


def _pad(tensor: _AsTensor, array: Traced, pad_width: Sequence[tuple[int, int]]) -> Value:
    return tensor(array).op("Pad", np.broadcast_to(pad_width, (array.ndim, 2)).T.ravel())


def _sort(tensor: _AsTensor, array: Traced, axis: int = -1) -> Value:
    axis = _axis(array, axis)
    return array.value.graph.ops("TopK", 2, tensor(array), [array.shape[axis]], axis=axis, largest=0)[0]


def _take_along_axis(tensor: _AsTensor, array: Traced, indices: Traced, axis: int) -> Value:
    axis = _axis(array, axis)
    shape = [1 if at in (0, axis) else size for at, size in enumerate(array.shape)]
    return tensor(array).op("GatherElements", indices.value.op("Expand", shape), axis=axis)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Value]] = {
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.pad: _pad,
    np.sort: _sort,
    np.take: lambda tensor, array, indices, axis: tensor(array).op("Gather", indices, axis=_axis(array, axis)),
    np.take_along_axis: _take_along_axis,
    np.where: lambda tensor, test, a, b: tensor(test, dtype=bool).op("Where", tensor(a), tensor(b)),
    np.clip: lambda tensor, array, low, high: tensor(array).op("Max", tensor(low)).op("Min", tensor(high)),
    np.full_like: lambda tensor, array, fill_value: tensor(fill_value).op("Expand", array.value.op("Shape")),
}
