"""Exports a run's controller, times its step beside the network's alone, and runs `sim2sim`.

    python benchmarks/controller.py RUN [--model OTHER]

The times are medians of interleaved calls on one thread, and include Python's own overhead.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import mjxroll as mr

CALLS = 5_000
SEEDS = 5


def microseconds(*files: Path) -> list[float]:
    options, rng, calls = onnxruntime.SessionOptions(), np.random.default_rng(0), []
    options.intra_op_num_threads = 1
    for file in files:
        session, given = onnxruntime.InferenceSession(file, options), {}
        for port in session.get_inputs():
            shape = [size if isinstance(size, int) else 1 for size in port.shape]
            given[port.name] = rng.uniform(0, 1, shape).astype(
                "u1" if "uint8" in port.type else "f"
            )
        calls.append((session, given, []))
    for _ in range(CALLS):
        for session, given, times in calls:
            began = time.perf_counter()
            session.run(None, given)
            times.append(time.perf_counter() - began)
    return [1e6 * statistics.median(times) for *_, times in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--model", help="another model of the robot, to run on as well")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        controller, policy = Path(folder, "controller.onnx"), Path(folder, "policy.onnx")
        mr.export_controller(controller, arguments.run)
        mr.export_onnx(policy, arguments.run)
        whole, network = microseconds(controller, policy)
        print(f"A step takes {whole:.0f} us: {whole / network:.1f} times the network's alone.")
        for model in dict.fromkeys([None, arguments.model]):
            reports = [mr.sim2sim(controller, model, seed=seed)[0] for seed in range(SEEDS)]
            error = max(report["max_target_error"] for report in reports)
            lasted = sum(not report["ended_by"] for report in reports)
            means = {k: np.mean([x["metrics"][k] for x in reports]) for k in reports[0]["metrics"]}
            print(
                f"On {model or 'the training model'}: targets within {error:.1e}, {lasted} of "
                f"{SEEDS} episodes ran to the end,",
                ", ".join(f"{name} {mean:.2f}" for name, mean in means.items()),
            )


if __name__ == "__main__":
    main()
