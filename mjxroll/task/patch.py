"""`Patch` and `Command`: changes to an env, which events, actions and commands return as data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Write:
    """New values for some rows of one field (all, if `rows` is None), applied if `when` is true."""

    field: str = dataclasses.field(metadata={"static": True})
    rows: tuple[int, ...] | None = dataclasses.field(metadata={"static": True})
    value: jax.Array
    when: jax.Array | None = None


class Patch:
    """Changes to an env's state or model, such as `Patch(qvel=s.qvel * 0.5)`.

    `a | b` applies `a`, then `b`. To change only some elements, use a selection's `set`, as in
    `s.joints("knee").set(qpos=0.3)`.

    Args:
        **fields: MuJoCo field -> its new value, in MuJoCo's units. A value broadcasts to the
            field's shape. Options have dotted names: `Patch(**{"opt.gravity": g})`.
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
        """Returns a patch that is applied only if the scalar `condition` is true."""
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
    """Returns the patch that applies `writes` in order."""
    patch = Patch()
    patch._writes = writes
    return patch


jax.tree_util.register_pytree_node(
    Patch, lambda patch: (patch._writes, None), lambda _, writes: patch_of(*writes)
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Command:
    """The result of a command term that also sets the episode's start, as `T.start_at` does.

    Attributes:
        value: Arrays of any shape, which other terms read from `s.commands`.
        start: A `Patch` that is applied when the episode starts, but not when the command is
            resampled.
    """

    value: Any
    start: Patch
