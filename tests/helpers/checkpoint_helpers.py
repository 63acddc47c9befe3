"""Makes the checkpoint that another version of mjxroll would have written."""

import shutil

import orbax.checkpoint as ocp

from mjxroll.training import run_files
from mjxroll.training.checkpoints import storage


def rewrite(checkpoint, run, change):
    """A copy of `checkpoint` in the folder `run`, with `change` made to its state's arrays."""
    held, path = storage.read(checkpoint, "state"), run / "checkpoints" / checkpoint.name
    change(held)
    if path != checkpoint:
        shutil.copytree(checkpoint, path)
    shutil.rmtree(path / "state")
    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as saver:
        saver.save(path / "state", ocp.args.PyTreeSave(held))
    progress = run_files.read_json(path / "progress.json")
    progress["files"]["state"] = storage.checksums(path, "state")
    run_files.write_json(path / "progress.json", progress)
    return path
