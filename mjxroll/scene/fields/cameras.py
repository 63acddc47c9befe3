"""The scene fields `add_cameras` and `add_lights`: puts cameras and lights on any body."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.scene.fields.attributes import set_given
from mjxroll.scene.fields.placement import AIMS, NO_DEFAULTS, ORIENTATIONS, add_each, pose, tracking
from mjxroll.support.errors import InputError
from mjxroll.support.settings import located, scalar, word

_LIGHT_TYPES = {
    "spot": mujoco.mjtLightType.mjLIGHT_SPOT,
    "directional": mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
    "point": mujoco.mjtLightType.mjLIGHT_POINT,
}
_LIGHT_ATTRIBUTES = (
    "diffuse", "ambient", "specular", "castshadow", "attenuation", "cutoff", "exponent",
)  # fmt: skip


def add_cameras(spec: mujoco.MjSpec, cameras: Mapping[str, Any]) -> None:
    """Adds a camera for each name -> attributes."""
    add_each(spec, "camera", cameras, _add_camera, ("pos", *ORIENTATIONS, *AIMS, "fovy"))


def add_lights(spec: mujoco.MjSpec, lights: Mapping[str, Any]) -> None:
    """Adds a light for each name -> attributes."""
    add_each(spec, "light", lights, _add_light, ("pos", "dir", *AIMS, "type", *_LIGHT_ATTRIBUTES))


def _add_camera(
    spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, given: dict[str, Any]
) -> None:
    with located("fovy"):
        if not 0 < (fovy := scalar(float, given.get("fovy", 45))) < 180:
            raise InputError(f"{fovy:g} is not valid here. Give degrees, between 0 and 180.")
    pos, quat = pose(given)
    body.add_camera(NO_DEFAULTS, name=name, pos=pos, quat=quat, fovy=fovy, **tracking(spec, given))


def _add_light(spec: mujoco.MjSpec, body: mujoco.MjsBody, name: str, given: dict[str, Any]) -> None:
    with located("type"):
        kind = _LIGHT_TYPES[word(given.get("type", "spot"), _LIGHT_TYPES)]
    (pos, quat), direction = pose(given), np.empty(3)
    mujoco.mju_rotVecQuat(direction, np.array([0.0, 0, -1]), quat)
    light = body.add_light(
        NO_DEFAULTS, name=name, type=kind, pos=pos, dir=direction, **tracking(spec, given)
    )
    set_given(light, given, _LIGHT_ATTRIBUTES)
    if not 0 < light.cutoff <= 90:
        raise InputError(f"cutoff: {light.cutoff:g} is not valid here. Give degrees, up to 90.")
