"""The warning for Warp on the CPU of a machine with an NVIDIA GPU, which is pretended here."""

import json

import jax
import pytest
from toys import SLIDER

import mjxroll as mr
from mjxroll.cli.tasks import check_command
from mjxroll.physics.warp import devices


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """An empty folder, in place of both /dev and the PATH."""
    monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    devices._has_nvidia_gpu.cache_clear()
    yield tmp_path
    devices._has_nvidia_gpu.cache_clear()


def test_an_unused_gpu_is_a_warning_and_shows_in_check(machine, capsys):
    pytest.importorskip("warp")
    (machine / "nvidia3").touch()
    with pytest.warns(UserWarning, match=r"on the CPU.*NVIDIA GPU.*jax\[cuda13\]"):
        mr.Env(mr.Task(SLIDER), "warp")
    capsys.readouterr()
    check_command("cartpole", as_json=True)
    verdicts = json.loads(capsys.readouterr().out)["backends"]
    assert [len(verdicts[name]["warnings"]) for name in ("native", "mjx", "warp")] == [0, 0, 1]


def test_there_is_no_warning_without_a_gpu(machine):
    (machine / "nvidiactl").touch()
    assert devices.unused_gpu() == []


def test_there_is_no_warning_when_jax_uses_the_gpu(machine, monkeypatch):
    (machine / "nvidia0").touch()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert devices.unused_gpu() == []


@pytest.mark.parametrize(("said", "count"), [("GPU 0: NVIDIA H100", 1), ("No devices found.", 0)])
def test_without_device_files_nvidia_smi_is_asked(machine, said, count):
    (machine / "nvidia-smi").write_text(f"#!/bin/sh\necho '{said}'\n")
    (machine / "nvidia-smi").chmod(0o755)
    assert len(devices.unused_gpu()) == count
