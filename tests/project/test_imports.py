"""Imports follow the data and form no cycle, and only `physics` knows the engines."""

import ast
import collections
import graphlib
from pathlib import Path

from quick_tier import QUICK_FILES

import mjxroll

PACKAGE = Path(mjxroll.__file__).parent
# Each may import from those before it.
LAYERS = [
    "support", "trajectory", "overlay", "ops", "physics", "scene", "task", "view", "terms",
    "taskfile", "env", "data", "render", "symmetry", "learn", "training", "viewer",
    "controller", "adapters", "cli",
    "__init__", "__main__",
]  # fmt: skip
ENGINES = ("mujoco.batch", "mujoco.mjx", "warp")
MAX_FILES = 20
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_modules(path):
    """Every import of a file, including those in functions and those only for annotations."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import, which this test cannot follow."
            for alias in node.names:
                name = f"{node.module}.{alias.name}"
                yield node.module if node.module in MODULES and name not in MODULES else name


IMPORTS = {module: set(imported_modules(path)) for module, path in MODULES.items()}


def layer(module):
    return MODULES[module].relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_a_layer_imports_only_from_those_before_it():
    backwards = [
        (module, imported)
        for module, imports in IMPORTS.items()
        for imported in imports & MODULES.keys()
        if LAYERS.index(layer(imported)) > LAYERS.index(layer(module))
    ]
    assert backwards == []


def test_no_modules_import_each_other_in_a_cycle():
    order = graphlib.TopologicalSorter(IMPORTS).static_order()  # its CycleError names the cycle
    assert set(order) >= MODULES.keys()


def test_only_physics_imports_the_engines():
    users = [m for m, names in IMPORTS.items() if any(name.startswith(ENGINES) for name in names)]
    assert set(map(layer, users)) == {"physics"}


def test_a_folder_is_small_enough_to_hold_one_concept():
    sizes = collections.Counter(path.parent for path in MODULES.values())
    assert {folder: size for folder, size in sizes.items() if size > MAX_FILES} == {}


def test_every_package_has_a_folder_of_tests_and_some_in_the_quick_tier():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    tests = Path(__file__).parents[1]
    assert packages <= {folder for folder, names in QUICK_FILES.items() if names}
    for folder, names in QUICK_FILES.items():
        assert all((tests / folder / f"test_{name}.py").is_file() for name in names.split())
