"""The kinds of argument that built-in terms share, and how they are read."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import jax
import jax.numpy as jnp

from mjxroll.ops import rng
from mjxroll.scene.names import Pattern, by_pattern
from mjxroll.scene.transmissions import actuated_joints
from mjxroll.support.errors import InputError
from mjxroll.view.frames import Contacts, Frames
from mjxroll.view.selections import Joints
from mjxroll.view.view import View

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


def draw(
    key: jax.Array, bounds: Bounds, shape: tuple[int, ...], distribution: Distribution = "uniform"
) -> jax.Array:
    """Random numbers between `bounds`; for "gaussian", `bounds` are the mean and deviation."""
    if distribution == "uniform":
        return between(bounds, rng.uniform(key, shape))
    first, second = _spread(bounds, shape)
    if distribution == "gaussian":
        return first + second * rng.normal(key, shape)
    return first * (second / first) ** rng.uniform(key, shape)


def between(bounds: Bounds, share: jax.Array) -> jax.Array:
    """The point a `share` of the way from the low bound to the high."""
    low, high = _spread(bounds, share.shape)
    return low + share * (high - low)


def _spread(bounds: Bounds, shape: tuple[int, ...]) -> list[jax.Array]:
    try:
        return [jnp.broadcast_to(bound, shape) for bound in bounds]
    except ValueError:
        raise InputError(
            f"The bounds have shapes {[jnp.shape(bound) for bound in bounds]}, for values of shape "
            f"{shape}. Give [low, high], each a number or a list of {shape[-1] if shape else 1}."
        ) from None


def draw_steps(s: View, key: jax.Array, seconds: Floats) -> jax.Array:
    """A duration in whole steps, at least 1, from fixed `seconds` or from a range of them."""
    if jnp.shape(seconds) not in ((), (2,)):
        raise InputError("Give seconds as one number, or as [shortest, longest].")
    drawn = draw(key, seconds, ()) if jnp.ndim(seconds) else seconds
    return jnp.clip(jnp.round(drawn / s.dt), 1, 2**30).astype(jnp.int32)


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


def driven(s: View, joints: Pattern | None) -> Joints:
    """The hinges and slides that `joints` names; for None, those that have an actuator."""
    chosen = s.select("joint", actuated_joints(s.mj_model)) if joints is None else s.joints(joints)
    return chosen.scalar()


def frames(s: View, **patterns: Pattern | None) -> Frames:
    """The selection for whichever one of `bodies`, `sites` and `geoms` was given."""
    given = {kind: pattern for kind, pattern in patterns.items() if pattern is not None}
    if len(given) != 1:
        raise InputError(f"Give exactly one of {', '.join(patterns)}.")
    ((kind, pattern),) = given.items()
    return getattr(s, kind)(pattern)


def sites_or_bodies(s: View, pattern: Pattern) -> Frames:
    """The sites that `pattern` names, or else the bodies, since a URDF has links and no sites."""
    try:
        return s.sites(pattern)
    except InputError:
        with contextlib.suppress(InputError):
            return s.bodies(pattern)
        raise


def contacts(
    s: View, geoms: Pattern | None, bodies: Pattern | None, against: Pattern | None
) -> Contacts:
    """The forces on `geoms` or on `bodies`, from the geoms `against`, or from any."""
    others = None if against is None else s.geoms(against)
    return frames(s, geoms=geoms, bodies=bodies).contacts(others)
