"""Saves and loads a buffer: its arrays, and its pytree structure as JSON instead of a pickle."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.data.buffer.priorities import Priorities
from mjxroll.data.buffer.ring import Ring
from mjxroll.support import files, memory
from mjxroll.support.archive import Archive, damaged, open_archive, save_archive
from mjxroll.support.errors import InputError, is_key, listing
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
    """Writes a buffer's ring and priorities to an archive."""
    files.check_writable(path, overwrite)
    arrays = _members(ring, priorities)
    for array in arrays.values():
        if isinstance(array, jax.core.Tracer):
            raise InputError("Buffer.save cannot run under jit. Return the buffer, then save it.")
        if isinstance(array, jax.Array) and array.is_deleted():
            raise InputError("Buffer.save: this buffer was donated. Save the returned one.")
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
        "trees": {name: _encode_structure(tree) for name, tree in trees.items()},
        "leaves": {name: _leaf_entries(name, tree) for name, tree in trees.items()},
    }
    stored = {name: _Storable(array) for name, array in arrays.items()}
    save_archive(path, _KIND, _VERSION, header, stored, overwrite=overwrite, compress=compress)


@contextlib.contextmanager
def opened(path: files.PathLike, like: Trajectory | None) -> Iterator["Saved"]:
    """Opens a buffer file, reading only its header."""
    with open_archive(path, _KIND, _VERSION) as archive:
        yield Saved(archive, like)


