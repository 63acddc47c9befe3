"""Builds Warp's kernels sooner. Every test process calls `prepare`, so that they share kernels."""

import functools
import os
import sys
from pathlib import Path

import speed_ups


@functools.cache
def prepare():
    """Call it before Warp builds or loads any kernel."""
    import warp

    warp.config.optimization_level = 0  # tests take far less time to run kernels than to optimise
    folder = os.environ.get(speed_ups.PROGRAMS)
    # What follows leans on Warp's private parts, so other versions are left alone.
    if folder and sys.platform != "win32" and warp.__version__.startswith("1.20."):
        warp.config.cpu_compiler_flags += " -fpch-instantiate-templates"  # not in every module
        _share_builds(Path(folder, "warp"))


def _share_builds(folder):
    """Warp precompiles its header in each thread, and processes may build one module at once."""
    from warp._src.context import Module, Runtime

    folder.mkdir(exist_ok=True)

    def _compile(module, device, output_dir, *arguments, build=Module._compile, **options):
        name = Path(output_dir).name if any(folder.glob("*.pch")) else "header"
        with speed_ups._locked(folder / f"{name}.lock"):
            return build(module, device, output_dir, *arguments, **options)

    Module._compile = speed_ups.with_deep_stack(_compile)  # it recurses, in XLA's threads
    Runtime.get_clang_pch_dir = lambda _: str(folder)
