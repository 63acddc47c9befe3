"""Checkpoints, in Orbax's format: `checkpoints/<steps>/{policy,state,progress}`.

Arrays are stored flat, under their paths in the pytree, so a checkpoint names no class. Orbax
writes to a scratch name and renames it, so a folder whose name is a number is whole.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp

from mjxroll import distributed
from mjxroll.errors import InputError
from mjxroll.trajectory import PyTree

FOLDER = "checkpoints"


def latest(run: Path) -> Path | None:
    """The run's newest whole checkpoint."""
    whole = [path for path in (run / FOLDER).glob("*") if path.name.isdecimal()]
    return max(whole, key=lambda path: int(path.name), default=None)


def save(run: Path, steps: int, state: Any, progress: dict[str, Any]) -> None:
    """Writes a learner's state, and only then removes all older checkpoints.

    Every process of a job calls it, and writes the parts that it holds.
    """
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
        if distributed.is_leader() and other != path and other.name[0].isdecimal():
            shutil.rmtree(other, ignore_errors=True)


def restore_policy(path: Path, like: PyTree) -> Any:
    """Only the policy; `like` gives its structure and shapes."""
    return _filled(path, "policy", like, None)


def restore(path: Path, like: Any, shardings: Any = None) -> tuple[Any, dict[str, Any]]:
    """What `save` took: the state and the progress. It may have had other `shardings`."""
    places = shardings or like._make([None] * len(like))
    policy = _filled(path, "policy", like.policy, places.policy)
    state = _filled(path, "state", like._replace(policy=None), places._replace(policy=None))
    with _blaming(path):
        progress = json.loads((path / "progress" / "metadata").read_text("utf-8"))
    return state._replace(policy=policy), progress


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=":").replace("/", "|")


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(tree: PyTree) -> dict[str, Any]:
    def stored(leaf: jax.Array) -> Any:
        leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
        return np.asarray(leaf) if leaf.is_fully_replicated else leaf

    return {
        _name(path): stored(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
        if leaf.size  # Orbax refuses an empty array
    }


def _filled(checkpoint: Path, item: str, like: PyTree, shardings: PyTree) -> Any:
    places = {_name(path): place for path, place in jax.tree.leaves_with_path(shardings)}
    arrays = read(checkpoint, item, places)

    def leaf(path: Any, spec: Any) -> jax.Array:
        name = _name(path)
        stored = jax.eval_shape(jax.random.key_data, spec) if _is_key(spec) else spec
        array = arrays.get(name) if spec.size else np.zeros(stored.shape, stored.dtype)
        if array is None or np.shape(array) != stored.shape:
            has = "lacks it" if array is None else f"has shape {np.shape(array)}"
            raise InputError(
                f"{checkpoint} does not fit: {name} needs shape {stored.shape}, and the checkpoint "
                f"{has}. Use the terms and the version of mjxroll that wrote it."
            )
        array = jax.device_put(array.astype(stored.dtype), places.get(name))
        return jax.random.wrap_key_data(array) if _is_key(spec) else array

    return jax.tree.map_with_path(leaf, like)


def read(checkpoint: Path, item: str, places: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """An item's arrays by name: NumPy's, but for those that `places` splits over devices."""

    def how(name: str) -> Any:
        place = (places or {}).get(name)
        if place is None or place.is_fully_replicated:
            return ocp.RestoreArgs(restore_type=np.ndarray)
        return ocp.ArrayRestoreArgs(sharding=place)

    # The handler alone, since a `Checkpointer` would wait for the job's other processes.
    path = (checkpoint / item).absolute()
    with _blaming(checkpoint), contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        ways = {name: how(name) for name in handler.metadata(path).tree}
        return handler.restore(path, args=ocp.args.PyTreeRestore(restore_args=ways))


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception included
        what = str(error).split("\n")[0][:200]
        raise InputError(f"{path} is cut off or damaged ({what}). Copy the run again.") from error
