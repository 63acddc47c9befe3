"""Checks of the randomisation terms' arguments, which run once when the `Env` is built."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import mujoco
import numpy as np

from mjxroll.physics import field_values, model_fields
from mjxroll.physics.unsupported import named
from mjxroll.scene.names import Pattern
from mjxroll.support.errors import InputError, listing
from mjxroll.task import field_warnings
from mjxroll.task.term import Term
from mjxroll.view.targets import warn_once
from mjxroll.view.view import View

_OPERATIONS: dict[str, Any] = {"set": lambda _, bound: bound, "scale": np.multiply, "add": np.add}
_BOUNDS = (
    "set", "scale", "add", "kp", "kv", "rgb", "pos", "euler", "fovy", "direction", "brightness",
    "tint", "ambient", "specular", "shininess", "emission",
)  # fmt: skip


def check_bounds(s: View, distribution: str = "uniform", **arguments: Any) -> None:
    """Rejects bounds in the wrong order, and log-uniform bounds that are not positive."""
    for name in _BOUNDS:
        bounds = arguments.get(name)
        if bounds is None or distribution == "gaussian" or not is_constant(bounds):
            continue
        if np.any(np.greater(*bounds)):
            raise InputError(f"{name} is {list(bounds)}. Give the low bound first.")
        if distribution == "log_uniform" and np.min(bounds[0]) <= 0:
            raise InputError(f"{name} is {list(bounds)}, but log_uniform needs bounds above 0.")


def check_friction(s: View, geoms: Pattern, pairs: bool = False, **arguments: Any) -> None:
    """Warns of geoms and contact pairs whose friction MuJoCo would use instead of the sample."""
    check_bounds(s, **arguments)
    model, chosen = s.mj_model, s.geoms(geoms)
    lowest = _at_bound(model.geom_friction[chosen.ids, 0], arguments, 0)
    mine, priority = chosen.ids[:, None], model.geom_priority
    can_collide = (model.geom_contype[mine] & model.geom_conaffinity) > 0
    can_collide |= (model.geom_conaffinity[mine] & model.geom_contype) > 0
    can_collide &= (
        model.body_weldid[model.geom_bodyid[mine]] != model.body_weldid[model.geom_bodyid]
    )
    paired = np.zeros((model.ngeom, model.ngeom), bool)
    paired[model.pair_geom1, model.pair_geom2] = paired[model.pair_geom2, model.pair_geom1] = True
    paired = paired[chosen.ids]
    wins = model.geom_friction[:, 0] > np.reshape(lowest, (-1, 1))
    wins = (
        wins
        & (priority == priority[mine])
        & (model.opt.fricmix == int(mujoco.mjtFricMix.mjFRICMIX_MAX))
    )
    overrides = can_collide & ~paired & (wins | (priority > priority[mine]))
    if (others := np.setdiff1d(np.nonzero(overrides)[1], chosen.ids)).size:
        warn_once(
            s,
            f"the friction of {listing(s.select('geom', others).names)} will override the "
            "randomised friction, since a contact takes the friction of the geom with the higher "
            "priority, or else the larger one. Give the randomised geoms a higher priority, or "
            "randomise both.",
        )
    if paired.any() and not pairs:
        warn_once(
            s,
            "an explicit contact pair will override the randomised friction of "
            f"{listing(np.array(chosen.names)[paired.any(axis=1)].tolist())}. Use "
            "randomize_friction with pairs=True, which sets their pair_friction too.",
        )


def check_values(
    s: View,
    field: str,
    rows: np.ndarray,
    columns: Sequence[int] | None,
    arguments: Mapping[str, Any],
) -> None:
    """Warns of samples that would have no effect, and rejects any that need an actuator state."""
    model = s.mj_model
    nominal = np.atleast_1d(model_fields.nominal(model, field))[rows.ravel()]
    is_sampled = np.ones(nominal.shape, bool)
    if columns is not None and nominal.ndim == 2:
        is_sampled[:] = np.isin(np.arange(nominal.shape[1]), columns)
    if not nominal.size:
        return
    if arguments.get("scale") is None:  # Scaling keeps zeros, so it cannot switch a feature on.
        _check_disabled_features(s, field, rows.ravel(), is_sampled & (nominal <= 0))
    is_gaussian = arguments.get("distribution") == "gaussian"
    highest = _at_bound(nominal, arguments, 0 if is_gaussian else 1)
    is_clipped = field in field_values.POSITIVE | field_values.NON_NEGATIVE
    if is_clipped and (is_sampled & (highest < 0) & (nominal >= 0)).any():
        warn_once(s, f"{field} cannot be negative, but these bounds make it negative. Raise them.")
    if field in ("actuator_delay", "sensor_delay"):
        kind = field.partition("_")[0]
        _check_delays(s, kind, rows, np.broadcast_to(highest, rows.shape))
    casts_rays = int(mujoco.mjtSensor.mjSENS_RANGEFINDER) in model.sensor_type
    if field in ("geom_rgba", "mat_rgba") and casts_rays:
        toggles = (_at_bound(nominal, arguments, 0) <= 0) & (highest <= 0)
        if (is_sampled & (toggles != (nominal == 0)))[:, 3].any():
            warn_once(
                s,
                "rays pass through geoms that are fully transparent in the compiled model, and "
                f"ignore an env's own {field}. Leave the alpha out, with columns=[0, 1, 2].",
            )


def _check_disabled_features(s: View, field: str, rows: np.ndarray, raised: np.ndarray) -> None:
    """`raised` marks the entries of `rows` that are randomised and nominally not positive."""
    model = s.mj_model
    message = field_warnings.switched_off(model, field, rows, only_if_all=False)
    if message and not field_warnings.switched_off(model, field, rows, only_if_all=True):
        warn_once(s, message)
    if field == "flex_yield" and not message and raised.any():
        warn_once(
            s, "flex_yield has no effect where it is 0 in the model. Leave those columns out."
        )
    if (switches := field_values.state_switches(model, field)) is not None:
        entries, columns = np.nonzero(switches[rows] & raised)
        if entries.size:
            raise InputError(
                f"Columns {sorted(set(columns.tolist()))} of {field} are zero for the "
                f"{named(model, 'actuator', rows[entries])}, and any other value needs an "
                "activation state that the model lacks. Give them values in the model, or leave "
                "those columns out."
            )


def _check_delays(s: View, kind: str, rows: np.ndarray, longest: np.ndarray) -> None:
    model = s.mj_model
    samples, period = getattr(model, f"{kind}_history")[rows, 0], model.opt.timestep
    if kind == "sensor":
        period = np.maximum(period, model.sensor_interval[rows, 0])
    needed = np.ceil(longest / period - 1e-6)
    if (short := (samples > 0) & (needed > samples)).any():
        warn_once(
            s,
            f"the history of the {named(model, kind, rows[short])} is too short for a delay of "
            f"{longest[short].max():g} s, which MuJoCo would shorten. Set nsample to at least "
            f"{needed[short].max():g}.",
        )


def _at_bound(nominal: np.ndarray, arguments: Mapping[str, Any], end: int) -> np.ndarray:
    """Returns the values at the low (0) or high (1) bound; `nominal` if a term gives the bounds."""
    for name, operation in _OPERATIONS.items():
        if (bounds := arguments.get(name)) is not None and is_constant(bounds):
            return np.asarray(operation(nominal, (np.min, np.max)[end](bounds[end])))
    return nominal


def is_constant(bounds: Any) -> bool:
    """Returns whether the bounds are plain numbers, with no term among them."""
    return not any(isinstance(leaf, Term) for leaf in jax.tree.leaves(bounds))
