"""Events change an env's state or model, by returning a `Patch`.

The first five terms choose when another event runs. The others run at the time noted under their
signatures, or after every step if none is noted, unless one of those five wraps them. Values are
sampled uniformly from bounds `[low, high]`.
"""

import warnings
from typing import Any, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.ops import rng, rotations
from mjxroll.scene.names import Pattern, names_of
from mjxroll.support.errors import InputError, suggest
from mjxroll.support.settings import count
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds, Distribution, Floats, Range
from mjxroll.terms.helpers.quantities import following_the_ground
from mjxroll.terms.helpers.sampling import interpolate, sample, sample_steps
from mjxroll.view.view import View

_ZERO, _TRIES = (0.0, 0.0), 32


@term(when="startup")
def at_startup(s: View, event: Patch) -> Patch:
    """Runs an event once, when the env is created by `env.reset`.

    Args:
        event: An event term. It may change the model, but not the state.
    """
    return event


@term(when="reset", persistent=True)
def at_reset(s: View, carry: Any, event: Patch, *, min_steps: int = 0) -> tuple[Patch, Any]:
    """Runs an event at the start of each episode.

    Args:
        event: An event term.
        min_steps: Skips resets until this many control steps have passed since the event last ran.
    """
    if not count("min_steps", min_steps, 0):
        return event, None
    if carry is None:
        return event, s.total_steps
    due = s.total_steps - carry >= min_steps
    return _require_patch(event).where(due), jnp.where(due, s.total_steps, carry)


@term(when="step")
def every_step(s: View, event: Patch) -> Patch:
    """Runs an event after every control step.

    Args:
        event: An event term.
    """
    return event


@term(when="observation")
def at_observation(s: View, event: Patch) -> Patch:
    """Runs an event after the commands and before each observation, as a goal's marker needs.

    That is after every step, at a reset, after settling and after `set_state`.

    Args:
        event: An event term, such as `move_mocap`.
    """
    return event


def _warn_if_never_fires(s: View, seconds: Any, clock: str = "episode", **_: Any) -> None:
    is_constant = all(isinstance(one, float) for one in np.atleast_1d(seconds).tolist())
    if clock == "episode" and s.max_steps is not None and is_constant:
        shortest = np.min(seconds)
        if round(shortest / s.dt) >= s.max_steps:
            warnings.warn(
                f"{s.path} never fires: its interval, {shortest:g} s, is not shorter than an "
                f"episode, {s.max_steps * s.dt:g} s. Shorten it, or give every(...) clock='env'.",
                stacklevel=2,
            )


@term(
    when="step",
    persistent=lambda arguments: arguments["clock"] != "episode",
    check=_warn_if_never_fires,
)
def every(
    s: View,
    carry: Any,
    event: Patch,
    seconds: Floats,
    clock: Literal["episode", "env", "shared"] = "episode",
) -> tuple[Patch, Any]:
    """Runs an event at fixed or random intervals.

    Args:
        event: An event term.
        seconds: The interval, in s: one number, or a range `[shortest, longest]` to sample from
            each time.
        clock: With "episode", the timer restarts with each episode. With "env", it continues across
            episodes. With "shared", all envs have the same timer, and so get the event together.
    """
    now = s.steps.astype(jnp.uint32) if clock == "episode" else s.total_steps
    last = now if carry is None else carry
    # On the shared clock, the sample depends only on the last deadline, which is equal in all envs.
    key = rng.fold(s.shared_key, last) if clock == "shared" else s.key
    interval = sample_steps(s, key, seconds).astype(jnp.uint32)
    deadline = (last if clock == "shared" else now) + interval
    if carry is None:
        return _require_patch(event).where(False), deadline
    return _require_patch(event).where(now >= carry), jnp.where(now >= carry, deadline, carry)


