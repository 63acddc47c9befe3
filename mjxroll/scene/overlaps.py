"""Finds geoms that penetrate each other deeply, and suggests how a scene can separate them."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from mjxroll.physics.mujoco_warnings import quiet

_DEEP_IF_LOOSE, _DEEP_IF_JOINTED, _ROUNDING = 5e-3, 1e-3, 1e-9  # metres
_SLIDING = 0.01  # a contact only slides if less than this fraction of its motion is normal
_MAX_SHOWN = 6

Collider = tuple[str, int]
"""A kind, "geom" or "flex", and an id."""
Depths = dict[tuple[Collider, Collider], float]


class Overlap(NamedTuple):
    """Two bodies or flexes, by name, and their penetration depth in metres."""

    first: str
    second: str
    depth: float
    jointed: bool
    """Whether they are links of one mechanism, which may overlap by design."""


def deep_contacts(model: mujoco.MjModel, state: Mapping[str, np.ndarray]) -> Depths:
    """Returns the depth of each pair that overlaps enough to jam or be thrown apart.

    `state` holds "qpos", "mocap_pos" and "mocap_quat".
    """
    data = mujoco.MjData(model)
    for name in ("qpos", "mocap_pos", "mocap_quat"):
        getattr(data, name)[:] = state[name]
    # The back ends report the pairs that MuJoCo cannot collide.
    with quiet, contextlib.suppress(mujoco.FatalError):
        mujoco.mj_fwdKinematics(model, data)
        mujoco.mj_collision(model, data)
    depths: Depths = {}
    for index in np.flatnonzero((data.contact.dist < -_ROUNDING) & (data.contact.exclude == 0)):
        contact = data.contact[index]
        first, second = sorted(
            ("geom", int(geom)) if geom >= 0 else ("flex", int(flex))
            for geom, flex in zip(contact.geom, contact.flex, strict=True)
        )
        geoms = contact.geom[contact.geom >= 0]
        if len(geoms) == 2 and (model.body_treeid[model.geom_bodyid[geoms]] < 0).all():
            continue  # neither can be pushed
        if first != second and _is_deep(model, data, contact):
            depths[first, second] = max(-contact.dist, depths.get((first, second), 0.0))
    return depths


def _is_deep(model: mujoco.MjModel, data: mujoco.MjData, contact: mujoco.MjContact) -> bool:
    is_jointed = (contact.geom >= 0).all() and are_jointed(model, *contact.geom)
    # A soft contact, such as a rubber foot's, is meant to sink by the width in its `solimp`.
    if -contact.dist > max(_DEEP_IF_JOINTED if is_jointed else _DEEP_IF_LOOSE, contact.solimp[2]):
        return True
    if not is_jointed or contact.dim == 1:
        return False
    # If the joints can slide two links but never separate them, a micrometre jams the joints.
    jacobians = np.zeros((2, 3, model.nv))
    for jacobian, body in zip(jacobians, model.geom_bodyid[contact.geom], strict=True):
        mujoco.mj_jac(model, data, jacobian, None, contact.pos, body)
    motion = jacobians[1] - jacobians[0]
    return bool(np.linalg.norm(contact.frame[:3] @ motion) < _SLIDING * np.linalg.norm(motion))


def are_jointed(model: mujoco.MjModel, *geoms: int) -> bool:
    """Returns whether two geoms are in one mechanism: no ground, and no free joint between."""
    joints = joints_between(model, *model.geom_bodyid[list(geoms)])
    is_ground = model.geom_type[list(geoms)] <= int(mujoco.mjtGeom.mjGEOM_HFIELD)
    is_free = model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_FREE)
    return not (is_ground.any() or is_free.any())


def joints_between(model: mujoco.MjModel, first: int, second: int) -> np.ndarray:
    """Returns the ids of the joints that move one body relative to the other."""

    is_between = np.zeros(model.nbody, bool)
    for body in (first, second):
        while body:
            is_between[body] ^= True
            body = model.body_parentid[body]
    return np.flatnonzero(is_between[model.jnt_bodyid])


def format_overlaps(overlaps: Sequence[Overlap]) -> str:
    """Returns a message that lists the overlaps and the scene fields that fix them."""
    shown = [f"{x.first!r} and {x.second!r} by {1000 * x.depth:.3g} mm" for x in overlaps]
    more = f"; and {len(shown) - _MAX_SHOWN} more pairs" if len(shown) > _MAX_SHOWN else ""
    text = (
        f"Bodies overlap at the start: {'; '.join(shown[:_MAX_SHOWN])}{more}. Their contacts will "
        "jam a joint or throw them apart. Move them apart with a scene's `pose` or a part's `pos`"
    )
    pairs: dict[str, list[str]] = {}
    for overlap in (overlap for overlap in overlaps if overlap.jointed):
        pairs.setdefault(overlap.first, []).append(overlap.second)
    if not pairs:
        return f"{text}."
    exclude = json.dumps(pairs, ensure_ascii=False)
    return f"{text}, or, if the links overlap by design, give the scene `exclude`: {exclude}"
