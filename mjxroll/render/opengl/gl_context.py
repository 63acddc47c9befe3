"""Finds an OpenGL platform that works here, whether or not `mujoco` was imported first."""

import functools
import importlib
import os
import subprocess
import sys
import tempfile
from typing import Any

from mjxroll.support.errors import InputError

_OFF = ("disable", "disabled", "off", "false", "0")
_ANY = ("", "enable", "enabled", "on", "true", "1")
_MODULES = {
    "egl": "egl", "osmesa": "osmesa", "cgl": "cgl", "glfw": "glfw", "glx": "glfw", "wgl": "glfw",
}  # fmt: skip
_PROBE_SECONDS = 60
_PROBE = """
import importlib, os, sys, mujoco
try:
    context = importlib.import_module("mujoco." + sys.argv[1]).GLContext(8, 8)
    context.make_current()
    mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50).free()
except Exception as error:
    print(" ".join(str(error).split()).split(". ")[0], file=sys.stderr, flush=True)
    os._exit(1)  # before a half-made context's destructor has the last word
context.free()
"""


class NoOpenGL(Exception):
    """Nothing worked, and nothing was asked for by name. The message says what was tried."""


def advice() -> str:
    """How to get OpenGL on this system."""
    if sys.platform != "linux":
        return "Install or update the graphics driver."
    return (
        "For the full renderer: apt-get install libegl1 libgl1 libgl1-mesa-dri "
        "(dnf: mesa-libEGL mesa-libGL mesa-dri-drivers)."
    )


def switched_off() -> bool:
    """Whether `MUJOCO_GL` says to use no OpenGL."""
    return _setting() in _OFF


def context_class() -> Any:
    """The `GLContext` that `MUJOCO_GL` names, or else the first that works."""
    setting = _setting()
    if setting in _OFF:
        raise NoOpenGL(f"MUJOCO_GL is {setting!r}")
    if setting not in _ANY and setting not in _MODULES:
        raise InputError(
            f"MUJOCO_GL is {setting!r}. Set it to egl, osmesa, glfw, cgl or off, or unset it."
        )
    failures = []
    for name in _candidates() if setting in _ANY else [_MODULES[setting]]:
        found = _load(name)
        if not isinstance(found, str):
            return found
        failures.append(f"{name}: {found}")
    if setting in _ANY:
        raise NoOpenGL("; ".join(failures))
    raise InputError(
        f"MUJOCO_GL is {setting!r}, which does not work here ({failures[0]}). Unset it, and "
        "mjxroll finds an OpenGL that works or renders without one."
    )


def works_on_any_thread() -> bool:
    """Whether the contexts here belong to no window, so that any thread can make one current."""
    return context_class().__module__ in ("mujoco.egl", "mujoco.osmesa")


def _setting() -> str:
    return os.environ.get("MUJOCO_GL", "").strip().lower()


def _candidates() -> list[str]:
    if sys.platform == "darwin":
        return ["cgl", "glfw"]
    if sys.platform == "win32":
        return ["glfw"]
    screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return ["egl", *(["glfw"] if screen else []), "osmesa"]


@functools.cache
def _load(name: str) -> Any:
    """The context class of `mujoco.NAME`, or why it cannot be used."""
    # Tried in a child first: a broken driver prints, hangs or crashes, and PyOpenGL is bound for
    # good to the first platform that a process tries.
    search = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        with tempfile.TemporaryDirectory(prefix="mjxroll-") as folder:  # for MuJoCo's log file
            probe = subprocess.run(
                [sys.executable, "-c", _PROBE, name],
                cwd=folder,
                env=os.environ | {"MUJOCO_GL": "off", "PYTHONPATH": search},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return type(error).__name__
    if probe.returncode:
        lines = probe.stderr.decode(errors="replace").strip().splitlines()
        return lines[-1][:160] if lines else f"exit status {probe.returncode}"
    try:
        return importlib.import_module(f"mujoco.{name}").GLContext
    except (ImportError, AttributeError, OSError) as error:
        return f"PyOpenGL was already imported for another platform ({error})"