@term(when="reset")
def reset_root(
    s: View,
    body: Pattern,
    *,
    pos: Bounds = _ZERO,
    euler: Bounds = _ZERO,
    linvel: Bounds = _ZERO,
    angvel: Bounds = _ZERO,
) -> Patch:
    """Adds random offsets to the start pose and velocity of free bodies.

    On a terrain, a body is also raised or lowered, so that it keeps its clearance over the ground.

    Args:
        body: The free bodies. Each gets its own sample.
        pos: Bounds on the offset along the world's axes, in m.
        euler: Bounds on an added roll, pitch and yaw, about the world's x, y and z axes, in rad.
        linvel: Bounds on the added linear velocity, in m/s, in the world frame.
        angvel: Bounds on the added angular velocity, in rad/s, in the world frame.
    """
    root = s.bodies(body)
    fractions = rng.uniform(s.key, (4, len(root), 3))
    shift, angles, linear, angular = map(interpolate, (pos, euler, linvel, angvel), fractions)
    xpos, xquat = root.xpos + shift, rotations.multiply(rotations.from_euler(angles), root.xquat)
    return root.set(
        xpos=following_the_ground(s, root, xpos, xquat),
        xquat=xquat,
        linvel_world=root.linvel_world + linear,
        angvel_world=root.angvel_world + angular,
    )


@term(when="reset")
def reset_joints(
    s: View,
    joints: Pattern = ".*",
    *,
    pos: Bounds = _ZERO,
    vel: Bounds = _ZERO,
    scale: Bounds = (1.0, 1.0),
) -> Patch:
    """Randomises the joints' start state: `qpos * scale + pos`, and `qvel + vel`.

    The positions are clipped to the joints' ranges. Coupled joints follow.

    Args:
        joints: The hinges and slides. Each gets its own sample.
        pos: Bounds on the added position, in rad or m.
        vel: Bounds on the added velocity, in rad/s or m/s.
        scale: Bounds on the factor on the start position.
    """
    chosen = s.joints(joints).scalar()
    shift, speed, factor = map(interpolate, (pos, vel, scale), rng.uniform(s.key, (3, len(chosen))))
    qpos = jnp.clip(chosen.qpos * factor + shift, *chosen.limits)
    return chosen.set(qpos=qpos, qvel=chosen.qvel + speed)


@term(when="reset")
def reset_in_ring(s: View, joints: Pattern, pos: Bounds, distance: Range) -> Patch:
    """Samples joint positions uniformly from a box, rejecting those whose norm is out of range.

    With two slides, it places a goal in a disc, or an object clear of its goal. It takes the first
    of 32 samples that is in range, or else the one that is nearest to being so.

    Args:
        joints: The hinges and slides, which are the point's coordinates.
        pos: Bounds on the positions, in rad or m.
        distance: The range `[least, most]` of the point's norm.
    """
    chosen = s.joints(joints).scalar()
    points = sample(s.key, pos, (_TRIES, len(chosen)))
    norms = jnp.linalg.norm(points, axis=1)
    return chosen.set(qpos=points[jnp.argmin(abs(norms - jnp.clip(norms, *distance)))])


@term(when="reset")
def perturb(
    s: View,
    field: Literal["qpos", "qvel", "act"],
    by: Bounds,
    *,
    distribution: Distribution = "uniform",
) -> Patch:
    """Adds noise to every entry of a state field, quaternions included, as Gymnasium's resets do.

    Args:
        field: "qpos", "qvel" or "act".
        by: Bounds on the noise, in the field's units.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
    """
    value = getattr(s.data, field)
    return Patch(**{field: value + sample(s.key, by, value.shape, distribution)})


@term
def push(s: View, name: str, velocity: Bounds, *, angvel: Bounds | None = None) -> Patch:
    """Pushes a free body or some joints, by adding a random velocity. Wrap it in `every`.

    Args:
        name: A free body or its free joint, or a pattern of other joints.
        velocity: Bounds on the added velocity: for a free body in m/s, in the world frame; for
            joints in rad/s or m/s.
        angvel: Bounds on the added angular velocity of a free body, in rad/s, in the world frame.
    """
    model = s.mj_model
    free = np.flatnonzero(model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE))
    owners = {model.body(body).name: body for body in model.jnt_bodyid[free]}
    owners |= {model.joint(joint).name: model.jnt_bodyid[joint] for joint in free}
    if name not in owners:
        if name in set(names_of(model, "body")) - set(names_of(model, "joint")):
            raise InputError(
                f"The body {name!r} has no free joint. Name a joint or a free body. "
                + suggest(name, [*owners, *names_of(model, "joint")])
            )
        if angvel is not None:
            raise InputError(f"angvel is for a free body, and {name!r} is not one. Leave it out.")
        joints = s.joints(name)
        return joints.set(qvel=joints.qvel + sample(s.key, velocity, joints.qvel.shape))
    root, fractions = s.select("body", np.array([owners[name]])), rng.uniform(s.key, (2, 3))
    spin = {}
    if angvel is not None:
        spin["angvel_world"] = root.angvel_world + interpolate(angvel, fractions[1])
    return root.set(linvel_world=root.linvel_world + interpolate(velocity, fractions[0]), **spin)


