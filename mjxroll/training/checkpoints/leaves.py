"""A pytree as flat arrays under their paths, which is how a checkpoint stores it."""

from typing import Any

import jax
import numpy as np

from mjxroll.support.errors import is_key
from mjxroll.trajectory import PyTree


def name_of(path: Any) -> str:
    """Returns a leaf's stored name. A field has the same name whether it is public or private."""
    is_field = jax.tree_util.GetAttrKey
    keys = (key.name.lstrip("_") if isinstance(key, is_field) else key for key in path)
    return jax.tree_util.keystr(tuple(keys), simple=True, separator=":").replace("/", "|")


def by_name(tree: PyTree) -> dict[str, Any]:
    return {name_of(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def plain_spec(leaf: Any) -> Any:
    """The shape and dtype with which a leaf is stored: a random key is stored as its data."""
    return jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf


def plain_arrays(tree: PyTree) -> dict[str, Any]:
    """The arrays to store. Empty ones are left out, since Orbax refuses them."""

    def plain(leaf: jax.Array) -> Any:
        leaf = jax.random.key_data(leaf) if is_key(leaf) else leaf
        return np.asarray(leaf) if leaf.is_fully_replicated else leaf

    return {name: plain(leaf) for name, leaf in by_name(tree).items() if leaf.size}
