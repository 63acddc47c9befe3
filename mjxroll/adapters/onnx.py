"""A trained policy as one ONNX file, with its normaliser and what deployment needs."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from mjxroll.data.recording.recording import versions
from mjxroll.support.errors import InputError
from mjxroll.support.files import PathLike, as_path, atomic_file, check_writable

if TYPE_CHECKING:
    from mjxroll.learn.policy import Architecture, Policy

FORMAT = 1
METADATA_KEY = "mjxroll"

# Old enough for the runtimes that robots carry.
_OPSET, _IR_VERSION = 13, 7


def export_onnx(path: PathLike, run: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
    """Writes to `path` the deterministic policy in the folder `run`, and returns its metadata.

    The graph takes `obs`, float32 `[batch, observation]` and raw, and gives `action`, float32
    `[batch, action]`, as `env.step` takes it. The metadata is JSON, under the key "mjxroll".
    It does not import the task's terms, so no code in the run's folder runs.
    """
    from mjxroll.training.deployment.stored_metadata import stored_deployment
    from mjxroll.training.run import Run

    try:
        import onnx
    except ImportError:
        raise InputError("Exporting needs ONNX. Run: pip install onnx") from None
    if as_path(path).suffix.lower() != ".onnx":
        raise InputError(f"{path}: a policy is exported as .onnx. Use that suffix.")
    check_writable(path, overwrite)
    saved = Run(run)
    policy = saved.policy()
    metadata = {"kind": "policy", "version": FORMAT, **stored_deployment(saved)}

    def port(name: str, size: int) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])

    graph, own = _Graph(onnx), policy._architecture
    graph.nodes.append(onnx.helper.make_node("Identity", [_action(graph, policy)], ["action"]))
    ports = [port("obs", own.group.size)], [port("action", len(own.bins))]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "policy", *ports, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="mjxroll",
        producer_version=versions()["mjxroll"],
    )
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    onnx.checker.check_model(model, full_check=True)
    with atomic_file(path, overwrite) as scratch:
        scratch.write_bytes(model.SerializeToString())
    return metadata


class _Graph:
    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node whose inputs are other nodes' names or arrays, and returns its name."""
        names = [x if isinstance(x, str) else self._constant(np.asarray(x)) for x in inputs]
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def to_float(self, name: str) -> str:
        return self("Cast", name, to=self._onnx.TensorProto.FLOAT)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        kind = {"i": np.int64, "b": np.bool_}.get(array.dtype.kind, np.float32)
        self.constants.append(self._onnx.numpy_helper.from_array(array.astype(kind), name))
        return name


def _action(graph: _Graph, policy: "Policy") -> str:
    from mjxroll.learn import distributions, normalizers

    own, normalizer = policy._architecture, policy.normalizer
    spread = np.sqrt(np.asarray(normalizer.variance) + normalizers.EPSILON)
    x = graph("Div", graph("Sub", "obs", normalizer.mean), spread)
    x = graph("Clip", x, -normalizers.CLIP, normalizers.CLIP)
    layers = policy.params["params"]["mlp"]
    for index in range(len(layers)):
        x = _activation(graph, x, own.activation) if index else x
        x = graph("Gemm", x, layers[f"layer_{index}"]["kernel"], layers[f"layer_{index}"]["bias"])

    continuous, binned = distributions.entries(own.bins)
    parts = [graph("Gather", x, np.arange(len(continuous)), axis=1)] if len(continuous) else []
    for row, entry in enumerate(binned):
        logits = len(continuous) + row * max(own.bins) + np.arange(own.bins[entry])
        parts.append(graph.to_float(graph("ArgMax", graph("Gather", x, logits, axis=1), axis=1)))
    order = np.argsort(np.concatenate([continuous, binned]))
    x = graph("Gather", graph("Concat", *parts, axis=1), order, axis=1) if len(binned) else parts[0]

    scale, offset = own.affine()
    x = graph("Add", graph("Mul", _squashed(graph, x, own) if own.squashed else x, scale), offset)
    low, high = own.bounds()
    return graph("Min", graph("Max", x, low), high) if own.clips else x


def _squashed(graph: _Graph, x: str, own: "Architecture") -> str:
    """The mode of `distributions.Squashed`."""
    from mjxroll.learn.distributions import open_sides

    bounded = graph("Tanh", x)
    if not (own.open_below or own.open_above):
        return bounded
    side = open_sides(len(own.bins), own.open_below, own.open_above)
    softplus = graph("Softplus", graph("Mul", x, side))
    one_sided = graph("Sub", graph("Mul", softplus, side / np.log(2)), side)
    return graph("Where", side != 0, one_sided, bounded)


def _activation(graph: _Graph, x: str, name: str) -> str:
    return graph("Mul", x, graph("Sigmoid", x)) if name == "silu" else graph(name.capitalize(), x)
