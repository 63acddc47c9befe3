"""Importing this speeds up a test process: it collects garbage less often, and shares programs.

JAX's own compilation cache passes over any program with a callback, which is every program on
`native`. Here a program is still traced and lowered each time. Only XLA's work is shared, among the
processes of one test run, and the result is loaded with the callbacks of the new trace.
"""

import contextlib
import gc
import hashlib
import importlib.machinery
import io
import os
import runpy
import sys
import threading

PROGRAMS = "MJXROLL_TEST_PROGRAMS"
"""The variable that names the shared folder. If it is empty, a process compiles everything."""


class _CompilerFinder:
    """Waits for the process to import JAX, which some tests need it not to have done."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "jax._src.compiler" or sys.platform == "win32":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(module):
            execute(module)
            # The function is private, so other versions of JAX are left alone.
            if (0, 10, 2) <= sys.modules["jaxlib.version"].__version_info__ < (0, 11):
                module.backend_compile_and_load = _shared(module.backend_compile_and_load)
                module.mlir.make_ir_context = _reused(module.mlir.make_ir_context)

        spec.loader.exec_module = exec_module
        return spec


def _reused(make_context):
    """Making an MLIR context takes longer than lowering a small program in it."""
    local = threading.local()

    def make_ir_context():
        if not getattr(local, "left", None):  # a context keeps every constant, so none lasts long
            local.left = [make_context()] * 30
        return local.left.pop()

    return make_ir_context


def _shared(compile_anew):
    def backend_compile_and_load(backend, module, devices, options, callbacks):
        folder = os.environ.get(PROGRAMS, "")
        if backend.platform != "cpu" or not os.path.isdir(folder):  # it is gone at exit
            return compile_anew(backend, module, devices, options, callbacks)
        path = os.path.join(folder, _key(backend, module, devices, options))
        with _locked(f"{path}.lock"):  # the processes of a job want the same program at once
            if os.path.exists(path):
                with open(path, "rb") as file:
                    return backend.deserialize_executable(file.read(), devices, options, callbacks)
            program = compile_anew(backend, module, devices, options, callbacks)
            with contextlib.suppress(OSError):  # some tests limit the size of files
                with open(f"{path}.part", "wb") as file:
                    file.write(program.serialize())
                os.replace(f"{path}.part", path)
            return program

    return backend_compile_and_load


def _key(backend, module, devices, options):
    content = io.BytesIO()
    module.operation.write_bytecode(content)
    content.write(options.SerializeAsString())
    setup = os.environ.get("XLA_FLAGS"), backend.device_count(), [device.id for device in devices]
    content.write(repr(setup).encode())
    return hashlib.sha256(content.getbuffer()).hexdigest()


@contextlib.contextmanager
def _locked(path):
    import fcntl

    with open(path, "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if the process has forked


def with_deep_stack(function):
    """Gives `function` room for all that it calls.

    CPython maps and unmaps 16 kB whenever the stack crosses the end of a block, as tracing does all
    the time. A frame of 1 MB gets a block of 2 MB, whose other half then holds all deeper frames.
    """
    function.__code__ = function.__code__.replace(co_stacksize=2**17)
    return function


with_deep_stack(runpy._run_code)  # for every `python -m`
# Imports and tracing make many objects that last: collecting often would take a tenth of the time.
gc.set_threshold(1_000_000, 50, 100)
sys.meta_path.insert(0, _CompilerFinder)