class Saved:
    """An open buffer file.

    Attributes:
        example: A trajectory of `ShapeDtypeStruct`s with the structure that the buffer stores.
        capacity, alpha: As given to `Buffer.like`.
    """

    def __init__(self, archive: Archive, like: Trajectory | None) -> None:
        self._archive, self._path, header = archive, archive.path, archive.header
        try:
            self.capacity: int = header["capacity"]
            self.alpha: float | None = header["alpha"]
            if archive.specs["marks.0"].shape != (header["num_envs"], self.capacity):
                raise ValueError("its num_envs and capacity do not match its arrays")
            trees = {name: self._tree(name, header, like) for name in _TREES}
            flag: Any = _spec(header["num_envs"], [], bool)
        except InputError:
            raise
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise damaged(self._path, f"its header cannot be read: {error!r}") from error
        self.example = Trajectory(
            **trees, next_obs=trees["obs"], terminated=flag, truncated=flag, valid=flag, first=flag
        )

    def restore(
        self, ring: Ring, priorities: Priorities | None, sharding: jax.sharding.Sharding | None
    ) -> tuple[Ring, Priorities | None]:
        """Reads the arrays that the abstract arguments describe, one at a time through the host."""
        members, stored = _members(ring, priorities), self._archive.specs
        raw = {name: _without_keys(spec) for name, spec in members.items()}
        wanted = {name: (spec.shape, _npy_dtype(spec.dtype)) for name, spec in raw.items()}
        found = {name: (spec.shape, spec.dtype) for name, spec in stored.items()}
        if mismatched := sorted({name for name, _ in wanted.items() ^ found.items()}):
            raise damaged(
                self._path, f"{listing(mismatched)}: missing, extra, or of the wrong shape"
            )
        # On a CPU, the buffer itself is in the host's memory too.
        devices = jax.local_devices() if sharding is None else sharding.device_set
        resident = raw if all(device.platform == "cpu" for device in devices) else None
        needed = memory.nbytes((resident, memory.largest(raw)))
        memory.check_host(f"Unpacking {self._path}", needed, "Free some memory.")

        def leaf(name: str) -> jax.Array:
            array = self._archive.read(name)
            if not _in_range(name.partition(".")[0], array, self.capacity):
                raise damaged(self._path, f"{name} holds values that are out of range")
            placed = jax.device_put(array.view(raw[name].dtype), sharding, may_alias=False)
            placed.block_until_ready()  # or the host would hold this array and the next
            if is_key(members[name]):
                return jax.random.wrap_key_data(placed, impl=_dtype_entry(members[name])["key"])
            return placed

        return jax.tree.unflatten(jax.tree.structure((ring, priorities)), map(leaf, members))

    def _tree(self, name: str, header: dict[str, Any], like: Trajectory | None) -> PyTree:
        entries = header["leaves"][name]
        leaves = [_spec(header["num_envs"], e["shape"], self._dtype(e)) for e in entries]
        if like is None:
            structure = jax.tree.structure(self._decode_structure(name, header["trees"][name]))
            return jax.tree.unflatten(structure, leaves)
        given = _leaf_entries(name, getattr(like, name))
        if given != entries:
            mismatched = next(
                (e for e in (*entries, *given) if (e in given) != (e in entries)), entries[0]
            )
            raise InputError(
                f"{self._path} and like= differ at {mismatched['name']}. Give a trajectory with "
                "the leaves, shapes and dtypes of those that the buffer was filled from."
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

    def _decode_structure(self, name: str, outline: Any) -> PyTree:
        if outline is None or outline == "array":
            return outline
        ((kind, content),) = outline.items()
        if kind == "class":
            raise InputError(
                f"{self._path} keeps {name} in a {content}, which a file cannot rebuild. "
                "Pass a trajectory of that structure: Buffer.load(path, like=traj)."
            )
        if kind == "dict":
            return {key: self._decode_structure(name, child) for key, child in content}
        children = [self._decode_structure(name, child) for child in content]
        return {"list": list, "tuple": tuple}[kind](children)


class _Storable:
    """Copies an array to the host only when it is written, in a dtype that `.npy` supports."""

    def __init__(self, array: jax.Array) -> None:
        self._array = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.asarray(jax.random.key_data(self._array) if is_key(self._array) else self._array)
        return array.view(_npy_dtype(array.dtype))


def _members(ring: Ring, priorities: Priorities | None) -> dict[str, Any]:
    """Returns every leaf by its name in the archive, in the order that JAX flattens them."""
    fields = ring._asdict() | ({} if priorities is None else priorities._asdict())
    return {
        f"{field}.{number}": leaf
        for field, tree in fields.items()
        for number, leaf in enumerate(jax.tree.leaves(tree))
    }


def _spec(num_envs: int, shape: list[int], dtype: Any) -> jax.ShapeDtypeStruct:
    """Returns the shape and dtype of a leaf with one time step."""
    if any(type(size) is not int or not 0 <= size < 2**63 for size in (num_envs, *shape)):
        raise ValueError(f"{[num_envs, *shape]} is not a valid shape")
    return jax.ShapeDtypeStruct((num_envs, 1, *shape), dtype)


def _in_range(field: str, array: np.ndarray, capacity: int) -> bool:
    """Validates stored indices and weights, which sampling uses with no bounds check."""
    if field in ("slots", "cursor", "oldest", "count"):
        return bool(array.min() >= 0 and array.max() < capacity)
    return field not in ("tree", "highest") or bool(array.min() >= 0 and array.max() < np.inf)


def _without_keys(spec: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
    return jax.eval_shape(jax.random.key_data, spec) if is_key(spec) else spec


def _encode_structure(tree: PyTree) -> Any:
    if tree is None:
        return None
    if type(tree) is dict and all(type(key) in (str, int) for key in tree):
        return {"dict": [[key, _encode_structure(child)] for key, child in tree.items()]}
    if type(tree) in (list, tuple):
        return {type(tree).__name__: [_encode_structure(child) for child in tree]}
    return "array" if jax.tree_util.all_leaves([tree]) else {"class": type(tree).__name__}


def _leaf_entries(name: str, tree: PyTree) -> list[dict[str, Any]]:
    return [
        {"name": label, "shape": list(spec.shape[2:]), **_dtype_entry(spec)}
        for label, spec in leaf_specs("Buffer", name, tree).items()
    ]


def _dtype_entry(spec: jax.ShapeDtypeStruct) -> dict[str, str]:
    if is_key(spec):
        return {"key": str(jax.random.key_impl(jnp.zeros((), spec.dtype)))}
    return {"dtype": spec.dtype.name}


def _npy_dtype(dtype: np.dtype) -> np.dtype:
    """Returns a NumPy dtype as it is, and others, such as bfloat16, as same-size unsigned ints."""
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"u{dtype.itemsize}")
