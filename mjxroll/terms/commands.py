"""Commands: what the policy is asked to do, and the random draws and timers that make them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng, rotations
from mjxroll.ops.masks import tree_where
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Command
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds, Floats, Range
from mjxroll.terms.helpers.sampling import sample, sample_steps
from mjxroll.view.view import View


@term
def uniform(s: View, low: Floats, high: Floats) -> jax.Array:
    """A new uniform draw at every evaluation; `resample` holds it."""
    return sample(s.key, (low, high), jnp.broadcast_shapes(low.shape, high.shape))


@term
def gaussian(s: View, mean: Floats, std: Floats) -> jax.Array:
    """A new Gaussian draw at every evaluation."""
    return sample(s.key, (mean, std), jnp.broadcast_shapes(mean.shape, std.shape), "gaussian")


@term
def uniform_pose(s: View, pos: Bounds, euler: Bounds = (0.0, 0.0)) -> jax.Array:
    """`[7]`: a position (m), then a quaternion from roll, pitch and yaw (rad), within bounds."""
    keys = rng.split_own_key(s.key)
    return jnp.concatenate(
        [sample(keys[0], pos, (3,)), rotations.from_euler(sample(keys[1], euler, (3,)))]
    )


@term(survives_set_state=True)
def resample(s: View, carry: Any, x: Any, seconds: Floats | None = None) -> tuple[Any, Any]:
    """Holds `x` for `seconds` (one time, or a range), or with none for the whole episode."""
    if seconds is None:
        value = x if carry is None else carry
        return value, value
    carry = _hold_or_resample(carry, x, sample_steps(s, s.key, seconds))
    return carry[0], carry


@term
def velocity(
    s: View,
    carry: Any,
    *,
    forward: Range = (-1.0, 1.0),
    left: Range = (-0.5, 0.5),
    yaw_rate: Range = (-1.0, 1.0),
    seconds: Floats = (5.0, 10.0),
    standing_share: float = 0.0,
    body: str | None = None,
    heading_share: float = 1.0,
    heading: Range = (-np.pi, np.pi),
    heading_gain: float = 0.5,
) -> tuple[jax.Array, Any]:
    """`[forward, left, yaw rate]` in m/s and rad/s, drawn every `seconds`.

    It is zero for a `standing_share` of draws. Given a `body`, a `heading_share` of draws steer it
    toward a world `heading` (rad): the yaw rate is `heading_gain` times the error, in `yaw_rate`.
    """
    keys = rng.split_own_key(s.key)
    bounds = jnp.array([forward, left, yaw_rate, heading, (0, 1), (0, 1)]).T
    carry = _hold_or_resample(
        carry, sample(keys[0], bounds, (6,)), sample_steps(s, keys[1], seconds)
    )
    vx, vy, wz, target_heading, u_heading, u_standing = carry[0]
    if body is not None:
        error = rotations.wrap(target_heading - rotations.heading(s.bodies(body).one().xquat[0]))
        wz = jnp.where(u_heading < heading_share, jnp.clip(heading_gain * error, *yaw_rate), wz)
    return jnp.where(u_standing < standing_share, 0, jnp.stack([vx, vy, wz])), carry


@term
def start_at(
    s: View, x: jax.Array, *, joints: Pattern | None = None, body: str | None = None
) -> Command:
    """The command `x`, which also sets the episode's start.

    It gives the positions of `joints`, or a free or mocap `body`'s position, or its whole pose.
    """
    if (joints is None) == (body is None):
        raise InputError("Give exactly one of joints, body.")
    if joints is not None:
        return Command(x, s.joints(joints).set(qpos=x))
    if jnp.shape(x) not in ((3,), (7,)):
        raise InputError(f"x has shape {jnp.shape(x)}. A body takes 3 numbers, or 7 for a pose.")
    chosen = s.bodies(str(body)).one()
    pos, quat = ("mocap_pos", "mocap_quat") if chosen.mocapid[0] >= 0 else ("xpos", "xquat")
    orientation = {quat: rotations.normalize(x[3:])} if len(x) == 7 else {}
    return Command(x, chosen.set(**{pos: x[:3]}, **orientation))


def _hold_or_resample(carry: Any, new: Any, steps: jax.Array) -> tuple[Any, jax.Array]:
    """A value and its steps left: the `new` one when the last has run out."""
    if carry is None:
        return new, steps
    return tree_where(carry[1] <= 1, (new, steps), (carry[0], carry[1] - 1))
