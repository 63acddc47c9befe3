"""A buffer on disk: its arrays, and enough about its pytrees to rebuild them without pickle."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll import files
from mjxroll.data.priorities import Priorities
from mjxroll.data.ring import Ring
from mjxroll.errors import InputError
from mjxroll.trajectory import PyTree, Trajectory, leaf_specs

_KIND = "buffer"
_VERSION = 1
_TREES = ("obs", "action", "reward", "extras")


def save(
    path: files.PathLike,
    ring: Ring,
    priorities: Priorities | None,
    alpha: float | None,
    overwrite: bool,
    compress: bool,
) -> None:
    """Writes a buffer's parts."""
    files.check_writable(path, overwrite)
    arrays = _members(ring, priorities)
    for array in arrays.values():
        if isinstance(array, jax.core.Tracer):
            raise InputError("Buffer.save cannot run under jit. Return the buffer, then save it.")
        if isinstance(array, jax.Array) and array.is_deleted():
            raise InputError("Buffer.save: this buffer was donated. Save the one that came back.")
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            raise InputError(
                "Buffer.save: this buffer is split over several processes. Save it as a pytree "
                "with a checkpointer such as Orbax."
            )
    trees = {name: getattr(ring, name) for name in _TREES}
    header = {
        "num_envs": ring.marks.shape[0],
        "capacity": ring.marks.shape[1],
        "alpha": alpha,
        "trees": {name: _outline(tree) for name, tree in trees.items()},
        "leaves": {name: _catalogue(name, tree) for name, tree in trees.items()},
    }
    stored = {name: _Storable(array) for name, array in arrays.items()}
    files.save_archive(
        path, _KIND, _VERSION, header, stored, overwrite=overwrite, compress=compress
    )


class Saved:
    """A buffer's file, read into host memory.

    Attributes:
        example: A trajectory of `ShapeDtypeStruct`s that the buffer would take.
        capacity, alpha: As given to `Buffer.like`.
    """

    def __init__(self, path: files.PathLike, like: Trajectory | None) -> None:
        self._path = path
        header, self._arrays = files.load_archive(path, _KIND, _VERSION)
        try:
            self.capacity: int = header["capacity"]
            self.alpha: float | None = header["alpha"]
            trees = {name: self._tree(name, header, like) for name in _TREES}
            flag: Any = _spec(header["num_envs"], [], bool)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, StopIteration) as error:
            raise self._damaged(f"its header cannot be read: {error!r}") from error
        self.example = Trajectory(
            **trees, next_obs=trees["obs"], terminated=flag, truncated=flag, valid=flag, first=flag
        )

    def restore(
        self, ring: Ring, priorities: Priorities | None, sharding: jax.sharding.Sharding | None
    ) -> tuple[Ring, Priorities | None]:
        """Fills a blueprint with the file's arrays, on the device."""
        leaves = []
        for name, spec in _members(ring, priorities).items():
            raw = jax.eval_shape(jax.random.key_data, spec) if _is_key(spec) else spec
            array = self._arrays.pop(name, None)
            if array is None or array.shape != raw.shape or array.dtype != _plain(raw.dtype):
                raise self._damaged(f"{name} is missing or is not {raw.dtype}{list(raw.shape)}")
            leaf = jax.device_put(array.view(raw.dtype), sharding, may_alias=False)
            if _is_key(spec):
                leaf = jax.random.wrap_key_data(leaf, impl=_dtype_entry(spec)["key"])
            leaves.append(leaf)
        return jax.tree.unflatten(jax.tree.structure((ring, priorities)), leaves)

    def _tree(self, name: str, header: dict[str, Any], like: Trajectory | None) -> PyTree:
        entries = header["leaves"][name]
        leaves = [_spec(header["num_envs"], e["shape"], self._dtype(e)) for e in entries]
        if like is None:
            structure = jax.tree.structure(self._skeleton(name, header["trees"][name]))
            return jax.tree.unflatten(structure, leaves)
        given = _catalogue(name, getattr(like, name))
        if given != entries:
            odd = next(
                (e for e in (*entries, *given) if (e in given) != (e in entries)), entries[0]
            )
            raise InputError(
                f"{self._path} and like= differ at {odd['name']}. Give a trajectory with the "
                "leaves, shapes and dtypes of those that the buffer was filled from."
            )
        return jax.tree.unflatten(jax.tree.structure(getattr(like, name)), leaves)

    def _dtype(self, entry: dict[str, Any]) -> Any:
        if "key" in entry:
            return jax.random.key(0, impl=entry["key"]).dtype
        dtype = jnp.dtype(entry["dtype"])
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise InputError(
                f"{self._path} holds {entry['name']} as {dtype}, which JAX would narrow. "
                "Call jax.config.update('jax_enable_x64', True) before loading it."
            )
        return dtype

    def _skeleton(self, name: str, outline: Any) -> PyTree:
        if outline is None or outline == "array":
            return outline
        ((kind, content),) = outline.items()
        if kind == "class":
            raise InputError(
                f"{self._path} keeps {name} in a {content}, which a file cannot rebuild. "
                "Pass a trajectory of that structure: Buffer.load(path, like=traj)."
            )
        if kind == "dict":
            return {key: self._skeleton(name, child) for key, child in content}
        children = [self._skeleton(name, child) for child in content]
        return {"list": list, "tuple": tuple}[kind](children)

    def _damaged(self, fault: str) -> InputError:
        return InputError(f"{self._path} is damaged ({fault}). Copy or save it again.")


class _Storable:
    """Fetches an array as its turn to be written comes, in a dtype that `.npy` can name."""

    def __init__(self, array: jax.Array) -> None:
        self._array = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.asarray(
            jax.random.key_data(self._array) if _is_key(self._array) else self._array
        )
        return array.view(_plain(array.dtype))


def _members(ring: Ring, priorities: Priorities | None) -> dict[str, Any]:
    """Every leaf under its name in the archive, in the order that JAX flattens them."""
    fields = ring._asdict() | ({} if priorities is None else priorities._asdict())
    return {
        f"{field}.{number}": leaf
        for field, tree in fields.items()
        for number, leaf in enumerate(jax.tree.leaves(tree))
    }


def _spec(num_envs: int, shape: list[int], dtype: Any) -> jax.ShapeDtypeStruct:
    """One step of a leaf. Raises `TypeError` unless the header's sizes are integers."""
    return jax.ShapeDtypeStruct(tuple(map(operator.index, (num_envs, 1, *shape))), dtype)


def _outline(tree: PyTree) -> Any:
    if tree is None:
        return None
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, _outline(child)] for key, child in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [_outline(child) for child in tree]}
    return "array" if jax.tree_util.all_leaves([tree]) else {"class": type(tree).__name__}


def _catalogue(name: str, tree: PyTree) -> list[dict[str, Any]]:
    return [
        {"name": label, "shape": list(spec.shape[2:]), **_dtype_entry(spec)}
        for label, spec in leaf_specs("Buffer", name, tree).items()
    ]


def _dtype_entry(spec: jax.ShapeDtypeStruct) -> dict[str, str]:
    if _is_key(spec):
        return {"key": str(jax.random.key_impl(jnp.zeros((), spec.dtype)))}
    return {"dtype": spec.dtype.name}


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _plain(dtype: np.dtype) -> np.dtype:
    """`dtype` if it is NumPy's own; for bfloat16 and its kin, the unsigned type of its size."""
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"u{dtype.itemsize}")
