"""Gives each env its own model. A draw starts from the compiled value, so it never accumulates.

These run at every reset unless wrapped in `at_startup` or `every`. Derived constants follow.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.errors import InputError, listing
from mjxroll.physics import model_fields
from mjxroll.task.names import KIND_BY_PREFIX, Pattern
from mjxroll.task.patch import Patch
from mjxroll.task.selections import Selection
from mjxroll.task.term import Term, term
from mjxroll.task.view import View
from mjxroll.terms.kinds import Bounds, Distribution, draw

_KINDS = {**KIND_BY_PREFIX, "dof_": "joint", "qpos": "joint"}
_LEAST_MASS_SHARE = 1e-3


def check_bounds(s: View, distribution: str = "uniform", **arguments: Any) -> None:
    for name in ("set", "scale", "add", "kp", "kv", "rgb"):
        bounds = arguments.get(name)
        if bounds is None or distribution == "gaussian" or not _is_written_out(bounds):
            continue
        if np.any(np.greater(*bounds)):
            raise InputError(f"{name} is {list(bounds)}. Give the low bound first.")
        if distribution == "log_uniform" and np.min(bounds[0]) <= 0:
            raise InputError(f"{name} is {list(bounds)}, and log_uniform needs bounds above 0.")


def _check_friction(s: View, geoms: Pattern, **arguments: Any) -> None:
    """Warns of geoms whose friction MuJoCo would use in place of a drawn one."""
    check_bounds(s, **arguments)
    model, chosen = s.mj_model, s.geoms(geoms)
    lowest = model.geom_friction[chosen.ids, 0]
    for name, change in (("set", lambda _, x: x), ("scale", np.multiply), ("add", np.add)):
        if (bounds := arguments[name]) is not None and _is_written_out(bounds):
            lowest = change(lowest, np.min(bounds[0]))
    mine, priority = chosen.ids[:, None], model.geom_priority
    meet = (model.geom_contype[mine] & model.geom_conaffinity) > 0
    meet |= (model.geom_conaffinity[mine] & model.geom_contype) > 0
    meet &= model.body_weldid[model.geom_bodyid[mine]] != model.body_weldid[model.geom_bodyid]
    wins = model.geom_friction[:, 0] > np.reshape(lowest, (-1, 1))
    wins = (
        wins
        & (priority == priority[mine])
        & (model.opt.fricmix == int(mujoco.mjtFricMix.mjFRICMIX_MAX))
    )
    masking = np.setdiff1d(np.nonzero(meet & (wins | (priority > priority[mine])))[1], chosen.ids)
    if masking.size:
        warnings.warn(
            f"{s.path}: the friction of {listing(s.select('geom', masking).names)} will hide the "
            "drawn one, since MuJoCo takes the larger of two, or that of the higher priority. Give "
            "the randomised geoms a higher priority, or randomise both.",
            stacklevel=2,
        )
    paired = np.isin(chosen.ids, [model.pair_geom1, model.pair_geom2])
    if paired.any():
        warnings.warn(
            f"{s.path}: an explicit contact pair will hide the friction drawn for "
            f"{listing(np.array(chosen.names)[paired].tolist())}. Randomise pair_friction instead.",
            stacklevel=2,
        )


def _check_any(s: View, field: str, names: Any, columns: Any, **arguments: Any) -> None:
    if field == "geom_friction" and (columns is None or 0 in columns):
        _check_friction(s, names or ".*", **arguments)
    else:
        check_bounds(s, **arguments)


@term(when="reset", check=_check_any)
def randomize(
    s: View,
    field: str,
    names: Pattern | None = None,
    *,
    set: Bounds | None = None,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
    columns: Sequence[int] | None = None,
) -> Patch:
    """Draws any float model `field`, such as "dof_frictionloss" or "opt.wind", for some `names`.

    Give one of `set`, `scale` and `add`, as `[low, high]`, or for "gaussian" `[mean, std]`. With
    `shared`, all the elements get one draw. `columns` picks entries of each element's row.
    """
    model_fields.check_exists(s.mj_model, field)
    how = _Draw(s.key, set, scale, add, distribution, shared)
    prefix = next((prefix for prefix in _KINDS if field.startswith(prefix)), None)
    if prefix is not None:
        chosen = s.select(_KINDS[prefix], ".*" if names is None else names)
        name = field if prefix == "qpos" else field.removeprefix(prefix)
        return how.of(chosen, name, columns)
    if names is not None:
        raise InputError(f"{field} belongs to no named element. Leave names out.")
    holders = (s.model.opt, s.nominal.opt) if field.startswith("opt.") else (s.model, s.nominal)
    now, nominal = (
        jnp.asarray(getattr(holder, field.removeprefix("opt.")))[None] for holder in holders
    )
    return Patch(**{field: how.values(now, nominal, columns)[0]})


@term(when="reset", check=_check_friction)
def randomize_friction(
    s: View,
    geoms: Pattern,
    *,
    set: Bounds | None = None,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """The coefficient of sliding friction. It warns if another geom's would hide it."""
    return _Draw(s.key, set, scale, add, distribution, shared).of(s.geoms(geoms), "friction", [0])


