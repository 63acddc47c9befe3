"""Tests compile many programs and run each briefly, so XLA is told to optimise less."""

import compileall
import gc
import importlib.metadata
import importlib.util
import os
import signal
import sys
import tempfile

import pytest
import speed_ups
from _pytest import runner
from quick_tier import QUICK_FILES

# As variables, these reach the processes that tests start too.
# Most tests are of `native`. For the rest on a GPU: JAX_PLATFORMS=cuda,cpu pytest -m "mjx or warp"
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that processes share a GPU
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # only a profiler reads them
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # or the command would fill ~/.cache
if importlib.metadata.version("jaxlib").startswith("0.10."):  # later versions refuse the first flag
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
        "--xla_disable_hlo_passes=while-loop-invariant-code-motion",
    )
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin

LONG_FILES = """
devices docs train built_in_tasks gradients notebooks warp physics_options field_sweep cameras
processes_on_backends ctrl_c pixels own_code pinching ray_casting state_change browser play
""".split()  # noqa: SIM905
CURVES = {}


def pytest_configure(config):
    """Prepares `speed_ups` for the workers, and for the processes that tests start."""
    if speed_ups.PROGRAMS in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="mjxroll-programs-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    os.environ[speed_ups.PROGRAMS] = folder.name
    paths = os.path.dirname(speed_ups.__file__), os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if sys.dont_write_bytecode:  # then each of those processes would compile the package anew
        compileall.compile_dir(config.rootpath / "mjxroll", quiet=2)


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    """Marks back ends and slow tests, and puts long files first, so that no worker ends alone."""
    for item in items:
        quick = QUICK_FILES.get(item.path.parent.name, "").split()
        if item.path.stem.removeprefix("test_") not in quick:
            item.add_marker("slow")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        for backend in ("mjx", "warp"):
            if parameters.get("backend") == backend:
                item.add_marker(backend)
            if item.get_closest_marker(backend):
                item.add_marker("slow")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONG_FILES)


def pytest_runtest_protocol(item, nextitem):
    """Runs a test, and after a file's last test tidies the heap."""
    runner.pytest_runtest_protocol(item, nextitem)
    if nextitem is not None and nextitem.path != item.path:
        gc.collect()
        gc.freeze()  # so that later collections pass over what JAX keeps
    return True


speed_ups.with_deep_stack(pytest_runtest_protocol)


def pytest_sessionfinish():
    gc.freeze()  # or a worker's last collections outlast xdist's patience


@pytest.fixture(autouse=True)
def quick_kernels(request):
    """Tests take far less time to run Warp's kernels than to build them."""
    if request.node.get_closest_marker("warp") and importlib.util.find_spec("warp"):
        import quick_warp

        quick_warp.prepare()


@pytest.fixture(autouse=True)
def quick_curves(request, monkeypatch):
    """Draws each kind of learning curve once, since that takes longer than a small training."""
    if request.path.parent.name not in ("learn", "project", "training"):
        return
    from mjxroll.training import plots

    def as_png(figure, draw=plots.as_png):
        kind = [text.get_text() for legend in figure.legends for text in legend.get_texts()]
        for axes in figure.axes:
            points = tuple(min(len(line.get_ydata()), 2) for line in axes.lines)
            kind.append((axes.get_title(), axes.get_yscale(), points))
        if tuple(kind) not in CURVES:
            CURVES[tuple(kind)] = draw(figure)
        return CURVES[tuple(kind)]

    monkeypatch.setattr(plots, "as_png", as_png)


@pytest.fixture(autouse=True)
def keeps_free_memory(request, monkeypatch):
    """The next test would take back whatever each new env returned to the system."""
    if request.path.stem not in ("test_lifetime", "test_soak"):
        monkeypatch.setattr("mjxroll.env.env.return_free_memory", lambda: None)


@pytest.fixture
def hears_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def optimized():
    """Compiles as for users, for a test that depends on the last bit of a result."""
    import jax

    assert jax.config.values["jax_disable_most_optimizations"], "JAX ignores the variable above"
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)
