"""Each reward term returns a scalar, which the env multiplies by the term's `weight` and by `dt`.

A term whose name ends in `_cost` is never negative, so give it a negative weight. The task setting
`scale_rewards_by_dt=False` leaves `dt` out. The default pose is the model's first keyframe, else
`qpos0`. A raw action is the policy's output, before any clipping or scaling.
"""

from typing import Any

import jax
import jax.numpy as jnp

from mjxroll.ops import rotations
from mjxroll.ops.masks import differs
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError
from mjxroll.support.settings import count
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import PerName, per_name
from mjxroll.terms.helpers.quantities import (
    above_ground,
    command_vector,
    contact_forces,
    in_contact,
    world_up_in_body,
)
from mjxroll.terms.helpers.selectors import select_joints, select_sites_or_bodies
from mjxroll.view.pinching import can_touch_one_another
from mjxroll.view.view import View


@term
def alive(s: View) -> jax.Array:
    """Returns 1, or 0 in a step in which the episode terminates before its time limit."""
    return ~s.terminated_early


@term(scale_by_dt=False)
def one_off(s: View, x: jax.Array) -> jax.Array:
    """Returns `x`, and stops the env from multiplying this reward by `dt`.

    Use it for a bonus that should be the same at any control rate.

    Args:
        x: A term that gives a scalar.
    """
    return x


@term(scale_by_dt=False)
def termination_cost(s: View) -> jax.Array:
    """Returns 1 in a step in which the episode terminates before its time limit, and otherwise 0.

    It is not multiplied by `dt`.
    """
    return s.terminated_early


@term
def upright(s: View, body: str) -> jax.Array:
    """Rewards an upright body: `(1 + cos(tilt)) / 2`, which is 1 upright and 0 upside down.

    Args:
        body: The body. Its tilt is the angle between its z axis and the world's.
    """
    return (1 + world_up_in_body(s, body)[2]) / 2


@term
def hinge_near(s: View, joints: Pattern, angle: float = 0.0) -> jax.Array:
    """Rewards hinges for being near an angle: `mean(1 + cos(qpos - angle)) / 2`.

    It is 1 at `angle` and 0 half a turn away. Whole turns make no difference.

    Args:
        joints: The hinge joints.
        angle: The target angle, in rad.
    """
    return jnp.mean(1 + jnp.cos(s.joints(joints).scalar().qpos - angle)) / 2


@term
def tilt_cost(s: View, body: str) -> jax.Array:
    """Penalises a tilted body: `sin(tilt)²`.

    Args:
        body: The body. Its tilt is the angle between its z axis and the world's.
    """
    return jnp.sum(world_up_in_body(s, body)[:2] ** 2)


@term
def height_cost(s: View, body: str, target: float) -> jax.Array:
    """Penalises a body's distance from a target height: `(z - target)²`, in m².

    Args:
        body: The body whose origin is measured.
        target: The target height `z` above the ground under it, in m.
    """
    return (above_ground(s, s.bodies(body).one().xpos[0]) - target) ** 2


@term
def posture(s: View, joints: Pattern | None = None, std: PerName = 0.5) -> jax.Array:
    """Rewards staying near the default pose: `exp(-mean(((qpos - default) / std)²))`.

    Args:
        joints: The hinges and slides. By default, all that have an actuator.
        std: The deviation at which the reward falls to `1/e`, in rad or m, for all joints or per
            joint. A joint that a mapping leaves out gets 0.5.
    """
    chosen = select_joints(s, joints)
    deviation = (chosen.qpos - chosen.default_qpos) / per_name(std, chosen.names, 0.5)
    return jnp.exp(-jnp.mean(deviation**2))


@term
def joint_deviation_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """Penalises deviation from the default pose: `sum(|qpos - default|)`, in rad or m.

    Args:
        joints: The hinges and slides. By default, all that have an actuator.
    """
    chosen = select_joints(s, joints)
    return jnp.sum(jnp.abs(chosen.qpos - chosen.default_qpos))


@term
def joint_limit_cost(s: View, joints: Pattern = ".*", soft: float = 0.9) -> jax.Array:
    """Penalises joints near their limits: the summed distance beyond soft limits, in rad or m.

    Args:
        joints: The hinges and slides. Those without limits cost nothing.
        soft: The fraction of each joint's range, around its middle, that costs nothing.
    """
    chosen = s.joints(joints).scalar()
    low, high = chosen.range.T
    excess = jnp.abs(chosen.qpos - (low + high) / 2) - soft * (high - low) / 2
    return jnp.sum(jnp.where(chosen.limited, jnp.maximum(excess, 0), 0))


@term
def torque_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """Penalises actuator torques in the last substep: `sum(torque²)`, in (N m)² or N².

    Args:
        joints: The hinges and slides. By default, all that have an actuator.
    """
    return jnp.sum(select_joints(s, joints).qfrc_actuator ** 2)


@term
def power_cost(s: View, joints: Pattern | None = None) -> jax.Array:
    """Penalises mechanical power: `sum(|torque * qvel|)`, in W.

    Args:
        joints: The hinges and slides. By default, all that have an actuator.
    """
    chosen = select_joints(s, joints)
    return jnp.sum(jnp.abs(chosen.qfrc_actuator * chosen.qvel))


@term
def joint_vel_cost(s: View, joints: Pattern = ".*") -> jax.Array:
    """Penalises joint velocities: `sum(qvel²)`, in (rad/s)² or (m/s)².

    Args:
        joints: The joints. By default, all hinges and slides.
    """
    return jnp.sum(s.joints(joints).qvel ** 2)