@term(when="reset", check=check_bounds)
def randomize_mass(
    s: View,
    bodies: Pattern,
    *,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    set: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """Mass, in kg, which stays above zero, with inertia in proportion."""
    chosen = s.bodies(bodies)
    nominal = chosen.nominal("mass")
    mass = _Draw(s.key, set, scale, add, distribution, shared).values(nominal, nominal, None)
    mass = jnp.maximum(mass, _LEAST_MASS_SHARE * nominal)
    ratio = mass / jnp.where(nominal > 0, nominal, 1)
    return chosen.set(mass=mass, inertia=chosen.nominal("inertia") * ratio[:, None])


@term(when="reset", check=check_bounds)
def randomize_com(s: View, bodies: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """The centre of mass, shifted along the body's axes, in metres."""
    return _Draw(s.key, add=add, shared=shared).of(s.bodies(bodies), "ipos")


@term(when="reset", check=check_bounds)
def randomize_armature(
    s: View,
    joints: Pattern = ".*",
    *,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    set: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """The joints' rotor inertia, in kg m², or kg for a slide."""
    return _Draw(s.key, set, scale, add, distribution, shared).of(s.joints(joints), "armature")


@term(when="reset", check=check_bounds)
def randomize_damping(
    s: View,
    joints: Pattern = ".*",
    *,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    set: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
) -> Patch:
    """The joints' damping, in N m s/rad, or N s/m for a slide."""
    return _Draw(s.key, set, scale, add, distribution, shared).of(s.joints(joints), "damping")


@term(when="reset", check=check_bounds)
def randomize_size(s: View, geoms: Pattern, scale: Bounds, *, shared: bool = False) -> Patch:
    """One factor on all of each geom's dimensions. Its mass stays as it is."""
    chosen = s.geoms(geoms)
    factor = draw(s.key, scale, (1 if shared else len(chosen), 1))
    return chosen.set(size=chosen.nominal("size") * factor)


@term(when="reset", check=check_bounds)
def randomize_color(
    s: View, geoms: Pattern, *, rgb: Bounds = (0.0, 1.0), shared: bool = False
) -> Patch:
    """The geoms' colour, which replaces their material's. Only pictures change."""
    return _Draw(s.key, set=rgb, shared=shared).of(s.geoms(geoms), "rgba", [0, 1, 2])


@term(when="reset", check=check_bounds)
def randomize_gravity(s: View, add: Bounds, *, distribution: Distribution = "uniform") -> Patch:
    """Gravity, shifted along the world's axes, in m/s²."""
    return Patch(**{"opt.gravity": s.nominal.opt.gravity + draw(s.key, add, (3,), distribution)})


@term(when="reset", check=check_bounds)
def randomize_encoder_bias(s: View, joints: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """An offset, in rad or m, in what `joint_pos` reads, and so in where position targets lead."""
    return _Draw(s.key, add=add, shared=shared).of(s.joints(joints).scalar(), "encoder_bias")


class _Draw:
    """One way of drawing new values from nominal ones."""

    def __init__(
        self,
        key: jax.Array,
        set: Bounds | None = None,
        scale: Bounds | None = None,
        add: Bounds | None = None,
        distribution: Distribution = "uniform",
        shared: bool = False,
    ) -> None:
        ways = ((set, lambda _, drawn: drawn), (scale, jnp.multiply), (add, jnp.add))
        given = [(bounds, change) for bounds, change in ways if bounds is not None]
        if len(given) != 1:
            raise InputError("Give exactly one of set, scale and add, as [low, high].")
        ((self._bounds, self._change),) = given
        self._key, self._distribution, self._shared = key, distribution, shared

    def of(self, chosen: Selection, name: str, columns: Sequence[int] | None = None) -> Patch:
        return chosen.set(
            **{name: self.values(getattr(chosen, name), chosen.nominal(name), columns)}
        )

    def values(self, now: Any, nominal: Any, columns: Sequence[int] | None) -> jax.Array:
        """`[element, ...]`; outside `columns`, the values stay as they are `now`."""
        now, nominal = jnp.asarray(now, float), jnp.asarray(nominal, float)
        if columns is not None:
            width = nominal.shape[1] if nominal.ndim == 2 else 0
            if not all(0 <= column < width for column in columns):
                raise InputError(f"columns is {list(columns)}, and the field has {width} of them.")
            nominal = nominal[:, np.array(columns)]
        shape = (1, *nominal.shape[1:]) if self._shared else nominal.shape
        drawn = self._change(nominal, draw(self._key, self._bounds, shape, self._distribution))
        drawn = jnp.broadcast_to(drawn, nominal.shape)
        return drawn if columns is None else now.at[:, np.array(columns)].set(drawn)


def _is_written_out(bounds: Any) -> bool:
    return not any(isinstance(leaf, Term) for leaf in jax.tree.leaves(bounds))
