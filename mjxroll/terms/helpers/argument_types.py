"""The kinds of argument that built-in terms share, and how they are read."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from mjxroll.scene.names import by_pattern
from mjxroll.support.errors import InputError

# The annotations say what may be written; what a term's function gets is an array.
if TYPE_CHECKING:
    Floats: TypeAlias = Any
    Range: TypeAlias = Any
    Bounds: TypeAlias = Any
    PerName: TypeAlias = Any
    RangePerName: TypeAlias = Any
else:
    Floats = float | Sequence[float]
    Range = tuple[float, float]
    Bounds = tuple[Floats, Floats]
    PerName = Floats | Mapping[str, float]
    RangePerName = Range | Mapping[str, Range]

Distribution = Literal["uniform", "log_uniform", "gaussian"]


def per_name(value: PerName, names: Sequence[str], default: Any, kind: str = "joint") -> jax.Array:
    """`[name, ...]` from one value, one for each name, or pattern -> value (a later one wins)."""
    if isinstance(value, Mapping):
        # An actuator with several controls is named once for each of them.
        distinct = list(dict.fromkeys(names))
        values = by_pattern(value, distinct, kind, jnp.asarray(default, float))
        by_name = dict(zip(distinct, values, strict=True))
        return jnp.array([by_name[name] for name in names])
    try:
        return jnp.broadcast_to(value, (len(names), *jnp.shape(jnp.asarray(default))))
    except ValueError:
        raise InputError(
            f"It has {len(value)} values for {len(names)} {kind}s ({', '.join(names)}). "
            "Give one value, one for each, or a mapping from patterns to values."
        ) from None
