"""Finds from the model alone whether contacts can press a geom or a body from opposite sides.

Where they cannot, as for a foot on a flat floor, the net force is enough and is cheaper to measure.
"""

import dataclasses

import mujoco
import numpy as np

from mjxroll.physics.body_tree import geoms_of
from mjxroll.physics.interface import ContactQuery

_PLANE = int(mujoco.mjtGeom.mjGEOM_PLANE)
_CONCAVE = [int(mujoco.mjtGeom.mjGEOM_HFIELD), int(mujoco.mjtGeom.mjGEOM_SDF)]


def normal_force_query(model: mujoco.MjModel, net: ContactQuery) -> ContactQuery | None:
    """Returns the query for the normal forces behind `net`, or None if they cannot cancel."""
    own = _geoms(model, net.on)
    partners = _partners(model, own)
    against = net.against
    if against is not None:
        against = tuple(one for one in against if partners[_geoms(model, one)].any())
        partners &= np.any([_geoms(model, one) for one in net.against or ()], axis=0)
    sides = [model.geom_type[own], model.geom_type[partners]]
    meets_one_plane = any(side.tolist() == [_PLANE] for side in sides)
    is_convex_pair = all(len(side) == 1 and side[0] not in _CONCAVE for side in sides)
    meets_flexes = against is None and model.nflex > 0
    if not meets_flexes and (meets_one_plane or is_convex_pair or not partners.any()):
        return None
    return dataclasses.replace(net, against=against, normal=True)


def can_touch_one_another(model: mujoco.MjModel, bodies: np.ndarray) -> np.ndarray:
    """Returns those of `bodies` that have a geom which may collide with another one's."""
    among = np.isin(model.geom_bodyid, bodies)
    return bodies[[(_partners(model, model.geom_bodyid == body) & among).any() for body in bodies]]


def partners_of(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """`[ngeom]`: the geoms that may collide with `geom`."""
    return _partners(model, np.arange(model.ngeom) == geom)


def _geoms(model: mujoco.MjModel, element: tuple[str, int]) -> np.ndarray:
    return geoms_of(model, np.arange(model.ngeom), element)


def _partners(model: mujoco.MjModel, own: np.ndarray) -> np.ndarray:
    """`[ngeom]`: the other geoms that the `own` ones may collide with."""
    contype, conaffinity = model.geom_contype, model.geom_conaffinity
    found = ((contype[own, None] & conaffinity) | (conaffinity[own, None] & contype)).any(axis=0)
    found[model.pair_geom2[own[model.pair_geom1]]] = True
    found[model.pair_geom1[own[model.pair_geom2]]] = True
    return found & ~own
