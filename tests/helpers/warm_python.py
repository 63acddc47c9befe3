"""Starts Python processes by forking one that has already imported mjxroll's dependencies.

Those imports are half the time of a small training. The parent never imports mjxroll or starts JAX,
so each process still does both itself, and shares nothing with the test's own.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

DEPENDENCIES = "jax mujoco flax.linen optax orbax.checkpoint matplotlib.figure tensorboardX typer"
_LATEST = {}
"""A parent -> the last process that it started."""


def start(*arguments, cwd=".", env=None, parent=0):
    """Like `Popen` with text pipes, of `python -m module ...` or `python -c code`.

    A `parent` runs one process at a time. Each has a hash seed of its own, as two hosts would.
    """
    arguments, env = list(map(str, arguments)), dict(env or os.environ)
    if sys.platform != "linux":  # only there is it safe to fork after these imports
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, *arguments], cwd=cwd, env=env, **pipes)
    return _Forked(_parent(parent, env["JAX_PLATFORMS"]), arguments, os.path.abspath(cwd), env)


def run(*arguments, **options):
    """Like `subprocess.run`, with the output captured as text."""
    process = start(*arguments, **options)
    try:
        printed = process.communicate()
    finally:
        process.kill()
        process.wait()
    return subprocess.CompletedProcess(arguments, process.returncode, *printed)


@functools.cache
def _parent(number, platforms):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    env = os.environ | {"JAX_PLATFORMS": platforms}  # JAX reads it when it is imported
    parent = subprocess.Popen([sys.executable, __file__], env=env, **pipes)
    atexit.register(parent.communicate, b"\n")
    return parent


class _Forked:
    def __init__(self, parent, arguments, cwd, env):
        if earlier := _LATEST.get(parent):  # its exit status is the parent's next answer
            earlier.wait(timeout=60)
        self._folder = tempfile.TemporaryDirectory()
        self._files = [os.path.join(self._folder.name, name) for name in ("stdout", "stderr")]
        parent.stdin.write(json.dumps([arguments, cwd, env, self._files]).encode() + b"\n")
        self._answers, self._printed, self.returncode = parent.stdout, None, None
        label, pid = self._answers.readline().split()
        assert label == b"id"
        self.pid, _LATEST[parent] = int(pid), self

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._answers], [], [], timeout)[0]:
            self.returncode = int(self._answers.readline())
            with self._folder:
                self._printed = tuple(Path(file).read_text() for file in self._files)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        return self._printed

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve():
    """Forks for each request, and answers with the child's id and then its exit status."""
    for name in DEPENDENCIES.split():
        importlib.import_module(name)
    gc.freeze()  # or a child's collections would copy every page
    while line := sys.stdin.readline().strip():
        arguments, cwd, env, files = json.loads(line)
        outputs = [os.open(file, os.O_WRONLY | os.O_CREAT) for file in files]
        if not (child := os.fork()):
            for standard, opened in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
                os.dup2(opened, standard)
            return _become(arguments, cwd, env)
        for opened in outputs:
            os.close(opened)
        print("id", child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _become(arguments, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    flag, *sys.argv = arguments
    sys.path[0] = cwd
    if flag == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        exec(sys.argv[0], {"__name__": "__main__"})


if __name__ == "__main__":
    _serve()
