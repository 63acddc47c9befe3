"""The scene field `add_cameras`: puts cameras on any body."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.settings import located, mapping, numbers, quaternion, scalar, word

_ORIENTATIONS = ("lookat", "xyaxes", "quat")
_KEYS = ("body", "pos", *_ORIENTATIONS, "fovy", "mode", "target")
_MODES = ("fixed", "track", "trackcom", "targetbody", "targetbodycom")


def add_cameras(spec: mujoco.MjSpec, cameras: Mapping[str, Any]) -> None:
    """Adds a camera for each name -> attributes."""
    with located("add_cameras"):
        cameras = mapping(cameras)
    for name, attributes in cameras.items():
        with located(f"add_cameras.{name}"):
            given = mapping(attributes)
            for key in given.keys() - set(_KEYS):
                raise InputError(f"There is no key {key!r}. {suggest(key, _KEYS)}")
            if any(camera.name == name for camera in spec.cameras):
                raise InputError("The model already has a camera of that name. Choose another.")
            _add(spec, name, given)


def _add(spec: mujoco.MjSpec, name: str, given: dict[str, Any]) -> None:
    with located("pos"):
        pos = np.array(numbers(given.get("pos", [0, 0, 0]), [3]))
    with located("fovy"):
        if not 0 < (fovy := scalar(float, given.get("fovy", 45))) < 180:
            raise InputError(f"{fovy:g} is not valid here. Give degrees, between 0 and 180.")
    with located("mode"):
        mode = word(given.get("mode", "targetbody" if "target" in given else "fixed"), _MODES)
    ways = [key for key in (*_ORIENTATIONS, "target") if key in given]
    if len(ways) > 1:
        raise InputError(f"{listing(ways)} each aim the camera. Give only one.")
    if mode.startswith("target") != ("target" in given):
        raise InputError(
            "The modes targetbody and targetbodycom need a `target`; no other has one."
        )
    with located("body"):
        body = _body(spec, given.get("body", "world"))
    camera = body.add_camera(name=name, pos=pos, fovy=fovy, quat=[1, 0, 0, 0])
    # The model's defaults must not override the field of view or the aim.
    camera.sensor_size[:] = camera.focal_length[:] = camera.focal_pixel[:] = 0
    camera.principal_length[:] = camera.principal_pixel[:] = 0
    camera.proj = mujoco.mjtProjection.mjPROJ_PERSPECTIVE
    camera.alt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
    camera.mode = _MODES.index(mode)
    for way in ways:
        with located(way):
            if way == "target":
                camera.targetbody = _body(spec, given[way]).name
            else:
                camera.quat = _orientation(way, given[way], pos)


def _body(spec: mujoco.MjSpec, name: Any) -> mujoco.MjsBody:
    bodies = {body.name: body for body in spec.bodies}
    if scalar(str, name) not in bodies:
        raise InputError(f"There is no body {name!r}. {suggest(name, bodies)}")
    return bodies[name]


def _orientation(way: str, value: Any, pos: np.ndarray) -> np.ndarray:
    if way == "quat":
        return np.array(quaternion(numbers(value, [4])))
    if way == "xyaxes":
        right, up = np.reshape(numbers(value, [6]), (2, 3))
        back = np.cross(right, up)
    else:
        back = pos - numbers(value, [3])
        right = np.cross([0, 0, 1] if back[:2].any() else [1, 0, 0], back)
    if np.linalg.norm(back) < 1e-9:
        fix = "two axes that are not parallel" if way == "xyaxes" else "a point other than `pos`"
        raise InputError(f"{value!r} gives no direction. Give {fix}.")
    axes, quat = np.stack([right, np.cross(back, right), back], axis=1), np.empty(4)
    mujoco.mju_mat2Quat(quat, (axes / np.linalg.norm(axes, axis=0)).ravel())
    return quat
