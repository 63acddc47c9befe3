"""This event randomises the gains of the model's actuators and of motor models."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.ops import rng
from mjxroll.scene.actuator_types import Columns, ForceLaw
from mjxroll.scene.names import Pattern
from mjxroll.scene.transmissions import actuator_for
from mjxroll.support.errors import InputError, listing
from mjxroll.task.patch import Patch
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds, Distribution
from mjxroll.terms.helpers.sampling import sample
from mjxroll.terms.motor_models import motor_models
from mjxroll.terms.randomization.checks import check_bounds, is_constant
from mjxroll.view.targets import warn_once
from mjxroll.view.view import View

# Whether a motor model has a `kp` and a `kv`, by the quantity that it takes.
_GAINS_OF_MOTOR_MODELS = {
    "position": (True, True),
    "velocity": (False, True),
    "effort": (True, False),
}


def _check_gains(s: View, actuators: Pattern, **arguments: Any) -> None:
    """Rejects negative factors, and warns of factors and actuators that would be ignored."""
    check_bounds(s, **arguments)
    chosen, joints = s.actuators(actuators), _joints_under_motor_models(s)
    laws = [ForceLaw.of(s.mj_model, i) for i in chosen.ids]
    has_gain = np.array(
        [
            _GAINS_OF_MOTOR_MODELS[motor_models(s)[joints[i]]]
            if i in joints
            else [law.has_gain(columns) for columns in law.gain_columns()]
            for i, law in zip(chosen.ids, laws, strict=True)
        ]
    )
    described = np.array([f"{n} ({law.type})" for n, law in zip(chosen.names, laws, strict=True)])
    if (has_none := ~has_gain.any(axis=1)).any():
        warn_once(
            s,
            f"it leaves {listing(described[has_none].tolist())} unchanged, because they have "
            "no kp or kv. Leave them out, and use randomize('actuator_gainprm', ...) for them.",
        )
    for name, has_it in zip(("kp", "kv"), has_gain.T, strict=True):
        bounds = arguments[name]
        is_scheduled = not is_constant(bounds)
        if not is_scheduled and np.min(bounds[0]) < 0:
            raise InputError(
                f"{name} is {list(bounds)}, but a gain cannot be negative. Give factors, such as "
                "[0.8, 1.2]."
            )
        is_given = is_scheduled or any(value != 1 for value in jax.tree.leaves(bounds))
        if is_given and not has_it.any() and not has_none.all():
            fix = "Leave it out" + (", or use randomize_damping." if name == "kv" else ".")
            warn_once(s, f"{name} has no effect, as it is 0 or absent in each actuator. {fix}")


@term(when="reset", check=_check_gains)
def randomize_gains(
    s: View,
    actuators: Pattern = ".*",
    *,
    kp: Bounds = (1.0, 1.0),
    kv: Bounds = (1.0, 1.0),
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """Multiplies the stiffness and damping of servos, or of a `pd` controller, by random factors.

    For an actuator without feedback, such as a motor, a cylinder or a muscle, `kp` scales its
    strength. Force limits do not change. A factor is never negative, and the bounds `[1, 1]` leave
    a gain unchanged in any distribution.

    Args:
        actuators: The actuators to change. If a `pd` drives one, the gains of the `pd` change.
        kp: Bounds `[low, high]` on the factor on the stiffness.
        kv: Bounds `[low, high]` on the factor on the damping.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
    """
    chosen, keys = s.actuators(actuators), rng.split_own_key(s.key)
    shape = (1 if shared else len(chosen),)
    sampled = [
        _sample_factor(key, gain, shape, distribution)
        for key, gain in zip(keys, (kp, kv), strict=True)
    ]
    factors = jnp.broadcast_to(jnp.stack(sampled, axis=1), (len(chosen), 2))

    patch, joints = Patch(), _joints_under_motor_models(s)
    has_motor_model = np.isin(chosen.ids, list(joints))
    if has_motor_model.any():
        driven = s.select("joint", np.array([joints[i] for i in chosen.ids[has_motor_model]]))
        patch |= driven.set(gain_scale=factors[has_motor_model])
    if not has_motor_model.all():
        plain, factors = (
            s.select("actuator", chosen.ids[~has_motor_model]),
            factors[~has_motor_model],
        )
        columns = [ForceLaw.of(s.mj_model, i).gain_columns() for i in plain.ids]
        patch |= plain.set(
            gainprm=_scale_gain_columns(plain.nominal("gainprm"), "gain", columns, factors),
            biasprm=_scale_gain_columns(plain.nominal("biasprm"), "bias", columns, factors),
        )
    return patch


def _sample_factor(
    key: jax.Array, bounds: Bounds, shape: tuple[int, ...], distribution: Distribution
) -> jax.Array:
    # The default, [1, 1], must not be read as a mean of 1 and a standard deviation of 1.
    sampled = jnp.maximum(sample(key, bounds, shape, distribution), 0)
    return jnp.where((bounds[0] == 1) & (bounds[1] == 1), 1, sampled)


def _joints_under_motor_models(s: View) -> dict[int, int]:
    """Maps actuator id to joint id, for the actuators that a motor model drives."""
    motors = {joint: actuator_for(s.mj_model, joint, "effort") for joint in motor_models(s)}
    return {motor: joint for joint, motor in motors.items() if motor is not None}


def _scale_gain_columns(
    parameters: jax.Array, part: str, columns: Sequence[tuple[Columns, Columns]], factors: jax.Array
) -> jax.Array:
    """Scales the `kp` and `kv` columns of `[actuator, parameter]` by `[actuator, 2]` factors."""
    is_kp, is_kv = np.zeros((2, *parameters.shape), bool)
    for row, (kp, kv) in enumerate(columns):
        is_kp[row, list(getattr(kp, part))] = is_kv[row, list(getattr(kv, part))] = True
    return parameters * jnp.where(is_kp, factors[:, :1], jnp.where(is_kv, factors[:, 1:], 1))
