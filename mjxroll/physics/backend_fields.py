"""Per-env model fields that MJX or Warp accept, and would then not simulate as C MuJoCo does.

Both decide what work a model needs from its compiled values, which each env's own then replace.
"""

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics import model_fields
from mjxroll.physics.interface import Plan
from mjxroll.physics.unsupported import named

_IGNORED_BY_MJX = (
    "jnt_stiffnesspoly", "dof_dampingpoly", "tendon_stiffnesspoly", "tendon_dampingpoly",
)  # fmt: skip
# Each kind of dry friction, and the impedance of its constraint.
_FRICTION_LOSS = {"dof_frictionloss": "dof_solimp", "tendon_frictionloss": "tendon_solimp_fri"}
_NO_FRICTION = 1e-12
_SKIPPED_IF_ZERO = {
    "mjx": tuple(_FRICTION_LOSS),
    "warp": (
        *_FRICTION_LOSS, "tendon_stiffness", "tendon_stiffnesspoly", "tendon_damping",
        "tendon_dampingpoly",
    ),
}  # fmt: skip
_MESH, _HFIELD = int(mujoco.mjtGeom.mjGEOM_MESH), int(mujoco.mjtGeom.mjGEOM_HFIELD)
_LEAVE_IT = "Do not randomise or patch that field."


def problems(backend: str, plan: Plan) -> list[str]:
    """The per-env fields that "mjx" or "warp" would take, and then ignore."""
    model, found = plan.model, []
    if backend == "mjx":
        found += [
            f"MJX would ignore each env's own {name!r}. {_LEAVE_IT}"
            for name in _IGNORED_BY_MJX
            if name in plan.model_fields
        ]
        types = model.geom_type[np.stack([model.pair_geom1, model.pair_geom2])]
        pairs = np.flatnonzero(np.isin(types, (_MESH, _HFIELD)).any(axis=0))
        if "pair_margin" in plan.model_fields and pairs.size:
            found.append(
                "MJX has no margin in contacts with meshes and height fields, so it would ignore "
                f"each env's own 'pair_margin' for the {named(model, 'pair', pairs)}. {_LEAVE_IT}"
            )
    elif "flexedge_invweight0" in plan.constants:
        found.append(
            "Warp cannot give each env its own 'flexedge_invweight0', which follows from the "
            "masses and armatures of a flex's bodies. Do not randomise or patch those."
        )
    return found


def cautions_on_mjx(plan: Plan) -> list[str]:
    """Returns warnings about per-env fields that are simulated correctly for some values only."""
    model = plan.model
    terrain = (model.geom_type == _HFIELD) & ((model.geom_contype | model.geom_conaffinity) > 0)
    if "geom_size" not in plan.model_fields or not terrain.any():
        return []
    return [
        f"MJX looks for contacts with the {named(model, 'geom', np.flatnonzero(terrain))}, a "
        "height field, only as far as each geom's compiled size reaches, so an env with a larger "
        "'geom_size' can miss some. Give the model, or its first variant, the largest size."
    ]


def make_room(backend: str, model: mujoco.MjModel, fields: Collection[str]) -> None:
    """Puts placeholders in `model`, so that the back end skips no work that `fields` can need."""
    for name in set(_SKIPPED_IF_ZERO[backend]).intersection(fields):
        model_fields.nominal(model, name)[:] = 1.0
    if backend != "warp":
        return
    if "sensor_delay" in fields:
        model.sensor_delay[model.sensor_history[:, 0] > 0] = model.opt.timestep
    if "body_mass" in fields:  # A massless body is left out of the fluid forces.
        model.body_mass[1:] = np.where(model.body_mass[1:] > 0, model.body_mass[1:], 1.0)
    for name in {"actuator_gainprm", "actuator_biasprm"}.intersection(fields):
        # The discrete integrator leaves out actuators with no term in length or velocity.
        velocity_terms = model_fields.nominal(model, name)[:, 2]
        velocity_terms[velocity_terms == 0] = 1.0


def free_frictionless(m: Any, fields: Collection[str]) -> Any:
    """Returns one env's model for MJX, with no friction loss left at exactly zero.

    MJX's solver treats such a row as an equality, and locks the joint or tendon. A negligible loss
    slips, and the minimum impedance keeps the row from slowing the solver while the joint is at
    rest.
    """
    for name, impedance in _FRICTION_LOSS.items():
        if name in fields:
            loss, solimp = getattr(m, name), getattr(m, impedance)
            is_unused = (loss <= 0)[:, None] & (np.arange(mujoco.mjNIMP) < 2)
            m = m.replace(**{
                name: jnp.where(loss <= 0, _NO_FRICTION, loss),
                impedance: jnp.where(is_unused, mujoco.mjMINIMP, solimp),
            })  # fmt: skip
    return m
