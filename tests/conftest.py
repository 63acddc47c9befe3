"""Tests compile many programs and run each briefly, so XLA is told to optimise less."""

import importlib.metadata
import os

_FLAGS = ["--xla_backend_optimization_level=0"]
if importlib.metadata.version("jaxlib").startswith("0.10."):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")  # later versions refuse it
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # or the command would fill ~/.cache
