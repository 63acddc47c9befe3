"""Gives each env its own model. A draw starts from the compiled value, so it never accumulates.

These run at every reset unless wrapped in `at_startup` or `every`. Derived constants follow.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mjxroll.physics import field_values, model_fields
from mjxroll.scene.names import KIND_BY_PREFIX, Pattern, flex_names, match
from mjxroll.support.errors import InputError
from mjxroll.task.patch import Patch, Write, patch_of
from mjxroll.task.term import term
from mjxroll.terms.helpers.argument_types import Bounds, Distribution
from mjxroll.terms.helpers.sampling import sample
from mjxroll.terms.randomization.checks import check_bounds, check_friction, check_values
from mjxroll.view.selections import Selection
from mjxroll.view.view import View

_KINDS = {**KIND_BY_PREFIX, "dof_": "joint", "qpos": "joint"}


def _check_randomize(s: View, field: str, names: Any, columns: Any, **arguments: Any) -> None:
    if field == "geom_friction" and (columns is None or 0 in columns):
        check_friction(s, names or ".*", **arguments)
    else:
        check_bounds(s, **arguments)
    check_values(s, field, _field_rows(s, field, names), columns, arguments)


@term(when="reset", check=_check_randomize)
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
    Quaternions and axes are normalised, and masses, damping and the like do not go negative.
    """
    model_fields.check_per_env(s.mj_model, field, rows=())
    sampler = _Sampler(s.key, set, scale, add, distribution, shared)
    rows = _field_rows(s, field, names)
    holders = (s.model.opt, s.nominal.opt) if field.startswith("opt.") else (s.model, s.nominal)
    current, nominal = (jnp.asarray(getattr(x, field.removeprefix("opt.")), float) for x in holders)
    if names is not None or _element_kind(field) is not None:
        values = sampler.consistent_values(field, current[rows], nominal[rows], columns)
        values = values.reshape(rows.size, *nominal.shape[1:])
        return patch_of(Write(field, tuple(rows.ravel().tolist()), values))
    if nominal.ndim == 2 or (columns is None and not field.startswith("opt.")):
        return Patch(**{field: sampler.consistent_values(field, current, nominal, columns)})
    # An option, or a list of numbers, is one element whose entries are its columns.
    return Patch(**{field: sampler.values(current[None], nominal[None], columns)[0]})


@term(when="reset", check=check_friction)
def randomize_friction(
    s: View,
    geoms: Pattern,
    *,
    set: Bounds | None = None,
    scale: Bounds | None = None,
    add: Bounds | None = None,
    distribution: Distribution = "uniform",
    shared: bool = False,
    pairs: bool = False,
) -> Patch:
    """The coefficient of sliding friction. It warns if another geom's would hide it.

    An explicit contact pair has its own friction. With `pairs`, each pair that one of the `geoms`
    is in gets that geom's draw too, the same in both tangent directions.
    """
    sampler, chosen = _Sampler(s.key, set, scale, add, distribution, shared), s.geoms(geoms)
    patch = sampler.patch(chosen, "friction", [0])
    if not pairs:
        return patch
    model = s.mj_model
    members = (chosen.ids == model.pair_geom1[:, None]) | (chosen.ids == model.pair_geom2[:, None])
    if not (ids := np.flatnonzero(members.any(axis=1))).size:
        return patch
    paired = s.select("pair", ids)
    sampled = sampler.sample((len(chosen), 1))[members[ids].argmax(axis=1)]
    sliding = sampler.operation(paired.nominal("friction")[:, :2], sampled)
    return patch | paired.set(friction=jnp.asarray(paired.friction).at[:, :2].set(sliding))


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
    mass = _Sampler(s.key, set, scale, add, distribution, shared).values(nominal, nominal, None)
    mass = jnp.maximum(mass, field_values.LEAST_FRACTION * nominal)
    ratio = mass / jnp.where(nominal > 0, nominal, 1)
    return chosen.set(mass=mass, inertia=chosen.nominal("inertia") * ratio[:, None])


