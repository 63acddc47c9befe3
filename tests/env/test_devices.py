"""Several devices, and several real processes on 127.0.0.1."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import warm_python
from learn_helpers import write_task
from toys import assert_same

import mjxroll as mr
from mjxroll.support import distributed
from mjxroll.training import logs
from mjxroll.training.checkpoints import checkpoints

CPU = os.environ | {"JAX_PLATFORMS": "cpu"}
SLURM_PORTS = range(2**16 - 2**12, 2**16)


def test_on_two_devices():
    # The number of devices is fixed once JAX starts.
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("on_two_devices.py")]
    done = subprocess.run(
        command, env=CPU | {"JAX_NUM_CPU_DEVICES": "2"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def free_port(ports):
    for port in ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return probe.getsockname()[1]


@pytest.fixture
def start(tmp_path):
    """Starts `mjxroll train` twice, joined by flags or by the variables that `srun` sets."""
    started = []

    def start(*arguments, slurm=False):
        address = f"127.0.0.1:{(port := free_port(SLURM_PORTS if slurm else [0]))}"
        for number in map(str, range(2)):
            flags = ["--coordinator", address, "--num-processes", "2", "--process-id", number]
            variables = {
                "SLURM_JOB_ID": str(port - SLURM_PORTS[0]),
                "SLURM_STEP_NODELIST": "127.0.0.1",
                "SLURM_NTASKS": "2",
                "SLURM_STEP_NUM_TASKS": "2",
                "SLURM_PROCID": number,
                "SLURM_LOCALID": number,
                "JAX_COORDINATOR_BIND_ADDRESS": address,
            }
            command = "-m", "mjxroll", "train", *arguments, *([] if slurm else flags)
            env = CPU | (variables if slurm else {})
            started.append(warm_python.start(*command, cwd=tmp_path, env=env, parent=int(number)))
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_lost_process_ends_the_job_and_its_checkpoint_resumes(start, tmp_path):
    file, out = write_task(tmp_path), tmp_path / "run"
    settings = "--set", "train.ppo.schedule=constant", "--set", "train.checkpoint_seconds=0.2"
    leader, other = start(file, "--out", out, "--steps", 10**9, *settings)
    deadline = time.monotonic() + 300
    while checkpoints.latest(out) is None:
        assert leader.poll() is None, leader.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.05)
    other.kill()
    assert "has lost another" in leader.communicate(timeout=300)[1]
    assert leader.returncode == 3

    steps = int(checkpoints.latest(out).name) + 256
    resumed = "--resume", "--out", out, "--steps", steps, "--set", "train.eval_episodes=5", "--json"
    job = start(*resumed, slurm=True)
    (printed, errors), (silence, _) = (process.communicate(timeout=300) for process in job)
    assert [process.returncode for process in job] == [0, 0], errors
    result = json.loads(printed)
    assert (result["steps"], result["evaluation"]["episodes"], silence) == (steps, 5, "")
    run = mr.Run(out)
    assert [row["steps"] for row in run.history] == list(range(128, steps + 1, 128))

    options = {"steps": steps, "schedule": "constant", "progress": False}
    assert_same(run.policy(), mr.train(file, tmp_path / "alone", **options).policy(), atol=1e-3)


def test_a_signal_to_one_process_saves_sacs_split_buffer_and_the_job_then_finishes(start, tmp_path):
    file, out = write_task(tmp_path), tmp_path / "run"
    job = start(file, "--out", out, "--learner", "sac", "--steps", 10**9)
    deadline = time.monotonic() + 300
    while not logs.read(out):
        assert job[0].poll() is None, job[0].communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.05)
    job[1].terminate()
    assert "Interrupted. Saved at" in job[0].communicate(timeout=300)[1]
    assert [process.wait(timeout=300) for process in job] == [130, 130]

    steps = int(checkpoints.latest(out).name) + 32
    job = start("--resume", "--out", out, "--steps", steps, "--set", "train.video_seconds=0.1")
    errors = [process.communicate(timeout=300)[1] for process in job]
    assert [process.returncode for process in job] == [0, 0], errors
    assert mr.Run(out).result["steps"] == steps and (out / "video.mp4").exists()


@pytest.mark.parametrize(
    ("coordinator", "process_id", "message"),
    [
        ("127.0.0.1:9000", None, "Give all of"),
        ("127.0.0.1", 0, "host:port"),
        ("127.0.0.1:9000", 2, "from 0 to 1"),
    ],
)
def test_a_half_given_job_is_refused_before_connecting(coordinator, process_id, message):
    with pytest.raises(mr.InputError, match=message):
        distributed.connect(coordinator, num_processes=2, process_id=process_id)
