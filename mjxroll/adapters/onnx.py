"""`export_onnx`: a trained policy as one ONNX file, with its normaliser and deployment metadata."""

import json
from typing import Any

from mjxroll.controller.runtime import METADATA_KEY, check_destination, write_model
from mjxroll.support.files import PathLike

FORMAT = 1


def export_onnx(path: PathLike, run: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
    """Exports a run's deterministic policy as an ONNX model.

    The model's input is `obs`: raw (not normalised) observations, float32 `[batch, observation]`.
    Its output is `action`: float32 `[batch, action]`, as `env.step` takes it. A policy with memory
    or action chunks also takes `carry` and returns `next_carry`, float32 `[batch, size]`. Each
    episode begins with the metadata's `initial_carry`. Exporting runs no code from the run's
    folder.

    Args:
        path: The file to write. Its suffix must be `.onnx`.
        run: The folder that `train` wrote, or a `Run`. If it has a network of its own, give
            `Run(path, trust_code=True)`, which does import that.
        overwrite: Whether to replace an existing file.

    Returns:
        The metadata that a robot's controller needs, such as `dt` and the layout of the
        observations. The model holds it too, as JSON under the key "mjxroll".
    """
    check_destination(path, "policy", overwrite)
    import onnx

    from mjxroll.adapters import onnx_graph
    from mjxroll.training.deployment.stored_metadata import stored_deployment
    from mjxroll.training.run import Run

    saved = Run(run)
    policy = saved.policy()
    metadata = {"kind": "policy", "version": FORMAT, **stored_deployment(saved)}
    inputs, outputs = {"obs": policy._architecture.group.size}, ["action"]
    if (carry := policy.initial_carry).size:
        inputs["carry"], metadata["initial_carry"] = carry.size, carry.tolist()
        outputs.append("next_carry")
    model = onnx.helper.make_model(
        onnx_graph.to_graph(policy._act_on_flat, "policy", inputs, outputs),
        opset_imports=[onnx.helper.make_opsetid("", onnx_graph.OPSET)],
        ir_version=onnx_graph.IR_VERSION,
    )
    onnx.checker.check_model(model, full_check=True)
    write_model(path, model, {METADATA_KEY: json.dumps(metadata)}, overwrite)
    return metadata
