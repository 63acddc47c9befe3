"""A reduced model for the substeps, without what only rendering or a kinematics refresh needs.

MuJoCo places every geom and computes every sensor in each substep. On a robot, most geoms touch
nothing, and most sensors are not read until the control step ends.
"""

import copy
import dataclasses
import warnings
from typing import Any

import mujoco
import numpy as np

from mjxroll.physics import contact_sensors
from mjxroll.physics.interface import Plan
from mjxroll.physics.mujoco_warnings import quiet

_NEED_SENSORS = {"force_sensors", "cacc", "cfrc_int", "cfrc_ext"}
_KEEP_THEIR_ROWS = ("opt.", "qpos", "body_", "jnt_", "dof_", "site_", "actuator_", "eq_", "pair_")
OF_CONTACTS = ("geom_friction", "geom_solref", "geom_solimp", "geom_solmix")
"""The geoms' fields that only the constraint solver reads."""


@dataclasses.dataclass(frozen=True)
class Lean:
    """`model` moves as the plan's does, and gives the same forces.

    Attributes:
        geoms: The plan's id of each geom in `model`.
        first_sensors: Where each contact query's sensors begin, after the first `own_sensordata`.
    """

    model: mujoco.MjModel
    geoms: np.ndarray
    own_sensordata: int
    first_sensors: np.ndarray

    def fields(self, model: dict[str, Any]) -> dict[str, Any]:
        """One env's model fields, with only the rows that are left."""
        return {
            name: value[self.geoms] if name in OF_CONTACTS else value
            for name, value in model.items()
        }


def stepping_model(plan: Plan, add_sensors: bool, discard: bool = True) -> Lean:
    """A copy of the plan's model; `add_sensors` gives it those that answer the contact queries."""
    full, queries = plan.model, plan.contacts if add_sensors else ()
    discard = discard and _can_discard(plan)
    geoms, own, first_sensors = np.arange(full.ngeom), full.nsensordata, np.zeros(0, int)
    if plan.spec is None or not (queries or discard):
        return Lean(copy.copy(full), geoms, own, first_sensors)
    # Whatever the compiler has to say about this model was said when the plan's was compiled.
    with quiet, warnings.catch_warnings(action="ignore"):
        spec = plan.spec.copy()
        spec.compile()
        spec.compiler.fusestatic = False  # or a body that only a sensor names would go too
        for geom in spec.geoms:
            geom.name = geom.name or f"mjxroll/geom{geom.id}"
        ids, sensors = {geom.name: geom.id for geom in spec.geoms}, list(spec.sensors)
        if queries:
            first_sensors = contact_sensors.add_contact_sensors(spec, full, queries)
        if discard:
            spec.compiler.discardvisual = True
            if _NEED_SENSORS.isdisjoint(plan.forces):
                own = 0
                for sensor in sensors:
                    spec.delete(sensor)
        try:
            model = spec.compile()
        except ValueError:
            if not discard:
                raise
            # MuJoCo will not discard a geom under inertiafromgeom="true".
            return stepping_model(plan, add_sensors, discard=False)
    model.opt = full.opt
    geoms = np.array([ids[model.geom(index).name] for index in range(model.ngeom)], int)
    return Lean(model, geoms, own, first_sensors)


def _can_discard(plan: Plan) -> bool:
    """False where a geom that touches nothing, or a sensor, might still change the next state."""
    model = plan.model
    if model.nhistory or model.nplugin or model.nflex or model.ntendon or model.geom_fluid.any():
        return False
    return all(x.startswith(_KEEP_THEIR_ROWS) or x in OF_CONTACTS for x in plan.model_fields)