@term(when="reset")
def apply_wrench(
    s: View, bodies: Pattern, *, force: Bounds = _ZERO, torque: Bounds = _ZERO
) -> Patch:
    """Applies a random external force and torque to bodies, until it is changed or the env resets.

    Args:
        bodies: The bodies, each of which gets its own sample, applied at its centre of mass.
        force: Bounds on the force, in N, in the world frame.
        torque: Bounds on the torque, in N m, in the world frame.
    """
    chosen = s.bodies(bodies)
    return chosen.set(xfrc_applied=_sample_wrench(s.key, len(chosen), force, torque))


@term(check=_warn_if_never_fires)
def impulse(
    s: View,
    carry: Any,
    bodies: Pattern,
    seconds: Floats,
    duration: Floats,
    *,
    force: Bounds = _ZERO,
    torque: Bounds = _ZERO,
) -> tuple[Patch, Any]:
    """Applies a random external force and torque in bursts, with pauses between them.

    An episode begins with a pause. The force and the torque are sampled once for each burst.

    Args:
        bodies: The bodies, each of which gets its own sample, applied at its centre of mass.
        seconds: The length of a pause, in s: one number, or a range `[shortest, longest]` to sample
            from each time.
        duration: The length of a burst, in the same form.
        force: Bounds on the force, in N, in the world frame.
        torque: Bounds on the torque, in N m, in the world frame.
    """
    chosen, keys = s.bodies(bodies), rng.split_own_key(s.key, 3)
    pause, burst = sample_steps(s, keys[0], seconds), sample_steps(s, keys[1], duration)
    steps_left, pushing = (pause + 1, jnp.array(False)) if carry is None else carry
    switches = steps_left <= 1
    pushing ^= switches
    wrench = jnp.where(pushing, _sample_wrench(keys[2], len(chosen), force, torque), 0)
    steps_left = jnp.where(switches, jnp.where(pushing, burst, pause), steps_left - 1)
    return chosen.set(xfrc_applied=wrench).where(switches), (steps_left, pushing)


@term
def move_mocap(
    s: View, body: str, pos: jax.Array | None = None, quat: jax.Array | None = None
) -> Patch:
    """Moves a mocap body to a position, an orientation or a pose.

    To show a command, wrap it in `at_observation`. Otherwise it runs before the commands, so the
    body follows one step late, and not at a reset.

    Args:
        body: The mocap body.
        pos: A term that gives a `[3]` position in m, or a `[7]` pose, in the world frame.
        quat: A term that gives a quaternion `[w, x, y, z]`, which overrides that of a pose.
    """
    if pos is None and quat is None:
        raise InputError("Give pos, quat or both.")
    new = {}
    if pos is not None:
        pos = jnp.ravel(pos)
        if len(pos) not in (3, 7):
            raise InputError(f"pos has {len(pos)} numbers. Give 3, or 7 for a pose.")
        new["mocap_pos"], quat = pos[:3], pos[3:] if quat is None and len(pos) == 7 else quat
    if quat is not None:
        if jnp.size(quat) != 4:
            raise InputError(f"quat has {jnp.size(quat)} numbers. Give 4: w, x, y and z.")
        new["mocap_quat"] = rotations.normalize(jnp.ravel(quat))
    return s.bodies(body).one().set(**new)


def _sample_wrench(key: jax.Array, bodies: int, force: Bounds, torque: Bounds) -> jax.Array:
    return jnp.hstack(list(map(interpolate, (force, torque), rng.uniform(key, (2, bodies, 3)))))


def _require_patch(event: Any) -> Patch:
    if not isinstance(event, Patch):
        raise InputError(
            f"The inner event returned {type(event).__name__}. Give a term that returns a Patch."
        )
    return event
