"""Rewards, each a scalar. Those named `_cost` are 0 or more, so they take a negative weight."""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.scene.names import Pattern
from mjxroll.support.settings import count
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import PerName, per_name
from mjxroll.terms.helpers.quantities import (
    command_vector,
    contact_forces,
    in_contact,
    world_up_in_body,
)
from mjxroll.terms.helpers.selectors import select_joints, select_sites_or_bodies
from mjxroll.view.view import View


@term
def alive(s: View) -> jax.Array:
    """1, but 0 in a step that terminates before the time limit."""
    return ~s.terminated_early


@term(scale_by_dt=False)
def one_off(s: View, x: jax.Array) -> jax.Array:
    """`x`, never scaled by `dt`: for a bonus that should pay the same at any control rate."""
    return x


@term(scale_by_dt=False)
def termination_cost(s: View) -> jax.Array:
    """1 in a step that terminates before the time limit; not scaled by `dt`."""
    return s.terminated_early


@term
def upright(s: View, body: str) -> jax.Array:
    """1 when the body's z axis points up, 0 when it points down."""
    return (1 + world_up_in_body(s, body)[2]) / 2


@term
def hinge_near(s: View, joints: Pattern, angle: float = 0.0) -> jax.Array:
    """1 with the hinges at `angle` radians, and 0 half a turn away, after any number of turns."""
    return jnp.mean(1 + jnp.cos(s.joints(joints).scalar().qpos - angle)) / 2


@term
def tilt_cost(s: View, body: str) -> jax.Array:
    """The squared sine of the body's tilt."""
    return jnp.sum(world_up_in_body(s, body)[:2] ** 2)


@term
def height_cost(s: View, body: str, target: float) -> jax.Array:
    """The squared distance of the body's height from `target` metres."""
    return (s.bodies(body).one().xpos[0, 2] - target) ** 2


@term
def posture(s: View, joints: Pattern | None = None, std: PerName = 0.5) -> jax.Array:
    """1 in the default pose: `exp(-mean((deviation / std)^2))`, with `std` in rad or m."""
    chosen = select_joints(s, joints)
    deviation = (chosen.qpos - chosen.default_qpos) / per_name(std, chosen.names, 0.5)
    return jnp.exp(-jnp.mean(deviation**2))


@term
def joint_deviation_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """The joints' summed distance from the default pose, in rad or m."""
    chosen = select_joints(s, joints)
    return jnp.sum(jnp.abs(chosen.qpos - chosen.default_qpos))


@term
def joint_limit_cost(s: View, joints: Pattern = ".*", soft: float = 0.9) -> jax.Array:
    """How far the joints are outside the middle `soft` share of their ranges, summed."""
    chosen = s.joints(joints).scalar()
    low, high = chosen.range.T
    excess = jnp.abs(chosen.qpos - (low + high) / 2) - soft * (high - low) / 2
    return jnp.sum(jnp.where(chosen.limited, jnp.maximum(excess, 0), 0))


@term
def torque_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """The sum of the squared actuator torques, in (N m)²."""
    return jnp.sum(select_joints(s, joints).qfrc_actuator ** 2)


@term
def power_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """The sum of `|torque * velocity|`, in watts."""
    chosen = select_joints(s, joints)
    return jnp.sum(jnp.abs(chosen.qfrc_actuator * chosen.qvel))


@term
def joint_vel_cost(s: View, joints: Pattern = ".*") -> jax.Array:
    """The sum of the squared joint velocities, in (rad/s)²."""
    return jnp.sum(s.joints(joints).qvel ** 2)


@term
def joint_acc_cost(s: View, carry: Any, joints: Pattern = ".*") -> tuple[jax.Array, jax.Array]:
    """The sum of the squared joint accelerations over the control step, in (rad/s²)²."""
    now = s.joints(joints).qvel
    return jnp.sum(((now - (now if carry is None else carry)) / s.interval) ** 2), now


@term
def action_cost(s: View) -> jax.Array:
    """The sum of the squared raw actions."""
    return jnp.sum(s.action**2)


@term
def action_rate_cost(s: View, carry: Any) -> tuple[jax.Array, jax.Array]:
    """The sum of the squared changes in the raw action."""
    return jnp.sum((s.action - (s.action if carry is None else carry)) ** 2), s.action


@term
def action_acc_cost(s: View, carry: Any) -> tuple[jax.Array, Any]:
    """The sum of the squared second differences of the raw action."""
    before, last = (s.action, s.action) if carry is None else carry
    return jnp.sum((s.action - 2 * last + before) ** 2), (last, s.action)


@term
def contact_cost(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    threshold: float = 1.0,
) -> jax.Array:
    """How many of the geoms or bodies were pressed with over `threshold` newtons."""
    return jnp.sum(in_contact(contact_forces(s, geoms, bodies, against), threshold))


@term
def reach(s: View, site: str, body: str, std: float = 0.1) -> jax.Array:
    """1 with the site at the body: `1 - tanh(distance / std)`, with `std` in metres."""
    tip = select_sites_or_bodies(s, site).one()
    return _tanh_kernel(tip.xpos[0] - s.bodies(body).one().xpos[0], std)


@term
def bring(s: View, body: str, command: str, std: float = 0.1) -> jax.Array:
    """As `reach`, from the body to the position that a command begins with; `std` in metres."""
    return _tanh_kernel(
        s.bodies(body).one().xpos[0] - command_vector(s, command, "a position"), std
    )


@term(survives_set_state=True)
def delayed_reward(s: View, carry: Any, steps: int, x: jax.Array | None = None) -> tuple[Any, Any]:
    """For `total_reward`: pays the sum every `steps` and at the end, so the return is unchanged."""
    count("steps", steps, 1)
    if carry is None:
        return 0.0, 0.0
    pending = carry + (s.reward if x is None else x)
    due = (s.steps % steps == 0) | s.terminated | s.truncated
    return jnp.where(due, pending, 0), jnp.where(due, 0, pending)


@term(survives_set_state=True)
def relative_reward(s: View, carry: Any, x: jax.Array | None = None) -> tuple[Any, Any]:
    """For `total_reward`: this step's reward minus the last's; the first step's is paid whole."""
    if carry is None:
        return 0.0, 0.0
    now = jnp.asarray(s.reward if x is None else x, float)
    return now - carry, now


def _tanh_kernel(offset: jax.Array, std: float) -> jax.Array:
    return 1 - jnp.tanh(rotations.norm(offset) / std)