@term(when="reset", check=check_bounds)
def randomize_com(s: View, bodies: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """The centre of mass, shifted along the body's axes, in metres."""
    return _Sampler(s.key, add=add, shared=shared).patch(s.bodies(bodies), "ipos")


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
    return _Sampler(s.key, set, scale, add, distribution, shared).patch(
        s.joints(joints), "armature"
    )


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
    return _Sampler(s.key, set, scale, add, distribution, shared).patch(s.joints(joints), "damping")


@term(when="reset", check=check_bounds)
def randomize_size(s: View, geoms: Pattern, scale: Bounds, *, shared: bool = False) -> Patch:
    """One factor on all of each geom's dimensions. Its mass stays as it is."""
    chosen = s.geoms(geoms)
    factor = sample(s.key, scale, (1 if shared else len(chosen), 1))
    return chosen.set(size=chosen.nominal("size") * factor)


@term(when="reset", check=check_bounds)
def randomize_color(
    s: View, geoms: Pattern, *, rgb: Bounds = (0.0, 1.0), shared: bool = False
) -> Patch:
    """The geoms' colour, which replaces their material's. Only pictures change."""
    return _Sampler(s.key, set=rgb, shared=shared).patch(s.geoms(geoms), "rgba", [0, 1, 2])


@term(when="reset", check=check_bounds)
def randomize_gravity(s: View, add: Bounds, *, distribution: Distribution = "uniform") -> Patch:
    """Gravity, shifted along the world's axes, in m/s²."""
    return Patch(**{"opt.gravity": s.nominal.opt.gravity + sample(s.key, add, (3,), distribution)})


@term(when="reset", check=check_bounds)
def randomize_encoder_bias(s: View, joints: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """An offset, in rad or m, in what `joint_pos` reads, and so in where position targets lead."""
    return _Sampler(s.key, add=add, shared=shared).patch(s.joints(joints).scalar(), "encoder_bias")


class _Sampler:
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
        operations = ((set, lambda _, sampled: sampled), (scale, jnp.multiply), (add, jnp.add))
        given = [(bounds, operation) for bounds, operation in operations if bounds is not None]
        if len(given) != 1:
            raise InputError("Give exactly one of set, scale and add, as [low, high].")
        ((self._bounds, self.operation),) = given
        self._key, self._distribution, self._shared = key, distribution, shared

    def patch(self, chosen: Selection, name: str, columns: Sequence[int] | None = None) -> Patch:
        return chosen.set(
            **{name: self.values(getattr(chosen, name), chosen.nominal(name), columns)}
        )

    def consistent_values(
        self, field: str, current: jax.Array, nominal: jax.Array, columns: Sequence[int] | None
    ) -> jax.Array:
        """`values`, for a field whose columns may depend on each other."""
        values = self.values(current, nominal, columns)
        if columns is None or len({*columns}) == nominal.shape[-1]:
            return field_values.consistent_rows(field, values)
        is_quaternion = field.startswith("qpos") and nominal.shape[-1] in (4, 7)
        if field not in field_values.UNIT_ROWS and not is_quaternion:
            return values
        # Normalising shrank the other columns last time, which would accumulate.
        kept = np.setdiff1d(np.arange(nominal.shape[-1])[-4:], columns)
        before, after = (
            jnp.linalg.norm(x[:, kept], axis=1, keepdims=True) for x in (nominal, current)
        )
        return values.at[:, kept].multiply(before / jnp.where(after > 0, after, 1))

    def values(self, current: Any, nominal: Any, columns: Sequence[int] | None) -> jax.Array:
        """`[element, ...]`; outside `columns`, the values stay as they are `current`."""
        current, nominal = jnp.asarray(current, float), jnp.asarray(nominal, float)
        if columns is not None:
            width = nominal.shape[-1] if nominal.ndim > 1 else 0
            if not width:
                raise InputError("The field has one number for each element. Leave columns out.")
            if not len(columns) or not all(0 <= column < width for column in columns):
                raise InputError(f"columns is {list(columns)}, and the field has {width} of them.")
            nominal = nominal[..., np.array(columns)]
        new = self.operation(nominal, self.sample(nominal.shape))
        return new if columns is None else current.at[..., np.array(columns)].set(new)

    def sample(self, shape: tuple[int, ...]) -> jax.Array:
        """`[element, ...]` random numbers from the bounds, which `change` then applies."""
        distinct = (1, *shape[1:]) if self._shared else shape
        return jnp.broadcast_to(
            sample(self._key, self._bounds, distinct, self._distribution), shape
        )


def _element_kind(field: str) -> str | None:
    """The kind of named element that a field has rows for."""
    return next((kind for prefix, kind in _KINDS.items() if field.startswith(prefix)), None)


def _field_rows(s: View, field: str, names: Pattern | None) -> np.ndarray:
    """The rows of a field that belong to `names`; `[joint, width]` for free or ball joints."""
    if (kind := _element_kind(field)) is not None:
        return s.select(kind, ".*" if names is None else names)._rows(field)
    # flex_texcoord has a row for each vertex.
    if names is not None and field.startswith("flex_") and field != "flex_texcoord":
        return np.array(match(names, flex_names(s.mj_model), "flex"))
    if names is not None:
        raise InputError(f"{field} belongs to no named element. Leave names out.")
    return np.arange(len(np.atleast_1d(model_fields.nominal(s.mj_model, field))))
