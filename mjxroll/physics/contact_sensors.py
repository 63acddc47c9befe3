"""Answers contact queries in C MuJoCo and in Warp, with contact sensors."""

import itertools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.body_tree import geoms_of, in_subtrees
from mjxroll.physics.interface import ContactQuery, Plan
from mjxroll.physics.unsupported import named

_OBJECT_TYPES = {
    "geom": mujoco.mjtObj.mjOBJ_GEOM,
    "body": mujoco.mjtObj.mjOBJ_BODY,
    "subtree": mujoco.mjtObj.mjOBJ_XBODY,
}
_FORCE_ONLY, _STRONGEST_FIRST, _NET_FORCE = 1 << 1, 2, 3
# A sensor has a fixed number of slots, so normal forces are summed over the strongest contacts.
_SLOTS_FOR_TWO_GEOMS, _SLOTS = 8, 16

_Array = TypeVar("_Array", np.ndarray, jax.Array)


def problems(plan: Plan) -> list[str]:
    """Why the plan's contact queries cannot be answered with sensors."""
    if not plan.contacts or plan.spec is not None:
        return []
    return [
        "Contact terms add sensors, which a compiled MjModel cannot take. Give the model as "
        "a path, an XML string or an MjSpec."
    ]


def problems_on_warp(plan: Plan) -> list[str]:
    """Warp's contact sensors do not know which body a flex's side of a contact belongs to."""
    elements = {one for query in plan.contacts for one in (query.on, *(query.against or ()))}
    bodies = sorted({body for one in elements for body in _flex_bodies_in(plan.model, one)})
    if not bodies:
        return []
    return [
        f"Warp cannot measure the contacts of the {named(plan.model, 'body', bodies)}, where a "
        "flex has vertices, and so cannot tell two flexes apart. In contact terms, name geoms, and "
        "in `against` all the flexes that can touch them."
    ]


def _flex_bodies_in(model: mujoco.MjModel, element: tuple[str, int]) -> list[int]:
    kind, index = element
    if kind == "geom" or not model.nflex:
        return []
    bodies = np.flatnonzero(in_subtrees(model, index)) if kind == "subtree" else [index]
    return np.intersect1d(bodies, [*model.flex_vertbodyid, *model.flex_nodebodyid]).tolist()


def _sensed(model: mujoco.MjModel, element: tuple[str, int]) -> list[tuple[str, int]]:
    """What stands for an element in sensors: itself, or its geoms.

    Warp takes a flex for geom -1, so it counts all its contacts for the body of the last geom.
    """
    if element[0] == "geom" or not model.nflex or _flex_bodies_in(model, element):
        return [element]
    own = geoms_of(model, np.arange(model.ngeom), element)
    return [("geom", i) for i in np.flatnonzero(own).tolist()] if own[-1:].any() else [element]


def add_contact_sensors(
    spec: mujoco.MjSpec, model: mujoco.MjModel, queries: tuple[ContactQuery, ...]
) -> np.ndarray:
    """Appends sensors to the compiled `spec` of `model`. Each has one or more slots of 3 values.

    Returns where each query's slots begin, among those that were added.
    """
    by_id = {
        "geom": {geom.id: geom for geom in spec.geoms},
        "body": {body.id: body for body in spec.bodies},
    }
    by_id["subtree"], names = by_id["body"], {}
    elements = {e for query in queries for e in (query.on, *(query.against or ()))}
    sensed = {element: _sensed(model, element) for element in elements}
    for kind, index in {part for parts in sensed.values() for part in parts}:
        element = by_id[kind][index]
        element.name = names[kind, index] = element.name or f"mjxroll/{kind}{index}"

    owners = []
    for owner, query in enumerate(queries):
        others: list[Any] = [part for element in query.against or () for part in sensed[element]]
        for on, other in itertools.product(sensed[query.on], others or [None]):
            reduce, slots = _NET_FORCE, 1
            if query.normal:
                is_pair = other is not None and other[0] == on[0] == "geom"
                reduce, slots = _STRONGEST_FIRST, _SLOTS_FOR_TWO_GEOMS if is_pair else _SLOTS
            sensor = spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_CONTACT,
                objtype=_OBJECT_TYPES[on[0]],
                objname=names[on],
                intprm=[_FORCE_ONLY, reduce, slots],
            )
            if other is not None:
                sensor.reftype, sensor.refname = _OBJECT_TYPES[other[0]], names[other]
            owners += [owner] * slots
    return np.searchsorted(owners, np.arange(len(queries)))


def query_forces(readings: _Array, first_sensors: np.ndarray) -> _Array:
    """`[..., query, 3]` from the added sensors' `[..., slot, 3]`."""
    if readings.shape[-2] > len(first_sensors):
        if isinstance(readings, np.ndarray):
            readings = np.add.reduceat(readings, first_sensors, axis=-2)
        else:
            parts = jnp.split(readings, first_sensors[1:], axis=-2)
            readings = jnp.stack([part.sum(axis=-2) for part in parts], axis=-2)
    # A sensor reads the force that its first object exerts, and a query wants the reaction.
    return -readings
