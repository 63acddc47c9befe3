"""Each notebook runs from top to bottom at its small size, and draws something."""

import os
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpec
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# A reset collects garbage many times, and need not search all that JAX keeps.
FORGET = "import gc; gc.freeze()\n%reset -f"


class ThisPython(AsyncKernelManager):
    """Starts the interpreter of the tests, whatever kernels the user has installed."""

    kernel_spec = KernelSpec(
        argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    )


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One for all the notebooks, so that JAX is imported once."""
    folder = str(tmp_path_factory.mktemp("notebooks"))
    settings = {
        "MJXROLL_SMALL": "1",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # at this size, compiling is most of the work
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "IPYTHONDIR": folder,
        "TMPDIR": folder,
    }
    manager = ThisPython(ip="127.0.0.1")
    run_sync(manager.start_kernel)(cwd=folder, env=os.environ | settings)
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, kernel):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(FORGET))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        if client.kc is not None:
            client.kc.stop_channels()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert not outputs[1], "the install cell must do nothing where mjxroll is installed"
    shown = [output.get("data", {}) for cell in outputs for output in cell]
    assert any("image/png" in data for data in shown)
    if any(".show(width" in "".join(cell.source.split()) for cell in notebook.cells):
        assert any("<video" in data.get("text/html", "") for data in shown)


def test_the_notebooks_are_valid_and_light():
    assert len(NOTEBOOKS) == 8
    for path in NOTEBOOKS:
        nbformat.validate(nbformat.read(path, as_version=4))
        assert path.stat().st_size < 200_000, f"clear the outputs of {path.name}"
