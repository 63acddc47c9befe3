"""Caches the programs that the command compiles, so that its next run starts sooner."""

import os
from pathlib import Path

import jax

_MAX_BYTES, _MIN_SECONDS = 2**30, 0.5


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent cache, unless it is already configured or cannot be written."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] or not settings["jax_enable_compilation_cache"]:
        return
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME", ""))
        if not caches.is_absolute():  # as the XDG specification asks
            caches = Path.home().resolve(strict=True) / ".cache"  # a missing home is not made
        folder = caches / "mjxroll"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private: its code is executed
    except (OSError, RuntimeError):
        return
    if os.access(folder, os.W_OK):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _MAX_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_SECONDS)
