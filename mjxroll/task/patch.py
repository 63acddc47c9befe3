"""What events, actions and commands return: changes to an env, as data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Write:
    """New values for some rows of one field (all, if `rows` is None), if `when` holds."""

    field: str = dataclasses.field(metadata={"static": True})
    rows: tuple[int, ...] | None = dataclasses.field(metadata={"static": True})
    value: jax.Array
    when: jax.Array | None = None


class Patch:
    """Changes to an env's state or model: `Patch(qvel=s.qvel * 0.5, body_mass=...)`.

    Each value broadcasts to the shape of the MuJoCo field, and is in its units. A selection's `set`
    makes a patch for some elements only. `a | b` applies `a`, then `b`. Options have dotted names:
    `Patch(**{"opt.gravity": g})`.
    """

    def __init__(self, **fields: ArrayLike) -> None:
        self._writes = tuple(
            Write(name, None, jnp.asarray(value, float)) for name, value in fields.items()
        )

    def __or__(self, other: "Patch") -> "Patch":
        if not isinstance(other, Patch):
            return NotImplemented
        return patch_of(*self._writes, *other._writes)

    def where(self, condition: ArrayLike) -> "Patch":
        """The same patch, applied only if the scalar `condition` is true."""
        holds = jnp.asarray(condition, bool).reshape(())
        return patch_of(
            *(
                dataclasses.replace(write, when=holds if write.when is None else holds & write.when)
                for write in self._writes
            )
        )

    def __repr__(self) -> str:
        return f"Patch({', '.join(write.field for write in self._writes)})"


def patch_of(*writes: Write) -> Patch:
    """The patch that makes `writes`, in order."""
    patch = Patch()
    patch._writes = writes
    return patch


jax.tree_util.register_pytree_node(
    Patch, lambda patch: (patch._writes, None), lambda _, writes: patch_of(*writes)
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Command:
    """What a command term returns in order to set the episode's start too, as `T.start_at` does.

    Attributes:
        value: Arrays of any shape, which other terms read from `s.commands`.
        start: Applied when the episode starts, and not when the command is drawn again.
    """

    value: Any
    start: Patch
