"""Domain randomisation gives each env its own model parameters.

These events run at every reset, unless `at_startup` or `every` wraps them. Each sample is applied
to the nominal value, which is the one in the compiled model, so changes never accumulate. The
constants that MuJoCo derives from a changed field are recomputed.

A term that takes `set`, `scale` and `add` needs exactly one of them, as bounds `[low, high]`. `set`
replaces the nominal value with the sample, `scale` multiplies it, and `add` adds to it.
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
    """Randomises any float field of the `MjModel`.

    Quaternions and axes are normalised afterwards. Masses, damping and similar fields are kept from
    becoming negative.

    Args:
        field: The field's name, such as "dof_frictionloss" or "opt.wind".
        names: The elements whose rows to change. By default, all rows; for a field of joints, those
            of all hinges and slides.
        set, scale, add: Bounds on the new value, a factor or an offset, in the field's units.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
        columns: The indices of the entries to change in each row. By default, all of them.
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
    """Randomises the coefficient of sliding friction of geoms.

    It warns if MuJoCo would use another geom's friction, or a contact pair's, instead.

    Args:
        geoms: The geoms to change.
        set, scale, add: Bounds on the new coefficient, a factor or an offset.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
        pairs: Whether to apply each geom's sample also to the explicit contact pairs that it is in,
            which have their own friction. Both tangent directions get the same sample.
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
    """Randomises the masses of bodies, and scales their inertias in proportion.

    A mass never falls below a thousandth of its nominal value.

    Args:
        bodies: The bodies to change.
        scale, add, set: Bounds on a factor, or on an offset or the new mass in kg.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
    """
    chosen = s.bodies(bodies)
    nominal = chosen.nominal("mass")
    mass = _Sampler(s.key, set, scale, add, distribution, shared).values(nominal, nominal, None)
    mass = jnp.maximum(mass, field_values.MIN_FRACTION * nominal)
    ratio = mass / jnp.where(nominal > 0, nominal, 1)
    return chosen.set(mass=mass, inertia=chosen.nominal("inertia") * ratio[:, None])


@term(when="reset", check=check_bounds)
def randomize_com(s: View, bodies: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """Shifts the centres of mass of bodies by a uniform random offset.

    Args:
        bodies: The bodies to change.
        add: Bounds on the offset along each body's own axes, in m.
        shared: Whether all the selected elements of an env get the same sample.
    """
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
    """Randomises the armature of joints, which is the rotor inertia reflected to the joint.

    Args:
        joints: The joints to change. By default, all hinges and slides.
        scale, add, set: Bounds on a factor, or on an offset or the new value in kg m² or kg.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
    """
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
    """Randomises the passive damping of joints.

    Args:
        joints: The joints to change. By default, all hinges and slides.
        scale, add, set: Bounds on a factor, or on an offset or the new value in N m s/rad or N s/m.
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
        shared: Whether all the selected elements of an env get the same sample.
    """
    return _Sampler(s.key, set, scale, add, distribution, shared).patch(s.joints(joints), "damping")


@term(when="reset", check=check_bounds)
def randomize_size(s: View, geoms: Pattern, scale: Bounds, *, shared: bool = False) -> Patch:
    """Scales all the dimensions of each geom by one uniform random factor. Masses do not change.

    Args:
        geoms: The spheres, capsules, ellipsoids, cylinders and boxes to change.
        scale: Bounds on the factor.
        shared: Whether all the selected elements of an env get the same sample.
    """
    chosen = s.geoms(geoms)
    factor = sample(s.key, scale, (1 if shared else len(chosen), 1))
    return chosen.set(size=chosen.nominal("size") * factor)


@term(when="reset", check=check_bounds)
def randomize_color(
    s: View, geoms: Pattern, *, rgb: Bounds = (0.0, 1.0), shared: bool = False
) -> Patch:
    """Gives geoms a uniform random colour, in place of their material's. It only affects rendering.

    Args:
        geoms: The geoms to change.
        rgb: Bounds on the red, green and blue channels, from 0 to 1.
        shared: Whether all the selected elements of an env get the same sample.
    """
    return _Sampler(s.key, set=rgb, shared=shared).patch(s.geoms(geoms), "rgba", [0, 1, 2])


@term(when="reset", check=check_bounds)
def randomize_gravity(s: View, add: Bounds, *, distribution: Distribution = "uniform") -> Patch:
    """Adds a random offset to the gravity vector.

    Args:
        add: Bounds on the offset along the world's axes, in m/s².
        distribution: "uniform", "log_uniform", or "gaussian", for which the bounds are instead the
            mean and the standard deviation.
    """
    return Patch(**{"opt.gravity": s.nominal.opt.gravity + sample(s.key, add, (3,), distribution)})


@term(when="reset", check=check_bounds)
def randomize_encoder_bias(s: View, joints: Pattern, add: Bounds, *, shared: bool = False) -> Patch:
    """Gives joint encoders a uniform random offset, to model calibration error.

    `joint_pos` reads the true position plus the offset. Position targets are in terms of that
    reading, so a joint is driven to its target minus the offset.

    Args:
        joints: The hinges and slides to change.
        add: Bounds on the offset, in rad or m.
        shared: Whether all the selected elements of an env get the same sample.
    """
    return _Sampler(s.key, add=add, shared=shared).patch(s.joints(joints).scalar(), "encoder_bias")


class _Sampler:
    """Samples new values of a field by setting, scaling or adding to its nominal values."""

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
        """Like `values`, for a field whose columns may depend on each other."""
        values = self.values(current, nominal, columns)
        if columns is None or len({*columns}) == nominal.shape[-1]:
            return field_values.consistent_rows(field, values)
        is_quaternion = field.startswith("qpos") and nominal.shape[-1] in (4, 7)
        if field not in field_values.UNIT_ROWS and not is_quaternion:
            return values
        # Undo the last normalisation's scaling of the other columns, or it would accumulate.
        kept = np.setdiff1d(np.arange(nominal.shape[-1])[-4:], columns)
        before, after = (
            jnp.linalg.norm(x[:, kept], axis=1, keepdims=True) for x in (nominal, current)
        )
        return values.at[:, kept].multiply(before / jnp.where(after > 0, after, 1))

    def values(self, current: Any, nominal: Any, columns: Sequence[int] | None) -> jax.Array:
        """Returns new `[element, ...]` values; outside `columns`, the `current` ones."""
        current, nominal = jnp.asarray(current, float), jnp.asarray(nominal, float)
        if columns is not None:
            width = nominal.shape[-1] if nominal.ndim > 1 else 0
            if not width:
                raise InputError("The field has one number for each element. Leave columns out.")
            if not len(columns) or not all(0 <= column < width for column in columns):
                raise InputError(
                    f"columns is {list(columns)}, but the field has {width} columns. Give indices "
                    f"from 0 to {width - 1}."
                )
            nominal = nominal[..., np.array(columns)]
        new = self.operation(nominal, self.sample(nominal.shape))
        return new if columns is None else current.at[..., np.array(columns)].set(new)

    def sample(self, shape: tuple[int, ...]) -> jax.Array:
        """Samples `[element, ...]` numbers from the bounds, for `operation` to apply."""
        distinct = (1, *shape[1:]) if self._shared else shape
        return jnp.broadcast_to(
            sample(self._key, self._bounds, distinct, self._distribution), shape
        )


def _element_kind(field: str) -> str | None:
    """Returns the kind of named element that a field has a row for, if any."""
    return next((kind for prefix, kind in _KINDS.items() if field.startswith(prefix)), None)


def _field_rows(s: View, field: str, names: Pattern | None) -> np.ndarray:
    """Returns a field's row indices for `names`; `[joint, width]` for free or ball joints."""
    if (kind := _element_kind(field)) is not None:
        return s.select(kind, ".*" if names is None else names)._rows(field)
    # flex_texcoord has a row for each vertex.
    if names is not None and field.startswith("flex_") and field != "flex_texcoord":
        return np.array(match(names, flex_names(s.mj_model), "flex"))
    if names is not None:
        raise InputError(f"{field} belongs to no named element. Leave names out.")
    return np.arange(len(np.atleast_1d(model_fields.nominal(s.mj_model, field))))
