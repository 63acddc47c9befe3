"""`make`: from a name or a file to an `Env`."""

from mjxroll.env.env import Env
from mjxroll.env.runtime.devices import Devices
from mjxroll.support.files import PathLike
from mjxroll.taskfile.config import Overrides
from mjxroll.taskfile.loader import load_task


def make(
    what: PathLike,
    backend: str = "auto",
    *,
    overrides: Overrides = (),
    auto_reset: bool = True,
    threads: int | None = None,
    devices: Devices = None,
) -> Env:
    """An `Env` from a built-in task's name, a task file, or a bare model file.

    `overrides` are as for `load_task`, and the other arguments as for `Env`. A task file runs
    code, since the modules of its own terms are imported. Trust it as you would a script.
    """
    return Env(load_task(what, overrides), backend, auto_reset, threads, devices=devices)
