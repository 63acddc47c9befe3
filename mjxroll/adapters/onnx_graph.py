"""Converts a JAX function of batched arrays to an ONNX graph, primitive by primitive.

To export a network that needs another primitive, add it to `_ELEMENTWISE` or `_RULES`.
"""

import itertools
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core

from mjxroll.controller.tracing import CALLS
from mjxroll.support.errors import InputError

OPSET, IR_VERSION = 13, 7  # old enough for the runtimes that are installed on robots

Value = str | np.ndarray
"""The name of a tensor in the graph, or a constant."""


def to_graph(
    function: Callable[..., Any], name: str, inputs: Mapping[str, int], outputs: Sequence[str]
) -> onnx.GraphProto:
    """Traces `function` on float32 `[batch, size]` arrays, and returns it as an ONNX graph.

    The batch size stays dynamic. Whatever does not depend on an input is computed now, and stored
    as a constant.

    Args:
        inputs: The name of each argument -> its size.
        outputs: The name of each result. Further results are dropped.
    """
    (batch,) = jax.export.symbolic_shape("batch")
    arguments = (jax.ShapeDtypeStruct((batch, size), np.float32) for size in inputs.values())
    traced = jax.make_jaxpr(lambda *x: jax.tree.leaves(function(*x))[: len(outputs)])(*arguments)
    graph = _Graph(next(iter(inputs)))
    for result, port in zip(_convert(graph, traced, list(inputs)), outputs, strict=True):
        graph.add("Identity", result, output=port)

    nodes, used = [], set(outputs)
    for node in reversed(graph.nodes):  # drops dead code, such as an unused standard deviation
        if node.output[0] in used:
            nodes.append(node)
            used.update(node.input)
    ports = (
        [
            onnx.helper.make_tensor_value_info(port, _onnx_type(aval.dtype), _dims(aval.shape))
            for port, aval in zip(names, avals, strict=True)
        ]
        for names, avals in ((inputs, traced.in_avals), (outputs, traced.out_avals))
    )
    constants = [constant for constant in graph.constants if constant.name in used]
    return onnx.helper.make_graph(nodes[::-1], name, *ports, constants)


class _Graph:
    """The nodes and constants so far. All floats are stored as float32, and integers as int64."""

    def __init__(self, input_name: str) -> None:
        self._input = input_name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        """Appends a node, and returns the name of its output."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def batch_size(self) -> str:
        """Returns a `[1]` tensor that holds the input's batch size."""
        return self.add("Gather", self.add("Shape", self._input), np.array([0]))

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        dtype = onnx.helper.tensor_dtype_to_np_dtype(_onnx_type(array.dtype))
        self.constants.append(onnx.numpy_helper.from_array(array.astype(dtype), name))
        return name


def _convert(graph: _Graph, traced: core.ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
    """Adds the equations of `traced` to the graph, and returns its outputs."""
    jaxpr, constants = traced.jaxpr, map(np.asarray, traced.consts)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *inputs), strict=True))

    def read(atom: Any) -> Value:
        return np.asarray(atom.val) if isinstance(atom, core.Literal) else values[atom]

    for eqn in jaxpr.eqns:
        results = _convert_equation(graph, eqn, [read(atom) for atom in eqn.invars])
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _convert_equation(graph: _Graph, eqn: Any, inputs: list[Value]) -> list[Value]:
    name = eqn.primitive.name
    if name in CALLS:
        if eqn.params.get("name") in _ACTIVATIONS and len(inputs) == 1:
            return [graph.add(_ACTIVATIONS[eqn.params["name"]], *inputs)]
        return _convert(graph, eqn.params[CALLS[name]], inputs)
    sizes = [eqn.params.get("dim"), *(n for var in eqn.outvars for n in var.aval.shape)]
    if not any(map(jax.export.is_symbolic_dim, sizes)) and str not in map(type, inputs):
        return [np.asarray(x) for x in jax.tree.leaves(eqn.primitive.bind(*inputs, **eqn.params))]
    if name in _ELEMENTWISE:
        return [graph.add(_ELEMENTWISE[name], *inputs)]
    if name == "split":
        ends = np.cumsum([0, *eqn.params["sizes"]])
        axis = [eqn.params["axis"]]
        return [_sliced(graph, inputs[0], [a], [b], axis) for a, b in itertools.pairwise(ends)]
    _require(name in _RULES, eqn)
    return [_RULES[name](graph, eqn, *inputs)]


