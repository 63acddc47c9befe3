"""Adds position servos, velocity servos and motors to a spec, and changes those that it has."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from mjxroll.errors import InputError
from mjxroll.task.scene_edits import entries, select, set_attribute
from mjxroll.task.settings import located, scalar, word
from mjxroll.task.transmissions import ON_A_JOINT

_GAINS = {"position": ("kp", "kv"), "velocity": ("kv",), "motor": ()}
_AUTO = mujoco.mjtLimited.mjLIMITED_AUTO


def add_actuators(spec: mujoco.MjSpec, table: Mapping[str, Any]) -> set[str]:
    """Gives each matching joint an actuator of its name, in joint order. Returns the names."""
    wanted = _merge("add_actuators", table, spec.joints, "joint")
    driven = {a.target: a.name for a in spec.actuators if int(a.trntype) in ON_A_JOINT}
    for joint in spec.joints:
        if joint.name not in wanted:
            continue
        with located(f"add_actuators, for the joint {joint.name!r}"):
            if joint.name in driven:
                raise InputError(
                    f"It already has the actuator {driven[joint.name]!r}. Narrow the pattern, or "
                    "change that actuator's `type` and gains under `actuators`."
                )
            if int(joint.type) < int(mujoco.mjtJoint.mjJNT_SLIDE):
                raise InputError("It is a free or ball joint. Select hinges and slides.")
            if "type" not in wanted[joint.name]:
                raise InputError("`type` is missing. Give position, velocity or motor.")
            actuator = spec.add_actuator(
                name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT
            )
            # The model's default actuator was not written for this one.
            actuator.gear, actuator.forcerange, actuator.ctrlrange = np.eye(6)[0], [0, 0], [0, 0]
            actuator.forcelimited = actuator.ctrllimited = _AUTO
            _configure(spec, actuator, wanted[joint.name], is_new=True)
    return set(wanted)


def set_actuators(spec: mujoco.MjSpec, table: Mapping[str, Any]) -> set[str]:
    """Applies pattern -> attribute -> value. Returns the actuators whose type changed."""
    changed = set()
    for name, attributes in _merge("actuators", table, spec.actuators, "actuator").items():
        with located(f"actuators, for {name!r}"):
            actuator = spec.actuator(name)
            before = _type_of(actuator)
            _configure(spec, actuator, attributes, is_new=False)
            if _type_of(actuator) != before:
                changed.add(name)
    return changed


def _merge(section: str, table: Any, elements: list[Any], kind: str) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for pattern, attributes in entries(section, table, "actuator"):
        with located(f"{section}.{pattern}"):
            for element in select(elements, kind, pattern):
                merged.setdefault(element.name, {}).update(attributes)
    return merged


def _type_of(actuator: mujoco.MjsActuator) -> str:
    if actuator.gaintype != mujoco.mjtGain.mjGAIN_FIXED:
        return "general"
    if actuator.biastype == mujoco.mjtBias.mjBIAS_NONE:
        return "motor"
    if actuator.biastype == mujoco.mjtBias.mjBIAS_AFFINE:
        return "position" if actuator.biasprm[1] else "velocity"
    return "general"


def _configure(
    spec: mujoco.MjSpec, actuator: mujoco.MjsActuator, attributes: dict[str, Any], is_new: bool
) -> None:
    before = _type_of(actuator)
    with located("type"):
        kind = word(attributes["type"], _GAINS) if "type" in attributes else before
    is_converted = is_new or kind != before
    if is_converted:
        if _GAINS[kind] and _GAINS[kind][0] not in attributes:
            raise InputError(f"A {kind} actuator needs its gain. Give `{_GAINS[kind][0]}`.")
        _convert(spec, actuator, kind)
    for name, value in attributes.items():
        with located(name):
            if name in ("kp", "kv"):
                _set_gain(actuator, kind, name, scalar(float, value))
            elif name != "type":
                set_attribute(actuator, name, value)
    if is_converted and kind == "motor" and "ctrlrange" not in attributes:
        actuator.ctrlrange, actuator.ctrllimited = actuator.forcerange, actuator.forcelimited


def _convert(spec: mujoco.MjSpec, actuator: mujoco.MjsActuator, kind: str) -> None:
    """Makes it a plain actuator of `kind` with gear 1, no stronger than it was."""
    if int(actuator.trntype) not in ON_A_JOINT or spec.joint(actuator.target).type not in (
        mujoco.mjtJoint.mjJNT_HINGE,
        mujoco.mjtJoint.mjJNT_SLIDE,
    ):
        raise InputError("Only an actuator on a hinge or a slide can change type. Edit the model.")
    joint = spec.joint(actuator.target)
    limits = [joint.actfrcrange] if _holds(joint.actfrclimited, joint.actfrcrange) else []
    if _holds(actuator.forcelimited, actuator.forcerange):
        limits.append(np.sort(actuator.forcerange * actuator.gear[0]))
    if _type_of(actuator) == "motor" and _holds(actuator.ctrllimited, actuator.ctrlrange):
        limits.append(np.sort(actuator.ctrlrange * actuator.gainprm[0] * actuator.gear[0]))
    bounds = np.array(limits or [[0.0, 0.0]])
    actuator.forcerange = [bounds[:, 0].max(), bounds[:, 1].min()]
    actuator.forcelimited = int(bool(limits))

    actuator.set_to_motor()
    actuator.gear[0], actuator.biasprm[:], actuator.actdim = 1, 0, -1
    actuator.actrange, actuator.actlimited, actuator.inheritrange = [0, 0], _AUTO, 0
    if kind != "motor":
        actuator.biastype = mujoco.mjtBias.mjBIAS_AFFINE
    is_bounded = kind == "position" and _holds(joint.limited, joint.range)
    in_degrees = joint.type == mujoco.mjtJoint.mjJNT_HINGE and joint.compiler.degree
    actuator.ctrlrange = (np.radians(joint.range) if in_degrees else joint.range) * is_bounded
    actuator.ctrllimited = int(is_bounded)


def _holds(limited: mujoco.mjtLimited, bounds: np.ndarray) -> bool:
    return bool(limited != mujoco.mjtLimited.mjLIMITED_FALSE and bounds[0] < bounds[1])


def _set_gain(actuator: mujoco.MjsActuator, kind: str, name: str, gain: float) -> None:
    if name not in _GAINS.get(kind, ()):
        raise InputError(f"A {kind} actuator has no {name}. Leave it out, or set `type: position`.")
    is_main = name == _GAINS[kind][0]
    if gain < 0 or (is_main and not gain):
        raise InputError(f"{gain} is out of range. Give a gain above 0.")
    if is_main:
        # A gripper's control may be in other units than its position: keep their ratio.
        slot = 1 if name == "kp" else 2
        ratio = -actuator.gainprm[0] / actuator.biasprm[slot] if actuator.biasprm[slot] else 1.0
        actuator.gainprm[0] = gain * ratio
    actuator.biasprm[1 if name == "kp" else 2] = -gain
