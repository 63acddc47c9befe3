"""Chooses the sizes of Warp's contact and constraint buffers, which cannot grow as it runs."""

import mujoco
import numpy as np

from mjxroll.physics import data_fields
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.physics.warp.numerics import PREFIX, stored
from mjxroll.support.errors import InputError

LIMITS = {"nconmax": 100_000, "njmax": 100_000, "naccdmax": 100_000_000}
"""Name -> its highest value: contacts per env, averaged over the batch; constraint rows in any one
env; and contacts from the general convex collider, in the whole batch."""

_LEAST_CONTACTS, _CONTACTS_PER_DOF = 32, 2
_ROUND_TO = 16  # Warp builds kernels for each size, so similar models should share one.


def checked(name: str, limit: int) -> int:
    """Returns `limit`, after checking that it is in range."""
    if not 1 <= limit <= LIMITS[name]:
        raise InputError(f"{limit} is out of range. Give a whole number from 1 to {LIMITS[name]}.")
    return limit


def problems(model: mujoco.MjModel) -> list[str]:
    """What is wrong with the limits that the model carries."""
    return [
        f"The numeric '{PREFIX}{name}' is {value:g}. Give a whole number from 1 to {most}."
        for name, most in LIMITS.items()
        if (value := stored(model, name)) is not None
        and not (1 <= value <= most and value.is_integer())
    ]


def convex_contacts(model: mujoco.MjModel, all_contacts: int) -> int:
    """`naccdmax` for a batch that has room for `all_contacts`, which it cannot exceed."""
    return min(int(stored(model, "naccdmax") or all_contacts), all_contacts)


def choose(model: mujoco.MjModel) -> tuple[int, int]:
    """`nconmax` and `njmax`: those that the model carries, else a generous guess."""
    likely = _rounded(_likely_contacts(model))
    contacts = int(stored(model, "nconmax") or likely)
    condim = max(map(int, (1, *model.geom_condim, *model.pair_dim, *model.flex_condim)))
    is_pyramidal = model.opt.cone == int(mujoco.mjtCone.mjCONE_PYRAMIDAL)
    rows_each = max(1, 2 * (condim - 1)) if is_pyramidal else condim
    # At most: friction and both limits on every joint and tendon, and every equality a weld.
    others = 3 * (model.nv + model.ntendon) + 6 * model.neq + model.nflexedge + model.ncap
    # A low average says little about the most in one env.
    rows = _rounded(others + rows_each * max(contacts, likely))
    return contacts, int(stored(model, "njmax") or (rows if _needs_the_solver(model) else 0))


def _needs_the_solver(model: mujoco.MjModel) -> bool:
    """Given no rows, Warp neither builds nor launches its solver's kernels."""
    is_off = model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_CONSTRAINT)
    # The discrete integrator is part of the solver.
    return not is_off or model.opt.integrator == int(mujoco.mjtIntegrator.mjINT_DISCRETE)


def _likely_contacts(model: mujoco.MjModel) -> int:
    data = mujoco.MjData(model)
    for name, value in data_fields.start_state(model).items():
        setattr(data, name, value.astype(np.asarray(getattr(data, name)).dtype))
    with quiet:
        mujoco.mj_fwdPosition(model, data)
    collide = model.geom_contype.any() or model.npair or model.nflex or model.nsensor
    # A height field gives a contact for each of its cells that a geom touches.
    roughness = 3 if model.nhfield else 1
    likely = roughness * max(_LEAST_CONTACTS, _CONTACTS_PER_DOF * model.nv) + model.nflexvert
    return max(likely, 2 * data.ncon) if collide else 1


def _rounded(count: int) -> int:
    return -(-count // _ROUND_TO) * _ROUND_TO
