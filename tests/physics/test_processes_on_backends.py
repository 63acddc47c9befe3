"""`mjx` and `warp` in a job of two real processes, on 127.0.0.1."""

import os
import socket
import subprocess
import sys

import on_two_processes
import pytest
from toys import assert_same

import mjxroll as mr
from mjxroll import physics


@pytest.mark.mjx
@pytest.mark.warp
def test_a_training_starts_and_resumes_on_two_processes(tmp_path):
    backends = [name for name in ("mjx", "warp") if physics.is_installed(name)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    logs = [tmp_path / f"{number}.log" for number in range(2)]
    job, paths = [], os.pathsep.join(sys.path)
    try:
        for number, log in enumerate(logs):
            arguments = address, str(number), tmp_path, *backends
            with log.open("w") as errors:
                command = [sys.executable, on_two_processes.__file__, *arguments]
                variables = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": paths}
                job.append(subprocess.Popen(command, env=variables, stderr=errors))
        # Process 0 would go on waiting for a process 1 that has failed.
        for process, log in reversed(list(zip(job, logs, strict=True))):
            assert process.wait(timeout=900) == 0, log.read_text()
    finally:
        for process in job:
            process.kill()
            process.wait()

    alone = on_two_processes.train("native", tmp_path / "alone", (on_two_processes.STEPS,))
    for backend in backends:
        run = mr.Run(tmp_path / backend)
        assert [row["steps"] for row in run.history] == [8, 16]
        assert_same(run.policy(), alone.policy(), atol=1e-4)