@term
def joint_acc_cost(s: View, carry: Any, joints: Pattern = ".*") -> tuple[jax.Array, jax.Array]:
    """Penalises joint accelerations: `sum(((qvel - previous qvel) / dt)²)`.

    The unit is (rad/s²)² or (m/s²)².

    Args:
        joints: The joints. By default, all hinges and slides.
    """
    now = s.joints(joints).qvel
    return jnp.sum(((now - (now if carry is None else carry)) / s.interval) ** 2), now


@term
def action_cost(s: View) -> jax.Array:
    """Penalises large raw actions: `sum(a²)`."""
    return jnp.sum(s.action**2)


@term
def action_rate_cost(s: View, carry: Any) -> tuple[jax.Array, jax.Array]:
    """Penalises changes in the raw action: `sum((a[t] - a[t-1])²)`."""
    return jnp.sum((s.action - (s.action if carry is None else carry)) ** 2), s.action


@term
def action_acc_cost(s: View, carry: Any) -> tuple[jax.Array, Any]:
    """Penalises second differences of the raw action: `sum((a[t] - 2 a[t-1] + a[t-2])²)`."""
    before, last = (s.action, s.action) if carry is None else carry
    return jnp.sum((s.action - 2 * last + before) ** 2), (last, s.action)


@term
def contact_cost(
    s: View,
    geoms: Pattern | None = None,
    *,
    bodies: Pattern | None = None,
    against: Pattern | None = None,
    against_subtree: Pattern | None = None,
    threshold: float = 1.0,
) -> jax.Array:
    """Penalises unwanted contacts: the number of geoms or bodies in contact in any substep.

    Args:
        geoms, bodies: The elements whose contacts count. Give exactly one of the two.
        against: Counts only contacts with these geoms or flexes. By default, with anything.
        against_subtree: Instead, counts only contacts with these bodies and their descendants.
        threshold: The contact load above which an element is in contact, in N.
    """
    return jnp.sum(
        in_contact(contact_forces(s, geoms, bodies, against, against_subtree), threshold)
    )


@term
def self_collision_cost(s: View, body: str, *, threshold: float = 1.0) -> jax.Array:
    """Penalises self-collisions: the number of a robot's bodies that touched another of its own.

    Args:
        body: The robot's base. It and its descendants count.
        threshold: The contact load above which a body is in contact, in N.
    """
    robot = s.bodies(body).one().subtree
    ids = can_touch_one_another(s.mj_model, robot.ids)
    if not ids.size:
        raise InputError(
            f"No two bodies under {body!r} can collide, so the cost would always be 0. Let some, "
            "with the scene's `collisions`."
        )
    return jnp.sum(in_contact(s.select("body", ids).contacts(robot), threshold))


@term
def reach(s: View, site: str, body: str, std: float = 0.1) -> jax.Array:
    """Rewards moving an end effector to an object: `1 - tanh(distance / std)`.

    Args:
        site: The end effector: a site, or a body if no site matches.
        body: The object. The distance is measured to its origin.
        std: The distance at which the reward falls to 0.24, in m.
    """
    tip = select_sites_or_bodies(s, site).one()
    return _tanh_kernel(tip.xpos[0] - s.bodies(body).one().xpos[0], std)


@term
def bring(s: View, body: str, command: str, std: float = 0.1) -> jax.Array:
    """Rewards moving an object to a goal: `1 - tanh(distance / std)`.

    Args:
        body: The object. The distance is measured from its origin.
        command: The name of a command whose first 3 numbers are the goal, in the world frame, in m.
        std: The distance at which the reward falls to 0.24, in m.
    """
    return _tanh_kernel(
        s.bodies(body).one().xpos[0] - command_vector(s, command, "a position"), std
    )


@term
def progress_reward(s: View, carry: Any, error: jax.Array, command: str) -> tuple[jax.Array, Any]:
    """Rewards approaching a goal: `(previous error - error) / dt`, in the error's units per second.

    It is 0 in the first step with a new goal, so the jump in the error costs nothing.

    Args:
        error: A term that gives the scalar distance to the goal, such as `angle_between`.
        command: The name of the goal, a command that holds its value, as `resample` does.
    """
    now = jnp.asarray(error, float), s.commands[command]
    last_error, last_goal = now if carry is None else carry
    return jnp.where(differs(last_goal, now[1]), 0, last_error - now[0]) / s.interval, now


@term(survives_set_state=True)
def delayed_reward(s: View, carry: Any, steps: int, x: jax.Array | None = None) -> tuple[Any, Any]:
    """Accumulates the reward, and returns the sum every `steps` steps and when the episode ends.

    Use it as the task's `total_reward`. It returns 0 in the other steps, so the episode's return
    does not change.

    Args:
        steps: The number of control steps between two payments.
        x: A term that gives the reward to accumulate. By default, the sum of the reward terms.
    """
    count("steps", steps, 1)
    if carry is None:
        return 0.0, 0.0
    pending = carry + (s.reward if x is None else x)
    due = (s.steps % steps == 0) | s.terminated | s.truncated
    return jnp.where(due, pending, 0), jnp.where(due, 0, pending)


@term(survives_set_state=True)
def relative_reward(s: View, carry: Any, x: jax.Array | None = None) -> tuple[Any, Any]:
    """Returns this step's reward minus the previous step's; in the first step, the whole reward.

    Use it as the task's `total_reward`.

    Args:
        x: A term that gives the reward. By default, the sum of the reward terms.
    """
    if carry is None:
        return 0.0, 0.0
    now = jnp.asarray(s.reward if x is None else x, float)
    return now - carry, now


def _tanh_kernel(offset: jax.Array, std: float) -> jax.Array:
    return 1 - jnp.tanh(rotations.norm(offset) / std)
