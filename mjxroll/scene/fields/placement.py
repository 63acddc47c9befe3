"""Places and aims the sites, geoms, cameras and lights that a scene adds to a body."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.support.errors import InputError, listing, suggest
from mjxroll.support.settings import known_keys, located, mapping, numbers, quaternion, scalar, word

ORIENTATIONS = ("quat", "euler", "xyaxes")
AIMS = ("lookat", "target", "mode")
"""The further keys of a camera or a light."""

_MODES = ("fixed", "track", "trackcom", "targetbody", "targetbodycom")
_BLANK = mujoco.MjSpec()
NO_DEFAULTS = _BLANK.default
"""MuJoCo's own default class. An added element starts from it, and not from the model's."""


def add_each(
    spec: mujoco.MjSpec,
    kind: str,
    table: Mapping[str, Any],
    add: Callable[[mujoco.MjSpec, mujoco.MjsBody, str, dict[str, Any]], Any],
    keys: Collection[str],
) -> None:
    """Calls `add(spec, body, name, attributes)` for each entry of the field `add_<kind>s`."""
    with located(f"add_{kind}s"):
        table = mapping(table)
    for name, attributes in table.items():
        with located(f"add_{kind}s.{name}"):
            given = known_keys(attributes, ("body", *keys))
            if any(element.name == name for element in getattr(spec, f"{kind}s")):
                raise InputError(f"The model already has a {kind} of that name. Choose another.")
            with located("body"):
                body = _body(spec, given.pop("body", "world"))
            add(spec, body, name, given)


def pose(given: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the position and the quaternion, in the body's frame. An aim turns the -z axis."""
    with located("pos"):
        pos = np.array(numbers(given.get("pos", [0, 0, 0]), [3]))
    ways = [key for key in ("lookat", "dir", *ORIENTATIONS, "target") if key in given]
    if len(ways) > 1:
        raise InputError(f"{listing(ways)} each set the direction. Give only one.")
    if ways in ([], ["target"]):
        return pos, np.array([1.0, 0, 0, 0])
    with located(ways[0]):
        return pos, _orientation(ways[0], given[ways[0]], pos)


def tracking(spec: mujoco.MjSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `mode` and `targetbody` of a camera or a light."""
    with located("mode"):
        mode = word(given.get("mode", "targetbody" if "target" in given else "fixed"), _MODES)
    if mode.startswith("target") != ("target" in given):
        raise InputError(
            "The modes targetbody and targetbodycom need a `target`; no other has one."
        )
    with located("target"):
        target = _body(spec, given["target"]).name if "target" in given else ""
    return {"mode": _MODES.index(mode), "targetbody": target}


def _body(spec: mujoco.MjSpec, name: Any) -> mujoco.MjsBody:
    bodies = {body.name: body for body in spec.bodies}
    if scalar(str, name) not in bodies:
        raise InputError(f"There is no body {name!r}. {suggest(name, bodies)}")
    return bodies[name]


def _orientation(way: str, value: Any, pos: np.ndarray) -> np.ndarray:
    quat = np.empty(4)
    if way == "quat":
        return np.array(quaternion(numbers(value, [4])))
    if way == "euler":
        mujoco.mju_euler2Quat(quat, np.array(numbers(value, [3])), "xyz")
        return quat
    if way == "xyaxes":
        right, up = np.reshape(numbers(value, [6]), (2, 3))
        back, fix = np.cross(right, up), "two axes that are not parallel"
    else:
        back = (pos if way == "lookat" else np.zeros(3)) - numbers(value, [3])
        right = np.cross([0, 0, 1] if back[:2].any() else [1, 0, 0], back)
        fix = "a point other than `pos`" if way == "lookat" else "a vector that is not zero"
    if np.linalg.norm(back) < 1e-9:
        raise InputError(f"{value!r} gives no direction. Give {fix}.")
    axes = np.stack([right, np.cross(back, right), back], axis=1)
    mujoco.mju_mat2Quat(quat, (axes / np.linalg.norm(axes, axis=0)).ravel())
    return quat
