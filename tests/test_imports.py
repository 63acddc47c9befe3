"""Imports follow the data, and only `physics` knows the engines."""

import ast
from pathlib import Path

import mjxroll

PACKAGE = Path(mjxroll.__file__).parent
# Each may import from those before it.
LAYERS = [
    "command_start",
    "errors", "printing", "files", "memory", "archive", "trajectory", "overlay", "distributed",
    "physics", "task", "terms", "env", "data", "render", "learn", "adapters", "cli",
    "__init__", "__main__",
]  # fmt: skip
ENGINES = ("mujoco.batch", "mujoco.mjx", "warp")
# An episode shows itself in a notebook. It imports the renderer only when asked to.
EXCEPTIONS = {("data/episode.py", "mjxroll.render.notebook")}


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which this test cannot follow."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imports():
    """Every import, at any depth, as (the file, its layer, the name)."""
    for path in PACKAGE.rglob("*.py"):
        file = path.relative_to(PACKAGE)
        for name in imported_names(path):
            yield file.as_posix(), file.parts[0].removesuffix(".py"), name


def test_a_layer_imports_only_from_those_before_it():
    backwards = {
        (file, name)
        for file, layer, name in imports()
        if name.startswith("mjxroll.")
        and name.split(".")[1] not in LAYERS[: LAYERS.index(layer) + 1]
    }
    assert backwards == EXCEPTIONS


def test_only_physics_imports_the_engines():
    layers = {layer for _, layer, name in imports() if name.startswith(ENGINES)}
    assert layers == {"physics"}
