"""Chooses the sizes of Warp's contact and constraint buffers, which cannot grow as it runs."""

from collections.abc import Mapping

import mujoco
import numpy as np

from mjxroll.physics import data_fields
from mjxroll.physics.mujoco_warnings import quiet
from mjxroll.support.errors import InputError

LIMITS = ("nconmax", "njmax")
"""Contacts per env, averaged over the batch, and constraint rows in any one env."""

_PREFIX = "warp_"
_MAX_LIMIT = 100_000
_LEAST_CONTACTS, _CONTACTS_PER_DOF = 32, 2
_ROUND_TO = 16  # Warp builds kernels for each size, so similar models should share one.


def checked(limit: int) -> int:
    """Returns `limit`, after checking that it is in range."""
    if not 1 <= limit <= _MAX_LIMIT:
        raise InputError(f"{limit} is out of range. Give a whole number from 1 to {_MAX_LIMIT}.")
    return limit


def store(source: mujoco.MjSpec | mujoco.MjModel, limits: Mapping[str, int]) -> None:
    """Writes `limits` into a model in place, as custom numerics, which only Warp's set-up reads."""
    for name, value in limits.items():
        if isinstance(source, mujoco.MjSpec):
            numeric = source.numeric(_PREFIX + name) or source.add_numeric(name=_PREFIX + name)
            numeric.data, numeric.size = [value], 1
        elif _stored(source, name) is not None:
            source.numeric(_PREFIX + name).data[0] = value
        else:
            raise InputError(
                f"{name} cannot be added to a compiled MjModel. Give the model as a path, XML text "
                f"or an MjSpec, or compile it with a custom numeric named '{_PREFIX}{name}'."
            )


def problems(model: mujoco.MjModel) -> list[str]:
    """What is wrong with the limits that the model carries."""
    return [
        f"The numeric '{_PREFIX}{name}' is {value:g}. Give a whole number from 1 to {_MAX_LIMIT}."
        for name in LIMITS
        if (value := _stored(model, name)) is not None
        and not (1 <= value <= _MAX_LIMIT and value.is_integer())
    ]


def choose(model: mujoco.MjModel) -> tuple[int, int]:
    """`nconmax` and `njmax`: those that the model carries, else a generous guess."""
    likely = _rounded(_likely_contacts(model))
    contacts = int(_stored(model, "nconmax") or likely)
    condim = max(map(int, (1, *model.geom_condim, *model.pair_dim, *model.flex_condim)))
    is_pyramidal = model.opt.cone == int(mujoco.mjtCone.mjCONE_PYRAMIDAL)
    rows_each = max(1, 2 * (condim - 1)) if is_pyramidal else condim
    # At most: friction and both limits on every joint and tendon, and every equality a weld.
    others = 3 * (model.nv + model.ntendon) + 6 * model.neq + model.nflexedge + model.ncap
    # A low average says little about the most in one env.
    rows = _rounded(others + rows_each * max(contacts, likely))
    return contacts, int(_stored(model, "njmax") or rows)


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


def _stored(model: mujoco.MjModel, name: str) -> float | None:
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, _PREFIX + name)
    return None if index < 0 else float(model.numeric(index).data[0])


def _rounded(count: int) -> int:
    return -(-count // _ROUND_TO) * _ROUND_TO
