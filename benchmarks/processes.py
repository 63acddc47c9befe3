"""Starts the sides of a comparison, each as a process, and each peer in its own environment."""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import venv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

SIDES = Path(__file__).absolute().with_name("sides")
OUR_VERSIONS = [f"{name}=={importlib.metadata.version(name)}" for name in ("jax", "mujoco")]
# A peer that uses JAX needs the same plugin for a GPU.
OUR_PLUGINS = [
    f"{package.name}[with-cuda]=={package.version}"
    for package in importlib.metadata.distributions()
    if re.fullmatch(r"jax[-_]cuda\d+[-_]plugin", package.name)
]
PACKAGES = {
    "envpool": ["envpool==1.2.7" if sys.version_info >= (3, 12) else "envpool==1.2.5"],
    "mjlab": ["mjlab==1.6.1"],
    "playground": ["playground==0.2.0", *OUR_VERSIONS, *OUR_PLUGINS],
    "brax": ["playground==0.2.0", "brax==0.14.2", "jax==0.9.2"],  # its PPO fails on a newer JAX
}

Command = list[str]


class NotInstalled(Exception):
    """A peer cannot be installed here, so its rows are left out."""


class SideFailed(SystemExit):
    """A side's process has ended. Unless it is caught, the benchmark exits with the message."""


class Peers:
    """Builds the command that starts each side, and installs a peer on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def python(self, peer: str | None) -> str:
        if peer is None:
            return sys.executable
        home, wanted = self.folder / peer, " ".join(PACKAGES[peer])
        python, receipt = home / "bin" / "python", home / "installed.txt"
        if not receipt.is_file() or receipt.read_text() != wanted:
            print(f"Installing {wanted} in {home}", file=sys.stderr)
            venv.create(home, with_pip=True, symlinks=True)
            command = [python, "-m", "pip", "install", "-q", *PACKAGES[peer]]
            if (pip := subprocess.run(command, capture_output=True, text=True)).returncode:
                reason = pip.stderr.strip().rpartition("\n")[2]
                version = platform.python_version()
                raise NotInstalled(f"pip cannot install {wanted} on Python {version}. {reason}")
            receipt.write_text(wanted)
        return str(python)

    def side(self, peer: str | None, call: str, /, **arguments: Any) -> Command:
        module, function = call.split(".")
        script = str(SIDES / f"{module}_side.py")
        return [self.python(peer), script, function, json.dumps(arguments)]

    def playgrounds(self, name: str) -> dict[str, str]:
        """Returns the arguments with which our side runs a task's terms on Playground's model."""
        found = str(self.playground_folder())
        return {"name": name, "playground": found} | (menagerie() if name == "go1" else {})

    def playground_folder(self) -> Path:
        home = Path(self.python("playground")).parents[1]
        return next(home.glob("lib/*/site-packages/mujoco_playground"))


def menagerie(robot: str = "unitree_go1") -> dict[str, str]:
    """Returns the argument that names a folder with Menagerie's `robot` in it."""
    if root := os.environ.get("MENAGERIE_ROOT"):
        return {"menagerie": root}
    import mujoco_menagerie

    return {"menagerie": str(mujoco_menagerie.get(robot).xml("scene").parents[1])}


@contextlib.contextmanager
def started(command: Command, log: Any) -> Iterator[Callable[[str | None], dict[str, Any]]]:
    """Starts a side's process. Yields a function that sends a request and returns the answer."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    pipes["cwd"] = Path(log.name).parent  # the peers' MuJoCo writes a log in its working folder
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:

        def ask(request: str | None) -> dict[str, Any]:
            if request is not None:
                with contextlib.suppress(BrokenPipeError):  # the empty answer tells
                    print(request, file=process.stdin)
            if not (line := process.stdout.readline()):
                raise SideFailed(f"{' '.join(command[1:3])} failed; see {log.name}.")
            return json.loads(line)

        try:
            yield ask
        finally:
            process.kill()
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
