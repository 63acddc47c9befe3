"""Commands are the goals given to the policy, such as a target pose or a velocity.

`uniform`, `gaussian`, `uniform_pose` and `uniform_orientation` sample a new value at every step.
Wrap them in `resample` to hold the value.
"""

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
    """Samples each entry independently from a uniform distribution.

    Args:
        low, high: The bounds, as numbers or lists.

    Returns:
        An array in the broadcast shape of `low` and `high`.
    """
    return sample(s.key, (low, high), jnp.broadcast_shapes(low.shape, high.shape))


@term
def gaussian(s: View, mean: Floats, std: Floats) -> jax.Array:
    """Samples each entry independently from a Gaussian distribution.

    Args:
        mean, std: The mean and the standard deviation, as numbers or lists.

    Returns:
        An array in the broadcast shape of `mean` and `std`.
    """
    return sample(s.key, (mean, std), jnp.broadcast_shapes(mean.shape, std.shape), "gaussian")


def _mirrored_pose(pose: jax.Array, mirror: Any, **_: Any) -> jax.Array:
    return pose * np.array([*mirror.flip, 1, *-mirror.flip])


@term(mirror=_mirrored_pose)
def uniform_pose(s: View, pos: Bounds, euler: Bounds = (0.0, 0.0)) -> jax.Array:
    """Samples a pose, with a uniform position and uniform Euler angles.

    Args:
        pos: `[low, high]` bounds on x, y and z, in m.
        euler: `[low, high]` bounds on roll, pitch and yaw, in rad. They are rotations about the
            fixed x, y and z axes, in that order.

    Returns:
        `[7]`: the position, then the quaternion `[w, x, y, z]`.
    """
    keys = rng.split_own_key(s.key)
    return jnp.concatenate(
        [sample(keys[0], pos, (3,)), rotations.from_euler(sample(keys[1], euler, (3,)))]
    )


def _mirrored_orientation(quat: jax.Array, mirror: Any) -> jax.Array:
    return quat * np.array([1, *-mirror.flip])


@term(mirror=_mirrored_orientation)
def uniform_orientation(s: View) -> jax.Array:
    """Samples uniformly from all orientations, which uniform Euler angles do not.

    Returns:
        `[4]`, a quaternion `[w, x, y, z]` with `w >= 0`.
    """
    return rotations.positive(rotations.normalize(rng.normal(s.key, (4,))))


@term(survives_set_state=True, condition="when")
def resample(
    s: View, carry: Any, x: Any, seconds: Floats | None = None, *, when: jax.Array | None = None
) -> tuple[Any, Any]:
    """Holds the value of `x`, and takes a new one at each episode's start, on time or on success.

    Args:
        x: Any term, usually a random one such as `uniform`.
        seconds: How long to hold each value, in s: one number, or a range `[shortest, longest]` to
            sample from each time. By default, for the whole episode.
        when: A term that gives one boolean, such as `at_goal`, and may read this command. A step in
            which it is true is rewarded against the old value, and ends with a new value and a new
            timer. `reached` gives it to rewards and metrics.
    """
    if when is not None and jnp.size(when) != 1:
        raise InputError(f"when has shape {jnp.shape(when)}. Give one boolean, as any_of does.")
    if seconds is None:
        new, carry = x, x if carry is None else carry
    else:
        new = x, sample_steps(s, s.key, seconds)
        carry = _hold_or_resample(carry, *new)
    if when is not None:
        carry = tree_where(jnp.reshape(when, ()), new, carry)
    return carry if seconds is None else carry[0], carry


@term
def reached(s: View, command: str) -> jax.Array:
    """Returns whether this step reached a command's goal. It is true once for each goal.

    Put it in `one_off` for a bonus, or in `episode_sum` for the number of goals reached.

    Args:
        command: The name of a command that has a condition, such as `resample` with `when`.
    """
    return s.reached[command]


def _mirrored_velocity(command: jax.Array, mirror: Any, **_: Any) -> jax.Array:
    return command * mirror.base_flip * np.array([1, 1, -1])


@term(mirror=_mirrored_velocity)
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
    scale: float | None = None,
) -> tuple[jax.Array, Any]:
    """Samples a velocity command for a robot's base, uniformly, and resamples it at intervals.

    If `body` is given, a command can instead steer to a sampled heading. Its yaw rate is then
    `heading_gain * heading error`, updated at every step and clipped to `yaw_rate`.

    Args:
        forward, left: `[low, high]` bounds on the velocity along the base's x and y axes, in m/s.
        yaw_rate: `[low, high]` bounds on the yaw rate, in rad/s.
        seconds: How long to hold each command, in s: one number, or a range `[shortest, longest]`
            to sample from each time.
        standing_share: The probability that a command is zero, which means "stand still".
        body: The robot's base. Giving it turns heading control on.
        heading_share: The probability that a command uses heading control, if `body` is given.
        heading: `[low, high]` bounds on the target heading about the world's z axis, in rad.
        heading_gain: The gain of the heading control, in 1/s.
        scale: A factor on the whole command, such as a `speed_level` curriculum or a `ramp`.

    Returns:
        `[3]`: the forward velocity and the left velocity in m/s, and the yaw rate in rad/s.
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
    command = jnp.where(u_standing < standing_share, 0, jnp.stack([vx, vy, wz]))
    return command if scale is None else scale * command, carry


@term(before_events=lambda arguments: arguments["before_events"])
def start_at(
    s: View,
    x: jax.Array,
    *,
    joints: Pattern | None = None,
    body: str | None = None,
    before_events: bool = False,
) -> Command:
    """Uses `x` as a command, and also starts each episode with joints or a body at that value.

    Give exactly one of `joints` and `body`.

    Args:
        x: A term that gives `[joint]` positions in rad or m; or for a body, a `[3]` position in m
            or a `[7]` pose, in the world frame.
        joints: The joints to place.
        body: The free or mocap body to place.
        before_events: Whether to place them before the reset events, which then add their noise on
            top. Otherwise this start replaces what those events did to them.

    Returns:
        A `Command` whose value is `x`.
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
    """Returns the value to hold and its remaining steps, taking `new` once the old one expires."""
    if carry is None:
        return new, steps
    return tree_where(carry[1] <= 1, (new, steps), (carry[0], carry[1] - 1))
