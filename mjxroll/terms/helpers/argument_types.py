"""The types of arguments that several built-in terms take."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from mjxroll.scene.names import by_pattern
from mjxroll.support.errors import InputError

# At run time these say what a user may write. To mypy they are Any, as the function gets arrays.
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
    """Expands one value, a list or a mapping from patterns to `[name, ...]`.

    In a mapping, a later pattern overrides an earlier one, and unmatched names get `default`.
    """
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
            f"An argument has {len(value)} values for {len(names)} {kind}s ({', '.join(names)}). "
            "Give one value, one for each, or a mapping from patterns to values."
        ) from None