def _require(is_supported: bool, eqn: Any, form: str = "") -> None:
    if not is_supported:
        raise InputError(
            f"Cannot export to ONNX: the policy uses the JAX primitive {eqn.primitive.name!r}"
            f"{form and ' ' + form}, which mjxroll cannot convert. Export the whole "
            "controller, with --controller (export_controller): that converts far more."
        )


def _onnx_type(dtype: Any) -> int:
    kinds = {"b": onnx.TensorProto.BOOL, "i": onnx.TensorProto.INT64, "u": onnx.TensorProto.INT64}
    return kinds.get(np.dtype(dtype).kind, onnx.TensorProto.FLOAT)


def _dims(shape: Sequence[Any]) -> list[int | str]:
    """Returns `shape` with each symbolic size as text, such as "batch"."""
    return [str(n) if jax.export.is_symbolic_dim(n) else int(n) for n in shape]


def _reshaped(graph: _Graph, eqn: Any, x: Value, shape: Sequence[Any]) -> str:
    sizes = [-1 if isinstance(n, str) else n for n in _dims(shape)]
    _require(sizes.count(-1) <= 1, eqn, "with several batch axes")
    return graph.add("Reshape", x, np.array(sizes, int))


def _reshape(graph: _Graph, eqn: Any, x: Value) -> str:
    _require(eqn.params["dimensions"] is None, eqn, "with a transposition")
    return _reshaped(graph, eqn, x, eqn.params["new_sizes"])


def _squeeze(graph: _Graph, eqn: Any, x: Value) -> str:
    return _reshaped(graph, eqn, x, eqn.outvars[0].aval.shape)


def _sliced(graph: _Graph, x: Value, starts: Any, ends: Any, axes: Any) -> str:
    return graph.add("Slice", x, *(np.array(each, int) for each in (starts, ends, axes)))


def _slice(graph: _Graph, eqn: Any, x: Value) -> str:
    _require(set(eqn.params["strides"] or ()) <= {1}, eqn, "with a stride")
    starts, ends = eqn.params["start_indices"], _dims(eqn.params["limit_indices"])
    axes = [axis for axis, end in enumerate(ends) if isinstance(end, int)]
    return _sliced(graph, x, [starts[i] for i in axes], [ends[i] for i in axes], axes)


def _pad(graph: _Graph, eqn: Any, x: Value, value: Value) -> str:
    before, after, between = np.array(eqn.params["padding_config"]).T
    _require(not between.any(), eqn, "between entries")
    return graph.add("Pad", x, np.concatenate([before, after]), value)


def _reduce_sum(graph: _Graph, eqn: Any, x: Value) -> str:
    return graph.add("ReduceSum", x, np.array(eqn.params["axes"], int), keepdims=0)


def _reduce_max(graph: _Graph, eqn: Any, x: Value) -> str:
    return graph.add("ReduceMax", x, axes=eqn.params["axes"], keepdims=0)


def _integer_pow(graph: _Graph, eqn: Any, x: Value) -> str:
    return graph.add("Pow", x, np.array(float(eqn.params["y"])))


def _broadcast_in_dim(graph: _Graph, eqn: Any, x: Value) -> str:
    shape = _dims(eqn.params["shape"])
    _require(all(n == "batch" or isinstance(n, int) for n in shape), eqn, "to a merged batch axis")
    own = dict(zip(eqn.params["broadcast_dimensions"], eqn.invars[0].aval.shape, strict=True))
    aligned = _reshaped(graph, eqn, x, [own.get(axis, 1) for axis in range(len(shape))])
    sizes = (graph.batch_size() if n == "batch" else np.array([n]) for n in shape)
    return graph.add("Expand", aligned, graph.add("Concat", *sizes, axis=0))


