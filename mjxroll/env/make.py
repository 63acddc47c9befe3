"""`make`: builds an `Env` from a task's name or a file."""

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
    """Builds an `Env` from a built-in task, a task file or a model file.

    Loading a task file imports the Python modules that its terms name, so trust it as you would a
    script.

    Args:
        what: A built-in task's name, or the path of a task file (YAML) or of a model (MJCF or
            URDF).
        overrides: Values of the task to change, as for `load_task`.
        backend, auto_reset, threads, devices: As for `Env`.
    """
    return Env(load_task(what, overrides), backend, auto_reset, threads, devices=devices)
