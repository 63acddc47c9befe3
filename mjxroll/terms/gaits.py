"""Gait terms give a legged robot a rhythm, and reward its feet for keeping to it.

Put `gait_clock` in `commands` and let the policy observe it. Each foot is on the ground for the
first `duty` of its cycle, and swings for the rest. Its cycle is `offsets` ahead of the clock's.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rng, rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.task.term import Static, term
from mjxroll.terms.helpers.argument_types import PerName, per_name
from mjxroll.terms.helpers.foot_lifts import LEVELS, foot_lifts, foot_poses
from mjxroll.terms.helpers.legs import feet_down, is_commanded_to_move
from mjxroll.terms.helpers.quantities import above_ground
from mjxroll.terms.helpers.selectors import select_feet, select_frames, select_joints
from mjxroll.view.frames import Frames
from mjxroll.view.view import View


def _half_a_cycle_later(clock: jax.Array, _: Any, **__: Any) -> jax.Array:
    return -clock


def _check_period(s: View, period: Any, **_: Any) -> None:
    if isinstance(period, float) and not period >= 2 * s.dt:
        raise InputError(f"period is {period:g}. Give at least two control steps, {2 * s.dt:g} s.")


def _check_duty(s: View, duty: Any, **_: Any) -> None:
    if isinstance(duty, float) and not 0 < duty < 1:
        raise InputError(f"duty is {duty:g}. Give a fraction of the cycle, between 0 and 1.")


@term(survives_set_state=True, check=_check_period, mirror=_half_a_cycle_later)
def gait_clock(
    s: View, carry: Any, period: float = 0.8, *, command: str | None = None
) -> tuple[jax.Array, jax.Array]:
    """Returns the sine and cosine of a phase that starts at random and turns once in each period.

    Its mirror image is half a cycle later, as in a walk or a trot.

    Args:
        period: The length of a cycle, in s. In a walk, that is two steps.
        command: The name of an earlier velocity command. While it says to stand, the clock reads
            `[0, 0]`, and the gait's rewards want every foot on the ground.

    Returns:
        `[2]`: the sine, then the cosine.
    """
    cycles = rng.uniform(s.key, ()) if carry is None else (carry + s.dt / period) % 1
    clock = jnp.stack([jnp.sin(2 * np.pi * cycles), jnp.cos(2 * np.pi * cycles)])
    return jnp.where(is_commanded_to_move(s, command), clock, 0), cycles


@term(check=_check_duty)
def gait_contact(
    s: View,
    clock: str,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    offsets: PerName | None = None,
    duty: float = 0.55,
) -> jax.Array:
    """Rewards stepping in time: the fraction of the feet that are down or up when they should be.

    Args:
        clock: The name of a `gait_clock` command.
        geoms, bodies: The feet. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        offsets: Each foot's lead over the clock, in cycles. By default, they are evenly spaced.
        duty: The fraction of a cycle that a foot is on the ground.
    """
    feet = select_frames(s, geoms=geoms, bodies=bodies)
    down = feet_down(s, feet, against)
    return jnp.mean(down == (_swing_progress(s, clock, feet, offsets, duty) == 0))


@term(check=_check_duty)
def gait_swing(
    s: View,
    clock: str,
    sites: Pattern,
    *,
    height: float = 0.08,
    rest: float | None = None,
    std: float = 0.04,
    offsets: PerName | None = None,
    duty: float = 0.55,
) -> jax.Array:
    """Rewards lifting each foot in an arc: `exp(-sum((z - target)²) / std²)`.

    `z` is a foot's height above the ground under it. The target is `rest` on the ground, and
    `rest + height * sin(pi * progress)` during a swing.

    Args:
        clock: The name of a `gait_clock` command.
        sites: The feet: sites, or else the bodies or the geoms that match.
        height: How far a foot rises in mid-swing, in m.
        rest: The height of a foot that stands on the ground, in m. By default, its height in the
            model's start pose.
        std: The error at which the reward falls to `1/e`, in m.
        offsets: Each foot's lead over the clock, in cycles. By default, they are evenly spaced.
        duty: The fraction of a cycle that a foot is on the ground.
    """
    feet = select_feet(s, sites)
    arc = height * jnp.sin(np.pi * _swing_progress(s, clock, feet, offsets, duty))
    target = arc + (_start_heights(s, feet) if rest is None else rest)
    return jnp.exp(-jnp.sum((above_ground(s, feet.xpos) - target) ** 2) / std**2)


@term(check=_check_duty)
def gait_lift(
    s: View,
    clock: str,
    sites: Pattern,
    joints: Pattern | None = None,
    *,
    height: Static[float] = 0.08,
    offsets: PerName | None = None,
    duty: float = 0.55,
) -> jax.Array:
    """Returns the joint offsets that lift each foot along `gait_swing`'s arc, and keep it level.

    As the `offset` of a `position_action`, it makes an untrained policy step in time, and so
    leaves only balance and steering to learn. The offsets come from inverse kinematics at the
    model's start pose, and depend on nothing but the clock.

    Args:
        clock: The name of a `gait_clock` command.
        sites: The feet: sites, or else the bodies or the geoms that match.
        joints: The action's joints. By default, all that have an actuator.
        height: How far a foot rises in mid-swing, in m.
        offsets: Each foot's lead over the clock, in cycles. By default, they are evenly spaced.
        duty: The fraction of a cycle that a foot is on the ground.

    Returns:
        `[joint]`, in rad or m.
    """
    compiled, feet = s._world.setup.compiled, select_feet(s, sites)
    if compiled.variants > 1:
        raise InputError("The scene's variants may have different legs. Use a scene without any.")
    if not height > 0:
        raise InputError(f"height is {height:g}. Give a height above 0, in m.")
    start = np.array(compiled.start["qpos"][0], float)
    lifts = foot_lifts(s.mj_model, start, feet, select_joints(s, joints), height)
    level = LEVELS * jnp.sin(np.pi * _swing_progress(s, clock, feet, offsets, duty))
    weights = jnp.maximum(1 - jnp.abs(level[:, None] - np.arange(1, LEVELS + 1)), 0)
    return jnp.sum(weights[..., None] * lifts, axis=(0, 1))


def _start_heights(s: View, feet: Frames) -> np.ndarray:
    compiled, data = s._world.setup.compiled, mujoco.MjData(s.mj_model)
    if compiled.variants > 1:
        raise InputError("The scene's variants may stand at different heights. Give `rest`.")
    data.qpos[:] = compiled.start["qpos"][0]
    floor = 0 if compiled.ground is None else compiled.ground._layout.base
    return foot_poses(s.mj_model, data, feet)[0][:, 2] - floor


def _swing_progress(
    s: View, clock: str, feet: Frames, offsets: PerName | None, duty: float
) -> jax.Array:
    """Returns `[foot]`: 0 while a foot should be down, rising to 1 over its swing."""
    reading = s.commands[clock]
    if jnp.shape(reading) != (2,):
        raise InputError(f"The command {clock!r} is not a gait_clock. Name one that is.")
    even = np.arange(len(feet)) / len(feet)
    lead = even if offsets is None else per_name(offsets, feet.names, 0.0, feet.kind)
    running = rotations.norm(reading) > 0.5
    sine, cosine = jnp.where(running, reading, 1)  # arctan2 has no gradient at the origin
    cycles = (jnp.arctan2(sine, cosine) / (2 * np.pi) + lead) % 1
    return jnp.where(running, jnp.maximum(cycles - duty, 0) / (1 - duty), 0)
