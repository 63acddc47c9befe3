"""Normalises values that are written into an env's model, as MuJoCo's compiler would."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

UNIT_ROWS = frozenset(
    {"body_quat", "body_iquat", "geom_quat", "site_quat", "cam_quat", "jnt_axis", "light_dir"}
)
"""The fields whose rows are quaternions or directions."""

MIN_FRACTION = 1e-3
"""The fraction of its compiled value that replaces a negative mass, inertia or size."""

POSITIVE = frozenset({"body_mass", "body_inertia", "geom_size", "site_size", "tendon_width"})
NON_NEGATIVE = frozenset({
    "dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness", "jnt_springyield",
    "tendon_armature", "tendon_damping", "tendon_frictionloss", "tendon_stiffness",
    "tendon_springyield", "geom_friction", "pair_friction", "flex_friction", "flex_adhesion",
    "flex_yield", "actuator_delay", "sensor_delay", "sensor_cutoff", "sensor_noise",
    "opt.density", "opt.viscosity", "opt.o_friction",
})  # fmt: skip

_ORDERED = frozenset({
    "jnt_range", "jnt_actfrcrange", "tendon_range", "tendon_actfrcrange", "tendon_lengthspring",
    "actuator_ctrlrange", "actuator_forcerange", "actuator_actrange", "actuator_lengthrange",
})  # fmt: skip
_OF_THE_WORLD = ("body_pos", "body_quat", "body_ipos", "body_iquat")
_FREE, _BALL = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_BALL)
# Field -> the type of dynamics -> the columns that give it an activation state when positive.
_STATE_SWITCHES = {
    "actuator_dynprm": {mujoco.mjtDyn.mjDYN_DCMOTOR: [0, 2, 5, 7], mujoco.mjtDyn.mjDYN_PID: [1]},
    "actuator_gainprm": {mujoco.mjtDyn.mjDYN_DCMOTOR: [5], mujoco.mjtDyn.mjDYN_PID: [0]},
}
# A value that is right to float32's rounding keeps its bits.
_ROUNDING = 1e-6


def as_compiled(
    model: mujoco.MjModel, field: str, value: jax.Array, nominal: jax.Array
) -> jax.Array:
    """A whole model field, with unit quaternions and axes, and no negative mass, damping and so on.

    An entry may be negative where its `nominal` value is, since the model's author meant that.
    """
    if field in POSITIVE | NON_NEGATIVE:
        least = MIN_FRACTION * nominal if field in POSITIVE else 0
        return jnp.where((value < 0) & (nominal >= 0), least, value)
    if (switches := state_switches(model, field)) is not None:
        # The layout of `act` is compiled in, so no state may appear or vanish.
        value = jnp.where(switches & ((value > 0) != (nominal > 0)), nominal, value)
    if field in UNIT_ROWS:
        value = _unit(value, nominal)
    if field in ("qpos0", "qpos_spring") and (entries := _quaternions(model, _FREE, _BALL)).size:
        value = value.at[entries].set(_unit(value[entries], nominal[entries]))
    if (fixed := _fixed_rows(model, field)).size:
        value = value.at[fixed].set(nominal[fixed])
    return value


def state_switches(model: mujoco.MjModel, field: str) -> np.ndarray | None:
    """A mask of the entries whose sign decides which states an actuator has; None for none."""
    if field not in _STATE_SWITCHES:
        return None
    mask = np.zeros(getattr(model, field).shape, bool)
    for dynamics, columns in _STATE_SWITCHES[field].items():
        mask[:, columns] |= (model.actuator_dyntype == int(dynamics))[:, None]
    return mask if mask.any() else None


def consistent_rows(field: str, rows: jax.Array) -> jax.Array:
    """Rows whose entries were sampled one by one, with ranges in order and possible inertias."""
    if field in _ORDERED:
        return jnp.where(rows[..., :1] > rows[..., 1:], rows[..., ::-1], rows)
    if field == "body_inertia":
        sizes = jnp.abs(rows)
        others = jnp.roll(sizes, 1, axis=-1) + jnp.roll(sizes, 2, axis=-1)
        return jnp.where(rows > others * (1 + _ROUNDING), others, rows)
    return rows


def _unit(rows: jax.Array, nominal: jax.Array) -> jax.Array:
    """A row of zeros has no direction, and takes the nominal one."""
    squared = jnp.sum(rows**2, axis=-1, keepdims=True)
    scaled = rows / jnp.sqrt(jnp.where(squared == 0, 1, squared))
    return jnp.where(squared == 0, nominal, jnp.where(abs(squared - 1) < _ROUNDING, rows, scaled))


def _quaternions(model: mujoco.MjModel, *kinds: int) -> np.ndarray:
    """`[joint, 4]`: where in `qpos` the joints of these kinds have their orientation."""
    starts = model.jnt_qposadr + 3 * (model.jnt_type == _FREE)
    return starts[np.isin(model.jnt_type, kinds), None] + np.arange(4)


def _fixed_rows(model: mujoco.MjModel, field: str) -> np.ndarray:
    """The rows that have one value in every compiled model. The back ends differ on any other."""
    if field in _OF_THE_WORLD:
        return np.zeros(1, int)
    if field == "jnt_pos":
        return np.flatnonzero(model.jnt_type == _FREE)
    return _quaternions(model, _BALL).ravel() if field == "qpos0" else np.zeros(0, int)
