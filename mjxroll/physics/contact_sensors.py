"""Answers contact queries in C MuJoCo and in Warp, with net-force contact sensors."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from mjxroll.physics.interface import ContactQuery, Plan

_OBJECT_TYPES = {"geom": mujoco.mjtObj.mjOBJ_GEOM, "body": mujoco.mjtObj.mjOBJ_BODY}
_FORCE_ONLY, _NET_FORCE, _ONE_SLOT = 1 << 1, 3, 1

_Array = TypeVar("_Array", np.ndarray, jax.Array)


def problems(plan: Plan) -> list[str]:
    """Why the plan's contact queries cannot be answered with sensors."""
    if not plan.contacts or plan.spec is not None:
        return []
    return [
        "Contact terms add sensors, which a compiled MjModel cannot take. Give the model as "
        "a path, an XML string or an MjSpec."
    ]


def add_contact_sensors(spec: mujoco.MjSpec, queries: tuple[ContactQuery, ...]) -> np.ndarray:
    """Appends 3-value sensors to a compiled `spec`.

    Returns where each query's sensors begin, among those that were added.
    """
    by_id = {
        "geom": {geom.id: geom for geom in spec.geoms},
        "body": {body.id: body for body in spec.bodies},
    }
    names = {}
    for kind, index in {e for query in queries for e in (query.on, *(query.against or ()))}:
        element = by_id[kind][index]
        element.name = names[kind, index] = element.name or f"mjxroll/{kind}{index}"

    owners = []
    for owner, query in enumerate(queries):
        for other in query.against or (None,):
            sensor = spec.add_sensor(
                type=mujoco.mjtSensor.mjSENS_CONTACT,
                objtype=_OBJECT_TYPES[query.on[0]],
                objname=names[query.on],
                intprm=[_FORCE_ONLY, _NET_FORCE, _ONE_SLOT],
            )
            if other is not None:
                sensor.reftype, sensor.refname = _OBJECT_TYPES[other[0]], names[other]
            owners.append(owner)
    return np.searchsorted(owners, np.arange(len(queries)))


def query_forces(readings: _Array, first_sensors: np.ndarray) -> _Array:
    """`[..., query, 3]` from the added sensors' `[..., sensor, 3]`."""
    if readings.shape[-2] > len(first_sensors):
        if isinstance(readings, np.ndarray):
            readings = np.add.reduceat(readings, first_sensors, axis=-2)
        else:
            parts = jnp.split(readings, first_sensors[1:], axis=-2)
            readings = jnp.stack([part.sum(axis=-2) for part in parts], axis=-2)
    # A sensor reads the force that its first object exerts, and a query wants the reaction.
    return -readings