def _concatenate(graph: _Graph, eqn: Any, *parts: Value) -> str:
    axis = eqn.params["dimension"]
    filled = (x for x, var in zip(parts, eqn.invars, strict=True) if var.aval.shape[axis] != 0)
    return graph.add("Concat", *filled, axis=axis)  # not every runtime accepts an empty tensor


def _gather(graph: _Graph, eqn: Any, x: Value, starts: Value) -> str:
    """Converts `x[..., indices]` and `x[..., a:b]`, which is a gather if the batch is symbolic."""
    numbers, sizes = eqn.params["dimension_numbers"], eqn.params["slice_sizes"]
    *leading, length = eqn.invars[0].aval.shape
    last, form = len(leading), "for more than a constant selection on the last axis"
    is_on_last_axis = numbers.start_index_map == (last,) and list(sizes[:-1]) == leading
    _require(is_on_last_axis and isinstance(starts, np.ndarray), eqn, form)
    indices = np.asarray(starts)[..., 0]
    if numbers.collapsed_slice_dims == (last,):
        _require(numbers.offset_dims == tuple(range(last)), eqn, form)
    else:
        _require(not numbers.collapsed_slice_dims and not indices.ndim, eqn, form)
        indices = indices + np.arange(sizes[-1])
    _require(bool(np.all((indices >= 0) & (indices < length))), eqn, "with an index out of range")
    return graph.add("Gather", x, indices, axis=last)


def _dot_general(graph: _Graph, eqn: Any, x: Value, y: Value) -> str:
    letters = iter(string.ascii_lowercase)
    left, right = ([next(letters) for _ in var.aval.shape] for var in eqn.invars)
    summed, batch = eqn.params["dimension_numbers"]
    if (summed, batch, len(right)) == (((len(left) - 1,), (0,)), ((), ()), 2):
        return graph.add("MatMul", x, y)  # more runtimes have it than Einsum
    for one, other in (*zip(*summed, strict=True), *zip(*batch, strict=True)):
        right[other] = left[one]
    free = [axis for axis in left + right if (axis in left) != (axis in right)]
    terms = map("".join, (left, right, [left[i] for i in batch[0]] + free))
    return graph.add("Einsum", x, y, equation="{},{}->{}".format(*terms))


def _select_n(graph: _Graph, eqn: Any, which: Value, *cases: Value) -> str:
    _require(eqn.invars[0].aval.dtype == bool, eqn, "with an integer selector")
    return graph.add("Where", which, *reversed(cases))


def _argmax(graph: _Graph, eqn: Any, x: Value) -> str:
    return graph.add("ArgMax", x, axis=eqn.params["axes"][0], keepdims=0)


def _convert_element_type(graph: _Graph, eqn: Any, x: Value) -> str:
    old, new = _onnx_type(eqn.invars[0].aval.dtype), _onnx_type(eqn.params["new_dtype"])
    return x if old == new and isinstance(x, str) else graph.add("Cast", x, to=new)


_ACTIVATIONS = {"relu": "Relu", "elu": "Elu", "softplus": "Softplus"}
"""The functions of `jax.nn` that are several primitives in JAX, and one operator in ONNX."""
_ELEMENTWISE = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "max": "Max",
    "min": "Min", "tanh": "Tanh", "logistic": "Sigmoid", "exp": "Exp", "sqrt": "Sqrt",
    "abs": "Abs", "erf": "Erf", "stop_gradient": "Identity",
}  # fmt: skip
_RULES: dict[str, Callable[..., str]] = {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "convert_element_type": _convert_element_type,
    "dot_general": _dot_general,
    "gather": _gather,
    "integer_pow": _integer_pow,
    "pad": _pad,
    "reduce_max": _reduce_max,
    "reduce_sum": _reduce_sum,
    "reshape": _reshape,
    "rsqrt": lambda graph, eqn, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "select_n": _select_n,
    "slice": _slice,
    "square": lambda graph, eqn, x: graph.add("Mul", x, x),
    "squeeze": _squeeze,
    "transpose": lambda graph, eqn, x: graph.add("Transpose", x, perm=eqn.params["permutation"]),
}
