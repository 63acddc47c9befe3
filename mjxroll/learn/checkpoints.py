"""Checkpoints, in Orbax's format: `checkpoints/<steps>/{policy,state,progress}`.

Arrays are stored flat, under their paths in the pytree, so a checkpoint names no class. Orbax
writes to a scratch name and renames it, so a folder whose name is a number is whole.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mjxroll.errors import InputError
from mjxroll.trajectory import PyTree

FOLDER = "checkpoints"


def latest(run: Path) -> Path | None:
    """The run's newest whole checkpoint."""
    whole = [path for path in (run / FOLDER).glob("*") if path.name.isdecimal()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(run: Path, steps: int, state: Any, progress: dict[str, Any]) -> None:
    """Writes a learner's state, and only then removes all older checkpoints."""
    path = (run / FOLDER / str(steps)).absolute()
    if path.exists():
        return
    path.parent.mkdir(exist_ok=True)
    items = ocp.args.Composite(
        policy=ocp.args.PyTreeSave(_arrays(state.policy)),
        state=ocp.args.PyTreeSave(_arrays(state._replace(policy=None))),
        progress=ocp.args.JsonSave(progress),
    )
    with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        checkpointer.save(path, items)
    for other in path.parent.iterdir():
        if other != path and other.name[0].isdecimal():
            shutil.rmtree(other, ignore_errors=True)


def restore_policy(path: Path, like: PyTree) -> Any:
    """Only the policy; `like` gives its structure and shapes."""
    return _filled(path, like, _read(path, "policy", ocp.args.PyTreeRestore()))


def restore(path: Path, like: Any) -> tuple[Any, dict[str, Any]]:
    """What `save` took: the state, and the progress."""
    state = _filled(
        path, like._replace(policy=None), _read(path, "state", ocp.args.PyTreeRestore())
    )
    state = state._replace(policy=restore_policy(path, like.policy))
    return state, _read(path, "progress", ocp.args.JsonRestore())


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":").replace("/", "|")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(tree: PyTree) -> dict[str, np.ndarray]:
    return {
        _name(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size  # Orbax refuses an empty array
    }


def _filled(checkpoint: Path, like: PyTree, arrays: dict[str, Any]) -> Any:
    def leaf(path: Any, spec: Any) -> jax.Array:
        name, stored = (
            _name(path),
            jax.eval_shape(jax.random.key_data, spec) if _is_key(spec) else spec,
        )
        array = arrays.get(name) if spec.size else np.zeros(stored.shape, stored.dtype)
        if array is None or np.shape(array) != stored.shape:
            has = "lacks it" if array is None else f"has shape {np.shape(array)}"
            raise InputError(
                f"{checkpoint} does not fit: {name} needs shape {stored.shape}, and the checkpoint "
                f"{has}. Use the terms and the version of mjxroll that wrote it."
            )
        array = jax.device_put(np.asarray(array, stored.dtype))
        return jax.random.wrap_key_data(array) if _is_key(spec) else array

    return jax.tree.map_with_path(leaf, like)


def _read(path: Path, item: str, how: Any) -> Any:
    with _blaming(path), ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        return checkpointer.restore(path.absolute(), ocp.args.Composite(**{item: how}))[item]


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        what = str(error).split("\n")[0][:200]
        raise InputError(f"{path} is cut off or damaged ({what}). Copy the run again.") from error
