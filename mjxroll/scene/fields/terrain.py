"""The scene field `terrain`: turns the geom `floor` into a height field."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene.fields.floor import add_floor
from mjxroll.scene.terrain.ground import FLOOR, NAME
from mjxroll.scene.terrain.terrain import Terrain
from mjxroll.support.errors import InputError
from mjxroll.support.settings import known_keys

_PLANE = mujoco.mjtGeom.mjGEOM_PLANE
_THICKNESS = 1.0


def ensure_floor(spec: mujoco.MjSpec) -> None:
    """Adds a floor for the terrain to replace, unless the model has ground of its own."""
    if not any(geom.name == FLOOR or geom.type == _PLANE for geom in spec.geoms):
        add_floor(spec)


def set_terrain(spec: mujoco.MjSpec, terrain: Any, flat: mujoco.MjModel) -> None:
    """Gives the geom `floor` the terrain's shape. It keeps its friction, pairs and material.

    `flat` is the model as it compiles without the terrain.
    """
    terrain = _as_terrain(terrain)
    for geom in spec.geoms:
        if geom.type == _PLANE and geom.name != FLOOR:
            raise InputError(
                f"The plane {geom.name!r} would cut through the terrain, which replaces only the "
                f"geom {FLOOR!r}. Remove it, or rename it with `geoms`: "
                f"{{{geom.name}: {{name: {FLOOR}}}}}."
            )
    floor = spec.geom(FLOOR)
    if floor is None or floor.type != _PLANE:
        raise InputError(
            f"The terrain replaces a plane called {FLOOR!r}, and the model's is renamed or of "
            "another type. Make it such a plane, or give the model no floor."
        )
    if not any(joint.type == mujoco.mjtJoint.mjJNT_FREE for joint in spec.joints):
        raise InputError(
            "The model has no free joint, by which to move it to its patch. Give the robot one."
        )
    layout, heights = terrain._generate()
    layout = dataclasses.replace(layout, base=float(floor.pos[2]))
    rows, columns = heights.shape
    half = np.array([columns - 1, rows - 1]) * layout.cell_size / 2
    # MuJoCo scales the data to run from 0 to 1, so the size and the position restore the metres.
    size = [*half, np.ptp(heights) or 1.0, _THICKNESS]
    spec.add_hfield(name=NAME, nrow=rows, ncol=columns, size=size, userdata=heights.ravel())
    spec.add_text(name=NAME, data=layout.to_text())
    floor.type, floor.hfieldname = mujoco.mjtGeom.mjGEOM_HFIELD, NAME
    # Cameras' clipping planes and shadows go by these, and should suit the robot and not the map.
    spec.stat.extent, spec.stat.center = flat.stat.extent, flat.stat.center
    floor.pos = [0, 0, layout.base + heights.min()]


def _as_terrain(given: Any) -> Terrain:
    if isinstance(given, Terrain):
        return given
    known = [field.name for field in dataclasses.fields(Terrain)]
    if not isinstance(given, Mapping):
        raise InputError(
            f"{given!r:.100} is not valid here. Give a Terrain, or a mapping of its fields: "
            f"{', '.join(known)}."
        )
    return Terrain(**known_keys(given, known))
