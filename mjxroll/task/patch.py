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


@jax.tree_util.register_pytree_node_class
class Patch:
    """Changes to an env's state or model: `Patch(qvel=s.qvel * 0.5, body_mass=...)`.

    A selection's `set` makes one for some elements only. `a | b` applies `a`, then `b`. Options
    have dotted names: `Patch(**{"opt.gravity": g})`.
    """

    def __init__(self, *writes: Write, **fields: ArrayLike) -> None:
        whole = (Write(name, None, jnp.asarray(value, float)) for name, value in fields.items())
        self.writes = (*writes, *whole)

    def __or__(self, other: "Patch") -> "Patch":
        return Patch(*self.writes, *other.writes)

    def where(self, condition: ArrayLike) -> "Patch":
        """The same patch, applied only if the scalar `condition` is true."""
        holds = jnp.asarray(condition, bool).reshape(())
        return Patch(
            *(
                dataclasses.replace(write, when=holds if write.when is None else holds & write.when)
                for write in self.writes
            )
        )

    def __repr__(self) -> str:
        return f"Patch({', '.join(write.field for write in self.writes)})"

    def tree_flatten(self) -> tuple[tuple[Write, ...], None]:
        return self.writes, None

    @classmethod
    def tree_unflatten(cls, _: None, writes: Any) -> "Patch":
        return cls(*writes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Command:
    """A command's `value`, with a patch that it applies at an episode's `start` only."""

    value: Any
    start: Patch
